/*
 * Boxes in a tensor's index space, and where the bytes of one lie among those of another. Offsets
 * count row-major bytes, and are multiples of dtype_unit.
 */
#pragma once

#include "tensor/dtype.h"

/* It borrows its arrays, and meets the rules of block_check. */
struct box {
    const uint64_t *start;
    const uint64_t *shape;
    uint32_t rank;
    uint32_t bits; /* of an element */
};

/* Where `tensor` lies in its whole: at the origin, unless it is a block. */
struct box box_of(const ckpt_tensor *tensor);

uint64_t box_bytes(const struct box *box);
bool box_equal(const struct box *a, const struct box *b);
bool box_overlaps(const struct box *a, const struct box *b);
uint64_t box_common_bytes(const struct box *a, const struct box *b);

/* How many bytes of `inner` come before the byte at `offset` of `outer`, which contains it. */
uint64_t box_before(const struct box *outer, const struct box *inner, uint64_t offset);

/* The offset in `outer` of the byte at `offset` of `inner`. */
uint64_t box_locate(const struct box *outer, const struct box *inner, uint64_t offset);

/* Gives the `shape`, and returns the bytes, of the largest box that starts a range of `whole`. */
uint64_t box_from_range(const struct box *whole, uint64_t offset, uint64_t length, uint64_t *shape);

/* Bytes that are contiguous in two boxes. */
struct box_run {
    uint64_t from;
    uint64_t to;
    uint64_t length;
};

/* A walk over what a range of one box has in common with another. It must stay where it is. */
struct box_walk {
    struct box from, to, common;
    uint64_t run;       /* the bytes in a full run */
    uint64_t next, end; /* offsets in `common` */
    uint64_t start[TENSOR_MAX_RANK], shape[TENSOR_MAX_RANK];
};

/* The boxes overlap, and the range is of `from`. */
void box_walk_start(struct box_walk *walk, const struct box *from, uint64_t offset, uint64_t length,
                    const struct box *to);

/* Gives the runs at rising offsets, and then false. */
bool box_walk_next(struct box_walk *walk, struct box_run *run);
