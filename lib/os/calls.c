/* The real system calls of Linux. */
#include "os/calls.h"

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* FICLONE and RWF_NOWAIT, spelt out because musl systems often lack the kernel's headers. */
#define CLONE_FILE _IOW(0x94, 9, int)
#define READ_NO_WAIT 8

static int real_open(const char *path, int flags, mode_t mode)
{
    return open(path, flags, mode);
}

static ssize_t real_pread_cached(int fd, void *buffer, size_t length, off_t offset)
{
    /* The kernel takes the offset in two halves, and ignores the upper where a long has 64 bits. */
    struct iovec vector = {buffer, length};
    return syscall(SYS_preadv2, fd, &vector, 1, (long)offset, (long)((uint64_t)offset >> 32),
                   READ_NO_WAIT);
}

static int real_fallocate(int fd, off_t length)
{
    /* Not posix_fallocate, which writes every block where the filesystem lacks the call. */
    return fallocate(fd, 0, 0, length);
}

static int real_start_writeback(int fd, off_t offset, off_t length)
{
    return sync_file_range(fd, offset, length, SYNC_FILE_RANGE_WRITE);
}

static int real_reflink(int to_fd, int from_fd)
{
    return ioctl(to_fd, CLONE_FILE, from_fd);
}

static int real_rename(const char *from, const char *to, unsigned flags)
{
    if (!flags)
        return rename(from, to);
    return (int)syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, flags);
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
    .pread_cached = real_pread_cached,
    .pwrite = pwrite,
    .fsync = fsync,
    .fallocate = real_fallocate,
    .start_writeback = real_start_writeback,
    .reflink = real_reflink,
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
    .link = link,
    .rename = real_rename,
    .opendir = opendir,
    .readdir = readdir,
    .closedir = closedir,
    .mmap = mmap,
    .munmap = munmap,
    .madvise = madvise,
    .mincore = mincore,
    .getentropy = getentropy,
    .clock_gettime = clock_gettime,
    .thread_create = real_thread_create,
};
