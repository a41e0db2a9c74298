/*
 * Making a new file as a reflink or a hard link of an old one. The link comes first and is what is
 * compared, so it does not matter what happens to the old name meanwhile. A hard link is only ever
 * opened to read.
 */
#include "io/share.h"

#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "io/compare.h"
#include "io/pipeline.h"

uint64_t share_smallest = SHARE_SMALLEST;

/* With the time, since inodes are used again. Without the device, which each mount numbers anew. */
static uint64_t key_of_inode(const struct os_info *info)
{
    return info->inode * 0x9e3779b97f4a7c15U ^ (uint64_t)info->modified_ns;
}

/* A copy or a download of a reflink has the same record, but another inode, and shares nothing. */
uint64_t share_key(const struct os_info *info, const struct file_record *record)
{
    uint64_t own = key_of_inode(info);
    bool is_reflink = record && record->reflink.own == own && share_is_possible(info);
    return is_reflink ? record->reflink.origin : own;
}

struct sharing {
    struct old_file old;
    const struct new_contents *contents;
    const char *path;
    struct os_info source_info;
    struct os_file source, link;
    unsigned mode; /* what the new file would have if it were written */
    bool is_reflink;
};

/* A symlink will not do: a checkpoint holds its own bytes. */
static bool open_regular(struct os_file *file, const char *path, uint64_t size,
                         struct os_info *info)
{
    return os_lstat(path, info, NULL) == CKPT_OK && info->kind == OS_FILE &&
           os_open(file, path, NULL) == CKPT_OK && file->size == size;
}

static bool may_equal(struct sharing *sharing)
{
    const struct new_contents *contents = sharing->contents;
    struct path from;
    return sharing->old.record->size == contents->size &&
           path_join(&from, sharing->old.folder, sharing->old.record->name, NULL) == CKPT_OK &&
           open_regular(&sharing->source, from.text, contents->size, &sharing->source_info) &&
           (!contents->may_equal || contents->may_equal(contents->context, &sharing->source));
}

/* Links to a file that is not read-only are not ours, and someone may write through them. */
static bool suits_hard_link(const struct sharing *sharing)
{
    const struct os_info *old = &sharing->source_info;
    return !((old->mode ^ sharing->mode) & 0555U) && (old->links == 1 || share_is_read_only(old));
}

static ckpt_status make_link(struct sharing *sharing, const struct io *io, bool *linked,
                             ckpt_error *err)
{
    struct os_file clone;
    struct os_info fresh;
    TRY(os_create(&clone, sharing->path, err));
    *linked = sharing->is_reflink = os_reflink(&clone, &sharing->source);
    TRY(os_close_written(&clone, err));
    TRY(os_lstat(sharing->path, &fresh, err));
    sharing->mode = io->keeps_mode ? io->mode : fresh.mode;
    if (*linked)
        return CKPT_OK;
    TRY(os_remove_file(sharing->path, err));
    if (!suits_hard_link(sharing))
        return CKPT_OK;
    /* A prune may have taken the old file. Any other trouble will show in writing a new one. */
    if (os_link(sharing->source.path, sharing->path, linked, NULL) != CKPT_OK)
        *linked = false;
    return CKPT_OK;
}

/* The sync is also for the bytes: the save that wrote them may not have waited for the disk. */
static ckpt_status keep_link(struct sharing *sharing, const struct os_info *info,
                             const struct io *io, struct file_record *record, ckpt_error *err)
{
    const struct file_record *old = sharing->old.record;
    TRY(os_set_mode(&sharing->link, sharing->mode & ~0222U, err));
    if (io_is_durable(io))
        TRY(os_sync(&sharing->link, err));
    char *name = record->name;
    *record = *old;
    record->name = name;
    record->shared = true;
    if (!sharing->is_reflink)
        return CKPT_OK;
    record->reflink = (struct reflink){key_of_inode(info), share_key(&sharing->source_info, old)};
    /* Being read-only is all that shows of a reflink's origin that it has one. */
    return os_set_mode(&sharing->source, sharing->source_info.mode & ~0222U, err);
}

