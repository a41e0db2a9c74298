/* NumPy's arrays in a pickle, whose bytes stay where they are in the file. */
#include "format/imported/pickled_array.h"

#include "format/imported/npy.h"

#define ML_DTYPES "ml_dtypes."

ckpt_status pickled_read_shape(const struct pickle_value *sizes, struct array *array,
                               struct array_axes *axes, ckpt_error *err)
{
    if (strcmp(pickle_maker(sizes), "torch.Size") == 0)
        sizes = pickle_argument(sizes, 0);
    if (!pickle_is_sequence(sizes))
        return pickled_refuse_array(err);
    if (sizes->count > TENSOR_MAX_RANK)
        return error_set(err, CKPT_LIMIT, "its rank is over the limit of %d", TENSOR_MAX_RANK);
    for (uint32_t d = 0; d < sizes->count; d++)
        if (!pickle_size(sizes->items[d], &axes->shape[d]))
            return pickled_refuse_array(err);
    array->tensor.rank = sizes->count;
    array->tensor.shape = axes->shape;
    return CKPT_OK;
}

/* NumPy 2 has renamed "core" to "_core". */
static bool is_made_by_numpy(const struct pickle_value *value, const char *function)
{
    const char *maker = pickle_maker(value);
    return (text_starts_with(maker, "numpy.core.") || text_starts_with(maker, "numpy._core.")) &&
           text_ends_with(maker, function);
}

bool pickled_is_ndarray(const struct pickle_value *value)
{
    return is_made_by_numpy(value, "._reconstruct") || is_made_by_numpy(value, "._frombuffer");
}

static ckpt_status read_dtype(const struct pickle_value *dtype, struct array *array,
                              ckpt_error *err)
{
    if (strcmp(pickle_maker(dtype), "numpy.dtype") != 0) /* such as StringDType */
        return CKPT_OK;
    const char *code = pickle_text(pickle_argument(dtype, 0));
    const char *type = pickle_global(pickle_argument(dtype, 0));
    if (pickle_says(pickle_item(dtype->state, 1), ">"))
        array->flags |= ARRAY_BIG_ENDIAN;
    if (code)
        return npy_set_dtype(array, code, err);
    if (!type)
        return pickled_refuse_array(err);
    /* Its smaller types take a byte for each element. */
    if (text_starts_with(type, ML_DTYPES) &&
        ckpt_dtype_parse(type + strlen(ML_DTYPES), &array->tensor.dtype, NULL) == CKPT_OK &&
        ckpt_dtype_bits(array->tensor.dtype) >= 8)
        return CKPT_OK;
    return error_set(err, CKPT_WRONG_FORMAT,
                     "libckpt does not read arrays of %s; save it as another", type);
}

static ckpt_status find_bytes(const struct pickled *file, const struct pickle_value *data,
                              struct array *array, ckpt_error *err)
{
    static const struct pickle_value no_bytes = {.kind = PICKLE_BYTES};
    const ckpt_tensor *tensor = &array->tensor;
    if (strcmp(pickle_maker(data), "_codecs.encode") == 0)
        data = pickle_argument(data, 0);
    else if (pickle_is_builtin_call(data, "bytes"))
        data = &no_bytes;
    bool is_text = pickle_is(data, PICKLE_TEXT);
    uint64_t size = 0;
    if ((!is_text && !pickle_is(data, PICKLE_BYTES) && !pickle_is(data, PICKLE_OLD_STRING)) ||
        shape_bytes(tensor->dtype, tensor->rank, tensor->shape, &size) || data->length < size ||
        data->length > (is_text ? 2 * size : size))
        return pickled_refuse_array(err);
    struct storage *storage = array->storage =
        arena_zeroed(&file->arrays->arena, 1, sizeof *storage);
    if (!storage)
        return error_no_memory(err);
    storage->input = file->pickle->input;
    storage->offset = data->offset;
    storage->stored_size = data->length;
    storage->size = size;
    storage->encoding = is_text ? STORAGE_LATIN1 : STORAGE_RAW;
    return CKPT_OK;
}

/* The array is the row-major one of its present shape, with its axes in this `order`. */
static ckpt_status transpose(const struct pickle_value *order, struct array *array,
                             struct array_axes *axes, ckpt_error *err)
{
    struct array_axes stored;
    uint32_t rank = array->tensor.rank;
    uint64_t stride = dtype_unit(array->tensor.dtype);
    for (uint32_t d = rank; d-- > 0; stride *= axes->shape[d]) {
        stored.shape[d] = axes->shape[d];
        stored.strides[d] = (int64_t)stride;
    }
    bool taken[TENSOR_MAX_RANK] = {0};
    for (uint32_t d = 0; d < rank; d++) {
        uint64_t axis;
        if (!pickle_size(pickle_item(order, d), &axis) || axis >= rank || taken[axis])
            return pickled_refuse_array(err);
        taken[axis] = true;
        axes->shape[d] = stored.shape[axis];
        axes->strides[d] = stored.strides[axis];
    }
    array->tensor.strides = axes->strides;
    return CKPT_OK;
}

/* The way of protocol 5: _frombuffer(bytes, dtype, shape, order, axes). */
static ckpt_status read_from_buffer(const struct pickled *file, const struct pickle_value *value,
                                    struct array *array, struct array_axes *axes, ckpt_error *err)
{
    const struct pickle_value *order = pickle_argument(value, 3);
    TRY(read_dtype(pickle_argument(value, 1), array, err));
    if (!array->tensor.dtype)
        return CKPT_OK;
    TRY(pickled_read_shape(pickle_argument(value, 2), array, axes, err));
    TRY(find_bytes(file, pickle_argument(value, 0), array, err));
    if (pickle_says(order, "K"))
        return transpose(pickle_argument(value, 4), array, axes, err);
    if (pickle_says(order, "F"))
        array_set_column_major(array, axes);
    return pickle_says(order, "F") || pickle_says(order, "C") ? CKPT_OK : pickled_refuse_array(err);
}

ckpt_status pickled_read_ndarray(const struct pickled *file, const struct pickle_value *value,
                                 struct array *array, struct array_axes *axes, ckpt_error *err)
{
    if (is_made_by_numpy(value, "._frombuffer"))
        return read_from_buffer(file, value, array, axes, err);
    /* Its state is a version, the shape, the dtype, whether it is in Fortran's order, and bytes. */
    const struct pickle_value *fortran = pickle_item(value->state, 3);
    if (!pickle_is(fortran, PICKLE_BOOL) && !pickle_is(fortran, PICKLE_INTEGER))
        return pickled_refuse_array(err);
    TRY(read_dtype(pickle_item(value->state, 2), array, err));
    if (!array->tensor.dtype)
        return CKPT_OK;
    TRY(pickled_read_shape(pickle_item(value->state, 1), array, axes, err));
    if (fortran->integer)
        array_set_column_major(array, axes);
    return find_bytes(file, pickle_item(value->state, 4), array, err);
}
