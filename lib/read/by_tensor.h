/* Reading a box of a stored tensor in its own row-major order, from whichever parts hold it. */
#pragma once

#include "read/catalog.h"

/* Threads may share one. */
struct weave {
    const struct place *place;
    struct box box; /* within the tensor, and on whole bytes */
    /* One for each part, to verify it: then fetch each byte of the box once. May be NULL. */
    struct tally *tallies;
    bool direct; /* long reads go past the page cache */
};

/* Whether a weave over `place` should be direct. */
bool weave_should_be_direct(const struct place *place, int32_t io_mode);

/* The bytes that fetching this range reads. Between them, the ranges that cover the box read all of
 * each part that it overlaps. */
uint64_t weave_bytes(const struct weave *weave, uint64_t offset, uint64_t length);

/* With tallies, the call that completes a bad part is CKPT_DAMAGED. */
MUST_CHECK ckpt_status weave_fetch(const struct weave *weave, uint64_t offset, void *buffer,
                                   size_t length, ckpt_error *err);

/* A range of the whole tensor, unverified. */
MUST_CHECK ckpt_status weave_peek(const struct place *place, uint64_t offset, void *buffer,
                                  size_t length, ckpt_error *err);
