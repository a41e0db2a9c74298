/* Reading whole tiles in stored order, and handing their bytes to targets. */
#pragma once

#include "read/catalog.h"

/* One tile to read. Several reads may name the same one, which is read once. */
struct tile_read {
    struct tile *tile;
    const struct box *box; /* where it lies in the target's whole */
    /* It overlaps the box, or equals it if it is serial. NULL to read the bytes and drop them. */
    const ckpt_tensor *target;
    struct tile_crc running_crc;
};

/* Sorts the reads and carries them out. With `verify`, it checks what checksums there are. */
MUST_CHECK ckpt_status by_file_read(struct tile_read *reads, size_t count, bool verify,
                                    struct io *io, ckpt_error *err);
