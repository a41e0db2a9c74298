/* Reading a .ckptz file as the safetensors file that it holds. */
#pragma once

#include <stddef.h>

#include "base/error.h"

#define UNPACK_SLOTS 8

struct stored_file;

/* Chunks of which only a part was wanted, kept for the read that wants the next part. A reader's
 * files and threads share one. Start from {0}. */
struct unpack_cache {
    struct unpacked *_Atomic slots[UNPACK_SLOTS];
};

void unpack_cache_clear(struct unpack_cache *cache);

/* Reads the table and the header of a file whose first bytes are `start`. */
MUST_CHECK ckpt_status unpack_open(struct stored_file *file, const void *start, ckpt_error *err);

/* The range lies in the data, not in the header. */
MUST_CHECK ckpt_status unpack_fetch(struct stored_file *file, void *buffer, size_t length,
                                    uint64_t offset, ckpt_error *err);
