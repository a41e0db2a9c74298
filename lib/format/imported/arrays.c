/* The named arrays that a parser has found in another tool's file, and a header made of them. */
#include "format/imported/arrays.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "tensor/dict.h"

enum { SAMPLE_NAMES = 8, SAMPLE_NAME_BYTES = 80 };

/* A view with a stride of 0 can be of any size. It may take this much more than deflate can pack.
 */
#define FREE_EXPANSION (1ULL << 30)

/* Between made-up offsets, so that no read takes in two arrays. */
#define MADE_UP_GAP (1u << 20)

void sample_add(struct sample *sample, const char *name, const char *kind)
{
    if (sample->count++ >= SAMPLE_NAMES)
        return;
    text_format(&sample->text, "%s%.*s", sample->count > 1 ? ", " : "", SAMPLE_NAME_BYTES, name);
    if (kind && *kind)
        text_format(&sample->text, " (%.*s)", SAMPLE_NAME_BYTES, kind);
}

const char *sample_finish(struct sample *sample)
{
    if (sample->count > SAMPLE_NAMES)
        text_format(&sample->text, " and %zu more", sample->count - SAMPLE_NAMES);
    if (sample->text.failed)
        return "...";
    return sample->count ? sample->text.bytes : "none";
}

void arrays_clear(struct arrays *arrays)
{
    mem_free(arrays->at);
    arena_clear(&arrays->arena);
    text_clear(&arrays->left_out.text);
}

static ckpt_status check_room(struct arrays *arrays, const char *name, uint32_t rank,
                              ckpt_error *err)
{
    arrays->described += strlen(name) + 2 * sizeof(uint64_t) * rank;
    if (arrays->count == ARRAYS_MAX_COUNT)
        return error_set(err, CKPT_LIMIT, "the file is over the limit of %d tensors",
                         ARRAYS_MAX_COUNT);
    if (arrays->described > HEADER_MAX_BYTES)
        return error_set(err, CKPT_LIMIT,
                         "the file's names and shapes are over the limit of %d bytes",
                         HEADER_MAX_BYTES);
    return MEM_RESERVE(arrays->at, arrays->capacity, arrays->count + 1, err);
}

ckpt_status arrays_add(struct arrays *arrays, const char *name, struct array array, ckpt_error *err)
{
    ckpt_tensor *tensor = &array.tensor;
    if (!text_is_valid(name) || strcmp(name, METADATA_NAME) == 0)
        return error_set(err, CKPT_WRONG_FORMAT, "that cannot be a tensor's name: it is %s",
                         text_is_valid(name) ? "reserved" : "not UTF-8");
    TRY(check_room(arrays, name, tensor->rank, err));
    array.holds_f4 = tensor->dtype == CKPT_F4;
    if (array.holds_f4 && tensor->rank == 0)
        return error_set(err, CKPT_WRONG_FORMAT, "a pair of F4 needs at least one dimension");
    if (array.holds_f4)
        tensor->dtype = CKPT_U8;
    TRY(array_measure(&array, err));
    size_t size = tensor->rank * sizeof(uint64_t);
    tensor->name = arena_string(&arrays->arena, name);
    tensor->shape = arena_copy(&arrays->arena, tensor->shape, size);
    if (!tensor->name || !tensor->shape ||
        (tensor->strides && !(tensor->strides = arena_copy(&arrays->arena, tensor->strides, size))))
        return error_no_memory(err);
    arrays->at[arrays->count++] = array;
    return CKPT_OK;
}

static int compare_numbers(const uint64_t *left, const uint64_t *right, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (left[i] != right[i])
            return left[i] < right[i] ? -1 : 1;
    return 0;
}

enum { VIEW_TRAITS = 10 };

/* What sorts the arrays by their offsets comes first. */
static void list_traits(const struct array *array, uint64_t traits[VIEW_TRAITS])
{
    const struct storage *storage = array->storage;
    const uint64_t listed[VIEW_TRAITS] = {!array->in_place,
                                          storage->offset + (array->in_place ? array->start : 0),
                                          array->start,
                                          (uintptr_t)storage->input,
                                          storage->encoding == STORAGE_JOINED ? (uintptr_t)storage
                                                                              : storage->encoding,
                                          (uint64_t)array->tensor.dtype,
                                          array->holds_f4,
                                          array->flags,
                                          array->tensor.rank,
                                          array->tensor.strides != NULL};
    memcpy(traits, listed, sizeof listed);
}

