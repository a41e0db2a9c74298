/* The real system calls: those of every Unix, and the platform's own. */
#include "os/calls.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>
#if defined(__linux__) || defined(__APPLE__)
#include <sys/random.h> /* getentropy, which POSIX puts in unistd.h */
#endif

#include "os/platform.h"

static int real_open(const char *path, int flags, mode_t mode)
{
    return open(path, flags, mode);
}

/* Plain link follows a symlink on macOS, and does not on Linux. */
static int real_link(const char *from, const char *to)
{
    return linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}

static int real_thread_create(pthread_t *thread, void *(*run)(void *), void *argument)
{
    /* musl's default of 128 KiB is too little for a user's callback. */
    pthread_attr_t attributes;
    int failure = pthread_attr_init(&attributes);
    if (failure)
        return failure;
    failure = pthread_attr_setstacksize(&attributes, (size_t)2 << 20);
    if (!failure)
        failure = pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    return failure;
}

struct os_calls os_calls = {
    .open = real_open,
    .close = close,
    .pread = pread,
    .pread_cached = platform_pread_cached,
    .pwrite = pwrite,
    .fsync = platform_fsync,
    .fallocate = platform_fallocate,
    .start_writeback = platform_start_writeback,
    .reflink = platform_reflink,
    .fchmod = fchmod,
    .flock = flock,
    .fstat = fstat,
    .stat = stat,
    .lstat = lstat,
    .realpath = realpath,
    .readlink = readlink,
    .getcwd = getcwd,
    .mkdir = mkdir,
    .rmdir = rmdir,
    .unlink = unlink,
    .link = real_link,
    .rename = platform_rename,
    .opendir = opendir,
    .readdir = readdir,
    .closedir = closedir,
    .mmap = mmap,
    .munmap = munmap,
    .madvise = platform_madvise,
    .mincore = platform_mincore,
    .getentropy = getentropy,
    .clock_gettime = clock_gettime,
    .thread_create = real_thread_create,
};
