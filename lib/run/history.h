/* The history of a run's scores, which outlives its checkpoints. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "format/run/history.h"
#include "run/lock.h"

/* Appends a manifest's scores without waiting for the disk. A failure is a warning. */
void history_append(const struct run_lock *lock, const struct manifest *manifest,
                    const struct io *io);

void history_append_at(const struct run_lock *lock, const struct manifest *manifest, double time,
                       const struct io *io);

/* Makes sure that the history durably holds the scores of a checkpoint about to be deleted. */
MUST_CHECK ckpt_status history_append_synced(const struct run_lock *lock,
                                             const struct manifest *manifest, ckpt_error *err);

/* The rest only read the history of the run at `root`. The caller clears `replay`, also on failure.
 */
MUST_CHECK ckpt_status history_size(const char *root, uint64_t *size, ckpt_error *err);
MUST_CHECK ckpt_status history_replay_file(struct history_replay *replay, const char *root,
                                           ckpt_error *err);

/* Replays only the lines past `offset`, and moves that to the end. */
MUST_CHECK ckpt_status history_replay_since(struct history_replay *replay, const char *root,
                                            uint64_t *offset, ckpt_error *err);
