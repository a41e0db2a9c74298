/* Lesser filesystems, made by refusing calls on their way to the real one. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/checked.h"
#include "os/calls.h"
#include "scenarios.h"

const struct filesystem filesystems[] = {
    {.name = "full"},
    {.name = "nfs", .basic = true},
    {.name = "overlay", .layered = true},
    {.name = "cluster", .basic = true, .no_links = true, .no_folder_sync = true},
    {.name = "lockless", .basic = true, .no_locks = true},
};
const size_t filesystem_count = COUNT_OF(filesystems);

static struct os_calls below;
static bool single_writer;

static int refuse(int os_error)
{
    errno = os_error;
    return -1;
}

static int open_buffered(const char *path, int flags, mode_t mode)
{
    return flags & O_DIRECT ? refuse(EINVAL) : below.open(path, flags, mode);
}

static int no_fallocate(int fd, off_t length)
{
    (void)fd, (void)length;
    return refuse(EOPNOTSUPP);
}

static int rename_plainly(const char *from, const char *to, unsigned flags)
{
    return flags ? refuse(EINVAL) : below.rename(from, to, 0);
}

int filesystem_clone(int to_fd, int from_fd)
{
    char block[4096];
    for (off_t at = 0;;) {
        ssize_t got = pread(from_fd, block, sizeof block, at);
        if (got <= 0)
            return (int)got;
        if (pwrite(to_fd, block, (size_t)got, at) != got)
            return -1;
        at += got;
    }
}

static int no_reflink(int to_fd, int from_fd)
{
    (void)to_fd, (void)from_fd;
    return refuse(EOPNOTSUPP);
}

static int no_link(const char *from, const char *to)
{
    (void)from, (void)to;
    return refuse(EPERM);
}

static int sync_files_only(int fd)
{
    struct stat info;
    return fstat(fd, &info) == 0 && S_ISDIR(info.st_mode) ? refuse(EINVAL) : below.fsync(fd);
}

static int no_flock(int fd, int operation)
{
    (void)fd, (void)operation;
    return refuse(ENOLCK);
}

/* Each act is like a new container, to which even what a crash has left is in a lower layer. */
static ino_t upper_folders[256];
static _Atomic size_t upper_count;

static int make_upper_folder(const char *path, mode_t mode)
{
    struct stat info;
    int result = below.mkdir(path, mode);
    if (result == 0 && lstat(path, &info) == 0)
        upper_folders[upper_count++ % COUNT_OF(upper_folders)] = info.st_ino;
    return result;
}

static bool is_lower_folder(const char *path)
{
    struct stat info;
    bool lower = lstat(path, &info) == 0 && S_ISDIR(info.st_mode);
    for (size_t i = 0; lower && i < min_u64(upper_count, COUNT_OF(upper_folders)); i++)
        lower = upper_folders[i] != info.st_ino;
    return lower;
}

static int rename_only_upper(const char *from, const char *to, unsigned flags)
{
    if (is_lower_folder(from) || (flags & OS_RENAME_EXCHANGE && is_lower_folder(to)))
        return refuse(EXDEV);
    return below.rename(from, to, flags);
}

void filesystem_mount(const struct filesystem *filesystem)
{
    below = os_calls;
    single_writer = filesystem->no_locks;
    if (filesystem->basic) {
        os_calls.open = open_buffered;
        os_calls.fallocate = no_fallocate;
        os_calls.rename = rename_plainly;
        os_calls.reflink = no_reflink;
    }
    if (filesystem->layered) {
        os_calls.mkdir = make_upper_folder;
        os_calls.rename = rename_only_upper;
    }
    if (filesystem->no_links)
        os_calls.link = no_link;
    if (filesystem->no_folder_sync)
        os_calls.fsync = sync_files_only;
    if (filesystem->no_locks)
        os_calls.flock = no_flock;
}

void filesystem_unmount(void)
{
    os_calls = below;
    single_writer = false;
}

/* Without a log, the library would leave out the reading that only leads to warnings. */
static void ignore_line(void *context, int32_t level, const char *message)
{
    (void)context, (void)level, (void)message;
}

ckpt_options filesystem_options(void)
{
    upper_count = 0;
    return (ckpt_options){.size = sizeof(ckpt_options),
                          .flags = single_writer ? CKPT_SINGLE_WRITER : 0,
                          .threads = 1,
                          .log = ignore_line,
                          .io_mode = CKPT_IO_AUTO};
}
