/* A stretch of text that belongs to another, and need not end with a NUL. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/checked.h"

struct span {
    const char *at;
    const char *end;
};

static inline struct span span_of(const char *string)
{
    return (struct span){string, string + strlen(string)};
}

static inline size_t span_length(struct span span)
{
    return (size_t)(span.end - span.at);
}

static inline bool span_equals(struct span a, struct span b)
{
    return span_length(a) == span_length(b) && memcmp(a.at, b.at, span_length(a)) == 0;
}

/* `lower` is in lower case. */
static inline bool span_is_in_any_case(struct span span, const char *lower)
{
    for (; span.at < span.end && *lower; span.at++, lower++)
        if ((*span.at >= 'A' && *span.at <= 'Z' ? *span.at - 'A' + 'a' : *span.at) != *lower)
            return false;
    return span.at == span.end && !*lower;
}

static inline bool span_starts_with_any(struct span span, const char *characters)
{
    return span.at < span.end && *span.at && strchr(characters, *span.at);
}

static inline struct span span_trimmed(struct span span)
{
    while (span_starts_with_any(span, " \t\r\n"))
        span.at++;
    while (span.at < span.end && span.end[-1] && strchr(" \t\r\n", span.end[-1]))
        span.end--;
    return span;
}

/* Moves past `prefix`, if it comes next. */
static inline bool span_skip(struct span *span, const char *prefix)
{
    size_t length = strlen(prefix);
    bool found = span_length(*span) >= length && memcmp(span->at, prefix, length) == 0;
    span->at += found ? length : 0;
    return found;
}

/* Moves up to the first of `characters` or to the end, and returns what it has passed. */
static inline struct span span_take_until(struct span *span, const char *characters)
{
    const char *start = span->at;
    while (span->at < span->end && !span_starts_with_any(*span, characters))
        span->at++;
    return (struct span){start, span->at};
}

/* Moves past a number in base 10 or 16. False if there is none, or it overflows. */
static inline bool span_take_number(struct span *span, unsigned base, uint64_t *number)
{
    const char *start = span->at, *digits = base == 16 ? "0123456789abcdefABCDEF" : "0123456789";
    for (*number = 0; span_starts_with_any(*span, digits); span->at++) {
        unsigned digit = *span->at <= '9' ? *span->at - '0' : (*span->at | 0x20) - 'a' + 10;
        if (!checked_multiply(*number, base, number) || !checked_add(*number, digit, number))
            return false;
    }
    return span->at > start;
}

/* False, and "", if it does not fit. */
static inline bool span_copy(struct span span, char *string, size_t size)
{
    bool fits = span_length(span) < size;
    size_t length = fits ? span_length(span) : 0;
    memcpy(string, span.at, length);
    string[length] = '\0';
    return fits;
}

/* Whether it is printable ASCII without spaces, and so can be put into a header. */
static inline bool span_is_one_word(struct span span)
{
    for (const char *at = span.at; at < span.end; at++)
        if (*at <= ' ' || *at > '~')
            return false;
    return span.at < span.end;
}
