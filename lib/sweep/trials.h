/* The runs of a sweep as it finds them, and the leaderboard that they become. */
#pragma once

#include "format/run/ledger.h"
#include "retention/plan.h"

struct trial {
    ckpt_trial result; /* owns its strings. Its standing is 0 until trial_set_standing */
    ckpt_run *run;     /* NULL if it cannot be opened, or only the ledger knows it */
    ckpt_plan *plan;   /* has the scan, and in the end the verdicts */
    ckpt_policy *stored;
};

/* What a ckpt_leaderboard is the start of. */
struct trials {
    ckpt_leaderboard result;
    struct trial *at; /* those that were found, in natural order; then the ledger's */
    size_t count, capacity;
};

/* Scans the runs `names` under `root`. One that cannot be read is a warning, and is left alone. */
MUST_CHECK ckpt_status trials_scan(struct trials *trials, const char *root,
                                   const struct strings *names, const struct io *io,
                                   ckpt_error *err);

/* Chooses the metric and the mode. Without any run to ask, both may stay unset. */
MUST_CHECK ckpt_status trials_choose_metric(struct trials *trials,
                                            const ckpt_sweep_options *options, ckpt_error *err);

/* Marks those that may still be training. `options` has its defaults filled in. */
MUST_CHECK ckpt_status trials_find_live(struct trials *trials, const ckpt_sweep_options *options,
                                        const struct io *io, ckpt_error *err);

/* Records in the ledger what was scanned, and adds the runs that only it still knows. */
MUST_CHECK ckpt_status trials_record(struct trials *trials, struct ledger *ledger, ckpt_error *err);

/* Gives `trial` this standing, for the `reason`, which it takes over; NULL means no memory. */
MUST_CHECK ckpt_status trial_set_standing(struct trial *trial, int32_t standing, char *reason,
                                          ckpt_error *err);

/* Marks a trial as failed, with a warning. Only a `problem` that ends the sweep is returned. */
MUST_CHECK ckpt_status trial_fail(struct trial *trial, const ckpt_error *problem,
                                  const struct io *io, ckpt_error *err);

/* Fills in the scores, the other standings, the order and the bytes freed. */
MUST_CHECK ckpt_status leaderboard_fill(struct trials *trials, const struct ledger *ledger,
                                        ckpt_error *err);
