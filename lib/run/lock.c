/* A run's private folder, and the lock that is held for each operation that changes the run. */
#include "run/lock.h"

#include "os/folder.h"
#include "run/rewind.h"

static _Thread_local struct run_lock *innermost;

ckpt_status run_require(const char *root, ckpt_error *err)
{
    struct os_info info;
    TRY(os_stat(root, &info, err));
    if (info.kind != OS_FOLDER)
        return error_set(err, CKPT_NOT_FOUND, "%s: there is no such run folder", root);
    return CKPT_OK;
}

ckpt_status run_prepare(const char *root, const struct io *io, ckpt_error *err)
{
    struct path path;
    struct os_info info;
    TRY(path_join(&path, root, RUN_PRIVATE, err));
    TRY(os_lstat(path.text, &info, err));
    if (info.kind == OS_ABSENT)
        return os_make_dirs(path.text, io_is_durable(io), err);
    if (info.kind != OS_FOLDER)
        return error_set(err, CKPT_EXISTS, "%s must be a folder, not a symlink or a file; move it",
                         path.text);
    return CKPT_OK;
}

ckpt_status run_lock(struct run_lock *lock, const char *root, const struct io *io, ckpt_error *err)
{
    *lock = (struct run_lock){.place = {.folder = root, .prefix = RUN_PRIVATE "/"}};
    struct path path;
    enum os_lock_result result;
    TRY(run_prepare(root, io, err));
    TRY(workplace_path(&path, &lock->place, "lock", "", err));
    TRY(os_lock_wait(path.text, &lock->held, &result, err));
    lock->io = io;
    lock->outer = innermost;
    innermost = lock;
    lock->may_delete = result == OS_LOCK_HELD || io_is_single_writer(io);
    TRY(rewind_finish(lock, io, err)); /* first: its pending folder is no plain replacement */
    return replace_finish(&lock->place, err);
}

void run_unlock(struct run_lock *lock)
{
    workdir_close(&lock->scratch);
    if (innermost == lock)
        innermost = lock->outer;
    os_unlock(lock->held);
    lock->held = NULL;
    for (ckpt_run *run; (run = lock->freed);) {
        lock->freed = run->next_freed;
        run_free_now(run, lock->io);
    }
}

bool run_lock_is_held_by_thread(void)
{
    return innermost != NULL;
}

struct run_lock *run_lock_held_on(const char *root)
{
    struct os_info wanted, held;
    struct run_lock *lock = innermost;
    /* In doubt it is the same one: to free a handle late is harmless, and to wait is not. */
    while (lock && os_stat(root, &wanted, NULL) == CKPT_OK &&
           os_stat(lock->place.folder, &held, NULL) == CKPT_OK && !os_is_same_file(&wanted, &held))
        lock = lock->outer;
    return lock;
}

ckpt_status run_lock_scratch(struct run_lock *lock, ckpt_error *err)
{
    return lock->scratch.path ? CKPT_OK : workdir_open(&lock->scratch, &lock->place, err);
}
