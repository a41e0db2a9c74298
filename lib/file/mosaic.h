/* Checking that the parts of a reader's tensors fit together. */
#pragma once

#include "file/catalog.h"

/* Parts that leave a gap or that overlap are CKPT_DAMAGED. */
MUST_CHECK ckpt_status mosaic_check(const ckpt_reader *reader, ckpt_error *err);

/* Whether two tensors of one shape are cut into the same boxes, in the same order. */
bool mosaic_is_cut_alike(const struct place *a, const struct place *b);
