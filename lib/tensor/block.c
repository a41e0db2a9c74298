/* Checking where a block lies, and describing the whole that it is part of. */
#include "tensor/block.h"

#include <inttypes.h>

#include "tensor/dtype.h"

/* Whether each run of a block that is not empty starts and ends between bytes of the whole. */
static bool falls_on_bytes(const ckpt_tensor *block)
{
    uint64_t bits = ckpt_dtype_bits(block->dtype);
    for (uint32_t i = block->rank; i-- > 0; bits *= block->whole_shape[i])
        if (block->shape[i] != block->whole_shape[i])
            return bits * block->start[i] % 8 == 0 && bits * block->shape[i] % 8 == 0 &&
                   bits * block->whole_shape[i] % 8 == 0;
    return true;
}

ckpt_status block_check(const ckpt_tensor *block, ckpt_error *err)
{
    ckpt_tensor whole = tensor_whole(block);
    const char *problem = shape_bytes(whole.dtype, whole.rank, whole.shape, &whole.bytes);
    if (problem)
        return error_set(err, CKPT_INVALID, "as a whole of %s %s, %s", ckpt_dtype_name(whole.dtype),
                         shape_text(&whole).text, problem);
    for (uint32_t i = 0; i < block->rank; i++)
        if (block->shape[i] > whole.shape[i] || block->start[i] > whole.shape[i] - block->shape[i])
            return error_set(err, CKPT_INVALID,
                             "its block %s is not inside the whole %s: it starts at %" PRIu64
                             " in dimension %" PRIu32,
                             shape_text(block).text, shape_text(&whole).text, block->start[i], i);
    if (block->bytes && !falls_on_bytes(block))
        return error_set(err, CKPT_INVALID,
                         "%s elements share bytes, and its block %s would split bytes of the whole "
                         "%s; divide it elsewhere",
                         ckpt_dtype_name(block->dtype), shape_text(block).text,
                         shape_text(&whole).text);
    return CKPT_OK;
}

ckpt_tensor tensor_whole(const ckpt_tensor *tensor)
{
    ckpt_tensor whole = {.size = sizeof whole,
                         .name = tensor->name,
                         .dtype = tensor->dtype,
                         .rank = tensor->rank,
                         .shape = tensor->shape,
                         .bytes = tensor->bytes};
    if (tensor_is_block(tensor)) {
        whole.shape = tensor->whole_shape;
        (void)shape_bytes(whole.dtype, whole.rank, whole.shape, &whole.bytes);
    }
    return whole;
}

int block_compare_places(const ckpt_tensor *a, const ckpt_tensor *b)
{
    if (!tensor_is_block(a) || !tensor_is_block(b))
        return tensor_is_block(a) - tensor_is_block(b);
    for (uint32_t i = 0; i < a->rank; i++) {
        if (a->whole_shape[i] != b->whole_shape[i])
            return a->whole_shape[i] < b->whole_shape[i] ? -1 : 1;
        if (a->start[i] != b->start[i])
            return a->start[i] < b->start[i] ? -1 : 1;
    }
    return 0;
}
