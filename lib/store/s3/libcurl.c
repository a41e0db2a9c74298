/* libcurl, loaded on first use, so that a program that uses no bucket does not need it. */
#include "store/s3/libcurl.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "os/guard.h"
#include "os/library.h"
#include "os/thread.h"

struct libcurl libcurl;

static bool is_loaded;
static char problem[256];

/* ISO C has no cast from a pointer to an object to a pointer to a function. */
static bool find(void *library, const char *name, void *pointer)
{
    void *symbol = os_library_find(library, name);
    if (symbol)
        memcpy(pointer, (const void *)&symbol, sizeof symbol);
    return symbol;
}

static bool find_all(void *library)
{
#define FIND(name) find(library, "curl_" #name, (void *)&libcurl.name) &&
    return LIBCURL_FUNCTIONS(FIND) true;
}

static void load(void)
{
    const char *names[] = {OS_LIBRARY_FILE("curl", "4"), OS_LIBRARY_FILE("curl-gnutls", "4")};
    for (size_t i = 0; i < COUNT_OF(names) && !is_loaded; i++) {
        void *library = os_library_open(names[i]);
        is_loaded =
            library && find_all(library) && libcurl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
        if (is_loaded) {
            /* Since 7.66. Unlike multi_wait, it also waits while there is no socket. */
            find(library, "curl_multi_poll", (void *)&libcurl.multi_wait);
        } else if (!*problem) {
            const char *said = os_library_failure();
            snprintf(problem, sizeof problem, "%s", said ? said : "it fails to start");
        }
    }
}

ckpt_status libcurl_load(ckpt_error *err)
{
    static os_once once = OS_ONCE_INIT;
    struct os_guard guard = os_guard_begin();
    os_call_once(&once, load);
    os_guard_end(guard);
    if (is_loaded)
        return CKPT_OK;
    return error_set(err, CKPT_IO,
                     "S3 needs libcurl, which cannot be loaded (%s); install libcurl4 (Debian, "
                     "Ubuntu) or libcurl (Fedora, RHEL, conda)",
                     problem);
}
