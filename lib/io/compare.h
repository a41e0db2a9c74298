/* Telling whether a range of a file holds the expected bytes, in parallel. */
#pragma once

#include "io/call.h"
#include "os/file.h"

/* Offsets count from `start`. */
struct expectation {
    uint64_t start; /* a multiple of OS_BLOCK */
    uint64_t length;
    void *context;
    /*
     * Is given the file's bytes from `offset` to `end`, on any thread. The next COMPARE_OVERLAP
     * follow them, as far as the range goes, so that it can finish an element.
     */
    ckpt_status (*check)(void *context, uint64_t offset, uint64_t end, const char *stored,
                         bool *equal, ckpt_error *err);
    /* Whether that check must run on the calling thread, in order. May be NULL. */
    bool (*is_serial)(void *context, uint64_t offset, uint64_t end);
};

#define COMPARE_OVERLAP 8

/*
 * Stops at the first difference, and takes bytes that cannot be read for one. It adds less than
 * `length` to the progress: a job that looks finished would give its tensors back to the caller,
 * though a difference means that they are needed again.
 */
MUST_CHECK ckpt_status compare_range(struct os_file *file, const struct expectation *expected,
                                     struct io *io, bool *equal, ckpt_error *err);