/* 0 for two that are the same view of the same bytes. */
static int compare_views(const struct array *a, const struct array *b)
{
    uint64_t left[VIEW_TRAITS], right[VIEW_TRAITS];
    list_traits(a, left);
    list_traits(b, right);
    int order = compare_numbers(left, right, VIEW_TRAITS);
    if (order == 0)
        order = compare_numbers(a->tensor.shape, b->tensor.shape, a->tensor.rank);
    if (order == 0 && a->tensor.strides)
        order = compare_numbers((const uint64_t *)a->tensor.strides,
                                (const uint64_t *)b->tensor.strides, a->tensor.rank);
    return order;
}

static int by_place(const void *a, const void *b)
{
    const struct array *left = a, *right = b;
    if (left->is_alias != right->is_alias)
        return left->is_alias - right->is_alias;
    int order = compare_views(left, right);
    return order ? order : strcmp(left->tensor.name, right->tensor.name);
}

/* Of those that are one view, the first by name is stored. Gives how many are stored. */
static size_t put_aliases_last(struct arrays *arrays)
{
    size_t stored = 0, shared = 0;
    qsort(arrays->at, arrays->count, sizeof *arrays->at, by_place);
    for (struct array *array = arrays->at; array < arrays->at + arrays->count; array++) {
        array->is_alias = stored && array->tensor.bytes && compare_views(array - 1, array) == 0;
        stored += !array->is_alias;
        struct storage *storage = array->storage;
        if (!array->is_alias && array->tensor.bytes && ++storage->users == 2 &&
            storage->encoding != STORAGE_RAW)
            storage->slot = 1 + shared++ % (ARRAY_HELD_SLOTS - 1);
    }
    if (stored < arrays->count)
        qsort(arrays->at, arrays->count, sizeof *arrays->at, by_place);
    return stored;
}

static ckpt_status list_tensor(const struct array *array, ckpt_dict *dict, ckpt_error *err)
{
    uint64_t shape[TENSOR_MAX_RANK];
    ckpt_tensor tensor = array->tensor;
    tensor.size = sizeof tensor;
    tensor.strides = NULL;
    if (array->holds_f4) {
        tensor.dtype = CKPT_F4;
        tensor.shape = memcpy(shape, tensor.shape, tensor.rank * sizeof *shape);
        shape[tensor.rank - 1] *= 2;
    }
    if (dict_index(dict, tensor.name) != DICT_ABSENT)
        return error_set(err, CKPT_WRONG_FORMAT,
                         "holds two tensors named \"%s\"; save a flat dict of tensors",
                         tensor.name);
    return dict_append(dict, &tensor, err);
}

static ckpt_status place_stored(struct arrays *arrays, const struct input *file,
                                struct header *header, ckpt_error *err)
{
    uint64_t limit = FREE_EXPANSION + STORAGE_MOST_DEFLATION * file->size, made_up = file->size;
    for (size_t i = 0; i < header->stored; i++) {
        const struct array *array = &arrays->at[i];
        const struct storage *storage = array->storage;
        uint64_t bytes = array->tensor.bytes;
        if ((arrays->bytes += bytes) > limit)
            return error_set(err, CKPT_LIMIT,
                             "with \"%s\", its tensors expand to over the limit of %" PRIu64
                             " bytes for a file of its size",
                             array->tensor.name, limit);
        struct extent *extent = &header->extents[i];
        *extent =
            (struct extent){.offset = storage->offset + array->start, .stored_as = (uint32_t)i};
        if (array_has_own_crc(array))
            extent->crc = storage->crc ^ crc32_contribution(storage->prefix_crc, bytes);
        if (!array->in_place) {
            extent->offset = round_up(made_up, MADE_UP_GAP) + MADE_UP_GAP;
            made_up = extent->offset + bytes;
        }
    }
    return CKPT_OK;
}

/* The aliases are in the order of what they stand for. */
static void place_aliases(const struct arrays *arrays, struct header *header)
{
    for (size_t i = header->stored, stored = 0; i < arrays->count; i++) {
        while (compare_views(&arrays->at[stored], &arrays->at[i]) != 0)
            stored++;
        header->extents[i] = header->extents[stored];
    }
}

ckpt_status arrays_to_header(struct arrays *arrays, const struct input *file, struct header *header,
                             ckpt_error *err)
{
    for (struct array *array = arrays->at; array < arrays->at + arrays->count; array++)
        array->in_place = array->storage->input == file && array_is_plain(array);
    header->stored = put_aliases_last(arrays);
    header->dict = ckpt_dict_new();
    header->extents = mem_zeroed(arrays->count, sizeof *header->extents);
    if (!header->dict || !header->extents)
        return error_no_memory(err);
    TRY(place_stored(arrays, file, header, err));
    place_aliases(arrays, header);
    TRY(dict_reserve(header->dict, arrays->count, err));
    for (size_t i = 0; i < arrays->count; i++)
        TRY(list_tensor(&arrays->at[i], header->dict, err));
    return CKPT_OK;
}
