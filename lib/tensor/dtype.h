/* What the dtypes are, and the sizes and spelling of shapes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "libckpt.h"

#define TENSOR_MAX_RANK 255

/* The dtype with exactly this name in a file, or 0. */
ckpt_dtype dtype_from_name(const char *name, size_t length);

/* The fewest bytes that hold whole elements: 1 for F4, 3 for F6, otherwise the element's size. */
unsigned dtype_unit(ckpt_dtype dtype);

/* The most bytes, up to `limit`, that end between elements. */
static inline size_t dtype_round_down(ckpt_dtype dtype, size_t limit)
{
    return limit - limit % dtype_unit(dtype);
}

/* The row-major size. Returns NULL, or the reason that there is none, as words for a message. */
const char *shape_bytes(ckpt_dtype dtype, uint32_t rank, const uint64_t *shape, uint64_t *bytes);

bool shape_equal(const ckpt_tensor *a, const ckpt_tensor *b);

/* "[50257, 768]", cut short if need be. */
struct shape_text {
    char text[128];
};

struct shape_text shape_text(const ckpt_tensor *tensor);
