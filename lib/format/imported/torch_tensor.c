/* The calls with which torch would rebuild its tensors, read as views of storages. */
#include "format/imported/torch_tensor.h"

#include "base/checked.h"

#define REBUILD "torch._utils._rebuild_"
#define REBUILD_SUBCLASS "torch._tensor._rebuild_from_type"

/* A parameter may be of a subclass, and on a device without storages. */
#define MOST_WRAPPERS 8

static const struct {
    const char *class_name;
    const char *dtype;
    unsigned unit;
} storage_classes[] = {
    {".FloatStorage", "float32", 4},
    {".BFloat16Storage", "bfloat16", 2},
    {".HalfStorage", "float16", 2},
    {".DoubleStorage", "float64", 8},
    {".LongStorage", "int64", 8},
    {".IntStorage", "int32", 4},
    {".ShortStorage", "int16", 2},
    {".CharStorage", "int8", 1},
    {".ByteStorage", "uint8", 1},
    {".UntypedStorage", "uint8", 1},
    {".BoolStorage", "bool", 1},
    {".ComplexFloatStorage", "complex64", 8},
    {".ComplexDoubleStorage", "complex128", 16},
    {".QInt8Storage", "qint8", 1},
    {".QUInt8Storage", "quint8", 1},
    {".QInt32Storage", "qint32", 4},
    {".QUInt4x2Storage", "quint4x2", 1},
    {".QUInt2x4Storage", "quint2x4", 1},
};

static const struct {
    const char *function;
    const char *advice;
} unreadable[] = {
    {REBUILD "sparse", "it is sparse; save what its to_dense() gives"},
    {REBUILD "qtensor", "it is quantised; save what its dequantize() gives"},
    {REBUILD "meta_tensor", "it was on the device meta, so the file has no values for it"},
    {REBUILD "nested_tensor", "it is nested; save what its unbind() gives"},
    {REBUILD "wrapper_subclass",
     "it wraps other tensors, as a DTensor or one of torchao does; load the file with torch, and "
     "save its state with libckpt"},
};

/* The id is ("storage", class, key, device, elements), and in old files a view of those. */
bool torch_read_storage(const struct pickle_value *value, struct torch_storage *storage)
{
    const struct pickle_value *id = pickle_is(value, PICKLE_PERSISTENT) ? value->arguments : NULL;
    const struct pickle_value *view = pickle_item(id, 5);
    const char *class_name = pickle_global(pickle_item(id, 1));
    *storage = (struct torch_storage){.key = pickle_text(pickle_item(id, 2))};
    if (!pickle_says(pickle_item(id, 0), "storage") || !class_name || !storage->key ||
        !pickle_size(pickle_item(id, 4), &storage->elements) ||
        (pickle_is_sequence(view) && !pickle_size(pickle_item(view, 1), &storage->start)))
        return false;
    for (size_t i = 0; i < COUNT_OF(storage_classes); i++) {
        if (!text_ends_with(class_name, storage_classes[i].class_name))
            continue;
        storage->dtype = storage_classes[i].dtype;
        return checked_multiply(storage->elements, storage_classes[i].unit, &storage->bytes) &&
               checked_multiply(storage->start, storage_classes[i].unit, &storage->start);
    }
    return false;
}

bool torch_is_tensor(const struct pickle_value *value)
{
    const char *maker = pickle_maker(value);
    return text_starts_with(maker, REBUILD) || text_starts_with(maker, REBUILD_SUBCLASS);
}

static ckpt_status set_dtype(struct array *array, const char *name, ckpt_error *err)
{
    if (strcmp(name, "float4_e2m1fn_x2") == 0)
        array->tensor.dtype = CKPT_F4;
    else if (ckpt_dtype_parse(name, &array->tensor.dtype, NULL) != CKPT_OK ||
             ckpt_dtype_bits(array->tensor.dtype) < 8)
        return error_set(err, CKPT_WRONG_FORMAT,
                         "safetensors has no dtype for torch.%s; save it as another", name);
    return CKPT_OK;
}

static bool has_sign_bit(ckpt_dtype dtype)
{
    return dtype == CKPT_F16 || dtype == CKPT_BF16 || dtype == CKPT_F32 || dtype == CKPT_F64 ||
           dtype == CKPT_C64;
}

/* torch conjugates and negates lazily, and saves only that it is to do so. */
static ckpt_status read_flags(const struct pickle_value *flags, struct array *array,
                              ckpt_error *err)
{
    for (size_t i = 0; pickle_is_mapping(flags) && i < flags->count; i += 2) {
        const struct pickle_value *key = flags->items[i], *set = flags->items[i + 1];
        if (pickle_is(set, PICKLE_BOOL) && !set->integer)
            continue;
        if (pickle_says(key, "conj"))
            array->flags |= ARRAY_CONJUGATED;
        else if (pickle_says(key, "neg") && has_sign_bit(array->tensor.dtype))
            array->flags |= ARRAY_NEGATED;
        else
            return error_set(err, CKPT_WRONG_FORMAT,
                             "its flag \"%s\" may change its values; save its clone() on the CPU",
                             pickle_text(key) ? key->text : "");
    }
    return CKPT_OK;
}

