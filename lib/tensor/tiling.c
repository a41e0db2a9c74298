/* Finding boxes that overlap: splitting them into groups at straight cuts, one axis at a time. */
#include "tensor/tiling.h"

#include <stdlib.h>

#include "base/checked.h"

/* Cuts along one axis can open up cuts along an earlier one: columns, each with its own rows. */
#define ROUNDS 2

static int by_group_and_key(const void *a, const void *b)
{
    const struct tiling_entry *left = a, *right = b;
    if (left->group != right->group)
        return left->group < right->group ? -1 : 1;
    return (left->key > right->key) - (left->key < right->key);
}

/* Splits each group wherever none of its boxes crosses. Gives the number of groups. */
static size_t split_along(struct tiling_entry *entries, size_t count, uint32_t axis)
{
    bool sorted = true;
    for (size_t i = 0; i < count; i++) {
        entries[i].key = entries[i].box->start[axis];
        sorted &= i == 0 || by_group_and_key(&entries[i - 1], &entries[i]) <= 0;
    }
    if (!sorted)
        qsort(entries, count, sizeof *entries, by_group_and_key);

    size_t groups = 0, previous = 0;
    uint64_t reach = 0;
    for (struct tiling_entry *entry = entries; entry < entries + count; entry++) {
        if (entry->group != previous)
            reach = 0;
        previous = entry->group;
        groups += entry->key >= reach;
        entry->group = groups;
        reach = max_u64(reach, entry->key + entry->box->shape[axis]);
    }
    return groups;
}

bool tiling_find_overlap(struct tiling_entry *entries, size_t count)
{
    if (count < 2)
        return false;
    for (size_t i = 0; i < count; i++)
        entries[i].group = 0;
    uint32_t rank = entries->box->rank;
    for (uint32_t pass = 0; pass < ROUNDS * rank; pass++)
        if (split_along(entries, count, pass % rank) == count)
            return false;

    for (size_t i = 0; i < count; i++) {
        for (size_t j = i + 1; j < count && entries[j].group == entries[i].group; j++) {
            if (box_overlaps(entries[i].box, entries[j].box)) {
                entries[0] = entries[i];
                entries[1] = entries[j];
                return true;
            }
        }
    }
    return false;
}
