/* Where the tensors of one file lie in its data, and their checksums, gathered piece by piece. */
#pragma once

#include "format/safetensors/header.h"
#include "tensor/devices.h"

/* Offsets count from the start of the data. */
struct extents {
    const ckpt_tensor *const *tensors; /* in stored order */
    size_t count;
    struct header_draft header;
    uint64_t *starts; /* of each tensor, and then the end of the last */
    uint32_t *crcs;
    struct devices devices;
};

/* extents_clear must follow, also after a failure. */
MUST_CHECK ckpt_status extents_init(struct extents *extents, const struct header_request *request,
                                    ckpt_error *err);
void extents_clear(struct extents *extents);

static inline uint64_t extents_end(const struct extents *extents)
{
    return extents->starts[extents->count];
}

/* The tensor that holds the byte at `offset`. From the end of the data on, that is `count`. */
size_t extents_find(const struct extents *extents, uint64_t offset);

/* Adds the `crc` of a piece that ends at `end` of its tensor, in any order and from any thread. */
void extents_add_crc(struct extents *extents, size_t index, uint64_t end, uint32_t crc);
