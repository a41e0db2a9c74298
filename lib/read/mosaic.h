/* Checking that the parts of a reader's tensors fit together. */
#pragma once

#include "read/catalog.h"

/* Parts that overlap are CKPT_DAMAGED. So are gaps, unless the reader is partial: it notes them. */
MUST_CHECK ckpt_status mosaic_check(ckpt_reader *reader, ckpt_error *err);

/* Of a tensor with gaps, refuses any box but an empty one or that of a part. NULL is any range. */
MUST_CHECK ckpt_status mosaic_check_held(const struct place *place, const struct box *box,
                                         ckpt_error *err);

/* Whether two tensors of one shape are cut into the same boxes, in the same order. */
bool mosaic_is_cut_alike(const struct place *a, const struct place *b);
