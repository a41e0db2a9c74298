/* Growing strings, lists of strings, and UTF-8. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "base/error.h"

/* A string being built; start from {0}. Running out of memory is reported once, by text_finish. */
struct text {
    char *bytes;
    size_t length;
    size_t capacity;
    bool failed;
};

void text_add(struct text *text, const char *string);
void text_add_bytes(struct text *text, const void *bytes, size_t length);
PRINTF_LIKE(2, 3) void text_format(struct text *text, const char *format, ...);

/* Adds valid text as a JSON string. */
void text_add_quoted(struct text *text, const char *string);

/* Hands over the string, to be freed with mem_free, and empties `text`. */
MUST_CHECK ckpt_status text_finish(struct text *text, char **string, ckpt_error *err);
void text_clear(struct text *text);

/* A list that owns its strings; start from {0}. */
struct strings {
    char **at;
    size_t count;
    size_t capacity;
};

MUST_CHECK ckpt_status strings_add(struct strings *list, const char *string, ckpt_error *err);
bool strings_contain(const struct strings *list, const char *string);
void strings_sort(struct strings *list);
void strings_clear(struct strings *list);

bool text_starts_with(const char *string, const char *prefix);
bool text_ends_with(const char *string, const char *suffix);

/* Neither POSIX nor macOS has memrchr. */
#if !defined(__linux__) || defined(CKPT_OS_POSIX)
static inline const void *text_last_byte(const void *bytes, int byte, size_t length)
{
    for (const unsigned char *at = bytes; length > 0; length--)
        if (at[length - 1] == (unsigned char)byte)
            return at + length - 1;
    return NULL;
}
#undef memrchr
#define memrchr text_last_byte
#endif

/* Not strcasecmp, since in a Turkish locale "GIB" would differ from "GiB". */
bool text_equals_in_any_case(const char *a, const char *b);

/* Like strcmp, but digits compare as numbers: "run-9" comes before "run-10". */
int text_compare_naturally(const char *a, const char *b);

/* A number as "%g" prints it, but with a dot in every locale. */
struct figure {
    char text[32];
};

struct figure text_figure(double number);

/* The length of the well-formed UTF-8 character that starts `bytes`, or 0. */
size_t utf8_character_length(const char *bytes, size_t available);

/* Whether `string` is text as the API takes it: UTF-8, with C0 80 for U+0000. */
bool text_is_valid(const char *string);

/* Whether it holds U+0000, which the API spells as the bytes C0 80. */
bool text_holds_nul(const char *string);
