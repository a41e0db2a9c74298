/* What one of very many ranks holds: a tiny block of each of many tensors. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "libckpt.h"

enum { MEMBER_COLUMNS = 4 };

/*
 * The items "model", with one row of each of the weights, "optimizer", with one of twice as many
 * moments, and the per-rank "rng". Row r of each whole tensor holds r + 1, and so does rank r's
 * rng.
 */
struct member {
    size_t count;
    float (*rows)[MEMBER_COLUMNS];
    ckpt_state *state;
};

/* An `empty` member holds zeros, to be resumed. Any failure ends the program. */
struct member member_new(uint32_t rank, uint32_t ranks, size_t weights, bool empty);

/* Whether its blocks are those of `rank`. */
bool member_is(const struct member *member, uint32_t rank);

void member_free(struct member *member);

/* Threads that stand for processes need the descriptors of them all. */
void allow_many_descriptors(void);
