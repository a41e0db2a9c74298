/* Publishing a folder, or replacing one, so that a crash leaves the old or the new. */
#include "io/replace.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/crc32.h"
#include "os/folder.h"

enum { MAX_LINKS = 40 };

static ckpt_status sync_parent(const char *path, ckpt_error *err)
{
    struct path parent;
    TRY(path_parent(&parent, path, err));
    return os_sync_dir(parent.text, err);
}

ckpt_status replace_not_durable(struct workdir *work, const char *target, ckpt_error *err)
{
    work->keep_contents = true;
    return error_append(err, CKPT_NOT_DURABLE, "; %s is saved but may not survive a power cut",
                        target);
}

/* An exchange made of three renames, which are taken back if one of them fails. */
static ckpt_status exchange_in_steps(struct workdir *work, const char *pending, const char *target,
                                     ckpt_error *err)
{
    TRY(os_rename_new(work->path, pending, err));
    ckpt_status status = sync_parent(pending, err);
    if (status == CKPT_OK)
        status = os_rename(target, work->path, err);
    if (status == CKPT_OK) {
        status = os_rename_new(pending, target, err);
        if (status == CKPT_OK)
            return CKPT_OK;
        if (os_rename_new(work->path, target, NULL) != CKPT_OK)
            return replace_not_durable(work, pending, err);
        /* Until the old folder is durably back, a power cut needs the pending one whole. */
        if (sync_parent(target, NULL) != CKPT_OK)
            return status;
    }
    work->keep_contents = os_rename(pending, work->path, NULL) != CKPT_OK;
    return status;
}

static ckpt_status exchange(const struct workplace *workplace, struct workdir *work,
                            const char *name, const char *target, ckpt_error *err)
{
    bool swapped;
    TRY(os_exchange(work->path, target, &swapped, err));
    if (swapped)
        return CKPT_OK;
    struct path pending;
    TRY(workplace_path(&pending, workplace, REPLACE_PENDING, name, err));
    return exchange_in_steps(work, pending.text, target, err);
}

ckpt_status replace_publish(const struct workplace *workplace, struct workdir *work,
                            const char *name, bool replacing, const struct io *io, ckpt_error *err)
{
    struct path target;
    TRY(path_join(&target, workplace->folder, name, err));
    if (io_is_durable(io))
        TRY(os_sync_dir(work->path, err));
    TRY(replacing ? exchange(workplace, work, name, target.text, err)
                  : os_rename_new(work->path, target.text, err));
    /* From here the folder is visible, so a failure must not read as "nothing happened". */
    if (io_is_durable(io) && os_sync_dir(workplace->folder, err) != CKPT_OK)
        return replace_not_durable(work, target.text, err);
    return CKPT_OK;
}

static ckpt_status finish(const struct workplace *workplace, const char *name, ckpt_error *err)
{
    struct path pending, target;
    struct os_info replacement, replaced;
    TRY(workplace_path(&pending, workplace, REPLACE_PENDING, name, err));
    TRY(path_join(&target, workplace->folder, name, err));
    TRY(os_lstat(pending.text, &replacement, err));
    TRY(os_lstat(target.text, &replaced, err));
    if (replacement.kind != OS_FOLDER || !path_stays_inside(name))
        return CKPT_OK;
    if (replaced.kind == OS_ABSENT)
        TRY(os_rename_new(pending.text, target.text, err));
    TRY(os_sync_dir(workplace->folder, err));
    if (replaced.kind == OS_ABSENT)
        return CKPT_OK;
    /* No reader has seen it, and it must not come back when the folder that hides it goes. */
    TRY(workdir_discard(workplace, pending.text, err));
    return sync_parent(pending.text, err);
}

ckpt_status replace_finish(const struct workplace *workplace, ckpt_error *err)
{
    struct strings names = {0};
    ckpt_status status = workplace_list(workplace, REPLACE_PENDING, &names, err);
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++)
        status = finish(workplace, names.at[i], err);
    strings_clear(&names);
    return status;
}

