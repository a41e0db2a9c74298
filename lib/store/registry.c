/* Which store serves which URLs. */
#include "store/registry.h"

#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "base/sized.h"
#include "os/monitor.h"
#include "store/builtin.h"

#define ANY_SCHEME "*"

enum { MAX_SCHEMES = 32, SCHEME_SIZE = 64 };

/* The monitor guards these. One without a scheme is free. */
static struct registration {
    char scheme[SCHEME_SIZE];
    ckpt_store store;
} registrations[MAX_SCHEMES];

static struct registration *registration_of(const char *scheme)
{
    for (size_t i = 0; i < MAX_SCHEMES; i++)
        if (strcmp(registrations[i].scheme, scheme) == 0)
            return &registrations[i];
    return NULL;
}

static const ckpt_store *store_of(const char *scheme)
{
    const struct registration *found = registration_of(scheme);
    if (!found && strcmp(scheme, "file") == 0)
        return &folder_store;
    if (!found && strcmp(scheme, "s3") == 0)
        return &s3_store;
    if (!found)
        found = registration_of(ANY_SCHEME);
    return found ? &found->store : NULL;
}

ckpt_status registry_find(const char *url, ckpt_store *store, ckpt_error *err)
{
    if (!path_is_url(url))
        return error_set(err, CKPT_INVALID, "%s is not a URL such as s3://bucket/key", url);
    char scheme[SCHEME_SIZE];
    snprintf(scheme, sizeof scheme, "%.*s", (int)(strchr(url, '/') - 1 - url), url);
    os_monitor_enter();
    const ckpt_store *found = store_of(scheme);
    if (found)
        *store = *found;
    os_monitor_leave();
    if (!found)
        return error_set(err, CKPT_INVALID,
                         "%s: no store serves %s://; there are s3:// and file://, and in Python "
                         "those of fsspec",
                         url, scheme);
    return CKPT_OK;
}

ckpt_status ckpt_store_register(const char *scheme, const ckpt_store *store, ckpt_error *err)
{
    REQUIRE(scheme);
    if (!*scheme || strlen(scheme) >= SCHEME_SIZE || strchr(scheme, '/'))
        return error_set(err, CKPT_INVALID, "\"%s\" is not a scheme such as \"gs\"", scheme);
    struct registration made = {0};
    TRY(SIZED_READ(ckpt_store, &made.store, store, err));
    TRY(sized_check_flags(made.store.flags, 0, "ckpt_store", err));
    if (store && !(made.store.put && made.store.get && made.store.list && made.store.remove))
        return error_set(err, CKPT_INVALID, "a store needs put, get, list and remove");
    snprintf(made.scheme, sizeof made.scheme, "%s", store ? scheme : "");

    os_monitor_enter();
    struct registration *slot = registration_of(scheme);
    if (!slot)
        slot = registration_of("");
    if (slot)
        *slot = made;
    os_monitor_leave();
    if (!slot && store)
        return error_set(err, CKPT_LIMIT, "at most %d schemes can be registered", MAX_SCHEMES);
    return CKPT_OK;
}
