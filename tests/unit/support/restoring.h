/* What the tests of restores share: rules written in place, the report, and the warnings. */
#pragma once

#include <stdio.h>

#include "reading.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define RULES(...) (&(ckpt_restore_rules){.size = sizeof(ckpt_restore_rules), __VA_ARGS__})
#define ROWS(...) ((const int64_t[]){__VA_ARGS__})
#define REMAP(text, ...)                                                                           \
    (&(ckpt_remap){.size = sizeof(ckpt_remap),                                                     \
                   .pattern = (text),                                                              \
                   .count = sizeof ROWS(__VA_ARGS__) / sizeof(int64_t),                            \
                   .rows = ROWS(__VA_ARGS__)})

#define STORED "model.safetensors"

/* What the last call of restore_stored left. */
struct aftermath {
    ckpt_report *report;
    char warnings[4096];
};

static inline struct aftermath *last(void)
{
    static struct aftermath only;
    return &only;
}

static inline void record_warning(void *context, int32_t level, const char *message)
{
    (void)context;
    size_t used = strlen(last()->warnings);
    if (level == CKPT_LOG_WARNING)
        (void)snprintf(last()->warnings + used, sizeof last()->warnings - used, "%s\n", message);
}

/* Saves `dict` as the file to restore from, and frees it. */
static inline void store(ckpt_dict *dict)
{
    assert_ok(ckpt_dict_save(dict, STORED, OPTIONS(.flags = CKPT_NO_SYNC), &err));
    ckpt_dict_free(dict);
}

/* Restores that file into `targets`, and frees them. */
static inline ckpt_status restore_stored(ckpt_dict *targets, const ckpt_restore_rules *rules)
{
    ckpt_reader *reader = open_reader(STORED, OPTIONS(.log = record_warning, .threads = 3));
    ckpt_report_free(last()->report);
    last()->warnings[0] = '\0';
    ckpt_status status = ckpt_reader_restore(reader, targets, rules, &last()->report, &err);
    ckpt_reader_free(reader);
    ckpt_dict_free(targets);
    return status;
}

/* The names that had `outcome`, with spaces between them. Valid until the next call. */
static inline const char *names_of(int32_t outcome)
{
    static char names[1024];
    const ckpt_dict *tensors = ckpt_report_tensors(last()->report, outcome);
    assert_non_null(tensors);
    names[0] = '\0';
    for (uint64_t i = 0; i < ckpt_dict_count(tensors); i++)
        (void)snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", i ? " " : "",
                       ckpt_dict_at(tensors, i)->name);
    return names;
}

#define assert_names(outcome, names) assert_string_equal(names_of(outcome), names)
#define assert_warned(words) assert_non_null(strstr(last()->warnings, words))
