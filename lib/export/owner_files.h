/* The files that an export's owner has added to it or edited, which go on into the next one. */
#pragma once

#include "format/run/record.h"
#include "io/call.h"
#include "io/walk.h"

/* Refuses what cannot be carried over of the `listing` of `folder`: a run, or a mount point. */
MUST_CHECK ckpt_status owner_files_check(const char *folder, const struct listing *listing,
                                         ckpt_error *err);

/* Whether `name` is in `folder`, and is not as the export that wrote `exported` left it. */
MUST_CHECK ckpt_status owner_files_has(const char *folder, const struct file_records *exported,
                                       const char *name, const struct io *io, bool *theirs,
                                       ckpt_error *err);

/* Start from {0}, with `shown`. */
struct owner_files {
    const char *shown;       /* the folder as warnings name it; borrowed */
    struct strings seen;     /* each file that was looked at, as it was then */
    bool carried;            /* some file or folder has been */
    struct strings warnings; /* for the caller to log once it holds no lock */
};

/*
 * Links or copies the owner's files from the export `from`, which wrote `exported`, into the filled
 * folder `to`, and syncs its subfolders. `from` keeps them. A second call takes only those that
 * have been written since the first.
 */
MUST_CHECK ckpt_status owner_files_carry(struct owner_files *files, const char *from,
                                         const struct file_records *exported, const char *to,
                                         const struct io *io, ckpt_error *err);

void owner_files_clear(struct owner_files *files);
