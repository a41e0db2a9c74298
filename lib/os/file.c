/* Opening, reading, writing and syncing files. */
#include "os/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/resource.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "os/calls.h"
#include "os/objects.h"
#include "os/platform.h"
#include "os/retry.h"

/* macOS refuses a transfer of 2 GiB or more, which Linux only cuts short. */
enum { LONGEST_TRANSFER = 1 << 30 };

const struct os_objects *_Atomic os_objects;

static ckpt_status refuse_special(const char *path, ckpt_error *err)
{
    return error_set(err, CKPT_WRONG_FORMAT,
                     "%s: is a pipe, a socket or a device, not a regular file", path);
}

static ckpt_status check_regular(struct os_file *file, ckpt_error *err)
{
    struct stat info;
    if (RETRY(os_calls.fstat(file->fd, &info)) != 0)
        return error_from_os(err, errno, "%s: cannot look at it", file->path);
    if (S_ISDIR(info.st_mode)) {
        error_fill(err, CKPT_WRONG_FORMAT, EISDIR, "%s: is a folder, not a file", file->path);
        return CKPT_WRONG_FORMAT;
    }
    if (!S_ISREG(info.st_mode))
        return refuse_special(file->path, err);
    file->size = (uint64_t)info.st_size;
    struct timespec modified = STAT_MODIFIED(info), changed = STAT_CHANGED(info);
    file->identity =
        (struct os_identity){info.st_dev,      info.st_ino,    file->size,     modified.tv_sec,
                             modified.tv_nsec, changed.tv_sec, changed.tv_nsec};
    return CKPT_OK;
}

int os_open_descriptor(const char *path, int flags)
{
    /* O_NONBLOCK keeps a FIFO from hanging the open. It also refuses to wait for a lease, such as
     * Samba and nfsd take, and only a regular file can be under one. */
    flags |= O_CLOEXEC | O_NOCTTY;
    int fd = RETRY(os_calls.open(path, flags | O_NONBLOCK, 0666));
    return fd < 0 && errno == EWOULDBLOCK ? RETRY(os_calls.open(path, flags, 0666)) : fd;
}

void os_explain_symlink(const char *path, ckpt_error *err)
{
    struct stat info;
    if (err && err->os_error == ELOOP && os_calls.lstat(path, &info) == 0 && S_ISLNK(info.st_mode))
        error_fill(err, err->status, ELOOP,
                   "%s is a symlink, as in a run that was copied with `cp -rs`, and libckpt does "
                   "not write through one; work in a copy with real files, which `cp -rL` makes",
                   path);
}

static ckpt_status open_with(struct os_file *file, const char *path, int flags, ckpt_error *err)
{
    *file = (struct os_file){.direct_fd = -1};
    file->fd = os_open_descriptor(path, flags);
    if (file->fd < 0 && errno == ENXIO) /* a socket cannot even be opened */
        return refuse_special(path, err);
    if (file->fd < 0)
        return error_from_os(err, errno, "%s: cannot %s it", path,
                             flags & O_CREAT ? "create" : "open");
    file->path = mem_string(path);
    if (!file->path) {
        os_calls.close(file->fd);
        if (flags & O_EXCL)
            os_calls.unlink(path);
        return error_no_memory(err);
    }
    ckpt_status status = flags & O_EXCL ? CKPT_OK : check_regular(file, err);
    if (status != CKPT_OK)
        os_close(file);
    return status;
}

ckpt_status os_open(struct os_file *file, const char *path, ckpt_error *err)
{
    if (!os_is_object_path(path))
        return open_with(file, path, O_RDONLY, err);
    *file = (struct os_file){.path = mem_string(path), .fd = -1, .direct_fd = -1};
    ckpt_status status = file->path ? os_objects->open(file, err) : error_no_memory(err);
    if (status != CKPT_OK)
        os_close(file);
    return status;
}

ckpt_status os_create(struct os_file *file, const char *path, ckpt_error *err)
{
    return open_with(file, path, O_RDWR | O_CREAT | O_EXCL, err);
}

