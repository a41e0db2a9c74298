/* The memory that a run copies tensors into, and hands on from one background save to the next. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* It only grows, so that a later snapshot finds its pages mapped. Start from {0}. */
struct snapshot_buffer {
    char *bytes;
    size_t size;
};

/* Makes room for `size` bytes. What the buffer held is not kept. */
MUST_CHECK ckpt_status snapshot_buffer_reserve(struct snapshot_buffer *buffer, size_t size,
                                               ckpt_error *err);
void snapshot_buffer_clear(struct snapshot_buffer *buffer);
