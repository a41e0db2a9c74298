/* Folders of work in progress: each has an owner's lock, and is reaped only when that is gone. */
#pragma once

#include "base/path.h"
#include "base/text.h"
#include "io/call.h"
#include "os/lock.h"

/*
 * Where folders are published, and where the work on them is hidden: under names that start with
 * `folder`/`prefix`. A run's prefix is ".ckpt/"; one such as ".release.ckpt-" hides the work beside
 * its destination. Both strings are borrowed, and the folders must exist.
 */
struct workplace {
    const char *folder;
    const char *prefix;
};

/* The path of the hidden name `kind` followed by `name`. */
MUST_CHECK ckpt_status workplace_path(struct path *path, const struct workplace *workplace,
                                      const char *kind, const char *name, ckpt_error *err);

/* Adds what follows `kind` in each hidden name that has it. The caller clears `names`. */
MUST_CHECK ckpt_status workplace_list(const struct workplace *workplace, const char *kind,
                                      struct strings *names, ckpt_error *err);

/* The kind of hidden name that work folders and their locks have. */
#define WORKDIR_KIND "work-"

/* Start from {0}. */
struct workdir {
    char *path; /* NULL when closed */
    struct os_lock *owner;
    long process;       /* that opened it */
    bool keep_contents; /* its contents may be in use, now or after a power cut: leave them to the
                           reaper */
    bool borrowed;      /* it is another process's, which holds the lock and will remove it */
};

/* Makes an empty folder under a random name. On failure `work` is left closed. */
MUST_CHECK ckpt_status workdir_open(struct workdir *work, const struct workplace *workplace,
                                    ckpt_error *err);

/* Opens a folder that another process owns. Closing it removes nothing. */
MUST_CHECK ckpt_status workdir_borrow(struct workdir *work, const char *path, ckpt_error *err);

/* Whether it is open and this process opened it. A forked child has neither it nor its lock. */
bool workdir_is_ours(const struct workdir *work);

/* Removes whatever is at its path, if it is ours. What that misses is left to the reaper. */
void workdir_close(struct workdir *work);

/* Renames the folder `path` to a work folder that has no owner, for the reaper to delete. */
MUST_CHECK ckpt_status workdir_discard(const struct workplace *workplace, const char *path,
                                       ckpt_error *err);

/*
 * Deletes the work folders whose owners are gone. Without working locks that is none, or for a
 * single writer all that this process does not own. It needs no lock of the caller's, and a failure
 * is a warning.
 */
void workdir_reap(const struct workplace *workplace, const struct io *io);
