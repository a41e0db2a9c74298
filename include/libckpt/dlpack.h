/**
 * @file dlpack.h
 * @brief Adds DLPack tensors to a dict. It is all inline: the library itself needs no DLPack.
 *
 * It includes `<dlpack/dlpack.h>`, unless you have included a copy already, such as torch's
 * `<ATen/dlpack.h>`. Any version from 0.6 will do.
 */
#ifndef LIBCKPT_DLPACK_H
#define LIBCKPT_DLPACK_H

#include <libckpt.h>
#include <stdio.h>
#include <string.h>

#ifndef DLPACK_DLPACK_H_
#include <dlpack/dlpack.h>
#endif

/** @cond */
/* Codes are numbers here, since a producer may be newer than the dlpack.h that names them. */
enum {
    CKPT_DLPACK_MAX_RANK_ = 255,
    CKPT_DLPACK_READ_ONLY_ = 1,
    CKPT_DLPACK_PADDED_ = 4,
    CKPT_DLPACK_ONE_API_ = 14
};

static inline ckpt_status ckpt_dlpack_fail_(ckpt_error *err, ckpt_status status, const char *name,
                                            const char *problem)
{
    if (err) {
        err->status = status;
        err->os_error = 0;
        snprintf(err->message, sizeof err->message, "tensor \"%.700s\": %s", name ? name : "",
                 problem);
    }
    return status;
}

/* 0 if safetensors has no such dtype. */
static inline ckpt_dtype ckpt_dlpack_dtype_(DLDataType type)
{
    static const struct {
        uint8_t code;
        ckpt_dtype dtype;
    } known[] = {{kDLInt, CKPT_I8},      {kDLInt, CKPT_I16},   {kDLInt, CKPT_I32},
                 {kDLInt, CKPT_I64},     {kDLUInt, CKPT_U8},   {kDLUInt, CKPT_U16},
                 {kDLUInt, CKPT_U32},    {kDLUInt, CKPT_U64},  {kDLFloat, CKPT_F16},
                 {kDLFloat, CKPT_F32},   {kDLFloat, CKPT_F64}, {kDLBfloat, CKPT_BF16},
                 {kDLComplex, CKPT_C64}, {6, CKPT_BOOL},       {10, CKPT_F8_E4M3},
                 {11, CKPT_F8_E4M3FNUZ}, {12, CKPT_F8_E5M2},   {13, CKPT_F8_E5M2FNUZ},
                 {14, CKPT_F8_E8M0},     {15, CKPT_F6_E2M3},   {16, CKPT_F6_E3M2},
                 {17, CKPT_F4}};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (known[i].code == type.code && ckpt_dtype_bits(known[i].dtype) == type.bits)
            return known[i].dtype;
    return 0;
}

/* For a tensor with strides and elements. */
static inline int ckpt_dlpack_is_row_major_(const DLTensor *from)
{
    uint64_t elements = 1;
    for (int32_t i = from->ndim; i-- > 0; elements *= (uint64_t)from->shape[i])
        if (from->shape[i] > 1 && (uint64_t)from->strides[i] != elements)
            return 0;
    return 1;
}

/* Each of these fills its part of `to`, and gives NULL or else the problem. */
static inline const char *ckpt_dlpack_shape_(ckpt_tensor *to, const DLTensor *from, uint64_t *shape)
{
    if (from->ndim < 0 || from->ndim > CKPT_DLPACK_MAX_RANK_ || (from->ndim && !from->shape))
        return "its DLPack shape is NULL, or its ndim is not from 0 to 255";
    to->shape = shape;
    for (to->rank = 0; to->rank < (uint32_t)from->ndim; to->rank++) {
        int64_t length = from->shape[to->rank];
        if (length < 0 || length > INT64_MAX / from->dtype.lanes)
            return "a dimension of its DLPack shape is negative or too large";
        shape[to->rank] = (uint64_t)length;
    }
    if (from->dtype.bits < 8 && to->rank)
        shape[to->rank - 1] *= from->dtype.lanes;
    else if (from->dtype.lanes > 1)
        shape[to->rank++] = from->dtype.lanes;
    return NULL;
}

static inline const char *ckpt_dlpack_strides_(ckpt_tensor *to, const DLTensor *from,
                                               int64_t *strides)
{
    if (!from->strides || ckpt_dlpack_is_row_major_(from))
        return NULL;
    if (from->dtype.bits < 8)
        return "its elements share bytes, so it must be contiguous";
    int64_t lane = from->dtype.bits / 8, element = lane * from->dtype.lanes;
    for (int32_t i = 0; i < from->ndim; i++) {
        int64_t stride = from->shape[i] > 1 ? from->strides[i] : 0;
        if (stride > INT64_MAX / element || stride < INT64_MIN / element)
            return "its strides reach past the end of memory";
        strides[i] = stride * element;
    }
    strides[from->ndim] = lane;
    to->strides = strides;
    return NULL;
}

