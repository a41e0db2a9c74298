/* Guessing which word a person meant to type. */
#pragma once

#include <stddef.h>

struct spelling {
    const char *typed;
    size_t length;
    const char *nearest; /* NULL until a word comes close */
    size_t distance;
};

/* Makes `word` the nearest if it is a near miss, and nearer than those before it. */
void spelling_consider(struct spelling *spelling, const char *word);
