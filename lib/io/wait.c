/* Waiting for a lock whose holder may have been stopped: aloud, and until the caller cancels. */
#include "io/wait.h"

#include <stdio.h>

#include "base/checked.h"
#include "os/process.h"

#define SECONDS_BEFORE_WARNING 3.0
#define SECONDS_BETWEEN_REPORTS 0.1

/*
 * Only a signal can end a blocking flock, so the lock is tried again and again. Backing off sooner
 * would starve the longest waiter, since a busy process leaves the lock free only for moments.
 */
#define PAUSE 50e-6
#define PAUSE_AFTER_WARNING 0.005

static _Thread_local bool stuck;

bool wait_is_stuck(void)
{
    return stuck;
}

static void warn(const char *path, const struct io *io)
{
    char holder[32] = "another process";
    long process = os_lock_holder(path);
    if (process)
        snprintf(holder, sizeof holder, "process %ld", process);
    io_log(io, CKPT_LOG_WARNING,
           "waiting for %s to release %s; if it is stopped, as by Ctrl-Z, continue it or end it",
           holder, path);
}

static bool is_cancelled(const struct io *io, bool warned)
{
    const ckpt_options *options = &io->options;
    stuck = warned;
    bool cancelled = options->progress &&
                     options->progress(options->context, io->done, max_u64(io->total, io->done));
    stuck = false;
    return cancelled;
}

ckpt_status wait_for_lock(const char *path, const struct io *io, struct os_lock **lock,
                          enum os_lock_result *result, ckpt_error *err)
{
    if (!io->options.log && !io->options.progress)
        return os_lock_wait(path, lock, result, err);
    TRY(os_lock_try(path, lock, result, err));
    if (*lock)
        return CKPT_OK;
    double start = os_monotonic_time(), reported = 0;
    for (bool warned = false; !*lock;) {
        double waited = os_monotonic_time() - start;
        if (!warned && waited >= SECONDS_BEFORE_WARNING) {
            warn(path, io);
            warned = true;
        }
        if (waited - reported >= SECONDS_BETWEEN_REPORTS) {
            reported = waited;
            if (is_cancelled(io, warned))
                return error_set(err, CKPT_CANCELLED, "cancelled while waiting for %s", path);
        }
        os_sleep(warned ? PAUSE_AFTER_WARNING : PAUSE);
        TRY(os_lock_try(path, lock, result, err));
    }
    return CKPT_OK;
}
