/* Reading whole stored tensors into their targets, by the fastest route. */
#pragma once

#include "file/catalog.h"

/* One stored tensor to read. Several wants may name the same one, which is read once. */
struct want {
    struct place *place;       /* not an alias */
    const ckpt_tensor *target; /* of the same size; NULL to read the bytes and drop them */
    struct tally tally;
};

/* Sorts wants into stored order, and gives the bytes that gathering them adds to an `io`. */
uint64_t gather_sort(struct want *wants, size_t count);

/* Serves wants that are in stored order. With `verify`, it checks what checksums there are. */
MUST_CHECK ckpt_status gather(struct want *wants, size_t count, bool verify, struct io *io,
                              ckpt_error *err);
