/* The headers of a request, with AWS's Signature Version 4. */
#pragma once

#include "base/text.h"
#include "libckpt/store.h"
#include "store/s3/address.h"

struct signing {
    const char *method;
    const struct s3_address *address;
    const struct field *headers; /* MAX_FIELDS of them, with names in lower case */
    const void *body;
    size_t length;
    const char *region;
    const ckpt_s3_keys *keys; /* NULL for an anonymous request */
    double time;
};

/* Adds every header to send to `lines`, as "name: value". */
MUST_CHECK ckpt_status s3_sign(const struct signing *request, struct strings *lines,
                               ckpt_error *err);
