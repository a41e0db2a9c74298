/* Telling whether the ranks of a group have the same weights under the path of a fallback. */
#pragma once

#include "read/reader.h"
#include "state/group.h"

/* Start from {0}. The fields are sums, so that neither order nor format matters. */
struct fingerprint {
    uint32_t targets;   /* the names of the items that it covers */
    uint32_t samples;   /* each tensor's name, shape, and bytes from its start, middle and end */
    uint32_t checksums; /* of the tensors in `checksummed` */
    uint32_t checksummed;
};

/* Adds what `reader` is going to give the item `target`. It reads a few pages of each tensor. */
MUST_CHECK ckpt_status fingerprint_add(struct fingerprint *print, const char *target,
                                       const ckpt_reader *reader, ckpt_error *err);

/* Collective. CKPT_MISMATCH if some rank's differs from rank 0's. */
MUST_CHECK ckpt_status fingerprint_compare(struct group *group, ckpt_status status,
                                           const struct fingerprint *print, ckpt_error *err);
