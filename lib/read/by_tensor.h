/* Reading a box of a stored tensor in its own row-major order, from whichever parts hold it. */
#pragma once

#include "read/catalog.h"

/* Threads may share one. */
struct box_read {
    const struct location *location;
    struct box box; /* within the tensor, and on whole bytes */
    /* One for each part, to verify it: then fetch each byte of the box once. May be NULL. */
    struct tile_crc *running_crcs;
    bool direct; /* long reads go past the page cache */
};

/* Whether a box_read of `location` should be direct. */
bool by_tensor_should_be_direct(const struct location *location, int32_t io_mode);

/* The bytes that fetching this range reads. Between them, the ranges that cover the box read all of
 * each part that it overlaps. */
uint64_t by_tensor_bytes(const struct box_read *box_read, uint64_t offset, uint64_t length);

/* With `running_crcs`, the call that completes a bad part is CKPT_DAMAGED. */
MUST_CHECK ckpt_status by_tensor_fetch(const struct box_read *box_read, uint64_t offset,
                                       void *buffer, size_t length, ckpt_error *err);

/* A range of the whole tensor, unverified. */
MUST_CHECK ckpt_status by_tensor_peek(const struct location *location, uint64_t offset,
                                      void *buffer, size_t length, ckpt_error *err);
