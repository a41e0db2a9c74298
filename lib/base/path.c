/* Paths as text. */
#include "base/path.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

ckpt_status path_format(struct path *path, ckpt_error *err, const char *format, ...)
{
    /* Formatted aside, since an argument may point into `path`. */
    struct path made;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(made.text, sizeof made.text, format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof made.text)
        return error_set(err, CKPT_LIMIT, "%.200s...: the path is longer than %zu bytes", made.text,
                         sizeof made.text - 1);
    memcpy(path->text, made.text, (size_t)length + 1);
    return CKPT_OK;
}

ckpt_status path_join(struct path *path, const char *folder, const char *name, ckpt_error *err)
{
    return path_format(path, err, "%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/", name);
}

static void trim_slashes(char *text)
{
    for (size_t length = strlen(text); length > 1 && text[length - 1] == '/'; length--)
        text[length - 1] = '\0';
}

ckpt_status path_set(struct path *path, const char *from, ckpt_error *err)
{
    if (!*from)
        return error_set(err, CKPT_INVALID, "the path is empty");
    TRY(path_format(path, err, "%s", from));
    trim_slashes(path->text);
    return CKPT_OK;
}

ckpt_status path_parent(struct path *path, const char *of, ckpt_error *err)
{
    TRY(path_set(path, of, err));
    char *slash = strrchr(path->text, '/');
    if (!slash)
        return path_set(path, ".", err);
    slash[1] = '\0';
    trim_slashes(path->text);
    return CKPT_OK;
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_is_absolute(const char *path)
{
    return path[0] == '/';
}

bool path_is_url(const char *path)
{
    size_t first = strcspn(path, "/");
    return first > 1 && path[first - 1] == ':' && path[first] && path[first + 1] == '/';
}

bool path_stays_inside(const char *name)
{
    for (;;) {
        size_t length = strcspn(name, "/");
        if (length <= 2 && strspn(name, ".") >= length)
            return false;
        if (!name[length])
            return true;
        name += length + 1;
    }
}
