/* Checking that a header's entries cover the data of its file exactly. */
#pragma once

#include "format/safetensors/header.h"

/* What a header says about one tensor. */
struct header_entry {
    const char *name;
    const uint64_t *shape;
    uint64_t begin, end; /* from the start of the data */
    ckpt_dtype dtype;
    uint32_t rank;
    size_t position; /* in the header */
};

/* Sorts `entries` into stored order, and gives `header` their tensors and extents. */
MUST_CHECK ckpt_status extents_assign(struct header_entry *entries, size_t count,
                                      uint64_t file_size, struct header *header, ckpt_error *err);
