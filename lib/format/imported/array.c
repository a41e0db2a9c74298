/* Checking a view against its storage, and reading its values. */
#include "format/imported/array.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "format/imported/gather.h"
#include "tensor/transfer.h"

/* Each range of a transposed view takes a pass over its storage, so this much is read at a time. */
#define READ_AHEAD (16u << 20)

/* Bytes that would otherwise be decoded or gathered again and again. */
struct held_range {
    const void *of; /* the storage or the array; NULL until they are there */
    uint64_t begin, end;
    char bytes[];
};

void array_cache_clear(struct array_cache *cache)
{
    cursor_free(atomic_exchange(&cache->cursor, NULL));
    for (size_t i = 0; i < ARRAY_HELD_SLOTS; i++)
        mem_free(atomic_exchange(&cache->held[i], NULL));
}

/* If these overflow, so does the size, which array_measure refuses. */
void array_set_column_major(struct array *array, struct array_axes *axes)
{
    uint64_t stride = dtype_unit(array->tensor.dtype);
    for (uint32_t d = 0; d < array->tensor.rank; stride *= array->tensor.shape[d++])
        axes->strides[d] = (int64_t)stride;
    array->tensor.strides = axes->strides;
}

static bool has_row_major_strides(const ckpt_tensor *tensor)
{
    uint64_t expected = dtype_unit(tensor->dtype);
    for (uint32_t d = tensor->rank; d-- > 0; expected *= tensor->shape[d])
        if (tensor->shape[d] > 1 && (uint64_t)tensor->strides[d] != expected)
            return false;
    return true;
}

static bool measure_span(struct array *array)
{
    const ckpt_tensor *tensor = &array->tensor;
    array->span = tensor->strides ? dtype_unit(tensor->dtype) : tensor->bytes;
    for (uint32_t d = 0; tensor->strides && d < tensor->rank; d++) {
        uint64_t reach;
        if (!checked_multiply(tensor->shape[d] - 1, (uint64_t)tensor->strides[d], &reach) ||
            !checked_add(array->span, reach, &array->span))
            return false;
    }
    return true;
}

ckpt_status array_measure(struct array *array, ckpt_error *err)
{
    ckpt_tensor *tensor = &array->tensor;
    const char *problem = shape_bytes(tensor->dtype, tensor->rank, tensor->shape, &tensor->bytes);
    if (problem)
        return error_set(err, CKPT_DAMAGED, "%s", problem);
    if (tensor->strides && (!tensor->bytes || has_row_major_strides(tensor)))
        tensor->strides = NULL;
    if (dtype_unit(tensor->dtype) == 1)
        array->flags &= ~(unsigned)ARRAY_BIG_ENDIAN;
    if (tensor->dtype != CKPT_C64)
        array->flags &= ~(unsigned)ARRAY_CONJUGATED;
    if (!tensor->bytes)
        array->start = 0;
    uint64_t size = array->storage->size;
    if (!measure_span(array) || array->start > size || array->span > size - array->start)
        return error_set(err, CKPT_DAMAGED, "its shape %s needs more bytes than are stored",
                         shape_text(tensor).text);
    return CKPT_OK;
}

bool array_has_own_crc(const struct array *array)
{
    return array->storage->member && !array->tensor.strides && !array->flags &&
           array->start == array->storage->prefix &&
           array->start + array->span == array->storage->size;
}

static bool is_encoded(const struct array *array)
{
    return array->storage->encoding != STORAGE_RAW;
}

/* Whether one pass over an encoded storage can give all that it is needed for. */
static bool takes_one_pass(const struct array *array)
{
    return array->storage->users == 1 && (!array->tensor.strides || gather_is_one_pass(array));
}

bool array_prefers_one_read(const struct array *array)
{
    return is_encoded(array) ? takes_one_pass(array) : array->tensor.strides != NULL;
}

bool array_is_sequential(const struct array *array)
{
    return is_encoded(array) || array->tensor.strides;
}

/* Makes room for a range, unless `held` has it already: then its `of` is set. */
static ckpt_status make_room(struct held_range **held, const void *of, uint64_t begin, uint64_t end,
                             ckpt_error *err)
{
    if (*held && (*held)->of == of && (*held)->begin <= begin && (*held)->end >= end)
        return CKPT_OK;
    mem_free(*held);
    *held = end - begin < PTRDIFF_MAX ? mem_alloc(sizeof **held + (end - begin)) : NULL;
    if (!*held)
        return error_no_memory(err);
    **held = (struct held_range){.begin = begin, .end = end};
    return CKPT_OK;
}

/* One call of array_read, with what it has taken out of the cache. */
struct array_reading {
    const struct array *array;
    struct cursor *cursor;
    struct held_range *held;
};

static ckpt_status read_from_held_storage(struct array_reading *job, void *buffer, size_t length,
                                          uint64_t offset, ckpt_error *err)
{
    const struct array *array = job->array;
    uint64_t begin = is_encoded(array) ? 0 : array->start;
    uint64_t end = is_encoded(array) ? array->storage->size : begin + array->span;
    TRY(make_room(&job->held, array->storage, begin, end, err));
    if (!job->held->of)
        TRY(storage_read(array->storage, &job->cursor, job->held->bytes, end - begin, begin, err));
    job->held->of = array->storage;
    ckpt_tensor view = array->tensor;
    view.data = job->held->bytes + (array->start - job->held->begin);
    return tensor_get(&view, offset, buffer, length, err);
}

