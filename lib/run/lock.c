/* The lock that is held for each operation that changes a run. */
#include "run/lock.h"

#include "checkpoint/identify.h"
#include "io/wait.h"
#include "os/folder.h"
#include "run/folder.h"
#include "run/rewind.h"

static _Thread_local struct run_lock *innermost;

ckpt_status run_lock(struct run_lock *lock, const char *root, const struct io *io, ckpt_error *err)
{
    *lock = (struct run_lock){.workplace = {.folder = root, .prefix = RUN_PRIVATE "/"}};
    struct path path;
    enum os_lock_result result;
    TRY(run_folder_create(root, io, err));
    TRY(workplace_path(&path, &lock->workplace, "lock", "", err));
    TRY(wait_for_lock(path.text, io, &lock->held, &result, err));
    lock->io = io;
    lock->outer = innermost;
    innermost = lock;
    lock->may_delete = result == OS_LOCK_HELD || io_is_single_writer(io);
    return rewind_finish(lock, io, err);
}

void run_unlock(struct run_lock *lock)
{
    workdir_close(&lock->scratch);
    if (innermost == lock)
        innermost = lock->outer;
    os_unlock(lock->held);
    lock->held = NULL;
    for (struct unlock_hook *hook; (hook = lock->hooks);) {
        lock->hooks = hook->next;
        hook->call(hook->context, lock->io);
    }
}

ckpt_status run_finish_pending(const char *root, const struct io *io, ckpt_error *err)
{
    struct run_lock lock = {.workplace = {.folder = root, .prefix = RUN_PRIVATE "/"}};
    struct strings names = {0};
    ckpt_status status = replace_list_unfinished(&lock.workplace, &names, err);
    if (status == CKPT_OK && names.count) {
        status = run_lock(&lock, root, io, err);
        run_unlock(&lock);
    }
    strings_clear(&names);
    return status;
}

void run_lock_add_hook(struct run_lock *lock, struct unlock_hook *hook)
{
    hook->next = lock->hooks;
    lock->hooks = hook;
}

bool run_lock_is_held_by_thread(void)
{
    return innermost != NULL;
}

struct run_lock *run_lock_held_on(const char *root)
{
    struct os_info wanted, held;
    struct run_lock *lock = innermost;
    /* If a stat fails, it counts as the same one: freeing a handle late is harmless, and waiting is
     * not. */
    while (lock && os_stat(root, &wanted, NULL) == CKPT_OK &&
           os_stat(lock->workplace.folder, &held, NULL) == CKPT_OK &&
           !os_is_same_file(&wanted, &held))
        lock = lock->outer;
    return lock;
}

ckpt_status run_lock_scratch(struct run_lock *lock, ckpt_error *err)
{
    return lock->scratch.path ? CKPT_OK : workdir_open(&lock->scratch, &lock->workplace, err);
}