static inline const char *ckpt_dlpack_place_(ckpt_tensor *to, const DLTensor *from,
                                             const ckpt_device *device)
{
    int32_t type; /* C++ may not read an enum that holds a value from a later version */
    memcpy(&type, &from->device.device_type, sizeof type);
    if (!from->data)
        return "its DLPack data is NULL";
    void *address = (void *)((uintptr_t)from->data + from->byte_offset);
    if (type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost) {
        to->data = address;
        return NULL;
    }
    if (!device)
        return "it is not in host memory; copy it there, or give a ckpt_device that reaches it";
    if (from->byte_offset && type != kDLCUDA && type != kDLCUDAManaged && type != kDLROCM &&
        type != CKPT_DLPACK_ONE_API_)
        return "its device's data may be a handle, to which a byte_offset cannot be added";
    if (to->strides)
        return "it is on a device, so it must be contiguous";
    to->flags |= CKPT_TENSOR_TIED;
    to->device = device;
    to->context = address;
    return NULL;
}
/** @endcond */

/**
 * Adds @p tensor as ckpt_dict_add_tensor() does, with @p flags of ::ckpt_tensor_flag. Its memory is
 * borrowed unless those have ::CKPT_TENSOR_OWNED, so call its deleter after the last save or load.
 *
 * Lanes become a last dimension. Those of F4 and F6, as in torch's `float4_e2m1fn_x2`, multiply the
 * last one instead. A dtype that safetensors lacks, such as complex128, is ::CKPT_INVALID.
 *
 * Host memory, pinned or not, is reached directly. Any other needs a @p device, which is otherwise
 * ignored: its callbacks get the address of the first element, or the handle, as their `context`.
 */
static inline ckpt_status ckpt_dict_add_dlpack(ckpt_dict *dict, const char *name,
                                               const DLTensor *tensor, uint32_t flags,
                                               const ckpt_device *device, ckpt_error *err)
{
    if (!tensor)
        return ckpt_dlpack_fail_(err, CKPT_INVALID, name, "its DLPack tensor is NULL");
    ckpt_tensor to;
    memset(&to, 0, sizeof to);
    to.size = sizeof to;
    to.flags = flags;
    to.name = name;
    to.dtype = ckpt_dlpack_dtype_(tensor->dtype);
    if (!to.dtype || !tensor->dtype.lanes) {
        char text[128];
        snprintf(text, sizeof text,
                 "safetensors has no dtype for DLPack's code %d with bits = %d and lanes = %d",
                 tensor->dtype.code, tensor->dtype.bits, tensor->dtype.lanes);
        return ckpt_dlpack_fail_(err, CKPT_INVALID, name, text);
    }
    uint64_t shape[CKPT_DLPACK_MAX_RANK_ + 1];
    int64_t strides[CKPT_DLPACK_MAX_RANK_ + 1];
    const char *problem = ckpt_dlpack_shape_(&to, tensor, shape);
    int is_empty = 0;
    for (uint32_t i = 0; i < to.rank; i++)
        is_empty |= shape[i] == 0;
    if (!problem && !is_empty)
        problem = ckpt_dlpack_strides_(&to, tensor, strides);
    if (!problem && !is_empty)
        problem = ckpt_dlpack_place_(&to, tensor, device);
    return problem ? ckpt_dlpack_fail_(err, CKPT_INVALID, name, problem)
                   : ckpt_dict_add_tensor(dict, &to, err);
}

#if defined(DLPACK_MAJOR_VERSION) || defined(CKPT_DOXYGEN)
/**
 * Like ckpt_dict_add_dlpack(), with DLPack 1.0 or later. Prefer it, since it also heeds the flags
 * of @p managed: read-only memory is borrowed with ::CKPT_TENSOR_READ_ONLY, and F4 or F6 that is
 * padded to whole bytes is ::CKPT_INVALID. Another major version is ::CKPT_TOO_NEW.
 */
static inline ckpt_status ckpt_dict_add_dlpack_versioned(ckpt_dict *dict, const char *name,
                                                         const DLManagedTensorVersioned *managed,
                                                         uint32_t flags, const ckpt_device *device,
                                                         ckpt_error *err)
{
    if (!managed)
        return ckpt_dict_add_dlpack(dict, name, NULL, flags, device, err);
    if (managed->version.major != 1)
        return ckpt_dlpack_fail_(err, CKPT_TOO_NEW, name, "its major version of DLPack is not 1");
    if (managed->flags & CKPT_DLPACK_PADDED_ && managed->dl_tensor.dtype.bits < 8)
        return ckpt_dlpack_fail_(err, CKPT_INVALID, name,
                                 "its elements are padded to whole bytes; pack them first");
    if (managed->flags & CKPT_DLPACK_READ_ONLY_ && !(flags & CKPT_TENSOR_OWNED))
        flags |= CKPT_TENSOR_READ_ONLY;
    return ckpt_dict_add_dlpack(dict, name, &managed->dl_tensor, flags, device, err);
}
#endif

#endif
