/*
 * Reading JSON in one pass, without building a tree. It takes what the reference reader of
 * safetensors takes. Bad syntax gives CKPT_DAMAGED, and too deep a nesting CKPT_LIMIT.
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
    const char *document; /* what messages call the text: "header", unless it is changed */
    ckpt_error *err;
};

/* Works on `text` itself, which has room for the NUL, and so needs no scanner_clear. */
struct scanner scanner_in_place(char *text, size_t length, ckpt_error *err);

/* Works on a copy. */
MUST_CHECK ckpt_status scanner_init(struct scanner *in, const void *text, size_t length,
                                    ckpt_error *err);
void scanner_clear(struct scanner *in);

/* Skip white space; then give the next character, or consume `token` if that comes next. */
char scan_peek(struct scanner *in);
bool scan_accept(struct scanner *in, const char *token);
MUST_CHECK ckpt_status scan_expect(struct scanner *in, const char *token);
MUST_CHECK ckpt_status scan_end(struct scanner *in);

/* The string has C0 80 for U+0000, and lasts as long as the text. */
MUST_CHECK ckpt_status scan_string(struct scanner *in, const char **string);
MUST_CHECK ckpt_status scan_unsigned(struct scanner *in, uint64_t *number);

/* Consumes the value of one member, or one element of an array, for which `key` is NULL. */
typedef ckpt_status (*scan_fn)(struct scanner *in, const char *key, void *context);

MUST_CHECK ckpt_status scan_object(struct scanner *in, scan_fn each, void *context);
MUST_CHECK ckpt_status scan_array(struct scanner *in, scan_fn each, void *context);

/* Checks a value of any kind, and passes over it. */
MUST_CHECK ckpt_status scan_skip(struct scanner *in);
