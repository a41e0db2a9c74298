/* Taking in a server's reply, piece by piece, without I/O. */
#pragma once

#include "store/s3/settings.h"
#include "store/s3/xml.h"

/* Marks an object with the upload that made it. */
#define UPLOAD_MARK "x-amz-meta-ckpt-upload"

#define SIZE_UNKNOWN UINT64_MAX

enum { ETAG_SIZE = 256 };

/* The bytes of an object that a get wants, and where. */
struct window {
    uint64_t offset;
    uint64_t length;
    void *buffer;
};

/* Start from {0}, with the `window` of a get. A header that is absent or unusable is "". */
struct reply {
    const struct window *window;
    int status;
    char etag[ETAG_SIZE];
    char region[REGION_SIZE];
    char upload_mark[40];
    bool is_range, is_chunked;
    uint64_t object_size;
    uint64_t position; /* in the object, of the body's next byte */
    uint64_t filled;   /* of the window */
    bool has_enough;
    struct text body; /* unless it is the object */
};

void reply_take_header(struct reply *reply, struct span line);

/* False to hang up: it has enough, or the body is too large or has failed to grow. */
bool reply_take_body(struct reply *reply, const char *bytes, size_t length);

/* Call it once the body has ended as it should. */
void reply_end(struct reply *reply);

/* Whether it says that the request succeeded, and names a version, as only an object has. */
bool reply_is_of_object(const struct reply *reply);

/* Whether the body is XML whose root's name starts with `name`. */
bool reply_has_root(const struct reply *reply, const char *name, struct element *root);

/* Keeps the window. */
void reply_clear(struct reply *reply);
