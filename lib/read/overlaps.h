/*
 * Refusing targets that share memory but are stored with different values.
 *
 * For the same view of that memory, the stored checksums tell before anything is touched. Targets
 * that may overlap in any other way are watched: filled one at a time, and read back at the end.
 */
#pragma once

#include "read/reader.h"

/* A dict of targets. Start from {0}, and set the first three. */
struct overlap_item {
    const char *name;          /* of the item, for messages; NULL if there is only one dict */
    const ckpt_reader *reader; /* has each target under its name */
    const ckpt_dict *targets;  /* or NULL. overlaps_watch may replace it: fill what is here then */
    ckpt_dict *stand_ins;
    struct watch *watches; /* one for each target, if there are stand-ins */
};

/* Only the check on the same views in different items, which needs no overlaps_clear. */
MUST_CHECK ckpt_status overlaps_check_stored(struct overlap_item *items, size_t count,
                                             ckpt_error *err);

/* That check, and the watching. The same views within one dict are left to whoever fills it. */
MUST_CHECK ckpt_status overlaps_watch(struct overlap_item *items, size_t count, ckpt_error *err);

/* CKPT_MISMATCH unless each watched target still holds what it was filled with. */
MUST_CHECK ckpt_status overlaps_check_filled(const struct overlap_item *items, size_t count,
                                             ckpt_error *err);

void overlaps_clear(struct overlap_item *items, size_t count);
