/*
 * File locks by flock, which belong to an open file rather than to a process. That keeps threads
 * apart, but a forked child would share the lock and could hold it after its parent died. So every
 * lock's descriptor is listed, and a child closes them all. The list also keeps threads apart where
 * the filesystem has no locks.
 */
#include "os/lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/alloc.h"
#include "os/calls.h"
#include "os/file.h"
#include "os/folder.h"
#include "os/platform.h"
#include "os/retry.h"

struct os_lock {
    int fd; /* -1 in a forked child */
    bool claimed;
    dev_t device; /* of the file, once it is claimed */
    ino_t inode;
    struct os_lock *next;
};

static pthread_once_t fork_handlers = PTHREAD_ONCE_INIT;
static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static struct os_lock *open_locks;

static void enter_list(void)
{
    pthread_mutex_lock(&list_mutex);
}

static void leave_list(void)
{
    pthread_mutex_unlock(&list_mutex);
}

static void close_all_in_child(void)
{
    for (struct os_lock *lock = open_locks; lock; lock = lock->next) {
        close(lock->fd);
        lock->fd = -1;
    }
    open_locks = NULL;
    pthread_cond_init(&released, NULL); /* it still counts the parent's sleepers */
    leave_list();
}

static void watch_forks(void)
{
    pthread_atfork(enter_list, leave_list, close_all_in_child);
}

static int open_lock_file(const char *path)
{
    int fd = os_open_descriptor(path, O_RDWR | O_CREAT | O_NOFOLLOW);
    if (fd >= 0 || errno != EACCES)
        return fd;
    /* Another user's lock file, in a shared folder. */
    fd = os_open_descriptor(path, O_RDONLY | O_NOFOLLOW);
    errno = EACCES;
    return fd;
}

static ckpt_status open_listed(const char *path, struct os_lock **opened, ckpt_error *err)
{
    struct os_lock *lock = mem_alloc(sizeof *lock);
    if (!lock)
        return error_no_memory(err);
    pthread_once(&fork_handlers, watch_forks);
    enter_list();
    *lock = (struct os_lock){.fd = open_lock_file(path), .next = open_locks};
    int failure = errno;
    if (lock->fd >= 0)
        open_locks = lock;
    leave_list();
    if (lock->fd < 0) {
        mem_free(lock);
        ckpt_status status = error_from_os(err, failure, "%s: cannot open the lock", path);
        os_explain_symlink(path, err);
        return status;
    }
    *opened = lock;
    return CKPT_OK;
}

void os_unlock(struct os_lock *lock)
{
    if (!lock)
        return;
    enter_list();
    if (lock->fd >= 0) {
        struct os_lock **link = &open_locks;
        while (*link != lock)
            link = &(*link)->next;
        *link = lock->next;
        /* Closing alone would leave it held by a child that is on its way to exec. */
        os_calls.flock(lock->fd, LOCK_UN);
        os_calls.close(lock->fd);
        pthread_cond_broadcast(&released);
    }
    leave_list();
    mem_free(lock);
}

static bool is_claimed(const struct stat *file)
{
    for (const struct os_lock *lock = open_locks; lock; lock = lock->next)
        if (lock->claimed && lock->device == file->st_dev && lock->inode == file->st_ino)
            return true;
    return false;
}

/* Also under a working flock, where it never waits: a server's locks can come and go. */
static bool claim(struct os_lock *lock, const struct stat *file, bool waiting)
{
    enter_list();
    while (waiting && is_claimed(file))
        pthread_cond_wait(&released, &list_mutex);
    bool claimed = !is_claimed(file);
    lock->claimed = claimed;
    lock->device = file->st_dev;
    lock->inode = file->st_ino;
    leave_list();
    return claimed;
}

static ckpt_status ask_filesystem(int fd, const char *path, int operation,
                                  enum os_lock_result *result, ckpt_error *err)
{
    if (RETRY(os_calls.flock(fd, operation)) == 0)
        *result = OS_LOCK_HELD;
    else if (errno == EWOULDBLOCK || (errno == EACCES && operation & LOCK_NB)) /* as SMB has it */
        *result = OS_LOCK_BUSY;
    else if (errno == ENOLCK || is_unsupported(errno))
        *result = OS_LOCK_LOCAL;
    else if (errno == EBADF) /* NFS locks only what is open for writing */
        return error_from_os(err, EACCES, "%s: cannot lock it without the right to write it", path);
    else
        return error_from_os(err, errno, "%s: cannot lock it", path);
    if (*result == OS_LOCK_BUSY && !(operation & LOCK_NB))
        return error_from_os(err, errno, "%s: cannot wait for its lock", path);
    return CKPT_OK;
}

/* `stale` says that the file was removed by its last holder, so its lock guards nothing. */
static ckpt_status lock_open_file(struct os_lock *lock, const char *path, int operation,
                                  enum os_lock_result *result, bool *stale, ckpt_error *err)
{
    TRY(ask_filesystem(lock->fd, path, operation, result, err));
    if (*result == OS_LOCK_BUSY)
        return CKPT_OK;
    struct stat held;
    struct os_info named;
    if (RETRY(os_calls.fstat(lock->fd, &held)) != 0) {
        *stale = errno == ESTALE;
        return *stale ? CKPT_OK : error_from_os(err, errno, "%s: cannot look at it", path);
    }
    if (!claim(lock, &held, !(operation & LOCK_NB))) {
        *result = OS_LOCK_BUSY;
        return CKPT_OK;
    }
    TRY(os_lstat(path, &named, err));
    *stale = named.kind == OS_ABSENT || named.inode != held.st_ino;
    return CKPT_OK;
}

static ckpt_status acquire(const char *path, int operation, struct os_lock **held,
                           enum os_lock_result *result, ckpt_error *err)
{
    *held = NULL;
    *result = OS_LOCK_BUSY;
    for (;;) {
        struct os_lock *lock = NULL;
        bool stale = false;
        TRY(open_listed(path, &lock, err));
        ckpt_status status = lock_open_file(lock, path, operation, result, &stale, err);
        if (status == CKPT_OK && !stale && *result != OS_LOCK_BUSY) {
            *held = lock;
            return CKPT_OK;
        }
        os_unlock(lock);
        if (!stale)
            return status;
    }
}

ckpt_status os_lock_wait(const char *path, struct os_lock **lock, enum os_lock_result *result,
                         ckpt_error *err)
{
    return acquire(path, LOCK_EX, lock, result, err);
}

ckpt_status os_lock_try(const char *path, struct os_lock **lock, enum os_lock_result *result,
                        ckpt_error *err)
{
    return acquire(path, LOCK_EX | LOCK_NB, lock, result, err);
}

long os_lock_holder(const char *path)
{
    return platform_lock_holder(path);
}
