/* Telling whether a range of a file holds the expected bytes, in parallel. */
#pragma once

#include "io/call.h"
#include "os/file.h"
#include "tensor/devices.h"

#define COMPARE_OVERLAP 8

/* A part of the range. Both buffers go on for COMPARE_OVERLAP bytes, so that an element can end. */
struct compared_part {
    uint64_t offset, end;
    const char *stored; /* the file's bytes */
    char *fetched;      /* room for as many, if the expectation has `fetch` */
};

/* Offsets count from `start`. */
struct expectation {
    uint64_t start; /* a multiple of OS_BLOCK */
    uint64_t length;
    void *context;
    /* Runs before `check`, on the calling thread, in order, and may leave transfers pending on
     * `devices`. Both may be NULL. */
    ckpt_status (*fetch)(void *context, struct compared_part part, ckpt_error *err);
    const struct devices *devices;
    /* Runs on any thread. */
    ckpt_status (*check)(void *context, struct compared_part part, bool *equal, ckpt_error *err);
};

/*
 * Stops at the first difference, and takes bytes that cannot be read for one. It adds less than
 * `length` to the progress: a job that looks finished would give its tensors back to the caller,
 * though a difference means that they are needed again.
 */
MUST_CHECK ckpt_status compare_range(struct os_file *file, const struct expectation *expected,
                                     struct io *io, bool *equal, ckpt_error *err);
