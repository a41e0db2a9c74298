/* What a manifest says of where the blocks of a sharded item lie: its "shapes" and its "blocks". */
#include "format/run/block_map.h"

#include "base/alloc.h"
#include "tensor/dict.h"

/* A number stands for the placement at that position, which many tensors may share. */
static const char *placement_at(const json_t *blocks, size_t index)
{
    const json_t *value = json_array_get(blocks, index);
    if (json_is_integer(value) && (uint64_t)json_integer_value(value) < index)
        value = json_array_get(blocks, (size_t)json_integer_value(value));
    return json_string_value(value);
}

static bool read_shape(const json_t *list, ckpt_tensor *whole, uint64_t *shape)
{
    if (!json_is_array(list) || json_array_size(list) > TENSOR_MAX_RANK)
        return false;
    whole->rank = (uint32_t)json_array_size(list);
    whole->shape = shape;
    for (uint32_t d = 0; d < whole->rank; d++) {
        json_int_t length = json_integer_value(json_array_get(list, d));
        if (length < 1)
            return false;
        shape[d] = (uint64_t)length;
    }
    return !shape_bytes(whole->dtype, whole->rank, shape, &whole->bytes);
}

static ckpt_status add_tensor(struct block_map *map, const json_t *blocks, const char *name,
                              const json_t *list, ckpt_error *err)
{
    size_t index = ckpt_dict_count(map->tensors);
    const char *text = map->placements[index] = placement_at(blocks, index);
    uint64_t shape[TENSOR_MAX_RANK];
    ckpt_tensor whole = {
        .size = sizeof whole, .name = name, .dtype = text ? placement_dtype(text) : 0};
    if (!whole.dtype || !read_shape(list, &whole, shape))
        return error_set(err, CKPT_DAMAGED, "it is malformed for tensor \"%s\"", name);
    return dict_append(map->tensors, &whole, err);
}

ckpt_status block_map_parse(const struct manifest_entry *entry, struct block_map *map,
                            ckpt_error *err)
{
    json_t *shapes = entry->shapes;
    size_t count = json_object_size(shapes);
    if (count == 0 || json_array_size(entry->blocks) != count)
        return error_set(err, CKPT_DAMAGED, "it does not have an entry for each shape");
    map->tensors = ckpt_dict_new();
    map->placements = (const char **)mem_zeroed(count, sizeof *map->placements);
    if (!map->tensors || !map->placements)
        return error_no_memory(err);
    for (void *at = json_object_iter(shapes); at; at = json_object_iter_next(shapes, at))
        TRY(add_tensor(map, entry->blocks, json_object_iter_key(at), json_object_iter_value(at),
                       err));
    return CKPT_OK;
}

void block_map_clear(struct block_map *map)
{
    ckpt_dict_free(map->tensors);
    mem_free((void *)map->placements);
    *map = (struct block_map){0};
}
