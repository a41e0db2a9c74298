/* Vector loops between F32 and the 16-bit floats, and the bits that they agree on with cast.c. */
#pragma once

#include <stddef.h>

#include "libckpt.h"

/* Each converts `count` elements, of any alignment. */
struct cast_kernel {
    void (*to_f32)(char *to, const char *from, size_t count);
    uint64_t (*from_f32)(char *to, const char *from, size_t count); /* gives how many overflowed */
};

/* The elements that a vector kernel takes at once. Its `count` must be a multiple of this. */
#define CAST_LANES 8

/* The bits of F32 infinity, and of the least F32 that rounds to infinity in each other dtype. */
#define F32_INFINITY 0x7f800000
#define F16_OVERFLOW 0x477ff000
#define BF16_OVERFLOW 0x7f7f8000

/* The one NaN that a cast to BF16 gives. */
#define BF16_NAN 0x7fc0

/* The vector kernel for `dtype` on this processor, or NULL. */
const struct cast_kernel *cast_vector_kernel(ckpt_dtype dtype);
