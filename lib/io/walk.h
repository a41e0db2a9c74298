/* Everything below a folder, as lists of relative names. */
#pragma once

#include "os/folder.h"

#define WALK_MAX_DEPTH 32

/* Start from {0}, and set either option. */
struct listing {
    bool follow_symlinks;
    const struct os_info *except; /* a folder to leave out */

    struct strings files;
    struct strings folders;
    struct strings others; /* symlinks, FIFOs, devices */
    uint64_t bytes;        /* of `files` */
    int64_t modified_ns;   /* the latest of `files` */
};

/* The caller clears `listing`, also on failure. */
MUST_CHECK ckpt_status walk_list(struct listing *listing, const char *root, ckpt_error *err);
void walk_clear(struct listing *listing);

/* Makes durable all that is in `root`, whoever wrote it. */
MUST_CHECK ckpt_status walk_sync(const char *root, ckpt_error *err);

/* Makes durable the files, and the folders, that were listed below `root`. */
MUST_CHECK ckpt_status walk_sync_files(const struct listing *listing, const char *root,
                                       ckpt_error *err);
MUST_CHECK ckpt_status walk_sync_folders(const struct listing *listing, const char *root,
                                         ckpt_error *err);
