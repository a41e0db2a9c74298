/* A file of torch, NumPy or Paddle, as the header of the tensors that one entry of it holds. */
#pragma once

#include "format/foreign/entries.h"
#include "format/imported/arrays.h"
#include "format/imported/zip.h"

/* Start from {0}, with the first three set. It must not move once it is parsed. */
struct imported {
    struct input input;
    const char *path; /* only while it is parsed, as is the next */
    const char *item; /* the entry to take; NULL for the weights if it wraps some, or else all */

    struct zip zip;        /* without members unless it is an archive */
    struct input inflated; /* a pickle that the archive has compressed */
    struct arrays arrays;
    struct sample keys;        /* of all the top-level keys */
    struct sample passed_over; /* of those of the other entries that may hold tensors */
    const char *entry;         /* the one taken, unless it is all */
};

/*
 * For a `format` that detect_is_imported. Messages do not name the file. Clear both whether or not
 * it succeeds.
 */
MUST_CHECK ckpt_status imported_parse(struct imported *file, int32_t format, struct header *header,
                                      ckpt_error *err);
void imported_clear(struct imported *file);

/* Gives CKPT_MISMATCH, for an `item` that is not among the `keys`. */
static inline ckpt_status imported_refuse_item(struct imported *file, ckpt_error *err)
{
    return error_set(err, CKPT_MISMATCH, "has no entry \"%s\" (found: %s)", file->item,
                     sample_finish(&file->keys));
}