static ckpt_status read_strides(const struct pickle_value *strides, struct array *array,
                                struct array_axes *axes, ckpt_error *err)
{
    if (!pickle_is_sequence(strides) || strides->count != array->tensor.rank)
        return pickled_refuse_array(err);
    for (uint32_t d = 0; d < strides->count; d++) {
        uint64_t stride;
        if (!pickle_size(strides->items[d], &stride) ||
            !checked_multiply(stride, dtype_unit(array->tensor.dtype), &stride) ||
            stride > INT64_MAX)
            return pickled_refuse_array(err);
        axes->strides[d] = axes->shape[d] > 1 ? (int64_t)stride : 0;
    }
    array->tensor.strides = axes->strides;
    return CKPT_OK;
}

/* The `arguments` are a storage, an offset, a shape, strides, two for autograd, a dtype if it
 * `is_typed`, and any flags. */
static ckpt_status read_view(const struct pickled *file, const struct pickle_value *arguments,
                             bool is_typed, struct array *array, struct array_axes *axes,
                             ckpt_error *err)
{
    if (!file->find_storage)
        return error_set(
            err, CKPT_WRONG_FORMAT,
            "it is a tensor of torch that was pickled without torch.save; if you trust "
            "the file, load it with pickle and save it with torch.save");
    struct torch_storage storage;
    const char *dtype = pickle_global(pickle_item(arguments, 6));
    if (!torch_read_storage(pickle_item(arguments, 0), &storage) ||
        (is_typed && !(dtype && text_starts_with(dtype, "torch."))))
        return pickled_refuse_array(err);
    TRY(set_dtype(array, is_typed ? dtype + strlen("torch.") : storage.dtype, err));
    if (!pickle_size(pickle_item(arguments, 1), &array->start) ||
        !checked_multiply(array->start, dtype_unit(array->tensor.dtype), &array->start) ||
        !checked_add(array->start, storage.start, &array->start))
        return pickled_refuse_array(err);
    TRY(pickled_read_shape(pickle_item(arguments, 2), array, axes, err));
    TRY(read_strides(pickle_item(arguments, 3), array, axes, err));
    array->flags = file->big_endian ? ARRAY_BIG_ENDIAN : 0;
    TRY(read_flags(pickle_item(arguments, is_typed ? 7 : 6), array, err));
    TRY(file->find_storage(file->context, storage.key, &array->storage, err));
    if (array->storage->size < storage.bytes)
        return error_set(err, CKPT_DAMAGED, "its storage is smaller than the pickle says");
    return CKPT_OK;
}

static ckpt_status refuse_function(const char *function, ckpt_error *err)
{
    for (size_t i = 0; i < COUNT_OF(unreadable); i++)
        if (text_starts_with(function, unreadable[i].function))
            return error_set(err, CKPT_WRONG_FORMAT, "%s", unreadable[i].advice);
    return error_set(err, CKPT_WRONG_FORMAT,
                     "only torch's own code can make it (%s); save it as a plain tensor", function);
}

ckpt_status torch_read_tensor(const struct pickled *file, const struct pickle_value *value,
                              struct array *array, struct array_axes *axes, ckpt_error *err)
{
    const char *function = pickle_maker(value);
    const struct pickle_value *arguments = value->arguments;
    for (int wrappers = 0; function && *function && wrappers < MOST_WRAPPERS; wrappers++) {
        const struct pickle_value *first = pickle_item(arguments, 0);
        bool is_typed = strcmp(function, REBUILD "tensor_v3") == 0;
        if (is_typed || strcmp(function, REBUILD "tensor_v2") == 0 ||
            strcmp(function, REBUILD "tensor") == 0)
            return read_view(file, arguments, is_typed, array, axes, err);
        if (text_starts_with(function, REBUILD_SUBCLASS)) {
            function = pickle_global(first);
            arguments = pickle_item(arguments, 2);
        } else if (!text_starts_with(function, REBUILD "parameter") &&
                   !text_starts_with(function, REBUILD "device_tensor_from_")) {
            return refuse_function(function, err);
        } else if (pickled_is_ndarray(first)) {
            return pickled_read_ndarray(file, first, array, axes, err);
        } else {
            function = pickle_maker(first);
            arguments = *function ? first->arguments : NULL;
        }
    }
    return pickled_refuse_array(err);
}
