/* A tensor of another tool's file, as a view of a storage. */
#pragma once

#include "format/imported/storage.h"
#include "tensor/dtype.h"

/* What has to be done to the stored elements to get their values. */
enum array_flag { ARRAY_BIG_ENDIAN = 1, ARRAY_CONJUGATED = 2, ARRAY_NEGATED = 4 };

struct array {
    ckpt_tensor tensor; /* without data; `strides` is NULL if it is row-major, and never negative */
    struct storage *storage;
    uint64_t start; /* of its first element in the storage */
    uint64_t span;  /* from there to the end of its last */
    unsigned flags;
    bool holds_f4; /* in pairs, which `tensor` has as U8 */
    bool in_place; /* it is plain, and its input is the file */
    bool is_alias; /* an earlier array is the same view */
};

/* Room for the shape and the strides of an array that is being parsed. */
struct array_axes {
    uint64_t shape[TENSOR_MAX_RANK];
    int64_t strides[TENSOR_MAX_RANK];
};

/* Gives `array` the strides of Fortran's order. */
void array_set_column_major(struct array *array, struct array_axes *axes);

/* An optimizer's views may take turns among a few flat buffers. The first slot is for all else. */
#define ARRAY_HELD_SLOTS 4

/* What one read of an array leaves for the next. A file's threads share one. Start from {0}. */
struct array_cache {
    struct cursor *_Atomic cursor;
    struct held_range *_Atomic held[ARRAY_HELD_SLOTS];
};

void array_cache_clear(struct array_cache *cache);

/* Sets `bytes` and `span`, drops needless strides and flags, and checks it against its storage. */
MUST_CHECK ckpt_status array_measure(struct array *array, ckpt_error *err);

/* Whether its bytes lie in its input just as a safetensors file would have them. */
static inline bool array_is_plain(const struct array *array)
{
    return array->storage->encoding == STORAGE_RAW && !array->tensor.strides && !array->flags;
}

/* Whether its storage has a CRC that is also one of its row-major bytes, but for the prefix. */
bool array_has_own_crc(const struct array *array);

/* Whether one read of all of it costs less than several of its ranges. */
bool array_prefers_one_read(const struct array *array);

/* Whether its ranges are cheap only if one thread reads them, in order. */
bool array_is_sequential(const struct array *array);

/* Reads a range of its row-major, little-endian bytes, that begins and ends between elements. */
MUST_CHECK ckpt_status array_read(const struct array *array, struct array_cache *cache,
                                  void *buffer, size_t length, uint64_t offset, ckpt_error *err);
