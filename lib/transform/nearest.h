/* The name that a pattern which matches nothing was most likely meant for. */
#pragma once

#include <stddef.h>

/* Start with only `pattern` set. */
struct nearest {
    const char *pattern;
    const char *name; /* the best so far, borrowed; or NULL */
    size_t edits;
};

void nearest_consider(struct nearest *nearest, const char *name);
