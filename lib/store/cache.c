/* The local folder that stands in for what is named by a URL. */
#include "store/cache.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/crc32.h"
#include "io/local.h"
#include "os/folder.h"
#include "os/process.h"

ckpt_status cache_root(struct path *folder, ckpt_error *err)
{
    const char *own = os_variable("CKPT_CACHE"), *shared = os_variable("XDG_CACHE_HOME");
    const char *home = os_variable("HOME");
    if (own && local_check_path(own, err) != CKPT_OK)
        return error_prepend(err, CKPT_INVALID, "CKPT_CACHE: ");
    if (own)
        return os_absolute(folder, own, err);
    if (shared && path_is_absolute(shared))
        return path_join(folder, shared, "libckpt", err);
    if (home && path_is_absolute(home))
        return path_join(folder, home, ".cache/libckpt", err);
    return error_set(err, CKPT_INVALID, "a URL needs a local folder to work in; set CKPT_CACHE");
}

ckpt_status cache_of_run(struct path *folder, const char *url, ckpt_error *err)
{
    /* Two servers may have a bucket of the same name. */
    static const char *const servers[] = {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_PROFILE"};
    uint32_t crc = crc32_update(0, url, strlen(url) + 1);
    for (size_t i = 0; text_starts_with(url, "s3://") && i < COUNT_OF(servers); i++) {
        const char *value = os_variable(servers[i]);
        crc = crc32_update(crc, value ? value : "", value ? strlen(value) + 1 : 1);
    }
    char name[65];
    size_t length = strlen(url);
    snprintf(name, sizeof name, "%s", url + length - min_u64(length, sizeof name - 1));
    for (char *at = name; *at; at++)
        if (!(*at >= '0' && *at <= '9') && !((*at | ' ') >= 'a' && (*at | ' ') <= 'z'))
            *at = '-';
    TRY(cache_root(folder, err));
    return path_format(folder, err, "%s/runs/%08" PRIx32 "-%s", folder->text, crc, name);
}
