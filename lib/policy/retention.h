/* Deciding what a run keeps, without I/O: candidates and rules in, verdicts with reasons out. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/text.h"

#define RETENTION_NONE SIZE_MAX

/* A checkpoint as the rules see it. Arrays of them go by rising step. */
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
    size_t metric_count;
    const char *const *metric_names;
    const double *metric_values;
};

struct decision {
    int32_t action; /* a ckpt_action */
    char *reason;
    bool displaces; /* it holds a slot, so that others may be dropped or stripped on its account */
};

struct decisions {
    struct decision *at; /* one for each candidate */
    size_t count;
    struct strings warnings;
};

/* `policy` comes from policy/rules.h, and `run` is how warnings name the run. */
MUST_CHECK ckpt_status retention_decide(const ckpt_policy *policy,
                                        const struct candidate *candidates, size_t count,
                                        const char *run, struct decisions *decisions,
                                        ckpt_error *err);
void decisions_clear(struct decisions *decisions);

/* Whether a usable candidate has a score for `metric`, even NaN. */
bool retention_is_scored(const struct candidate *candidate, const char *metric);

/* Its score, or NULL if it is unscored or unusable. */
const double *retention_score(const struct candidate *candidate, const char *metric);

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
