/* Many tensors at once, as parallel arrays: into a dict, and out of one. */
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "tensor/dict.h"
#include "tensor/transfer.h"

static ckpt_status check_lengths(const ckpt_columns *columns, ckpt_error *err)
{
    uint64_t names = 0;
    for (uint64_t i = 0; i < columns->names_length; i++)
        names += columns->names[i] == '\0';
    if (names != columns->count || columns->names[columns->names_length - 1] != '\0')
        return error_set(err, CKPT_INVALID,
                         "ckpt_columns: names must be %" PRIu64 " strings, each ended by a NUL",
                         columns->count);
    uint64_t dimensions = 0;
    for (uint64_t i = 0; i < columns->count; i++)
        dimensions += columns->ranks[i];
    if (dimensions != columns->shapes_length)
        return error_set(err, CKPT_INVALID,
                         "ckpt_columns: the ranks add up to %" PRIu64
                         ", but shapes_length is %" PRIu64,
                         dimensions, columns->shapes_length);
    return CKPT_OK;
}

ckpt_status ckpt_dict_add_columns(ckpt_dict *dict, const ckpt_columns *columns, ckpt_error *err)
{
    REQUIRE(dict);
    ckpt_columns ours;
    TRY(SIZED_READ(ckpt_columns, &ours, columns, err));
    if (ours.count == 0)
        return CKPT_OK;
    if (!ours.names || !ours.dtypes || !ours.ranks || !ours.data ||
        (ours.shapes_length && !ours.shapes))
        return error_set(err, CKPT_INVALID, "ckpt_columns: one of its arrays is NULL");
    TRY(check_lengths(&ours, err));
    TRY(dict_reserve(dict, ckpt_dict_count(dict) + ours.count, err));

    ckpt_tensor tensor = {
        .size = sizeof tensor, .flags = ours.flags, .name = ours.names, .shape = ours.shapes};
    for (uint64_t i = 0; i < ours.count; i++) {
        tensor.dtype = ours.dtypes[i];
        tensor.rank = ours.ranks[i];
        tensor.data = ours.data[i];
        TRY(ckpt_dict_add_tensor(dict, &tensor, err));
        tensor.name += strlen(tensor.name) + 1;
        if (tensor.rank)
            tensor.shape += tensor.rank;
    }
    return CKPT_OK;
}

/* The arrays follow the struct in its block, widest elements first so that each is aligned. */
static void fill_columns(ckpt_columns *columns, const ckpt_tensor *tensors)
{
    size_t count = columns->count;
    uint64_t *bytes = (uint64_t *)(columns + 1);
    uint64_t *shape = bytes + count;
    void **data = (void **)(shape + columns->shapes_length);
    ckpt_dtype *dtypes = (ckpt_dtype *)(data + count);
    uint32_t *ranks = (uint32_t *)(dtypes + count);
    char *name = (char *)(ranks + count);
    columns->bytes = bytes;
    columns->shapes = shape;
    columns->data = data;
    columns->dtypes = dtypes;
    columns->ranks = ranks;
    columns->names = name;
    for (size_t i = 0; i < count; i++) {
        bytes[i] = tensors[i].bytes;
        data[i] = tensor_is_plain(&tensors[i]) ? tensors[i].data : NULL;
        dtypes[i] = tensors[i].dtype;
        ranks[i] = tensors[i].rank;
        for (uint32_t d = 0; d < ranks[i]; d++)
            *shape++ = tensors[i].shape[d];
        name = stpcpy(name, tensors[i].name) + 1;
    }
}

ckpt_status ckpt_dict_columns(const ckpt_dict *dict, ckpt_columns **columns, ckpt_error *err)
{
    REQUIRE(columns);
    *columns = NULL;
    REQUIRE(dict);
    const ckpt_tensor *tensors = ckpt_dict_at(dict, 0);
    ckpt_columns sizes = {.size = sizeof sizes, .count = ckpt_dict_count(dict)};
    for (size_t i = 0; i < sizes.count; i++) {
        sizes.names_length += strlen(tensors[i].name) + 1;
        sizes.shapes_length += tensors[i].rank;
    }
    size_t row = sizeof(uint64_t) + sizeof(void *) + sizeof(ckpt_dtype) + sizeof(uint32_t);
    *columns = mem_alloc(sizeof sizes + sizes.count * row + sizes.shapes_length * sizeof(uint64_t) +
                         sizes.names_length);
    if (!*columns)
        return error_no_memory(err);
    **columns = sizes;
    fill_columns(*columns, tensors);
    return CKPT_OK;
}

void ckpt_columns_free(ckpt_columns *columns)
{
    mem_free(columns);
}
