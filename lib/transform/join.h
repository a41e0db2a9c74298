/* Reading a tensor that is put together from blocks, which are behind callbacks. */
#pragma once

#include "tensor/box.h"

struct join_block {
    struct box box;     /* where it lies; not empty */
    ckpt_tensor tensor; /* only its row-major bytes matter, and not its shape */
};

/* Its blocks tile it. It has at most EXPRESSION_MAX_RANK dimensions, of elements of whole bytes. */
struct join {
    struct box whole;
    struct join_block *blocks;
    size_t count;
};

/* A concurrent ckpt_transfer_fn, which reads from the blocks only the bytes that it gives. */
ckpt_status join_read(void *context, uint64_t offset, void *buffer, uint64_t length,
                      ckpt_error *err);
