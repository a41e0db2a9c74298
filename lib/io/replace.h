/*
 * Publishing a folder, or replacing one, so that a crash leaves the old or the new.
 *
 * Where two names cannot be exchanged atomically, the replacement is first renamed to the hidden
 * name "pending-NAME". That name is the whole record of the intent: a pending folder stands for
 * NAME while NAME is vacant (see vacate.h), and for nothing otherwise. An empty file of that name
 * records in the same way that NAME is being deleted in place. Before such a deletion makes room
 * for a pending folder, that is renamed to "waiting-NAME", which means the same.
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

/*
 * Takes the folder `name` out of `home` as if in one step. It becomes work of `workplace`, for the
 * reaper, or is deleted at once if it cannot be renamed.
 */
MUST_CHECK ckpt_status replace_discard(const struct workplace *workplace,
                                       const struct workplace *home, const char *name,
                                       ckpt_error *err);

/* Renames `name` to the new `to`. A folder that cannot be moved is first replaced by a copy. */
MUST_CHECK ckpt_status replace_move_out(const struct workplace *workplace, const char *name,
                                        const char *to, ckpt_error *err);

/* Renames the `pending` folder to the new `target`, or else copies it there and deletes it. */
MUST_CHECK ckpt_status replace_move_in(const struct workplace *workplace, const char *pending,
                                       const char *target, ckpt_error *err);

/* Durably removes a `pending` folder that stands for nothing. */
MUST_CHECK ckpt_status replace_drop_pending(const struct workplace *workplace, const char *pending,
                                            ckpt_error *err);

/* Completes or discards every replacement that a crash interrupted, or only that of `name`. */
MUST_CHECK ckpt_status replace_finish(const struct workplace *workplace, ckpt_error *err);
MUST_CHECK ckpt_status replace_finish_one(const struct workplace *workplace, const char *name,
                                          ckpt_error *err);

/* The calls below are for readers: they take no lock and write nothing. */

/* The names that have a pending folder or file. */
MUST_CHECK ckpt_status replace_list_unfinished(const struct workplace *workplace,
                                               struct strings *names, ckpt_error *err);

/* Like os_list on the workplace's folder, with the names that are being replaced among them. */
MUST_CHECK ckpt_status replace_list(const struct workplace *workplace, struct strings *names,
                                    ckpt_error *err);

/*
 * Where the folder `name` is now: its own path, unless a pending name stands for it. A writer may
 * move it at any moment, so if it then proves to be gone, ask again.
 */
MUST_CHECK ckpt_status replace_locate(const struct workplace *workplace, const char *name,
                                      struct path *path, ckpt_error *err);

/* The prefix of the hidden names beside a `folder` that is in no run. */
MUST_CHECK ckpt_status replace_prefix_beside(struct path *prefix, const char *folder,
                                             ckpt_error *err);

struct stand_in {
    bool found;
    bool unfinished;    /* there is a pending folder, even if it stands for nothing */
    struct path absent; /* the folder that it stands for, past any symlinks that lead to it */
    struct path pending;
};

/* Looks for a pending folder beside `path`, which may be a symlink, that stands for it. */
MUST_CHECK ckpt_status replace_find_stand_in(const char *path, struct stand_in *stand_in,
                                             ckpt_error *err);
