/* A checkpoint as the rules see it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "base/text.h"

#define RETENTION_NONE SIZE_MAX

/* Arrays of these go by rising step. */
struct candidate {
    int64_t step;
    double time;
    bool pinned;
    bool has_weights;       /* it may be stripped, and something usable would be left */
    bool has_training;      /* any item or file that stripping would remove */
    bool has_training_item; /* what resuming needs */
    bool foreign;           /* another tool wrote it */
    bool by_trainer;        /* Trainer gives TRAINER_BEST_METRIC to its best alone */
    bool beaten;            /* without that metric, it is known not to be the best by it */
    bool held;              /* it is kept as a pin would keep it, since it may have one */
    const char *unusable;   /* NULL, or a word such as "damaged": it is kept, and fills no slot */
    int64_t unseen_until; /* whoever has scored a step up to this one may not have seen it; or 0 */
    size_t metric_count;
    const char *const *metric_names;
    const double *metric_values;
    uint64_t bytes;          /* what dropping it frees, if it shares nothing */
    uint64_t training_bytes; /* what stripping it frees */
};

/* Its score, or NULL if it is unscored or unusable. */
static inline const double *retention_score(const struct candidate *candidate, const char *metric)
{
    for (size_t i = 0; !candidate->unusable && i < candidate->metric_count; i++)
        if (strcmp(candidate->metric_names[i], metric) == 0)
            return &candidate->metric_values[i];
    return NULL;
}
