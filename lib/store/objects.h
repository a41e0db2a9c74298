/* Objects as the library itself uses them: small ones whole, and any as a file to read. */
#pragma once

#include "base/text.h"
#include "io/call.h"
#include "libckpt/store.h"

/* From now on, the calls of lib/os that only read take URLs. */
void objects_serve_reads(void);

/* Start from {0}. */
struct small_object {
    char *bytes; /* with a NUL after them */
    size_t length;
    char *version; /* or NULL */
};

/* Reads one of at most `limit` bytes, mostly in one request. The caller clears it in any case. */
MUST_CHECK ckpt_status object_read(const char *url, size_t limit, struct small_object *object,
                                   ckpt_error *err);
void small_object_clear(struct small_object *object);

/* `flags` and `version` (optional) are the condition of a ckpt_store_request. */
MUST_CHECK ckpt_status object_write(const char *url, const char *text, uint32_t flags,
                                    const char *version, ckpt_error *err);

MUST_CHECK ckpt_status object_remove(const char *folder, const char *name, ckpt_error *err);

/* Adds the names below `url`, as these ckpt_store_flag say. The caller clears `names`. */
MUST_CHECK ckpt_status objects_list(const char *url, uint32_t flags, struct strings *names,
                                    ckpt_error *err);

/* The threads for work that mostly waits for a store, given those that a call's options have. */
uint32_t objects_threads(uint32_t threads);

/* Calls `work` for `count` small jobs that each wait for a store, many at a time. */
typedef ckpt_status (*object_job_fn)(void *context, size_t index, ckpt_error *err);
MUST_CHECK ckpt_status objects_in_parallel(size_t count, object_job_fn work, void *context,
                                           struct io *io, ckpt_error *err);

MUST_CHECK ckpt_status objects_remove(const char *folder, const struct strings *names,
                                      struct io *io, ckpt_error *err);
