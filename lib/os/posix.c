/* The layer for any Unix. It refuses what POSIX has no call for, since callers can do without. */
#include "os/platform.h"

#ifndef OS_LINUX

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

const int platform_private_map = MAP_PRIVATE;

static int not_in_posix(void)
{
    errno = ENOTSUP;
    return -1;
}

ssize_t platform_pread_cached(int fd, void *buffer, size_t length, off_t offset)
{
    (void)fd, (void)buffer, (void)length, (void)offset;
    return not_in_posix();
}

/* posix_fallocate may write every block, which would double the cost of a save. */
int platform_fallocate(int fd, off_t length)
{
    (void)fd, (void)length;
    return not_in_posix();
}

int platform_start_writeback(int fd, off_t offset, off_t length)
{
    (void)fd, (void)offset, (void)length;
    return not_in_posix();
}

/* macOS's clonefile does not fit: it makes a file, and this must fill one that is open. */
int platform_reflink(int to_fd, int from_fd)
{
    (void)to_fd, (void)from_fd;
    return not_in_posix();
}

int platform_madvise(void *address, size_t length, enum os_advice advice)
{
    (void)address, (void)length, (void)advice;
    return not_in_posix();
}

long platform_cpu_count(void)
{
    return sysconf(_SC_NPROCESSORS_ONLN);
}

long platform_lock_holder(const char *path)
{
    (void)path;
    return 0;
}

#ifndef OS_MACOS

int platform_open_direct(const struct os_calls *calls, const char *path, int flags)
{
    (void)calls, (void)path, (void)flags;
    return not_in_posix();
}

int platform_fsync(int fd)
{
    return fsync(fd);
}

int platform_rename(const char *from, const char *to, unsigned flags)
{
    return flags ? not_in_posix() : rename(from, to);
}

int platform_mincore(void *address, size_t length, unsigned char *resident)
{
    (void)address, (void)length, (void)resident;
    return not_in_posix();
}

#endif
#endif
