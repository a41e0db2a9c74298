/* Names in folders. */
#include "os/folder.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>

#include "os/calls.h"
#include "os/file.h"
#include "os/objects.h"
#include "os/platform.h"
#include "os/retry.h"

_Static_assert(sizeof(struct path) >= PATH_MAX, "realpath needs PATH_MAX bytes");

static enum os_kind kind_of(mode_t mode)
{
    if (S_ISREG(mode))
        return OS_FILE;
    if (S_ISDIR(mode))
        return OS_FOLDER;
    return S_ISLNK(mode) ? OS_SYMLINK : OS_SPECIAL;
}

static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

static ckpt_status stat_with(int (*call)(const char *, struct stat *), const char *path,
                             struct os_info *info, ckpt_error *err)
{
    if (os_is_object_path(path))
        return os_objects->stat(path, info, err);
    struct stat found;
    *info = (struct os_info){.kind = OS_ABSENT};
    if (RETRY(call(path, &found)) != 0) {
        if (errno == ENOENT || errno == ENOTDIR)
            return CKPT_OK;
        return error_from_os(err, errno, "%s: cannot look at it", path);
    }
    *info = (struct os_info){
        .kind = kind_of(found.st_mode),
        .mode = found.st_mode & 07777,
        .size = (uint64_t)found.st_size,
        .device = found.st_dev,
        .inode = found.st_ino,
        .links = found.st_nlink,
        .modified_ns = nanoseconds(STAT_MODIFIED(found)),
        .changed_ns = nanoseconds(STAT_CHANGED(found)),
    };
    return CKPT_OK;
}

ckpt_status os_stat(const char *path, struct os_info *info, ckpt_error *err)
{
    return stat_with(os_calls.stat, path, info, err);
}

ckpt_status os_lstat(const char *path, struct os_info *info, ckpt_error *err)
{
    return stat_with(os_calls.lstat, path, info, err);
}

ckpt_status os_absolute(struct path *absolute, const char *path, ckpt_error *err)
{
    TRY(path_set(absolute, path, err));
    if (path_is_absolute(absolute->text) || os_is_object_path(path))
        return CKPT_OK;
    struct path here;
    if (!os_calls.getcwd(here.text, sizeof here.text))
        return error_from_os(err, errno, "%s: cannot find the current folder", path);
    const char *rest = absolute->text;
    while (text_starts_with(rest, "./"))
        rest += 1 + strspn(rest + 1, "/");
    if (strcmp(rest, ".") == 0)
        return path_set(absolute, here.text, err);
    return path_join(absolute, here.text, rest, err);
}

ckpt_status os_resolve(struct path *resolved, const char *path, ckpt_error *err)
{
    if (os_is_object_path(path))
        return path_set(resolved, path, err);
    struct path found;
    while (!os_calls.realpath(path, found.text))
        if (errno != EINTR)
            return error_from_os(err, errno, "%s: cannot resolve it", path);
    return path_set(resolved, found.text, err);
}

ckpt_status os_read_symlink(struct path *target, const char *path, ckpt_error *err)
{
    ssize_t length = RETRY(os_calls.readlink(path, target->text, sizeof target->text - 1));
    if (length < 0)
        return error_from_os(err, errno, "%s: cannot read the symlink", path);
    target->text[length] = '\0';
    return CKPT_OK;
}

static ckpt_status read_names(DIR *dir, const char *path, struct strings *names, ckpt_error *err)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = os_calls.readdir(dir);
        if (!entry && errno == EINTR)
            continue;
        if (!entry)
            return errno ? error_from_os(err, errno, "%s: cannot list it", path) : CKPT_OK;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            TRY(strings_add(names, entry->d_name, err));
    }
}

ckpt_status os_list(const char *path, struct strings *names, ckpt_error *err)
{
    if (os_is_object_path(path))
        return os_objects->list(path, names, err);
    DIR *dir;
    do
        dir = os_calls.opendir(path);
    while (!dir && errno == EINTR);
    if (!dir)
        return error_from_os(err, errno, "%s: cannot list it", path);
    ckpt_status status = read_names(dir, path, names, err);
    os_calls.closedir(dir);
    strings_sort(names);
    return status;
}

ckpt_status os_make_dir(const char *path, ckpt_error *err)
{
    if (RETRY(os_calls.mkdir(path, 0777)) != 0)
        return error_from_os(err, errno, "%s: cannot make the folder", path);
    return CKPT_OK;
}

static ckpt_status ensure_dir(const char *path, bool durable, ckpt_error *err)
{
    struct os_info info;
    TRY(os_stat(path, &info, err));
    if (info.kind == OS_FOLDER)
        return CKPT_OK;
    ckpt_status status = os_make_dir(path, err);
    if (status == CKPT_EXISTS) {
        TRY(os_stat(path, &info, err));
        if (info.kind != OS_FOLDER)
            return error_set(err, CKPT_EXISTS, "%s: exists and is not a folder", path);
    } else if (status != CKPT_OK) {
        return status;
    }
    struct path parent;
    TRY(path_parent(&parent, path, err));
    status = durable ? os_sync_dir(parent.text, err) : CKPT_OK;
    /* Left in place, the next call would take it for durable. */
    if (status != CKPT_OK)
        os_calls.rmdir(path);
    return status;
}

