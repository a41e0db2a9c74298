/* Telling a local path from a URL, or from a home folder that no shell has expanded. */
#include "io/local.h"

#include <string.h>

#include "os/folder.h"

/*
 * One slash is enough, since pathlib and its like drop the second. Whatever precedes the colon
 * counts as a scheme, which takes in fsspec's "simplecache::s3://" and scp's "user@host:/".
 */
static bool is_url(const char *path)
{
    const char *slash = strchr(path, '/');
    return slash && slash > path && slash[-1] == ':';
}

static bool is_home(const char *path)
{
    return path[0] == '~' && (!path[1] || strchr(path, '/'));
}

bool local_is_path(const char *path)
{
    return !is_url(path) && !is_home(path);
}

ckpt_status local_check_path(const char *path, ckpt_error *err)
{
    if (local_is_path(path))
        return CKPT_OK;
    const char *problem = is_url(path) ? "is a URL, and libckpt reads and writes only local paths"
                                       : "starts with a \"~\" that has not been expanded";
    /* Whoever only corrected the path would leave these checkpoints behind, and start afresh. */
    struct path literal;
    struct os_info info;
    if (os_absolute(&literal, path, NULL) == CKPT_OK &&
        os_lstat(literal.text, &info, NULL) == CKPT_OK && info.kind != OS_ABSENT)
        return error_set(err, CKPT_INVALID,
                         "%s %s. libckpt 1.0 took it for %s, which exists: give that full path, or "
                         "move it to where it belongs",
                         path, problem, literal.text);
    return error_set(err, CKPT_INVALID, "%s %s; %s", path, problem,
                     is_url(path) ? "use a local or mounted folder, and copy to or from it"
                                  : "give the full path");
}