ckpt_status os_open_or_create(struct os_file *file, const char *path, ckpt_error *err)
{
    ckpt_status status = open_with(file, path, O_RDWR | O_CREAT | O_NOFOLLOW, err);
    if (status != CKPT_OK)
        os_explain_symlink(path, err);
    return status;
}

bool os_enable_direct(struct os_file *file, bool writing)
{
    int flags = (writing ? O_WRONLY : O_RDONLY) | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
    int fd = file->version ? -1 : RETRY(platform_open_direct(&os_calls, file->path, flags));
    if (fd < 0)
        return false;
    /* The name may have been given to another file since the first open. */
    struct stat first;
    struct stat second;
    if (os_calls.fstat(file->fd, &first) != 0 || os_calls.fstat(fd, &second) != 0 ||
        first.st_dev != second.st_dev || first.st_ino != second.st_ino) {
        os_calls.close(fd);
        return false;
    }
    file->direct_fd = fd;
    return true;
}

bool os_is_within_fd_limit(const struct os_file *file, unsigned percent)
{
    /* An open takes the lowest free number, so that number counts the host's descriptors too. */
    uint64_t highest = (uint64_t)(file->direct_fd > file->fd ? file->direct_fd : file->fd);
    struct rlimit limit;
    return file->version || getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
           highest * 100 / percent < (uint64_t)limit.rlim_cur;
}

/* Returns an errno. An interrupted close has still released its descriptor. */
static int close_descriptor(int fd)
{
    return fd >= 0 && os_calls.close(fd) != 0 && errno != EINTR ? errno : 0;
}

ckpt_status os_close_written(struct os_file *file, ckpt_error *err)
{
    if (!file->path)
        return CKPT_OK;
    int direct_failure = close_descriptor(file->direct_fd);
    int failure = close_descriptor(file->fd);
    ckpt_status status = CKPT_OK;
    if (failure || direct_failure)
        status = error_from_os(err, failure ? failure : direct_failure,
                               "%s: cannot finish writing it", file->path);
    mem_free(file->path);
    mem_free(file->version);
    file->path = file->version = NULL;
    return status;
}

void os_close(struct os_file *file)
{
    ckpt_status ignored = os_close_written(file, NULL);
    (void)ignored;
}

static ckpt_status transfer_failed(const struct os_file *file, const char *verb, int os_error,
                                   ckpt_error *err)
{
    ckpt_status status = error_from_os(err, os_error, "%s: cannot %s it", file->path, verb);
    if (os_error != ESPIPE && !is_unsupported(os_error))
        return status;
    return error_append(err, status,
                        "; libckpt needs to %s at any offset, which a mounted bucket may not "
                        "allow: use a local folder and copy, or turn on the mount's file cache",
                        verb);
}

ckpt_status os_read(const struct os_file *file, void *buffer, size_t length, uint64_t offset,
                    ckpt_error *err)
{
    if (file->version && length)
        return os_objects->read(file, buffer, length, offset, err);
    for (size_t done = 0; done < length;) {
        size_t part = min_u64(length - done, LONGEST_TRANSFER);
        ssize_t got =
            RETRY(os_calls.pread(file->fd, (char *)buffer + done, part, (off_t)(offset + done)));
        if (got < 0)
            return transfer_failed(file, "read", errno, err);
        if (got == 0)
            return error_set(err, CKPT_DAMAGED, "%s: is cut short: byte %" PRIu64 " is missing",
                             file->path, offset + done);
        done += (size_t)got;
    }
    return CKPT_OK;
}

ckpt_status os_write(const struct os_file *file, const void *buffer, size_t length, uint64_t offset,
                     ckpt_error *err)
{
    for (size_t done = 0; done < length;) {
        size_t part = min_u64(length - done, LONGEST_TRANSFER);
        ssize_t put = RETRY(
            os_calls.pwrite(file->fd, (const char *)buffer + done, part, (off_t)(offset + done)));
        if (put <= 0)
            return transfer_failed(file, "write", put < 0 ? errno : EIO, err);
        done += (size_t)put;
    }
    return CKPT_OK;
}

