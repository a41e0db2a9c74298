/* Publishing a folder, or replacing one, so that a crash leaves the old or the new. */
#include "io/replace.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/crc32.h"
#include "io/duplicate.h"
#include "io/vacate.h"
#include "os/file.h"
#include "os/folder.h"

#define WAITING "waiting-"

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

/* `moved` stays false for a folder that cannot be renamed. */
static ckpt_status try_rename(const char *from, const char *to, bool *moved, ckpt_error *err)
{
    ckpt_error failure = ERROR_INIT;
    ckpt_status status = os_rename_new(from, to, &failure);
    *moved = status == CKPT_OK;
    return *moved || vacate_is_needed(status, &failure) ? CKPT_OK : error_copy(err, &failure);
}

/* libckpt 1.0 does not know the mark, and would discard a "pending-" folder beside it. */
static ckpt_status begin_in_place(const char **pending, const char *waiting, const char *target,
                                  ckpt_error *err)
{
    TRY(os_rename_new(*pending, waiting, err));
    *pending = waiting;
    TRY(sync_parent(waiting, err));
    return vacate_begin(target, err);
}

/* An exchange made of three renames, which are taken back if one of them fails. */
static ckpt_status exchange_in_steps(struct workdir *work, const char *pending, const char *waiting,
                                     const char *target, ckpt_error *err)
{
    TRY(os_rename_new(work->path, pending, err));
    bool moved = false;
    ckpt_status status = sync_parent(pending, err);
    if (status == CKPT_OK)
        status = try_rename(target, work->path, &moved, err);
    if (status == CKPT_OK && !moved)
        status = begin_in_place(&pending, waiting, target, err);
    if (status == CKPT_OK && !moved) /* there is no way back now */
        return vacate_finish(target, err) == CKPT_OK &&
                       os_rename_new(pending, target, err) == CKPT_OK
                   ? CKPT_OK
                   : replace_not_durable(work, pending, err);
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
    struct path pending, waiting;
    TRY(workplace_path(&pending, workplace, REPLACE_PENDING, name, err));
    TRY(workplace_path(&waiting, workplace, WAITING, name, err));
    return exchange_in_steps(work, pending.text, waiting.text, target, err);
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

static ckpt_status record_deletion(const char *record, ckpt_error *err)
{
    struct path parent;
    struct os_file file;
    TRY(path_parent(&parent, record, err));
    TRY(os_make_dirs(parent.text, true, err));
    TRY(os_create(&file, record, err));
    os_close(&file);
    return os_sync_dir(parent.text, err);
}

ckpt_status replace_discard(const struct workplace *workplace, const struct workplace *home,
                            const char *name, ckpt_error *err)
{
    struct path target, record;
    ckpt_error failure = ERROR_INIT;
    TRY(path_join(&target, home->folder, name, err));
    ckpt_status status = workdir_discard(workplace, target.text, &failure);
    if (!vacate_is_needed(status, &failure))
        return status == CKPT_OK ? CKPT_OK : error_copy(err, &failure);
    TRY(workplace_path(&record, home, REPLACE_PENDING, name, err));
    TRY(replace_finish_one(home, name, err)); /* the record of an attempt that has just failed */
    TRY(os_sync_dir(home->folder, err));      /* what has displaced it must not be lost with it */
    TRY(record_deletion(record.text, err));
    TRY(vacate_begin(target.text, err));
    if (replace_finish_one(home, name, err) != CKPT_OK)
        return error_append(err, CKPT_IO, "; the rest of %s goes at the next save or prune",
                            target.text);
    return CKPT_OK;
}

static ckpt_status copy_to_work(struct workdir *work, const struct workplace *workplace,
                                const char *folder, ckpt_error *err)
{
    TRY(workdir_open(work, workplace, err));
    return duplicate_folder(folder, work->path, err);
}

ckpt_status replace_move_out(const struct workplace *workplace, const char *name, const char *to,
                             ckpt_error *err)
{
    struct path from;
    bool moved;
    TRY(path_join(&from, workplace->folder, name, err));
    TRY(try_rename(from.text, to, &moved, err));
    if (moved)
        return CKPT_OK;
    struct workdir work = {0};
    ckpt_status status = copy_to_work(&work, workplace, from.text, err);
    if (status == CKPT_OK)
        status = replace_publish(workplace, &work, name, true, &(struct io){0}, err);
    workdir_close(&work);
    if (status == CKPT_NOT_DURABLE) /* only the copy is in place, not what the caller came to do */
        return error_prepend(err, CKPT_IO, "cannot move %s: ", from.text);
    TRY(status);
    return os_rename_new(from.text, to, err);
}

ckpt_status replace_drop_pending(const struct workplace *workplace, const char *pending,
                                 ckpt_error *err)
{
    ckpt_error failure = ERROR_INIT;
    TRY(os_sync_dir(workplace->folder, err));
    ckpt_status status = workdir_discard(workplace, pending, &failure);
    if (vacate_is_needed(status, &failure)) {
        TRY(vacate_begin(pending, err));
        return vacate_finish(pending, err);
    }
    /* No reader has seen it, and it must not come back when the folder that hides it goes. */
    return status == CKPT_OK ? sync_parent(pending, err) : error_copy(err, &failure);
}

ckpt_status replace_move_in(const struct workplace *workplace, const char *pending,
                            const char *target, ckpt_error *err)
{
    bool moved;
    TRY(try_rename(pending, target, &moved, err));
    if (moved)
        return CKPT_OK;
    struct workdir work = {0};
    ckpt_status status = copy_to_work(&work, workplace, pending, err);
    if (status == CKPT_OK)
        status = os_rename_new(work.path, target, err);
    workdir_close(&work);
    TRY(status);
    return replace_drop_pending(workplace, pending, err);
}

static bool is_pending(const struct os_info *info)
{
    return info->kind == OS_FOLDER || (info->kind == OS_FILE && info->size == 0);
}

/* It looks in the order in which a writer renames. */
static ckpt_status find_pending(const struct workplace *workplace, const char *name,
                                struct path *pending, struct os_info *info, ckpt_error *err)
{
    TRY(workplace_path(pending, workplace, REPLACE_PENDING, name, err));
    TRY(os_lstat(pending->text, info, err));
    if (info->kind != OS_ABSENT)
        return CKPT_OK;
    TRY(workplace_path(pending, workplace, WAITING, name, err));
    return os_lstat(pending->text, info, err);
}

ckpt_status replace_list_unfinished(const struct workplace *workplace, struct strings *names,
                                    ckpt_error *err)
{
    TRY(workplace_list(workplace, REPLACE_PENDING, names, err));
    return workplace_list(workplace, WAITING, names, err);
}

ckpt_status replace_finish_one(const struct workplace *workplace, const char *name, ckpt_error *err)
{
    struct path pending, target;
    struct os_info replacement, replaced;
    bool vacant;
    TRY(find_pending(workplace, name, &pending, &replacement, err));
    TRY(path_join(&target, workplace->folder, name, err));
    TRY(os_lstat(target.text, &replaced, err));
    if (!is_pending(&replacement) || !path_stays_inside(name))
        return CKPT_OK;
    TRY(vacate_is_vacant(target.text, &vacant, err));
    if (vacant && replaced.kind == OS_FOLDER)
        TRY(vacate_finish(target.text, err));
    if (replacement.kind == OS_FILE) {
        TRY(os_sync_dir(workplace->folder, err));
        return os_remove_file(pending.text, err);
    }
    if (!vacant)
        return replace_drop_pending(workplace, pending.text, err);
    TRY(replace_move_in(workplace, pending.text, target.text, err));
    return os_sync_dir(workplace->folder, err);
}

ckpt_status replace_finish(const struct workplace *workplace, ckpt_error *err)
{
    struct strings names = {0};
    ckpt_status status = replace_list_unfinished(workplace, &names, err);
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++)
        status = replace_finish_one(workplace, names.at[i], err);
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

/* Leaves out a pending folder that is half deleted, since its copy is in place. */
static ckpt_status list_pending(const struct workplace *workplace, struct strings *names,
                                ckpt_error *err)
{
    struct strings all = {0};
    ckpt_status status = replace_list_unfinished(workplace, &all, err);
    for (size_t i = 0; status == CKPT_OK && i < all.count; i++) {
        struct path path;
        struct os_info info;
        bool vacant = false;
        status = find_pending(workplace, all.at[i], &path, &info, err);
        if (status == CKPT_OK)
            status = vacate_is_vacant(path.text, &vacant, err);
        if (status == CKPT_OK && !vacant)
            status = strings_add(names, all.at[i], err);
    }
    strings_clear(&all);
    return status;
}

ckpt_status replace_list(const struct workplace *workplace, struct strings *names, ckpt_error *err)
{
    /* A name that the first look misses is pending at the second, or else back by the third. */
    TRY(os_list(workplace->folder, names, err));
    TRY(list_pending(workplace, names, err));
    TRY(os_list(workplace->folder, names, err));
    remove_repeats(names);
    return CKPT_OK;
}

ckpt_status replace_locate(const struct workplace *workplace, const char *name, struct path *path,
                           ckpt_error *err)
{
    struct path pending;
    struct os_info info;
    bool vacant = false;
    TRY(path_join(path, workplace->folder, name, err));
    TRY(find_pending(workplace, name, &pending, &info, err));
    if (is_pending(&info))
        TRY(vacate_is_vacant(path->text, &vacant, err));
    if (vacant)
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
        TRY(path_set(path, path_is_absolute(target.text) ? target.text : parent.text, err));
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
    stand_in->found = stand_in->unfinished = false;
    if (path_is_url(path))
        return CKPT_OK;
    TRY(path_set(&stand_in->absent, path, err));
    TRY(follow_links(&stand_in->absent, &kind, err));
    const char *name = path_name(stand_in->absent.text);
    if ((kind != OS_ABSENT && kind != OS_FOLDER) || strlen(name) > LONGEST_NAME)
        return CKPT_OK;
    struct path parent, prefix;
    struct os_info info;
    TRY(path_parent(&parent, stand_in->absent.text, err));
    TRY(replace_prefix_beside(&prefix, name, err));
    struct workplace beside = {.folder = parent.text, .prefix = prefix.text};
    TRY(find_pending(&beside, name, &stand_in->pending, &info, err));
    stand_in->unfinished = info.kind == OS_FOLDER;
    return stand_in->unfinished ? vacate_is_vacant(stand_in->absent.text, &stand_in->found, err)
                                : CKPT_OK;
}
