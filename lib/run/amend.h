/* Changing a committed checkpoint by rewriting its manifest or its note: scores, pins and
 * stripping. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "run/lock.h"

/* Deletes the training state of a checkpoint that was scanned under `lock`. */
MUST_CHECK ckpt_status amend_strip(struct run_lock *lock, const ckpt_checkpoint *checkpoint,
                                   const struct io *io, ckpt_error *err);

/*
 * Writes into its note a TRAINER_BEST_METRIC that it would lose if the later checkpoints were
 * deleted.
 */
MUST_CHECK ckpt_status amend_record_best(struct run_lock *lock, const ckpt_checkpoint *checkpoint,
                                         const struct io *io, ckpt_error *err);

/* Deletes what an interrupted strip left behind, if there was one. */
MUST_CHECK ckpt_status amend_finish_strip(struct run_lock *lock, const ckpt_checkpoint *checkpoint,
                                          const struct io *io, ckpt_error *err);
