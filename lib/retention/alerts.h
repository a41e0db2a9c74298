/*
 * Warnings that a resume or a rewind leaves a good checkpoint behind. They never fail the call: one
 * that cannot be worked out is left out.
 */
#pragma once

#include "run/scan.h"

/* Warns if the run had diverged by `resumed`. `older` holds the checkpoints before it, or is NULL.
 */
void alert_if_diverged(ckpt_run *run, const ckpt_checkpoint *resumed, const struct scan *older,
                       const struct io *io);

/* The step of the run's best checkpoint, or -1. Ask before the rewind. */
int64_t alert_best_step(ckpt_run *run);

/* Logs that a rewind has moved the checkpoints of `scan` above `step` into `folder`. */
void alert_of_rewind(const struct scan *scan, int64_t step, int64_t best_step, const char *folder,
                     const struct io *io);
