/* Reading the rows of a stored tensor in the order of an index list. */
#pragma once

#include "read/catalog.h"

/* Refuses a `remap` that does not suit `stored` and `target`, which have the same rank. */
MUST_CHECK ckpt_status remap_check(const ckpt_remap *remap, const ckpt_tensor *stored,
                                   const ckpt_tensor *target, ckpt_error *err);

/*
 * Fills `target`, whose rows are like the stored ones, and adds its bytes to `io`. It goes in the
 * target's order, as a sink needs, so the caller verifies the stored tensor first.
 */
MUST_CHECK ckpt_status remap_read(const ckpt_remap *remap, const struct location *location,
                                  const ckpt_tensor *target, struct io *io, ckpt_error *err);
