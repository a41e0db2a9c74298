/* Carrying out a plan: deleting and stripping checkpoints. */
#pragma once

#include "run/lock.h"

/*
 * Stores the run's policy and prunes by it, after a commit under the same lock. A failure is a
 * warning. What it deletes is left for workdir_reap, which needs no lock.
 */
void prune_after_save(ckpt_run *run, struct run_lock *lock, const struct io *io);
