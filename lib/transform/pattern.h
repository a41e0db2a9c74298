/*
 * Patterns of names, and which of a set is the most specific for a name.
 *
 * A pattern matches a leading part of a name: all of it, or a part that ends just before or just
 * after a "." or "/". It is tried as plain text, and then as a glob whose stars take as little as
 * they can. The match that reaches further into the name is the more specific, and of two that
 * reach as far, the one with more plain characters. A final separator counts for neither.
 */
#pragma once

#include "tensor/names.h"

/* The stars of a glob whose text is remembered. */
#define PATTERN_STARS 16

struct pattern {
    const char *text;
    const void *value;
    bool used; /* it has matched a name, though another may have won */
};

/* Start from {0}. */
struct patterns {
    struct pattern *at;
    size_t count, capacity;
    struct names by_text;
    size_t *globs; /* the positions of those with wildcards */
    size_t glob_count, glob_capacity;
    char *scratch; /* has room for the longest */
    size_t scratch_size;
};

struct hit {
    const struct pattern *pattern; /* NULL if none matches */
    const struct pattern *equal;   /* another that is as specific, or NULL */
    size_t length;                 /* of the part that it matches */
    size_t reach, plain;
    size_t star_count;
    struct star {
        size_t begin, end;
    } stars[PATTERN_STARS];
};

static inline bool is_separator(char c)
{
    return c == '.' || c == '/';
}

/* Borrows `text` and `value`. A text that the set has already is left as it is. */
MUST_CHECK ckpt_status patterns_add(struct patterns *set, const char *text, const void *value,
                                    ckpt_error *err);

/* The pattern with exactly this text, or NULL. */
const struct pattern *patterns_find(const struct patterns *set, const char *text);

struct hit patterns_match(struct patterns *set, const char *name);
void patterns_clear(struct patterns *set);

/* Positive if `a` is the more specific, and negative if `b` is. Any hit beats none. */
int hit_compare(const struct hit *a, const struct hit *b);
