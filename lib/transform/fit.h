/* Fitting stored tensors into targets of another dtype, shape or row order, and filling them. */
#pragma once

#include "read/catalog.h"

/* One piece of memory to fill. Start from {0}, and set all but the last field. */
struct fit {
    const struct place *place;
    const ckpt_tensor *target;
    bool may_resize;
    ckpt_remap remap; /* its pattern is NULL if there is none */
    struct adapter *adapter;
};

/* Checks all that could be refused, under any of ckpt_restore_flag. It touches no target. */
MUST_CHECK ckpt_status fit_prepare(struct fit *fit, uint32_t flags, ckpt_error *err);

/* Fills the targets of those `fits` that have a place, and warns of casts that overflow. */
MUST_CHECK ckpt_status fit_fill(const struct fit *fits, size_t count, struct io *io,
                                ckpt_error *err);

void fit_clear(struct fit *fit);
