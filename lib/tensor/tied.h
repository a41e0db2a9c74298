/* Telling whether tensors are the same view of the same memory. */
#pragma once

#include "tensor/block.h"

/*
 * What identifies a tensor's memory, or 0. Without CKPT_TENSOR_TIED, callbacks may be streams that
 * differ.
 */
static inline uintptr_t tensor_memory(const ckpt_tensor *tensor)
{
    if (tensor->data && tensor->bytes)
        return (uintptr_t)tensor->data;
    /* A rank that holds none of two tied tensors must see them as the other ranks do. */
    bool can_tie = tensor->bytes || tensor_is_block(tensor);
    return can_tie && tensor->flags & CKPT_TENSOR_TIED ? (uintptr_t)tensor->context : 0;
}

/* An order of tensors whose memory is identified, in which the tied ones are equal. */
int tensor_compare_views(const ckpt_tensor *a, const ckpt_tensor *b);
