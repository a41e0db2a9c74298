/* Checking the URLs that callers give. */
#include "store/url.h"

#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "store/registry.h"

/* `rest` follows the scheme. */
static bool holds_password(const char *rest)
{
    const char *at = memrchr(rest, '@', strcspn(rest, "/"));
    return at && memchr(rest, ':', (size_t)(at - rest));
}

ckpt_status url_check(const char *url, ckpt_error *err)
{
    const char *rest = path_is_url(url) ? strchr(url, '/') + 2 : "";
    if (holds_password(rest))
        return error_set(err, CKPT_INVALID,
                         "a %.*s URL holds a password, which would reach messages and files; give "
                         "it through the store's own settings",
                         (int)(rest - url), url);
    TRY(registry_find(url, &(ckpt_store){0}, err));
    if (!text_is_valid(url) || text_holds_nul(url))
        return error_set(err, CKPT_INVALID, "%s is not UTF-8, as a URL must be", url);
    if (text_starts_with(url, "file://") && *rest != '/')
        return error_set(err, CKPT_INVALID, "%s needs a full path, as in file:///data/run", url);

    /* To a bucket these would be other names, and to a folder the same. */
    struct path trimmed;
    rest += *rest == '/' && !text_starts_with(url, "s3://");
    if (!*rest)
        return error_set(err, CKPT_INVALID, "%s names no bucket or folder", url);
    TRY(path_set(&trimmed, rest, err));
    if (!path_stays_inside(trimmed.text))
        return error_set(err, CKPT_INVALID, "%s has an empty part, a \".\" or a \"..\"; remove it",
                         url);
    return CKPT_OK;
}