static void remove_repeats(struct strings *sorted)
{
    size_t kept = 0;
    for (size_t i = 0; i < sorted->count; i++) {
        if (kept > 0 && strcmp(sorted->at[kept - 1], sorted->at[i]) == 0)
            mem_free(sorted->at[i]);
        else
            sorted->at[kept++] = sorted->at[i];
    }
    sorted->count = kept;
}

ckpt_status replace_list(const struct workplace *workplace, struct strings *names, ckpt_error *err)
{
    /* A name that the first look misses is pending at the second, or else back by the third. */
    TRY(os_list(workplace->folder, names, err));
    TRY(workplace_list(workplace, REPLACE_PENDING, names, err));
    TRY(os_list(workplace->folder, names, err));
    remove_repeats(names);
    return CKPT_OK;
}

ckpt_status replace_locate(const struct workplace *workplace, const char *name, struct path *path,
                           ckpt_error *err)
{
    struct os_info info;
    TRY(path_join(path, workplace->folder, name, err));
    TRY(os_lstat(path->text, &info, err));
    if (info.kind != OS_ABSENT)
        return CKPT_OK;
    struct path pending;
    TRY(workplace_path(&pending, workplace, REPLACE_PENDING, name, err));
    TRY(os_lstat(pending.text, &info, err));
    if (info.kind == OS_FOLDER)
        *path = pending;
    return CKPT_OK;
}

/* `kind` is OS_SYMLINK only if the links go round in a circle. */
static ckpt_status follow_links(struct path *path, enum os_kind *kind, ckpt_error *err)
{
    for (int links = 0;; links++) {
        struct os_info info;
        struct path target, parent;
        TRY(os_lstat(path->text, &info, err));
        *kind = info.kind;
        if (info.kind != OS_SYMLINK || links == MAX_LINKS)
            return CKPT_OK;
        TRY(os_read_symlink(&target, path->text, err));
        TRY(path_parent(&parent, path->text, err));
        TRY(path_join(&parent, parent.text, target.text, err));
        TRY(path_set(path, target.text[0] == '/' ? target.text : parent.text, err));
    }
}

/* A pending folder's name holds both the prefix and the folder's own name, in 255 bytes. */
enum { LONGEST_NAME = 200, LONGEST_NAME_IN_PREFIX = 120 };

ckpt_status replace_prefix_beside(struct path *prefix, const char *folder, ckpt_error *err)
{
    const char *name = path_name(folder);
    size_t length = strlen(name);
    if (length > LONGEST_NAME)
        return error_set(err, CKPT_LIMIT, "%s: the folder's name is over the limit of %d bytes",
                         folder, LONGEST_NAME);
    if (length > LONGEST_NAME_IN_PREFIX)
        return path_format(prefix, err, ".%08" PRIx32 ".ckpt-", crc32_update(0, name, length));
    return path_format(prefix, err, ".%s.ckpt-", name);
}

ckpt_status replace_find_stand_in(const char *path, struct stand_in *stand_in, ckpt_error *err)
{
    enum os_kind kind;
    stand_in->found = false;
    TRY(path_set(&stand_in->absent, path, err));
    TRY(follow_links(&stand_in->absent, &kind, err));
    const char *name = path_name(stand_in->absent.text);
    if (kind != OS_ABSENT || strlen(name) > LONGEST_NAME)
        return CKPT_OK;
    struct path parent, prefix;
    struct os_info info;
    TRY(path_parent(&parent, stand_in->absent.text, err));
    TRY(replace_prefix_beside(&prefix, name, err));
    TRY(path_format(&stand_in->pending, err, "%s/%s" REPLACE_PENDING "%s", parent.text, prefix.text,
                    name));
    TRY(os_lstat(stand_in->pending.text, &info, err));
    stand_in->found = info.kind == OS_FOLDER;
    return CKPT_OK;
}
