/* Names in folders: looking, making, renaming, removing, syncing. */
#pragma once

#include <stdbool.h>

#include "base/path.h"
#include "base/text.h"

enum os_kind { OS_ABSENT, OS_FILE, OS_FOLDER, OS_SYMLINK, OS_SPECIAL };

struct os_info {
    enum os_kind kind;
    unsigned mode; /* the permission bits */
    uint64_t size;
    uint64_t device;
    uint64_t inode;
    uint64_t links;
    int64_t modified_ns;
    int64_t changed_ns; /* of the content or the inode; no program can set it back */
};

/* False for what is absent. */
static inline bool os_is_same_file(const struct os_info *a, const struct os_info *b)
{
    return a->kind != OS_ABSENT && a->device == b->device && a->inode == b->inode;
}

/* A path that does not exist is OS_ABSENT, not a failure. Only os_stat follows a last symlink. */
MUST_CHECK ckpt_status os_stat(const char *path, struct os_info *info, ckpt_error *err);
MUST_CHECK ckpt_status os_lstat(const char *path, struct os_info *info, ckpt_error *err);

/* `path` from the root, so that a later chdir does not move it. Symlinks stay as they are. */
MUST_CHECK ckpt_status os_absolute(struct path *absolute, const char *path, ckpt_error *err);

/* The existing `path` with every symlink resolved. */
MUST_CHECK ckpt_status os_resolve(struct path *resolved, const char *path, ckpt_error *err);

/* What the symlink `path` says, unresolved. */
MUST_CHECK ckpt_status os_read_symlink(struct path *target, const char *path, ckpt_error *err);

/* Adds the names in a folder to `names` and sorts them. The caller clears it, also on failure. */
MUST_CHECK ckpt_status os_list(const char *path, struct strings *names, ckpt_error *err);

/* Makes a folder that must not exist. */
MUST_CHECK ckpt_status os_make_dir(const char *path, ckpt_error *err);

/* Makes whichever of `path` and its parents are missing, and with `durable` syncs their names. */
MUST_CHECK ckpt_status os_make_dirs(const char *path, bool durable, ckpt_error *err);

/* Sets a folder's permission bits, where the filesystem has any. */
MUST_CHECK ckpt_status os_set_dir_mode(const char *path, unsigned mode, ckpt_error *err);

/* Makes a folder's names durable. A filesystem that has no such call counts as done. */
MUST_CHECK ckpt_status os_sync_dir(const char *path, ckpt_error *err);

/*
 * Makes the existing `path` durably reachable, whoever made its folders, by syncing those above it
 * on its filesystem. One that cannot be read or written was not changed by us, and is passed over.
 */
MUST_CHECK ckpt_status os_sync_parents(const char *path, ckpt_error *err);

/* Renames over whatever file is at `to`. */
MUST_CHECK ckpt_status os_rename(const char *from, const char *to, ckpt_error *err);

/* Renames, or gives CKPT_EXISTS. Of several that rename full folders to one name, one wins. */
MUST_CHECK ckpt_status os_rename_new(const char *from, const char *to, ckpt_error *err);

/* Swaps two names atomically. Where the filesystem cannot, `swapped` is false. */
MUST_CHECK ckpt_status os_exchange(const char *a, const char *b, bool *swapped, ckpt_error *err);

/* Makes a hard link. Where the filesystem has none, `linked` is false. */
MUST_CHECK ckpt_status os_link(const char *from, const char *to, bool *linked, ckpt_error *err);

/* These succeed if `path` is already gone, and remove a symlink rather than what it names. */
ckpt_status os_remove_file(const char *path, ckpt_error *err);
ckpt_status os_remove_empty_dir(const char *path, ckpt_error *err);
ckpt_status os_remove_recursively(const char *path, ckpt_error *err);
