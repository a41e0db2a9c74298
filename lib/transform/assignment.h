/* Assigning stored tensors to targets, which may have another dtype, shape or row order. */
#pragma once

#include "read/catalog.h"

/* One piece of memory to fill. Start from {0}, and set all but the last field. */
struct assignment {
    const struct location *location;
    const ckpt_tensor *target;
    bool may_resize;
    ckpt_remap remap; /* its pattern is NULL if there is none */
    struct conversion *conversion;
};

/* Checks all that could be refused, under any of ckpt_restore_flag. It touches no target. */
MUST_CHECK ckpt_status assignment_prepare(struct assignment *assignment, uint32_t flags,
                                          ckpt_error *err);

/*
 * Fills the targets of those `assignments` that have a location, and warns of casts that overflow.
 */
MUST_CHECK ckpt_status assignment_fill(const struct assignment *assignments, size_t count,
                                       struct io *io, ckpt_error *err);

void assignment_clear(struct assignment *assignment);
