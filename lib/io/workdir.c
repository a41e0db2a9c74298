/* Folders of work in progress: each has an owner's lock, and is reaped only when that is gone. */
#include "io/workdir.h"

#include <string.h>

#include "base/alloc.h"
#include "os/folder.h"
#include "os/process.h"

/* The lock lies beside its folder, so that it is held before the folder exists, and never moves. */
#define LOCK_SUFFIX ".lock"

/* Another machine may have locks: under the usual name it would take this for abandoned. */
#define UNLOCKED_SUFFIX "-unlocked"

ckpt_status workplace_path(struct path *path, const struct workplace *workplace, const char *kind,
                           const char *name, ckpt_error *err)
{
    return path_format(path, err, "%s/%s%s%s", workplace->folder, workplace->prefix, kind, name);
}

ckpt_status workplace_list(const struct workplace *workplace, const char *kind,
                           struct strings *names, ckpt_error *err)
{
    struct path start, folder;
    TRY(workplace_path(&start, workplace, kind, "", err));
    TRY(path_parent(&folder, start.text, err));
    const char *prefix = path_name(start.text);

    struct strings all = {0};
    ckpt_status status = os_list(folder.text, &all, err);
    for (size_t i = 0; status == CKPT_OK && i < all.count; i++)
        if (text_starts_with(all.at[i], prefix))
            status = strings_add(names, all.at[i] + strlen(prefix), err);
    strings_clear(&all);
    return status == CKPT_NOT_FOUND ? CKPT_OK : status;
}

static ckpt_status lock_path(struct path *lock, const char *folder, ckpt_error *err)
{
    size_t suffix = text_ends_with(folder, UNLOCKED_SUFFIX) ? strlen(UNLOCKED_SUFFIX) : 0;
    return path_format(lock, err, "%.*s" LOCK_SUFFIX, (int)(strlen(folder) - suffix), folder);
}

static ckpt_status new_path(struct path *path, const struct workplace *workplace, ckpt_error *err)
{
    struct os_id id;
    TRY(os_random_id(&id, err));
    return workplace_path(path, workplace, WORKDIR_KIND, id.text, err);
}

ckpt_status workdir_open(struct workdir *work, const struct workplace *workplace, ckpt_error *err)
{
    struct path folder, lock;
    TRY(new_path(&folder, workplace, err));
    TRY(lock_path(&lock, folder.text, err));
    enum os_lock_result result;
    *work = (struct workdir){.process = os_process_id()};
    ckpt_status status = os_lock_wait(lock.text, &work->owner, &result, err);
    if (status == CKPT_OK) {
        work->path = mem_format("%s%s", folder.text, result == OS_LOCK_HELD ? "" : UNLOCKED_SUFFIX);
        status = work->path ? os_make_dir(work->path, err) : error_no_memory(err);
    }
    if (!work->path)
        os_remove_file(lock.text, NULL);
    if (status != CKPT_OK)
        workdir_close(work);
    return status;
}

ckpt_status workdir_borrow(struct workdir *work, const char *path, ckpt_error *err)
{
    *work =
        (struct workdir){.path = mem_string(path), .process = os_process_id(), .borrowed = true};
    return work->path ? CKPT_OK : error_no_memory(err);
}

bool workdir_is_ours(const struct workdir *work)
{
    return work->path && work->process == os_process_id();
}

void workdir_close(struct workdir *work)
{
    bool ours = workdir_is_ours(work) && !work->borrowed;
    if (ours && !work->keep_contents)
        os_remove_recursively(work->path, NULL);
    struct path lock;
    if (ours && lock_path(&lock, work->path, NULL) == CKPT_OK)
        os_remove_file(lock.text, NULL);
    os_unlock(work->owner);
    mem_free(work->path);
    *work = (struct workdir){0};
}

ckpt_status workdir_discard(const struct workplace *workplace, const char *path, ckpt_error *err)
{
    struct path trash;
    TRY(new_path(&trash, workplace, err));
    return os_rename(path, trash.text, err);
}

static ckpt_status delete_orphan(const struct workplace *workplace, const char *folder,
                                 ckpt_error *err)
{
    struct os_info info;
    TRY(os_lstat(folder, &info, err));
    if (info.kind == OS_ABSENT)
        return CKPT_OK;
    /* It may have been published once. A power cut must not bring it back half deleted. */
    TRY(os_sync_dir(workplace->folder, err));
    return os_remove_recursively(folder, err);
}

static bool is_absent(const char *path)
{
    struct os_info info;
    return os_lstat(path, &info, NULL) == CKPT_OK && info.kind == OS_ABSENT;
}

/* `name` is that of a work folder or of its lock: a crash can leave either alone. */
static ckpt_status reap(const struct workplace *workplace, const char *name, const struct io *io,
                        ckpt_error *err)
{
    struct os_id id = {0};
    size_t digits = strspn(name, "0123456789abcdef");
    const char *suffix = name + digits;
    bool unlocked = strcmp(suffix, UNLOCKED_SUFFIX) == 0;
    if (digits != sizeof id.text - 1 ||
        (*suffix && !unlocked && strcmp(suffix, LOCK_SUFFIX) != 0) ||
        (unlocked && !io_is_single_writer(io)))
        return CKPT_OK;
    memcpy(id.text, name, digits);

    struct path folder, lock;
    struct os_lock *owner;
    enum os_lock_result result;
    TRY(workplace_path(&folder, workplace, WORKDIR_KIND, unlocked ? name : id.text, err));
    TRY(lock_path(&lock, folder.text, err));
    ckpt_status status = os_lock_try(lock.text, &owner, &result, err);
    /* Freeing space must work on a full disk. A folder that outlasts its lock file has no owner. */
    if (status == CKPT_NO_SPACE && strcmp(suffix, LOCK_SUFFIX) != 0 && is_absent(lock.text))
        return delete_orphan(workplace, folder.text, err);
    TRY(status);
    bool abandoned =
        result == OS_LOCK_LOCAL ? io_is_single_writer(io) : result == OS_LOCK_HELD && !unlocked;
    if (!abandoned) {
        os_unlock(owner);
        return CKPT_OK;
    }
    status = delete_orphan(workplace, folder.text, err);
    os_remove_file(lock.text, NULL);
    os_unlock(owner);
    return status;
}

void workdir_reap(const struct workplace *workplace, const struct io *io)
{
    ckpt_error failure = ERROR_INIT;
    struct strings names = {0};
    bool failed = workplace_list(workplace, WORKDIR_KIND, &names, &failure) != CKPT_OK;
    for (size_t i = 0; i < names.count; i++)
        failed |= reap(workplace, names.at[i], io, failed ? NULL : &failure) != CKPT_OK;
    strings_clear(&names);
    if (failed)
        io_log(io, CKPT_LOG_WARNING, "%s; discarded files still take up space", failure.message);
}
