/* A run's private folder, and the lock that is held for each operation that changes the run. */
#pragma once

#include "file/replace.h"
#include "run/run.h"

/* CKPT_NOT_FOUND unless the run's folder is there. */
MUST_CHECK ckpt_status run_require(const char *root, ckpt_error *err);

/* Makes the run's folder and its private one, if need be. The latter must not be a symlink. */
MUST_CHECK ckpt_status run_prepare(const char *root, const struct io *io, ckpt_error *err);

struct run_lock {
    struct workplace place;
    struct os_lock *held; /* NULL where the filesystem has no locks */
    struct workdir scratch;
};

/*
 * Waits for the lock, and finishes any replacement that was interrupted. `root` is borrowed. Call
 * run_unlock whatever the result.
 */
MUST_CHECK ckpt_status run_lock(struct run_lock *lock, const char *root, const struct io *io,
                                ckpt_error *err);
void run_unlock(struct run_lock *lock);

/* Whether the calling thread holds any run's lock, as it may when a callback calls back in. */
bool run_lock_is_held_by_thread(void);

/* Opens lock->scratch, for files that are about to be renamed into place, unless it is open. */
MUST_CHECK ckpt_status run_lock_scratch(struct run_lock *lock, ckpt_error *err);
