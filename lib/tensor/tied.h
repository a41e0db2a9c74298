/* Telling whether tensors are the same view of the same memory. */
#pragma once

#include "libckpt.h"

/*
 * What identifies a tensor's memory, or 0. Without CKPT_TENSOR_TIED, callbacks may be streams that
 * differ.
 */
uintptr_t tensor_memory(const ckpt_tensor *tensor);

/* An order of tensors whose memory is identified, in which the tied ones are equal. */
int tensor_compare_views(const ckpt_tensor *a, const ckpt_tensor *b);
