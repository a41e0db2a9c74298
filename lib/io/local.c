/* Telling a local path from a URL, or from a home folder that no shell has expanded. */
#include "io/local.h"

#include <string.h>

#include "os/folder.h"

#define UNEXPANDED "starts with a \"~\" that has not been expanded"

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

/* Whoever only corrected the path would leave these checkpoints behind, and start afresh. */
ckpt_status local_check_not_literal(const char *path, ckpt_error *err)
{
    struct path literal;
    struct os_info info;
    if (path_join(&literal, ".", path, NULL) != CKPT_OK ||
        os_absolute(&literal, literal.text, NULL) != CKPT_OK ||
        os_lstat(literal.text, &info, NULL) != CKPT_OK || info.kind == OS_ABSENT)
        return CKPT_OK;
    return error_set(err, CKPT_INVALID,
                     "%s %s. libckpt 1.0 took it for %s, which exists: give that full path, or "
                     "move it to where it belongs",
                     path, is_url(path) ? "is a URL" : UNEXPANDED, literal.text);
}

ckpt_status local_check_path(const char *path, ckpt_error *err)
{
    if (local_is_path(path))
        return CKPT_OK;
    TRY(local_check_not_literal(path, err));
    if (path_is_url(path))
        return error_set(err, CKPT_INVALID, "%s is a URL, and only a local path will do here",
                         path);
    if (is_url(path))
        return error_set(err, CKPT_INVALID,
                         "%s is a URL that has lost a slash, as pathlib and os.path make them; "
                         "give it as text, with \"://\"",
                         path);
    return error_set(err, CKPT_INVALID, "%s " UNEXPANDED "; give the full path", path);
}
