/* The layer for Linux: the system calls that it has beyond POSIX. */
#include "os/platform.h"

#ifdef OS_LINUX

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* FICLONE and RWF_NOWAIT, spelt out because musl systems often lack the kernel's headers. */
#define CLONE_FILE _IOW(0x94, 9, int)
#define READ_NO_WAIT 8

/* Without MAP_NORESERVE, a writable map of a model larger than RAM is refused. */
const int platform_private_map = MAP_PRIVATE | MAP_NORESERVE;

int platform_open_direct(const struct os_calls *calls, const char *path, int flags)
{
    return calls->open(path, flags | O_DIRECT, 0);
}

int platform_fsync(int fd)
{
    return fsync(fd);
}

ssize_t platform_pread_cached(int fd, void *buffer, size_t length, off_t offset)
{
    /* The kernel takes the offset in two halves, and ignores the upper where a long has 64 bits. */
    struct iovec vector = {buffer, length};
    return syscall(SYS_preadv2, fd, &vector, 1, (long)offset, (long)((uint64_t)offset >> 32),
                   READ_NO_WAIT);
}

int platform_fallocate(int fd, off_t length)
{
    /* Not posix_fallocate, which writes every block where the filesystem lacks the call. */
    return fallocate(fd, 0, 0, length);
}

int platform_start_writeback(int fd, off_t offset, off_t length)
{
    return sync_file_range(fd, offset, length, SYNC_FILE_RANGE_WRITE);
}

int platform_reflink(int to_fd, int from_fd)
{
    return ioctl(to_fd, CLONE_FILE, from_fd);
}

int platform_rename(const char *from, const char *to, unsigned flags)
{
    if (!flags)
        return rename(from, to);
    return (int)syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, flags);
}

int platform_madvise(void *address, size_t length, enum os_advice advice)
{
    return madvise(address, length, advice == OS_HUGE_PAGES ? MADV_HUGEPAGE : MADV_WIPEONFORK);
}

int platform_mincore(void *address, size_t length, unsigned char *resident)
{
    return mincore(address, length, resident);
}

#endif
