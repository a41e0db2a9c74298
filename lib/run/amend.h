/* Changing a committed checkpoint by rewriting its manifest or its note: scores, pins and
 * stripping. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "run/lock.h"

/* Scores, or without any a pin. */
struct amendment {
    const char *const *metrics;
    const double *values;
    size_t count;
    bool pinned;
    bool is_in_store; /* the run's store has it already */
};

MUST_CHECK ckpt_status amend_manifest(struct manifest *manifest, const struct amendment *change,
                                      ckpt_error *err);

/* Takes the run's lock, and changes a local checkpoint unless it has been saved again. */
MUST_CHECK ckpt_status amend_in_folder(const ckpt_checkpoint *checkpoint,
                                       const struct amendment *change, const struct io *io,
                                       ckpt_error *err);

/* Replaces the manifest in the checkpoint's `folder`. */
MUST_CHECK ckpt_status amend_rewrite(struct run_lock *lock, const char *folder,
                                     const struct manifest *manifest, const struct io *io,
                                     ckpt_error *err);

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
