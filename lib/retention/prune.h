/* Carrying out a plan: deleting and stripping checkpoints. */
#pragma once

#include "run/lock.h"
#include "run/run.h"

/*
 * Stores the run's policy and prunes by it, after a commit under the same lock. A failure is a
 * warning. What it deletes is left for workdir_reap, which needs no lock.
 */
void prune_after_save(ckpt_run *run, struct run_lock *lock, const struct manifest *saved,
                      const struct io *io);

/* The same under a lock of its own, once the run's follower has no more need of what it spared. */
void prune_spared(ckpt_run *run, int64_t step, const struct io *io);

/* What ckpt_run_prune does to the run's folder. */
MUST_CHECK ckpt_status prune_folder(ckpt_run *run, const ckpt_policy *overrides, uint32_t flags,
                                    ckpt_plan **plan, ckpt_error *err);

/* Deletes one checkpoint that was read under `lock`, if it is usable. */
MUST_CHECK ckpt_status prune_drop(struct run_lock *lock, const ckpt_checkpoint *checkpoint,
                                  const char *reason, const struct io *io, ckpt_error *err);

/* Makes durable the usable checkpoints that `plan` keeps, before others give way to them. */
MUST_CHECK ckpt_status prune_sync_survivors(const ckpt_run *run, const ckpt_plan *plan,
                                            ckpt_error *err);

/*
 * Carries out the drops of a plan that was made without the lock, unless the run has been saved
 * into or scored since. Afterwards the plan keeps all that did not go, such as what has been
 * pinned.
 */
MUST_CHECK ckpt_status prune_as_planned(ckpt_run *run, ckpt_plan *plan, const struct io *io,
                                        ckpt_error *err);
