/* Strict readers of what a person types. Each fills `field`, whose type its comment names. */
#pragma once

#include <stddef.h>

#include "libckpt.h"

/* The values of a flag that repeats. It owns its words, which end with a NULL if there are any. */
struct words {
    char **at;
    size_t count;
};

void words_add(struct words *words, const char *text, size_t length);
void words_clear(struct words *words);

typedef ckpt_status value_reader(const char *text, void *field, ckpt_error *err);

value_reader read_text;     /* const char *: not empty */
value_reader read_any_text; /* const char * */
value_reader read_pattern;  /* struct words: one more */
value_reader read_rename;   /* struct words: two more, from OLD=NEW */
value_reader read_count;    /* uint32_t: not 0 */
value_reader read_rule;     /* int64_t: a count, with 0 as CKPT_RULE_OFF */
value_reader read_hours;    /* double: likewise */
value_reader read_duration; /* double: likewise, in seconds, from 90, 90s, 10m, 2h or 1d */
value_reader read_step;     /* int64_t: a step, CKPT_BEST or CKPT_LATEST */
value_reader read_score;    /* double: NaN and the infinities too */
value_reader read_size;     /* uint64_t: not 0 */
value_reader read_budget;   /* int64_t: a size, with 0 as CKPT_RULE_OFF */
value_reader read_dtype;    /* ckpt_dtype */
value_reader read_mode;     /* int32_t: a ckpt_mode */
value_reader read_io_mode;  /* int32_t: a ckpt_io_mode */
value_reader read_unscored; /* int32_t: a ckpt_unscored */

/* The words that read_mode and read_unscored take. */
const char *mode_name(int32_t mode);
const char *unscored_name(int32_t unscored);
