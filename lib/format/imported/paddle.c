/* What paddle.save adds to a pickle of NumPy's arrays. */
#include "format/imported/paddle.h"

#include "base/checked.h"

bool paddle_is_file_name(const char *path)
{
    return text_ends_with(path, ".pdparams") || text_ends_with(path, ".pdopt");
}

/* A tensor is the pair of its name and its array, or for a static graph eval("data", {"data":
 * array}). */
const struct pickle_value *paddle_unwrap(const struct pickle_value *value)
{
    const struct pickle_value *array = NULL;
    if (pickle_is(value, PICKLE_TUPLE) && value->count == 2 && pickle_text(value->items[0]))
        array = value->items[1];
    const struct pickle_value *scope = pickle_argument(value, 1);
    if (pickle_is_builtin_call(value, "eval") && pickle_says(pickle_argument(value, 0), "data") &&
        scope && scope->count == 2)
        array = pickle_find(scope, "data");
    return pickled_is_ndarray(array) ? array : NULL;
}

static const struct pickle_value *find_field(const struct pickle_value *split, const char *name)
{
    return pickle_is_mapping(split) && split->count == 4 ? pickle_find(split, name) : NULL;
}

size_t paddle_count_slices(const struct pickle_value *split)
{
    const struct pickle_value *keys = find_field(split, "slices");
    return pickle_is_sequence(keys) ? keys->count : 0;
}

ckpt_status paddle_join(const struct pickled *file, const struct pickle_value *mapping,
                        const struct pickle_value *split, struct array *array,
                        struct array_axes *axes, ckpt_error *err)
{
    size_t count = paddle_count_slices(split);
    struct storage *whole = arena_zeroed(&file->arrays->arena, count + 1, sizeof *whole);
    if (!whole)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        const char *key = pickle_text(pickle_item(find_field(split, "slices"), i));
        const struct pickle_value *value = key ? pickle_find(mapping, key) : NULL;
        struct array slice = {0};
        if (pickled_is_ndarray(value))
            TRY(pickled_read_ndarray(file, value, &slice, axes, err));
        if (!slice.storage || slice.tensor.rank != 1 ||
            (i && (slice.tensor.dtype != array->tensor.dtype || slice.flags != array->flags)) ||
            !checked_add(whole->size, slice.storage->size, &whole->size))
            return pickled_refuse_array(err);
        *array = (struct array){.tensor.dtype = slice.tensor.dtype, .flags = slice.flags};
        memcpy(&whole[i + 1], slice.storage, sizeof *whole);
    }
    TRY(pickled_read_shape(find_field(split, "OriginShape"), array, axes, err));
    uint64_t size = 0;
    if (!count || shape_bytes(array->tensor.dtype, array->tensor.rank, axes->shape, &size) ||
        size != whole->size)
        return pickled_refuse_array(err);
    whole->input = file->pickle->input;
    whole->offset = whole[1].offset;
    whole->encoding = STORAGE_JOINED;
    whole->parts = whole + 1;
    array->storage = whole;
    return CKPT_OK;
}
