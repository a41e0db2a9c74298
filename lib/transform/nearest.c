/* The edit distance from a pattern to the closest run of whole components in a name. */
#include "transform/nearest.h"

#include <string.h>

#include "base/checked.h"
#include "transform/pattern.h"

/* A hint needs no more of a pattern or a name than this. */
#define COMPARED 200

static size_t count_edits(const char *pattern, const char *name)
{
    size_t length = strnlen(pattern, COMPARED);
    size_t cost[COMPARED + 1]; /* of each prefix of the pattern, against the name so far */
    for (size_t i = 0; i <= length; i++)
        cost[i] = i;
    size_t best = SIZE_MAX;
    for (size_t at = 0; at < COMPARED && name[at]; at++) {
        size_t diagonal = cost[0];
        cost[0] = is_separator(name[at]) ? 0 : cost[0] + 1;
        for (size_t i = 1; i <= length; i++) {
            size_t replaced = diagonal + (pattern[i - 1] != name[at]);
            diagonal = cost[i];
            cost[i] = min_u64(replaced, min_u64(cost[i], cost[i - 1]) + 1);
        }
        if (!name[at + 1] || is_separator(name[at + 1]))
            best = min_u64(best, cost[length]);
    }
    return best;
}

void nearest_consider(struct nearest *nearest, const char *name)
{
    size_t edits = count_edits(nearest->pattern, name);
    if (!nearest->name || edits < nearest->edits) {
        nearest->name = name;
        nearest->edits = edits;
    }
}
