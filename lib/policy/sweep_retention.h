/* Deciding what a sweep keeps, without I/O: many runs' candidates in, verdicts with reasons out. */
#pragma once

#include "policy/retention.h"

/* One run. Arrays of them go in natural order, and a tie goes to the earlier. */
struct sweep_run {
    size_t first, count;        /* its part of the sweep's candidates */
    const char *exempt;         /* NULL, or why it is left alone and out of the ranking */
    bool decided;               /* the outcome: it was not left alone */
    struct decisions decisions; /* the outcome, for its candidates; the caller clears them */
};

struct sweep_retention {
    const char *metric;
    int32_t mode;
    uint64_t per_run, keep_best;
    const struct candidate *candidates;
    size_t candidate_count;
    struct sweep_run *runs;
    size_t run_count;
    size_t winner; /* the outcome: a position among the candidates, or RETENTION_NONE */
};

/* Replaces any earlier outcome. Pins only add to what is kept: they do not change the ranking. */
MUST_CHECK ckpt_status sweep_retention_decide(struct sweep_retention *retention, ckpt_error *err);
