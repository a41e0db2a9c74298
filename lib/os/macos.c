/* The layer for macOS: the calls that it has beyond POSIX. posix.c supplies the rest. */
#include "os/platform.h"

#ifdef OS_MACOS

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os/retry.h"

int platform_open_direct(const struct os_calls *calls, const char *path, int flags)
{
    int fd = calls->open(path, flags, 0);
    if (fd < 0 || fcntl(fd, F_NOCACHE, 1) != -1)
        return fd;
    int failure = errno;
    calls->close(fd);
    errno = failure;
    return -1;
}

/*
 * Here fsync leaves the bytes in the drive's cache, which may write them late and in any order.
 * It stands in only on a filesystem without F_FULLFSYNC: after a real failure, such as EIO, its
 * success would hide a lost write.
 */
int platform_fsync(int fd)
{
    if (fcntl(fd, F_FULLFSYNC) != -1)
        return 0;
    return errno == ENOTTY || is_unsupported(errno) ? fsync(fd) : -1;
}

int platform_rename(const char *from, const char *to, unsigned flags)
{
    if (!flags)
        return rename(from, to);
    return renamex_np(from, to, flags == OS_RENAME_EXCHANGE ? RENAME_SWAP : RENAME_EXCL);
}

int platform_mincore(void *address, size_t length, unsigned char *resident)
{
    return mincore(address, length, (char *)resident);
}

#endif
