/* Blocks: tensors that are a part, at `start`, of one whose shape is `whole_shape`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

static inline bool tensor_is_block(const ckpt_tensor *tensor)
{
    return tensor->whole_shape != NULL;
}

/* Checks the place of a block whose dtype, shape and `bytes` are sound. Any fault is CKPT_INVALID,
 * and the message does not name the tensor. */
MUST_CHECK ckpt_status block_check(const ckpt_tensor *block, ckpt_error *err);

/* The name, dtype, shape and bytes, without data, of the whole that `tensor` is a block of, or of
 * `tensor` itself if it is none. It borrows from `tensor`. */
ckpt_tensor tensor_whole(const ckpt_tensor *tensor);

/* Orders tensors of one rank by their place. 0 if neither is a block, or both lie alike. */
int block_compare_places(const ckpt_tensor *a, const ckpt_tensor *b);