/* A row that is cut in two takes a pass of its own. */
static uint64_t whole_rows_ahead(const ckpt_tensor *tensor)
{
    uint64_t row = tensor->bytes;
    for (uint32_t d = 0; row > READ_AHEAD; d++)
        row /= tensor->shape[d];
    return READ_AHEAD - READ_AHEAD % row;
}

static ckpt_status gather_ahead(struct array_reading *job, char *buffer, size_t length,
                                uint64_t offset, ckpt_error *err)
{
    const struct array *array = job->array;
    uint64_t ahead = whole_rows_ahead(&array->tensor);
    for (uint64_t at = offset, part = 0; at < offset + length; at += part) {
        uint64_t begin = at - at % ahead, end = min_u64(begin + ahead, array->tensor.bytes);
        TRY(make_room(&job->held, array, begin, end, err));
        if (!job->held->of)
            TRY(gather(array, &job->cursor, job->held->bytes, end - begin, begin, err));
        job->held->of = array;
        part = min_u64(end, offset + length) - at;
        memcpy(buffer + (at - offset), job->held->bytes + (at - begin), part);
    }
    return CKPT_OK;
}

/*
 * A caller that jumps about, as a remap does, would start a pass for each of its reads. This stays
 * true once the storage is held.
 */
static bool goes_back(const struct array_reading *job, uint64_t offset)
{
    const struct array *array = job->array;
    const struct held_range *held = job->held;
    if (held && held->of == array->storage && held->begin <= array->start &&
        held->end >= array->start + array->span)
        return true;
    if (is_encoded(array))
        return offset && cursor_is_past(job->cursor, array->storage, array->start + offset);
    return held && held->of == array && offset && offset < held->begin;
}

static bool needs_storage_held(const struct array_reading *job, size_t length, uint64_t offset)
{
    const struct array *array = job->array;
    bool strided = array->tensor.strides;
    if (!is_encoded(array))
        return strided && (array->storage->input->slow || goes_back(job, offset));
    return !takes_one_pass(array) || (strided && length < array->tensor.bytes) ||
           goes_back(job, offset);
}

static ckpt_status read_elements(struct array_reading *job, void *buffer, size_t length,
                                 uint64_t offset, ckpt_error *err)
{
    const struct array *array = job->array;
    if (needs_storage_held(job, length, offset))
        return read_from_held_storage(job, buffer, length, offset, err);
    if (!array->tensor.strides)
        return storage_read(array->storage, &job->cursor, buffer, length, array->start + offset,
                            err);
    return length < array->tensor.bytes ? gather_ahead(job, buffer, length, offset, err)
                                        : gather(array, &job->cursor, buffer, length, offset, err);
}

#define DEFINE_SWAP(bits)                                                                          \
    static void swap_##bits(char *bytes, size_t length)                                            \
    {                                                                                              \
        for (size_t at = 0; at < length; at += (bits) / 8) {                                       \
            uint##bits##_t word;                                                                   \
            memcpy(&word, bytes + at, sizeof word);                                                \
            word = __builtin_bswap##bits(word);                                                    \
            memcpy(bytes + at, &word, sizeof word);                                                \
        }                                                                                          \
    }

DEFINE_SWAP(16)
DEFINE_SWAP(32)
DEFINE_SWAP(64)

/* Of every `step` bytes, the last is the one of a float that has its sign. */
static void flip_signs(char *bytes, size_t length, size_t step)
{
    for (size_t at = step - 1; at < length; at += step)
        ((unsigned char *)bytes)[at] ^= 0x80;
}

static void apply_flags(const struct array *array, char *bytes, size_t length)
{
    size_t element = dtype_unit(array->tensor.dtype);
    size_t number = array->tensor.dtype == CKPT_C64 ? element / 2 : element;
    if (array->flags & ARRAY_BIG_ENDIAN)
        (number == 2 ? swap_16 : number == 4 ? swap_32 : swap_64)(bytes, length);
    if (array->flags & ARRAY_CONJUGATED)
        flip_signs(bytes, length, element);
    if (array->flags & ARRAY_NEGATED)
        flip_signs(bytes, length, number);
}

/* A thread takes what is cached out of its place while it uses it, so none waits. */
ckpt_status array_read(const struct array *array, struct array_cache *cache, void *buffer,
                       size_t length, uint64_t offset, ckpt_error *err)
{
    struct held_range *_Atomic *slot = &cache->held[array->storage->slot];
    struct array_reading job = {array, atomic_exchange(&cache->cursor, NULL),
                                atomic_exchange(slot, NULL)};
    ckpt_status status = read_elements(&job, buffer, length, offset, err);
    if (job.cursor)
        cursor_free(atomic_exchange(&cache->cursor, job.cursor));
    if (job.held)
        mem_free(atomic_exchange(slot, job.held));
    if (status == CKPT_OK)
        apply_flags(array, buffer, length);
    return status;
}
