/* One HTTP request and its reply, through libcurl. */
#pragma once

#include "store/s3/reply.h"

struct http_request {
    const char *method;
    const char *url;
    const struct strings *headers;
    const void *body;
    size_t length;
    const char *ca_bundle; /* "" for the system's */
    unsigned timeout;      /* seconds of silence */
    ckpt_stop_fn stop;
    void *context;
};

/*
 * Succeeds if a whole reply has come, whatever its status. A failure that may pass has EAGAIN, or
 * ENOTCONN if nothing has answered. libcurl must be loaded, and `err` is not NULL.
 */
MUST_CHECK ckpt_status http_send(const struct http_request *request, struct reply *reply,
                                 ckpt_error *err);
