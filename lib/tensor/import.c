/* Checking a caller's tensor, and bringing it into the form that a dict holds. */
#include "tensor/import.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/sized.h"
#include "base/text.h"
#include "tensor/block.h"
#include "tensor/devices.h"
#include "tensor/dtype.h"
#include "tensor/transfer.h"

static ckpt_status check_name(const char *name, ckpt_error *err)
{
    if (!name)
        return error_set(err, CKPT_INVALID, "a tensor's name is NULL");
    if (!text_is_valid(name))
        return error_set(err, CKPT_INVALID, "a tensor's name is not UTF-8");
    if (strcmp(name, METADATA_NAME) == 0)
        return error_set(err, CKPT_INVALID,
                         "a tensor cannot be called \"%s\": files keep their metadata there", name);
    return CKPT_OK;
}

static ckpt_status measure(ckpt_tensor *tensor, ckpt_error *err)
{
    if (!ckpt_dtype_name(tensor->dtype))
        return error_set(err, CKPT_INVALID, "%d is not a dtype", tensor->dtype);
    if (tensor->rank > TENSOR_MAX_RANK)
        return error_set(err, CKPT_LIMIT, "rank %u is over the limit of %d", tensor->rank,
                         TENSOR_MAX_RANK);
    if (tensor->rank && !tensor->shape)
        return error_set(err, CKPT_INVALID, "its shape is NULL");
    const char *problem = shape_bytes(tensor->dtype, tensor->rank, tensor->shape, &tensor->bytes);
    if (problem)
        return error_set(err, CKPT_INVALID, "as %s %s, %s", ckpt_dtype_name(tensor->dtype),
                         shape_text(tensor).text, problem);
    return CKPT_OK;
}

static ckpt_status check_block_fields(const ckpt_tensor *tensor, ckpt_error *err)
{
    if (tensor_is_block(tensor) && tensor->rank && !tensor->start)
        return error_set(err, CKPT_INVALID, "it has a whole_shape, but its start is NULL");
    if (tensor_is_block(tensor))
        return block_check(tensor, err);
    if (tensor->start || tensor->flags & CKPT_TENSOR_REPLICA)
        return error_set(err, CKPT_INVALID, "only a block has %s, but its whole_shape is NULL",
                         tensor->start ? "a start" : "CKPT_TENSOR_REPLICA");
    return CKPT_OK;
}

/* The innermost step of a sub-byte dtype counts as one group of whole bytes. */
static bool is_row_major(const ckpt_tensor *tensor)
{
    uint64_t elements = 1;
    for (uint32_t i = tensor->rank; i-- > 0; elements *= tensor->shape[i]) {
        uint64_t bits = elements == 1 ? 8ULL * dtype_unit(tensor->dtype)
                                      : elements * ckpt_dtype_bits(tensor->dtype);
        if (tensor->shape[i] > 1 && (bits % 8 != 0 || (uint64_t)tensor->strides[i] != bits / 8))
            return false;
    }
    return true;
}

static bool fits_in_memory(const ckpt_tensor *tensor)
{
    uint64_t span = dtype_unit(tensor->dtype);
    for (uint32_t i = 0; i < tensor->rank; i++) {
        uint64_t reach = 0;
        if (!checked_multiply(stride_length(tensor->strides[i]), tensor->shape[i] - 1, &reach) ||
            !checked_add(span, reach, &span))
            return false;
    }
    return span <= PTRDIFF_MAX;
}

/* No array has elements that lie partly on each other, so such strides must count elements. */
static ckpt_status check_strides_are_bytes(const ckpt_tensor *tensor, ckpt_error *err)
{
    unsigned unit = dtype_unit(tensor->dtype);
    for (uint32_t i = 0; i < tensor->rank; i++) {
        uint64_t step = stride_length(tensor->strides[i]);
        if (tensor->shape[i] > 1 && step > 0 && step < unit)
            return error_set(err, CKPT_INVALID,
                             "its stride of %" PRId64 " is less than one %s; strides count bytes, "
                             "so multiply them by %u",
                             tensor->strides[i], ckpt_dtype_name(tensor->dtype), unit);
    }
    return CKPT_OK;
}

/* A copy of one of the library's tensors has them already. */
static ckpt_status take_device_callbacks(ckpt_tensor *tensor, ckpt_error *err)
{
    const ckpt_device *device = tensor->device;
    TRY(device_check(device, err));
    if (tensor->data || tensor->flags & CKPT_TENSOR_OWNED)
        return error_set(err, CKPT_INVALID,
                         "it has a device, so only that can reach it; put its address in context, "
                         "not in data, and leave out CKPT_TENSOR_OWNED");
    if ((tensor->source && tensor->source != device->source) ||
        (tensor->sink && tensor->sink != device->sink))
        return error_set(err, CKPT_INVALID, "it has a device, and so no source or sink of its own");
    tensor->source = device->source;
    tensor->sink = device->sink;
    return CKPT_OK;
}

static ckpt_status locate(ckpt_tensor *tensor, ckpt_error *err)
{
    if (tensor->device)
        TRY(take_device_callbacks(tensor, err));
    if (tensor->data || tensor->flags & CKPT_TENSOR_OWNED)
        tensor->source = tensor->sink = NULL;
    else if (tensor->bytes && !tensor->source && !tensor->sink)
        return error_set(err, CKPT_INVALID,
                         "its data is NULL; give it data, a callback or CKPT_TENSOR_OWNED, or a "
                         "device and the size of a ckpt_tensor");
    bool zeros = !tensor->data && tensor->flags & CKPT_TENSOR_OWNED;
    if (!tensor->strides || zeros || !tensor->bytes || is_row_major(tensor)) {
        tensor->strides = NULL;
        return CKPT_OK;
    }
    if (!tensor->data)
        return error_set(err, CKPT_INVALID,
                         "it has strides, but callbacks move row-major bytes; apply the strides in "
                         "the callbacks, and give none here");
    if (ckpt_dtype_bits(tensor->dtype) < 8)
        return error_set(err, CKPT_INVALID, "%s elements share bytes, so they must be row-major",
                         ckpt_dtype_name(tensor->dtype));
    if (!fits_in_memory(tensor))
        return error_set(err, CKPT_INVALID, "its strides reach past the end of memory");
    return check_strides_are_bytes(tensor, err);
}

ckpt_status tensor_import(ckpt_tensor *ours, const ckpt_tensor *theirs, ckpt_error *err)
{
    TRY(SIZED_READ(ckpt_tensor, ours, theirs, err));
    ours->size = sizeof *ours;
    TRY(sized_check_flags(ours->flags,
                          CKPT_TENSOR_OWNED | CKPT_TENSOR_CONCURRENT | CKPT_TENSOR_TIED |
                              CKPT_TENSOR_VOLATILE | CKPT_TENSOR_REPLICA | CKPT_TENSOR_FROZEN |
                              CKPT_TENSOR_READ_ONLY,
                          "ckpt_tensor", err));
    TRY(check_name(ours->name, err));
    ckpt_status status = measure(ours, err);
    if (status == CKPT_OK)
        status = check_block_fields(ours, err);
    if (status == CKPT_OK)
        status = locate(ours, err);
    return status == CKPT_OK ? status : error_prepend(err, status, "tensor \"%s\": ", ours->name);
}
