/*
 * Publishing a folder, or replacing one, so that a crash leaves the old or the new.
 *
 * Where two names cannot be exchanged atomically, the replacement is first renamed to the hidden
 * name "pending-NAME". That name is the whole record of the intent: a pending folder stands for
 * NAME while NAME is absent, and for nothing otherwise.
 *
 * A writer does: workdir_open, fill it, take a lock that keeps other writers out, replace_finish,
 * look at what is there, replace_publish, unlock, workdir_close, workdir_reap.
 */
#pragma once

#include "io/workdir.h"

#define REPLACE_PENDING "pending-"

/*
 * Syncs the folder `work`, whose files and subfolders are synced already, and durably renames it to
 * `name` in the workplace. With `replacing`, `name` is an existing folder, which goes with
 * workdir_close; without, a name that is taken gives CKPT_EXISTS. After CKPT_NOT_DURABLE the new
 * folder is published, and after any other failure it is not.
 */
MUST_CHECK ckpt_status replace_publish(const struct workplace *workplace, struct workdir *work,
                                       const char *name, bool replacing, const struct io *io,
                                       ckpt_error *err);

/*
 * Turns the failure in `err` into CKPT_NOT_DURABLE, and keeps what `work` holds from being removed.
 */
MUST_CHECK ckpt_status replace_not_durable(struct workdir *work, const char *target,
                                           ckpt_error *err);

/* Completes or discards every replacement that a crash interrupted. */
MUST_CHECK ckpt_status replace_finish(const struct workplace *workplace, ckpt_error *err);

/* The calls below are for readers: they take no lock and write nothing. */

/* Like os_list on the workplace's folder, with the names that are being replaced among them. */
MUST_CHECK ckpt_status replace_list(const struct workplace *workplace, struct strings *names,
                                    ckpt_error *err);

/*
 * Where the folder `name` is now: its own path, unless a pending folder stands for it. A writer may
 * move it at any moment, so if it then proves to be gone, ask again.
 */
MUST_CHECK ckpt_status replace_locate(const struct workplace *workplace, const char *name,
                                      struct path *path, ckpt_error *err);

/* The prefix of the hidden names beside a `folder` that is in no run. */
MUST_CHECK ckpt_status replace_prefix_beside(struct path *prefix, const char *folder,
                                             ckpt_error *err);

struct stand_in {
    bool found;
    struct path absent; /* the folder that it stands for, past any symlinks that lead to it */
    struct path pending;
};

/* Looks for a pending folder beside `path`, which may be a symlink, that stands for it. */
MUST_CHECK ckpt_status replace_find_stand_in(const char *path, struct stand_in *stand_in,
                                             ckpt_error *err);