ckpt_status os_make_dirs(const char *path, bool durable, ckpt_error *err)
{
    struct os_info info;
    TRY(os_stat(path, &info, err));
    if (info.kind == OS_FOLDER)
        return CKPT_OK;
    struct path walk;
    TRY(path_set(&walk, path, err));
    for (char *slash = strchr(walk.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        TRY(ensure_dir(walk.text, durable, err));
        *slash = '/';
    }
    return ensure_dir(walk.text, durable, err);
}

ckpt_status os_set_dir_mode(const char *path, unsigned mode, ckpt_error *err)
{
    int fd = RETRY(os_calls.open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC, 0));
    if (fd < 0)
        return error_from_os(err, errno, "%s: cannot open the folder to set its mode", path);
    ckpt_status status = os_set_mode(&(struct os_file){.path = (char *)path, .fd = fd}, mode, err);
    os_calls.close(fd);
    return status;
}

ckpt_status os_sync_dir(const char *path, ckpt_error *err)
{
    int fd = RETRY(os_calls.open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0));
    if (fd < 0)
        return error_from_os(err, errno, "%s: cannot open the folder to sync it", path);
    int failure = RETRY(os_calls.fsync(fd)) == 0 ? 0 : errno;
    os_calls.close(fd);
    /* EBADF: some sync only what is open for writing, which a folder cannot be. */
    if (failure && failure != EBADF && !is_unsupported(failure))
        return error_from_os(err, failure, "%s: cannot sync the folder", path);
    return CKPT_OK;
}

ckpt_status os_sync_parents(const char *path, ckpt_error *err)
{
    struct path walk;
    struct os_info start, above;
    TRY(os_resolve(&walk, path, err));
    TRY(os_stat(walk.text, &start, err));
    while (walk.text[1]) {
        char *slash = strrchr(walk.text, '/');
        slash[slash == walk.text] = '\0';
        TRY(os_stat(walk.text, &above, err));
        if (above.device != start.device)
            break;
        ckpt_error failure = ERROR_INIT;
        if (os_sync_dir(walk.text, &failure) != CKPT_OK && failure.os_error != EACCES &&
            failure.os_error != EPERM && failure.os_error != EROFS)
            return error_copy(err, &failure);
    }
    return CKPT_OK;
}

static ckpt_status rename_failed(const char *from, const char *to, int os_error, ckpt_error *err)
{
    return error_from_os(err, os_error, "cannot rename %s to %s", from, to);
}

ckpt_status os_rename(const char *from, const char *to, ckpt_error *err)
{
    return RETRY(os_calls.rename(from, to, 0)) == 0 ? CKPT_OK : rename_failed(from, to, errno, err);
}

ckpt_status os_rename_new(const char *from, const char *to, ckpt_error *err)
{
    if (RETRY(os_calls.rename(from, to, OS_RENAME_NOREPLACE)) == 0)
        return CKPT_OK;
    if (!is_denied_or_unsupported(errno))
        return rename_failed(from, to, errno, err);
    /* A plain rename never replaces a folder that has anything in it, so only one racer wins. */
    struct os_info info;
    TRY(os_lstat(to, &info, err));
    return info.kind == OS_ABSENT ? os_rename(from, to, err) : rename_failed(from, to, EEXIST, err);
}

ckpt_status os_exchange(const char *a, const char *b, bool *swapped, ckpt_error *err)
{
    *swapped = RETRY(os_calls.rename(a, b, OS_RENAME_EXCHANGE)) == 0;
    if (*swapped || errno == EXDEV || is_denied_or_unsupported(errno))
        return CKPT_OK;
    return rename_failed(a, b, errno, err);
}

ckpt_status os_link(const char *from, const char *to, bool *linked, ckpt_error *err)
{
    *linked = RETRY(os_calls.link(from, to)) == 0;
    if (*linked || errno == EXDEV || errno == EMLINK || is_denied_or_unsupported(errno))
        return CKPT_OK;
    return error_from_os(err, errno, "cannot link %s to %s", from, to);
}

static ckpt_status remove_with(int (*call)(const char *), const char *path, ckpt_error *err)
{
    if (RETRY(call(path)) != 0 && errno != ENOENT)
        return error_from_os(err, errno, "%s: cannot remove it", path);
    return CKPT_OK;
}

ckpt_status os_remove_file(const char *path, ckpt_error *err)
{
    return remove_with(os_calls.unlink, path, err);
}

ckpt_status os_remove_empty_dir(const char *path, ckpt_error *err)
{
    return remove_with(os_calls.rmdir, path, err);
}

/* Descends within one buffer, so a path's length limit bounds the depth and frames stay small. */
static ckpt_status remove_below(struct path *path, ckpt_error *err)
{
    struct os_info info;
    TRY(os_lstat(path->text, &info, err));
    if (info.kind != OS_FOLDER)
        return info.kind == OS_ABSENT ? CKPT_OK : os_remove_file(path->text, err);
    size_t length = strlen(path->text);
    struct strings names = {0};
    ckpt_status status = os_list(path->text, &names, err);
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++) {
        status = path_join(path, path->text, names.at[i], err);
        if (status == CKPT_OK)
            status = remove_below(path, err);
        path->text[length] = '\0';
    }
    strings_clear(&names);
    /* Not found: another process is removing the same folder. */
    return status == CKPT_OK || status == CKPT_NOT_FOUND ? os_remove_empty_dir(path->text, err)
                                                         : status;
}

ckpt_status os_remove_recursively(const char *path, ckpt_error *err)
{
    /* A trailing slash would make lstat follow a symlink. */
    struct path walk;
    TRY(path_set(&walk, path, err));
    return remove_below(&walk, err);
}
