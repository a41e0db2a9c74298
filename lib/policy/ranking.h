/* Putting candidates in the order of their scores. */
#pragma once

#include "policy/candidate.h"

/* Whether a usable candidate has a score for `metric`, even NaN. */
bool retention_is_scored(const struct candidate *candidate, const char *metric);

/* The position of the last usable candidate with a score for `metric`, or RETENTION_NONE. */
size_t retention_newest_scored(const struct candidate *candidates, size_t count,
                               const char *metric);

/* Whether `score` beats `other`. NaN beats nothing, and all else beats it. */
bool retention_is_better(double score, double other, int32_t mode);

/* A candidate in some order: by `key`, and then by position. */
struct sort_entry {
    double key;
    size_t index;
};

void retention_sort(struct sort_entry *sorted, size_t count);

/*
 * Gives how many candidates rank, and puts them in `sorted`, best first. That needs room for all.
 */
size_t retention_rank(const struct candidate *candidates, size_t count, const char *metric,
                      int32_t mode, struct sort_entry *sorted);

/* The position of the best usable candidate, or RETENTION_NONE. */
size_t retention_best(const struct candidate *candidates, size_t count, const char *metric,
                      int32_t mode);

/* Why `metric` has no best in `run`, and which metrics there are. Free `why` with mem_free. */
MUST_CHECK ckpt_status retention_explain_no_best(const struct candidate *candidates, size_t count,
                                                 const char *metric, const char *run, char **why,
                                                 ckpt_error *err);
