/* What a manifest says of where the blocks of a sharded item lie: its "shapes" and its "blocks". */
#pragma once

#include "format/run/manifest.h"
#include "format/run/placement.h"

/* Start from {0}. It borrows from the manifest. */
struct block_map {
    ckpt_dict *tensors;      /* the wholes, without data */
    const char **placements; /* of each; only a walk tells whether one is sound */
};

/* CKPT_DAMAGED if the entry has no map that can be read. Clear `map` whatever the result. */
MUST_CHECK ckpt_status block_map_parse(const struct manifest_entry *entry, struct block_map *map,
                                       ckpt_error *err);
void block_map_clear(struct block_map *map);
