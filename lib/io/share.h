/* Making a new file as a reflink or a hard link of an old one that has the very same bytes. */
#pragma once

#include "format/run/record.h"
#include "io/call.h"
#include "os/file.h"
#include "os/folder.h"

/*
 * Other files than tensors' are shared from this size up. The smaller are configurations, which
 * people and tools rewrite in place, and as root a write to one link would damage every checkpoint.
 */
#define SHARE_SMALLEST (1u << 20)

/* SHARE_SMALLEST, unless a test that repeats a save thousands of times has lowered it. */
extern uint64_t share_smallest;

static inline bool share_is_worthwhile(const struct file_record *file)
{
    return file->tensors || file->size >= share_smallest;
}

/* A file of an earlier checkpoint. */
struct old_file {
    const char *folder;
    const struct file_record *record;
};

/* What a new file is to hold. */
struct new_contents {
    uint64_t size;
    uint64_t progress; /* what writing it would add to an `io` */
    void *context;
    /* A quick look at the old file, to spare most that differ a link. May be NULL. */
    bool (*may_equal)(void *context, const struct os_file *file);
    /* The proof: every byte is equal, and so is the checksum that the old record has. */
    ckpt_status (*compare)(void *context, struct os_file *file, uint32_t crc, struct io *io,
                           bool *equal, ckpt_error *err);
};

enum share_outcome {
    SHARE_DIFFERS, /* or the old file cannot be read */
    SHARE_REFUSED, /* by the filesystem, or as a risk */
    SHARE_DONE,
};

/*
 * With SHARE_DONE, the new file `path` is read-only and synced, though its folder is not, and
 * `record` is filled in but for its name. With another outcome there is no such file, and the
 * progress still has room for writing it. On failure the caller removes what is left.
 */
MUST_CHECK ckpt_status share_contents(struct old_file old, const struct new_contents *contents,
                                      const char *path, struct io *io, struct file_record *record,
                                      enum share_outcome *outcome, ckpt_error *err);

/* The same for what plain_write would write. */
MUST_CHECK ckpt_status share_bytes(struct old_file old, const void *bytes, size_t length,
                                   const char *path, const struct io *io,
                                   struct file_record *record, enum share_outcome *outcome,
                                   ckpt_error *err);

/* The same for a copy of `from`. If that holds tensors, it must have the old record's checksum. */
MUST_CHECK ckpt_status share_copy(struct old_file old, const char *from, const char *path,
                                  struct io *io, struct file_record *record,
                                  enum share_outcome *outcome, ckpt_error *err);

static inline bool share_is_read_only(const struct os_info *info)
{
    return info->kind == OS_FILE && !(info->mode & 0222);
}

/* False if a file has its bytes to itself. */
static inline bool share_is_possible(const struct os_info *info)
{
    return share_is_read_only(info) || (info->kind == OS_FILE && info->links > 1);
}

/* A number that is the same for files that share their bytes. `record` is optional. */
uint64_t share_key(const struct os_info *info, const struct file_record *record);
