/* The lock that is held for each operation that changes a run. */
#pragma once

#include "io/replace.h"

/* Work that must wait until a lock is released. `call` gets the `io` of the lock's holder. */
struct unlock_hook {
    void (*call)(void *context, const struct io *io);
    void *context;
    struct unlock_hook *next;
};

struct run_lock {
    struct workplace workplace;
    struct os_lock *held;
    bool may_delete; /* other processes are kept out: by the lock, or by CKPT_SINGLE_WRITER */
    struct workdir scratch;
    const struct io *io;    /* of the call that took it */
    struct run_lock *outer; /* what its thread held before */
    struct unlock_hook *hooks;
};

/*
 * Waits for the lock, and finishes any replacement or rewind that was interrupted. `root` is
 * borrowed. Call run_unlock whatever the result.
 */
MUST_CHECK ckpt_status run_lock(struct run_lock *lock, const char *root, const struct io *io,
                                ckpt_error *err);
void run_unlock(struct run_lock *lock);

/* Takes the lock for a moment, but only if there is something interrupted for it to finish. */
MUST_CHECK ckpt_status run_finish_pending(const char *root, const struct io *io, ckpt_error *err);

/* Has run_unlock call `hook`, which is borrowed until then. */
void run_lock_add_hook(struct run_lock *lock, struct unlock_hook *hook);

/* Whether the calling thread holds any run's lock, as it may when a callback calls back in. */
bool run_lock_is_held_by_thread(void);

/* The lock of the run at `root`, however that is spelt, if the calling thread holds it. */
struct run_lock *run_lock_held_on(const char *root);

/* Opens lock->scratch, for files that are about to be renamed into place, unless it is open. */
MUST_CHECK ckpt_status run_lock_scratch(struct run_lock *lock, ckpt_error *err);
