/* Finding two boxes that overlap among many. */
#pragma once

#include "tensor/box.h"

/* Set `box`. The rest is working space. */
struct tiling_entry {
    const struct box *box;
    size_t group;
    uint64_t key;
};

/*
 * Whether two of the boxes, none of them empty, overlap. If so it moves them to the front. It takes
 * n log n steps for rows, columns and grids, and compares in pairs what no straight cut separates.
 */
bool tiling_find_overlap(struct tiling_entry *entries, size_t count);
