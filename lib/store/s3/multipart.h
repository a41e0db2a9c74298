/* Putting a large object as parts, several at a time. */
#pragma once

#include "base/error.h"
#include "libckpt/store.h"

#define PART_BYTES (8 << 20)

/* The size of every part but the last. */
uint64_t multipart_part_size(uint64_t length);

/* `err` is not NULL. */
MUST_CHECK ckpt_status multipart_put(const ckpt_store_request *request, ckpt_error *err);
