/*
 * Moving a range of a tensor's row-major bytes, wherever they are: in plain memory, strided, or
 * behind a callback. Offsets and lengths are multiples of dtype_unit. A failure names the tensor.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* The most that one call of a ckpt_transfer_fn is given, unless it has a device. */
#define TRANSFER_MAX (4u << 20)

/* A flag of the library's own: ckpt_dict_rebind moved another tensor away from this one's memory,
 * which may be gone. */
#define TENSOR_IS_LEFT_BEHIND (1u << 29)

MUST_CHECK ckpt_status tensor_get(const ckpt_tensor *tensor, uint64_t offset, void *buffer,
                                  size_t length, ckpt_error *err);
MUST_CHECK ckpt_status tensor_put(const ckpt_tensor *tensor, uint64_t offset, const void *buffer,
                                  size_t length, ckpt_error *err);

/*
 * The same, except that the transfer of a tensor with a device may still be pending, also after a
 * failure. Wait for the device before `buffer` is touched or let go.
 */
MUST_CHECK ckpt_status tensor_enqueue_get(const ckpt_tensor *tensor, uint64_t offset, void *buffer,
                                          size_t length, ckpt_error *err);
MUST_CHECK ckpt_status tensor_enqueue_put(const ckpt_tensor *tensor, uint64_t offset,
                                          const void *buffer, size_t length, ckpt_error *err);

/* Refuse, before any work starts, a tensor that cannot be saved from, or loaded into: one with no
 * callback for that direction, one that is left behind, or a target that is read-only or whose
 * elements overlap (a zero stride). */
MUST_CHECK ckpt_status tensor_check_source(const ckpt_tensor *tensor, ckpt_error *err);
MUST_CHECK ckpt_status tensor_check_target(const ckpt_tensor *tensor, ckpt_error *err);

/* Whether its bytes lie at `data` in row-major order. */
static inline bool tensor_is_plain(const ckpt_tensor *tensor)
{
    return tensor->data && !tensor->strides;
}

/* Whether only the calling thread may move its bytes, and only at rising offsets. */
static inline bool tensor_is_serial(const ckpt_tensor *tensor)
{
    return !tensor->data && tensor->bytes && !(tensor->flags & CKPT_TENSOR_CONCURRENT);
}

/* How far a stride steps, in either direction. */
static inline uint64_t stride_length(int64_t stride)
{
    return stride < 0 ? 0 - (uint64_t)stride : (uint64_t)stride;
}
