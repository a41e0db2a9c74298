/* Files that have several names, and whose bytes count once. */
#include "policy/shares.h"

#include <stdlib.h>

#include "base/alloc.h"

ckpt_status shares_add(struct shares *shares, struct share share, ckpt_error *err)
{
    TRY(MEM_RESERVE(shares->at, shares->capacity, shares->count + 1, err));
    shares->at[shares->count++] = share;
    return CKPT_OK;
}

static int by_file(const struct share *a, const struct share *b)
{
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size);
}

static int by_file_and_holder(const void *left, const void *right)
{
    const struct share *a = left, *b = right;
    int order = by_file(a, b);
    return order ? order : (a->holder > b->holder) - (a->holder < b->holder);
}

void shares_sort(struct shares *shares)
{
    if (shares->count)
        qsort(shares->at, shares->count, sizeof *shares->at, by_file_and_holder);
}

size_t shares_end_of_file(const struct shares *shares, size_t first)
{
    size_t end = first + 1;
    while (end < shares->count && by_file(&shares->at[first], &shares->at[end]) == 0)
        end++;
    return end;
}

size_t shares_count_names(const struct shares *shares, const struct share *share)
{
    size_t low = 0, high = shares->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (by_file(&shares->at[middle], share) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    bool found = low < shares->count && by_file(&shares->at[low], share) == 0;
    return found ? shares_end_of_file(shares, low) - low : 0;
}

uint64_t shares_surplus(const struct shares *shares)
{
    uint64_t surplus = 0;
    const struct share *last = NULL;
    for (size_t i = 0; i < shares->count; i++) {
        const struct share *share = &shares->at[i];
        if (share->removed)
            continue;
        if (last && by_file(last, share) == 0)
            surplus += share->size;
        last = share;
    }
    return surplus;
}

void shares_clear(struct shares *shares)
{
    mem_free(shares->at);
    *shares = (struct shares){0};
}
