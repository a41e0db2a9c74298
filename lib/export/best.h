/* The export that a run keeps of its best checkpoint: ckpt_run_options.export_best. */
#pragma once

#include "checkpoint/follower.h"
#include "run/run.h"

/* Makes the follower that exports the best of `run`, by `metric`, to the absolute `destination`. */
MUST_CHECK ckpt_status best_follow(const ckpt_run *run, const char *destination, const char *metric,
                                   int32_t mode, struct follower **follower, ckpt_error *err);

/* Whether `destination` is the follower's folder, and holds a better model than `checkpoint`. */
MUST_CHECK ckpt_status best_outranks(const struct follower *follower, const char *destination,
                                     const ckpt_checkpoint *checkpoint, bool *outranks,
                                     ckpt_error *err);

/* Warns, once, if the saves have had scores, but none ever had the metric. */
void best_warn_if_unscored(struct follower *follower, const struct io *io);
