/* Casts among F64, F32, F16 and BF16: to nearest even, with the same bits as torch gives. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

bool cast_supports(ckpt_dtype dtype);

/* Converts `count` elements, of any alignment. Returns how many finite ones became infinite. */
uint64_t cast_elements(void *to, ckpt_dtype to_dtype, const void *from, ckpt_dtype from_dtype,
                       size_t count);

/* The same without the processor's vector conversions, which must give the same bits. */
uint64_t cast_elements_portable(void *to, ckpt_dtype to_dtype, const void *from,
                                ckpt_dtype from_dtype, size_t count);

/* How many elements are zero after a cast, in `to`, and were not before it. */
uint64_t cast_count_underflows(const void *to, ckpt_dtype to_dtype, const void *from,
                               ckpt_dtype from_dtype, size_t count);

/* A tensor seen as another dtype, converted as its bytes pass in either direction. */
struct cast_view {
    ckpt_tensor inner;
    ckpt_dtype dtype;
    _Atomic uint64_t overflows; /* finite values that became infinite */
    bool counts_underflows;     /* of reads; set it after cast_view_init */
    _Atomic uint64_t underflows;
    _Atomic uint64_t read; /* bytes of `inner`; once all have been, reads count no more losses */
};

/* Gives a tensor of `dtype` that reads and writes `inner`. It is valid while `view` stays put.
 * A read takes up to TRANSFER_MAX bytes of memory while it lasts. */
ckpt_tensor cast_view_init(struct cast_view *view, const ckpt_tensor *inner, ckpt_dtype dtype);
