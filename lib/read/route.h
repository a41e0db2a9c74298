/* Reading stored tensors, or blocks of them, into their targets by the fastest route. */
#pragma once

#include "read/catalog.h"

/* One stored tensor to read. Several requests may name the same one. */
struct read_request {
    struct location *location; /* not an alias, if route_sort is to count it */
    /* Of the same shape, or a block of it. NULL to read all the bytes and drop them. */
    const ckpt_tensor *target;
};

/* Sorts requests by location, and gives the bytes that reading them adds to an `io`. */
uint64_t route_sort(struct read_request *requests, size_t count);

/*
 * Fills the requests' targets by reading all of each part that a target overlaps, and no other.
 * With `verify`, it checks what checksums there are.
 */
MUST_CHECK ckpt_status route_read(const struct read_request *requests, size_t count, bool verify,
                                  struct io *io, ckpt_error *err);
