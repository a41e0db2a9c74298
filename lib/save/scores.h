/* What becomes of scores when a save meets a checkpoint of its own step. */
#pragma once

#include "run/run.h"

/*
 * Warns if the skipped save that `given` describes has a metric that `existing` lacks or
 * contradicts. It is not recorded, since it may have been measured on other weights.
 */
void scores_warn_of_skip(ckpt_run *run, const struct manifest *given,
                         const ckpt_checkpoint *existing, const struct io *io);

/* Gives an overwrite the scores that it lacks, if its files are the same as those of `existing`. */
MUST_CHECK ckpt_status scores_inherit(struct manifest *overwrite, const ckpt_checkpoint *existing,
                                      ckpt_error *err);

/* Warns if an overwrite has left its step without a metric that it had. */
void scores_warn_of_overwrite(ckpt_run *run, const struct manifest *overwrite,
                              const ckpt_checkpoint *replaced, const struct io *io);
