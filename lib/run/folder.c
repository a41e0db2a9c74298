/* A run's folder, and the private one inside it. */
#include "run/folder.h"

#include "checkpoint/identify.h"
#include "os/folder.h"

ckpt_status run_folder_require(const char *root, ckpt_error *err)
{
    struct os_info info;
    TRY(os_stat(root, &info, err));
    if (info.kind != OS_FOLDER)
        return error_set(err, CKPT_NOT_FOUND, "%s: there is no such run folder", root);
    return CKPT_OK;
}

ckpt_status run_folder_create(const char *root, const struct io *io, ckpt_error *err)
{
    struct path path;
    struct os_info info;
    if (path_is_url(root))
        return error_set(err, CKPT_INVALID,
                         "%s was put there by another tool, and libckpt only reads it", root);
    TRY(path_join(&path, root, RUN_PRIVATE, err));
    TRY(os_lstat(path.text, &info, err));
    if (info.kind == OS_ABSENT)
        return os_make_dirs(path.text, io_is_durable(io), err);
    if (info.kind != OS_FOLDER)
        return error_set(err, CKPT_EXISTS, "%s must be a folder, not a symlink or a file; move it",
                         path.text);
    return CKPT_OK;
}
