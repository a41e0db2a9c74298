/* libcurl, loaded on first use, so that a program that uses no bucket does not need it. */
#pragma once

#include <curl/curl.h>

#include "base/error.h"

#define LIBCURL_FUNCTIONS(each)                                                                    \
    each(global_init) each(easy_init) each(easy_setopt) each(easy_getinfo) each(easy_reset)        \
        each(easy_cleanup) each(easy_strerror) each(multi_init) each(multi_add_handle)             \
            each(multi_remove_handle) each(multi_perform) each(multi_wait) each(multi_info_read)   \
                each(multi_cleanup) each(slist_append) each(slist_free_all)

#define LIBCURL_POINTER(name) __typeof__(curl_##name) *(name);

/* Valid once libcurl_load has succeeded. */
extern struct libcurl {
    LIBCURL_FUNCTIONS(LIBCURL_POINTER)
} libcurl;

MUST_CHECK ckpt_status libcurl_load(ckpt_error *err);