static bool is_direct(const struct os_file *file)
{
    return file->direct_fd >= 0 && !file->direct_refused;
}

/*
 * Some filesystems accept O_DIRECT at the open and refuse it at the first transfer. The kernel also
 * refuses, with EFAULT, host memory that a device's driver has mapped.
 */
static bool was_refused(struct os_file *file)
{
    bool refused = is_unsupported(errno) || errno == EAGAIN || errno == EFAULT;
    if (refused)
        file->direct_refused = true;
    return refused;
}

ckpt_status os_read_direct(struct os_file *file, void *buffer, size_t length, uint64_t offset,
                           ckpt_error *err)
{
    size_t done = 0;
    if (is_direct(file)) {
        ssize_t got = RETRY(
            os_calls.pread(file->direct_fd, buffer, round_up(length, OS_BLOCK), (off_t)offset));
        if (got < 0 && !was_refused(file))
            return transfer_failed(file, "read", errno, err);
        done = got < 0 ? 0 : min_u64((uint64_t)got, length);
    }
    return os_read(file, (char *)buffer + done, length - done, offset + done, err);
}

ckpt_status os_write_direct(struct os_file *file, const void *buffer, size_t length,
                            uint64_t offset, ckpt_error *err)
{
    size_t done = 0;
    if (is_direct(file) && length >= OS_BLOCK) {
        ssize_t put = RETRY(
            os_calls.pwrite(file->direct_fd, buffer, length - length % OS_BLOCK, (off_t)offset));
        if (put < 0 && !was_refused(file))
            return transfer_failed(file, "write", errno, err);
        done = put < 0 ? 0 : (size_t)put;
    }
    return os_write(file, (const char *)buffer + done, length - done, offset + done, err);
}

ckpt_status os_reserve(const struct os_file *file, uint64_t size, ckpt_error *err)
{
    if (size && RETRY(os_calls.fallocate(file->fd, (off_t)size)) != 0 && !is_unsupported(errno))
        return error_from_os(err, errno, "%s: cannot reserve %" PRIu64 " bytes", file->path, size);
    return CKPT_OK;
}

ckpt_status os_set_mode(const struct os_file *file, unsigned mode, ckpt_error *err)
{
    if (RETRY(os_calls.fchmod(file->fd, mode)) != 0 && !is_denied_or_unsupported(errno))
        return error_from_os(err, errno, "%s: cannot set its mode", file->path);
    return CKPT_OK;
}

ckpt_status os_sync(const struct os_file *file, ckpt_error *err)
{
    if (RETRY(os_calls.fsync(file->fd)) != 0)
        return error_from_os(err, errno, "%s: cannot sync it", file->path);
    return CKPT_OK;
}

void os_start_writeback(const struct os_file *file, uint64_t offset, uint64_t length)
{
    os_calls.start_writeback(file->fd, (off_t)offset, (off_t)length);
}

bool os_reflink(const struct os_file *to, const struct os_file *from)
{
    return !from->version && RETRY(os_calls.reflink(to->fd, from->fd)) == 0;
}

static ckpt_status read_contents(const struct os_file *file, size_t limit, char **bytes,
                                 ckpt_error *err)
{
    if (file->size > limit)
        return error_set(err, CKPT_LIMIT, "%s: has %" PRIu64 " bytes, over the limit of %zu",
                         file->path, file->size, limit);
    *bytes = mem_alloc(file->size + 1);
    if (!*bytes)
        return error_no_memory(err);
    (*bytes)[file->size] = '\0';
    return os_read(file, *bytes, file->size, 0, err);
}

ckpt_status os_read_whole(const char *path, size_t limit, char **bytes, size_t *length,
                          ckpt_error *err)
{
    struct os_file file;
    *bytes = NULL;
    *length = 0;
    TRY(os_open(&file, path, err));
    ckpt_status status = read_contents(&file, limit, bytes, err);
    os_close(&file);
    if (status != CKPT_OK) {
        mem_free(*bytes);
        *bytes = NULL;
        return status;
    }
    *length = file.size;
    return CKPT_OK;
}
