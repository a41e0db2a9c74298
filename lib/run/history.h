/* The history of a run's scores, which outlives its checkpoints. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "run/lock.h"

/* Appends a manifest's scores without waiting for the disk. A failure is a warning. */
void history_append(const struct run_lock *lock, const struct manifest *manifest,
                    const struct io *io);

/* Makes sure that the history durably holds the scores of a checkpoint about to be deleted. */
MUST_CHECK ckpt_status history_append_synced(const struct run_lock *lock,
                                             const struct manifest *manifest, ckpt_error *err);
