/* Casting a model's tensors to the dtype of its export, and saying what that has cost. */
#pragma once

#include "base/text.h"
#include "tensor/cast.h"

/* Start from {0}. */
struct casting {
    struct cast_view *views; /* one for each tensor; NULL if the cast changes none */
};

/*
 * Replaces the floats of `tensors` with views as `dtype` (0: none), but for the scales of quantised
 * weights. If `tensors` has a tree, `stored` is the dict that it was made for.
 */
MUST_CHECK ckpt_status casting_start(struct casting *casting, ckpt_dict *tensors,
                                     const ckpt_dict *stored, ckpt_dtype dtype, ckpt_error *err);

/* Once the tensors have been read, adds a warning about `where` for each kind of value lost. */
MUST_CHECK ckpt_status casting_report(const struct casting *casting, const ckpt_dict *tensors,
                                      const char *where, struct strings *warnings, ckpt_error *err);

void casting_clear(struct casting *casting);
