/* The memory that a run copies tensors into, and hands on from one background save to the next. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* It only grows, so that a later snapshot finds its pages mapped. Start from {0}. */
struct snapshot_buffer {
    struct snapshot_block *blocks;
    size_t count, capacity;
    ckpt_device device; /* that gave the blocks, if it has `allocate` */
    long process;       /* that it gave them to */
};

/* Room that a snapshot needs in one piece. */
struct snapshot_room {
    size_t size;
    char *at;
};

/*
 * Sets `at` for each of `rooms`, whose sizes add up to at most SIZE_MAX / 2, in memory of `device`
 * (optional). What the buffer held is not kept.
 */
MUST_CHECK ckpt_status snapshot_buffer_place(struct snapshot_buffer *buffer,
                                             const ckpt_device *device, struct snapshot_room *rooms,
                                             size_t count, ckpt_error *err);
void snapshot_buffer_clear(struct snapshot_buffer *buffer);
