/* Files that have several names, and whose bytes count once. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* One name of such a file. */
struct share {
    uint64_t key; /* with `size`, it tells the file */
    uint64_t size;
    size_t holder; /* what has the name: a position in a list, or SIZE_MAX for anything else */
    bool training; /* a strip removes the name */
    bool removed;  /* by the holder's verdict */
};

/* Start from {0}. */
struct shares {
    struct share *at;
    size_t count, capacity;
};

MUST_CHECK ckpt_status shares_add(struct shares *shares, struct share share, ckpt_error *err);

/* Puts the names of each file together, by rising holder. The next three rely on that. */
void shares_sort(struct shares *shares);

/* The position after the last name of the file that has the one at `first`. */
size_t shares_end_of_file(const struct shares *shares, size_t first);

/* How many names the file of `share` has among `shares`. */
size_t shares_count_names(const struct shares *shares, const struct share *share);

/* By how much the sizes of the names that are not removed exceed those of their files. */
uint64_t shares_surplus(const struct shares *shares);

static inline void share_apply(struct share *share, int32_t action)
{
    share->removed = action == CKPT_ACTION_DROP || (action == CKPT_ACTION_STRIP && share->training);
}

void shares_clear(struct shares *shares);
