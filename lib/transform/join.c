/*
 * Reading a join. What a block has of a row-major range of the whole is contiguous in that block,
 * so one range is read from each.
 */
#include "transform/join.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "tensor/expression.h"
#include "tensor/transfer.h"

#define SCRATCH_BYTES (1u << 20)

/* One call of join_read. */
struct joining {
    const struct box *whole;
    uint64_t offset; /* in the whole, of the buffer's start */
    char *buffer;
    char *scratch; /* once it is needed */
    int64_t steps[EXPRESSION_MAX_RANK];
};

static char *place_of(const struct joining *joining, const struct join_block *block, uint64_t at)
{
    return joining->buffer + (box_locate(joining->whole, &block->box, at) - joining->offset);
}

/* Puts the scratch, which holds a range of the block, in its places. */
static ckpt_status spread(const struct joining *joining, const struct join_block *block,
                          uint64_t begin, size_t length, ckpt_error *err)
{
    uint64_t shape[EXPRESSION_MAX_RANK];
    ckpt_tensor places = {.dtype = block->tensor.dtype,
                          .rank = block->box.rank,
                          .shape = shape,
                          .strides = joining->steps};
    for (size_t done = 0, bytes = 0; done < length; done += bytes) {
        bytes = box_from_range(&block->box, begin + done, length - done, shape);
        places.data = place_of(joining, block, begin + done);
        TRY(tensor_put(&places, 0, joining->scratch + done, bytes, err));
    }
    return CKPT_OK;
}

static ckpt_status read_block(struct joining *joining, const struct join_block *block,
                              uint64_t begin, uint64_t end, ckpt_error *err)
{
    char *first = place_of(joining, block, begin);
    uint64_t last = end - dtype_unit(block->tensor.dtype);
    if (place_of(joining, block, last) == first + (last - begin))
        return tensor_get(&block->tensor, begin, first, end - begin, err);

    if (!joining->scratch && !(joining->scratch = mem_alloc(SCRATCH_BYTES)))
        return error_no_memory(err);
    for (uint64_t at = begin; at < end; at += SCRATCH_BYTES) {
        size_t length = min_u64(SCRATCH_BYTES, end - at);
        TRY(tensor_get(&block->tensor, at, joining->scratch, length, err));
        TRY(spread(joining, block, at, length, err));
    }
    return CKPT_OK;
}

ckpt_status join_read(void *context, uint64_t offset, void *buffer, uint64_t length,
                      ckpt_error *err)
{
    const struct join *join = context;
    struct joining joining = {.whole = &join->whole, .offset = offset, .buffer = buffer};
    uint64_t step = join->whole.bits / 8;
    for (uint32_t d = join->whole.rank; d-- > 0; step *= join->whole.shape[d])
        joining.steps[d] = (int64_t)step;

    ckpt_status status = CKPT_OK;
    for (size_t i = 0; status == CKPT_OK && i < join->count; i++) {
        const struct join_block *block = &join->blocks[i];
        uint64_t begin = box_before(&join->whole, &block->box, offset);
        uint64_t end = box_before(&join->whole, &block->box, offset + length);
        if (begin < end)
            status = read_block(&joining, block, begin, end, err);
    }
    mem_free(joining.scratch);
    return status;
}
