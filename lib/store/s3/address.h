/* The HTTP address of a bucket or an object. */
#pragma once

#include "base/error.h"
#include "store/s3/span.h"

/* A header, or a parameter of a query. In a list, those without a value are left out. */
struct field {
    const char *name;
    const char *value;
};

enum { MAX_FIELDS = 5 };

struct s3_location {
    struct span bucket;
    const char *key; /* "" for the bucket itself */
};

struct s3_location s3_locate(const char *url);

/* The spans lie in `url`, encoded as a signature needs them. Free `url` with mem_free. */
struct s3_address {
    char *url;
    struct span origin; /* the scheme and the host */
    struct span host, path, query;
};

/* With an `endpoint` of "", it is at AWS. `query` is in the order of its names. */
MUST_CHECK ckpt_status s3_address_make(struct s3_address *address, const char *endpoint,
                                       const char *region, struct s3_location location,
                                       const struct field query[MAX_FIELDS], ckpt_error *err);