static ckpt_status link_and_compare(struct sharing *sharing, struct io *io,
                                    struct file_record *record, enum share_outcome *outcome,
                                    ckpt_error *err)
{
    const struct new_contents *contents = sharing->contents;
    struct os_info info;
    bool linked = false, equal = false;
    uint64_t before = io->done;
    TRY(make_link(sharing, io, &linked, err));
    if (!linked)
        *outcome = SHARE_REFUSED;
    else if (open_regular(&sharing->link, sharing->path, contents->size, &info))
        TRY(contents->compare(contents->context, &sharing->link, sharing->old.record->crc, io,
                              &equal, err));
    uint64_t compared = io->done - before;
    if (!equal) {
        io_expect(io, compared);
        os_close(&sharing->link); /* or NFS would keep it under another name */
        return os_remove_file(sharing->path, err);
    }
    TRY(keep_link(sharing, &info, io, record, err));
    *outcome = SHARE_DONE;
    return contents->progress ? io_advance(io, contents->progress - compared, err) : CKPT_OK;
}

ckpt_status share_contents(struct old_file old, const struct new_contents *contents,
                           const char *path, struct io *io, struct file_record *record,
                           enum share_outcome *outcome, ckpt_error *err)
{
    struct sharing sharing = {.old = old, .contents = contents, .path = path};
    *outcome = SHARE_REFUSED;
    if (!share_is_worthwhile(old.record))
        return CKPT_OK;
    *outcome = SHARE_DIFFERS;
    ckpt_status status =
        may_equal(&sharing) ? link_and_compare(&sharing, io, record, outcome, err) : CKPT_OK;
    os_close(&sharing.link);
    os_close(&sharing.source);
    return status;
}

static ckpt_status check_bytes(void *bytes, struct compared_part part, bool *equal, ckpt_error *err)
{
    (void)err;
    *equal = memcmp((const char *)bytes + part.offset, part.stored, part.end - part.offset) == 0;
    return CKPT_OK;
}

static ckpt_status compare_bytes(void *bytes, struct os_file *file, uint32_t crc, struct io *io,
                                 bool *equal, ckpt_error *err)
{
    (void)crc; /* share_bytes has seen to it */
    struct expectation expected = {.length = file->size, .context = bytes, .check = check_bytes};
    return compare_range(file, &expected, io, equal, err);
}

ckpt_status share_bytes(struct old_file old, const void *bytes, size_t length, const char *path,
                        const struct io *io, struct file_record *record,
                        enum share_outcome *outcome, ckpt_error *err)
{
    *outcome = SHARE_DIFFERS;
    if (old.record->size != length || old.record->crc != crc32_update(0, bytes, length))
        return CKPT_OK;
    struct io silent = io_without_progress(io);
    struct new_contents contents = {
        .size = length, .context = (void *)bytes, .compare = compare_bytes};
    return share_contents(old, &contents, path, &silent, record, outcome, err);
}

struct copy_check {
    struct os_file from;
    bool holds_tensors; /* then the recorded checksum is not that of all its bytes */
    _Atomic uint32_t crc;
};

static ckpt_status check_copy(void *context, struct compared_part part, bool *equal,
                              ckpt_error *err)
{
    struct copy_check *copy = context;
    const uint64_t offset = part.offset, end = part.end;
    char *scratch = mem_alloc(min_u64(end - offset, PIPELINE_STRIDE));
    ckpt_status status = scratch ? CKPT_OK : error_no_memory(err);
    uint32_t crc = 0;
    for (uint64_t at = offset; status == CKPT_OK && *equal && at < end; at += PIPELINE_STRIDE) {
        size_t length = min_u64(end - at, PIPELINE_STRIDE);
        status = os_read(&copy->from, scratch, length, at, err);
        *equal = status == CKPT_OK && memcmp(scratch, part.stored + (at - offset), length) == 0;
        if (*equal && !copy->holds_tensors)
            crc = crc32_update(crc, scratch, length);
    }
    mem_free(scratch);
    copy->crc ^= crc32_contribution(crc, copy->from.size - end);
    return status;
}

static ckpt_status compare_copy(void *context, struct os_file *file, uint32_t crc, struct io *io,
                                bool *equal, ckpt_error *err)
{
    struct copy_check *copy = context;
    struct expectation expected = {.length = file->size, .context = copy, .check = check_copy};
    TRY(compare_range(file, &expected, io, equal, err));
    *equal &= copy->holds_tensors || copy->crc == crc;
    return CKPT_OK;
}

ckpt_status share_copy(struct old_file old, const char *from, const char *path, struct io *io,
                       struct file_record *record, enum share_outcome *outcome, ckpt_error *err)
{
    struct copy_check copy = {.holds_tensors = old.record->tensors};
    TRY(os_open(&copy.from, from, err));
    struct new_contents contents = {.size = copy.from.size,
                                    .progress = copy.from.size,
                                    .context = &copy,
                                    .compare = compare_copy};
    ckpt_status status = share_contents(old, &contents, path, io, record, outcome, err);
    os_close(&copy.from);
    return status;
}
