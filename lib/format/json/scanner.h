/*
 * Reading JSON in one pass, without building a tree. It accepts what the reference reader of
 * safetensors accepts. Bad syntax gives CKPT_DAMAGED, and too deep a nesting CKPT_LIMIT.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

struct scanner {
    char *start; /* the text with a NUL after it, in which strings are decoded */
    char *at;
    char *end;
    unsigned depth;
    ckpt_error *err;

    /* A caller may change these before it scans. */
    unsigned max_depth;   /* 127, as in the reference reader */
    const char *document; /* what messages call the text: "header" */
    const char *original; /* the text that was copied; if set, messages give lines, not bytes */
};

/* Works on `text` itself, which has room for the NUL, and so needs no scanner_clear. */
struct scanner scanner_in_place(char *text, size_t length, ckpt_error *err);

/* Works on a copy. */
MUST_CHECK ckpt_status scanner_init(struct scanner *in, const void *text, size_t length,
                                    ckpt_error *err);
void scanner_clear(struct scanner *in);

/* Gives the next character. This and the functions below skip white space first. */
char scanner_peek(struct scanner *in);

/* These consume `token` if it comes next. If it does not, scanner_expect fails. */
bool scanner_accept(struct scanner *in, const char *token);
MUST_CHECK ckpt_status scanner_expect(struct scanner *in, const char *token);

/* Fails unless the text ends here. */
MUST_CHECK ckpt_status scanner_end(struct scanner *in);

/* The string has C0 80 for U+0000, and lasts as long as the text. */
MUST_CHECK ckpt_status scanner_string(struct scanner *in, const char **string);
MUST_CHECK ckpt_status scanner_unsigned(struct scanner *in, uint64_t *number);

/* Consumes the value of one member, or one element of an array, for which `key` is NULL. */
typedef ckpt_status (*scanner_fn)(struct scanner *in, const char *key, void *context);

MUST_CHECK ckpt_status scanner_object(struct scanner *in, scanner_fn each, void *context);
MUST_CHECK ckpt_status scanner_array(struct scanner *in, scanner_fn each, void *context);

/* Checks a value of any kind, and passes over it. */
MUST_CHECK ckpt_status scanner_skip(struct scanner *in);

/* The rest are for a scanner that has an `original`, and yield CKPT_DAMAGED. */

/* Adds the line and column of a scanned `string` or key to a failure that is recorded. */
ckpt_status scanner_locate_string(const struct scanner *in, const char *string);

/* Refuses the number that was just scanned, from `start` on. */
ckpt_status scanner_number_too_large(const struct scanner *in, const char *start);
