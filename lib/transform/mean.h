/* The weighted mean of rows of F64, F32, F16 or BF16 elements: summed in F64, and rounded once. */
#pragma once

#include <stddef.h>

#include "libckpt.h"

/* Rows are read in whole blocks of this many elements, so the last needs that much after it. */
#define MEAN_BLOCK 256

struct mean {
    size_t rows;
    const double *weights; /* positive, with a sum of at most 1, so that no sum overflows */
    ckpt_dtype from, to;
};

/* How many means the dtype could not hold: they became infinite, or zero. */
struct mean_losses {
    uint64_t overflows, underflows;
};

/*
 * `rows` holds `count` aligned elements of each row, back to back. `to` may have any alignment.
 */
struct mean_losses mean_compute(const struct mean *mean, void *to, const void *rows, size_t count);
