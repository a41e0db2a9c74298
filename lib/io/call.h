/* The settings, log and progress of one call. It belongs to the thread that made the call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

struct io {
    ckpt_options options; /* resolved: `threads` and `io_mode` are never 0 */
    uint64_t done;
    uint64_t total;
    double reported_at;
    double asked_at; /* by a wait for a store, */
    bool cancelled;  /* which it has ended */
    bool keeps_mode; /* new files get `mode`, whatever the umask says */
    unsigned mode;
};

/* Checks a caller's options, and fills in the defaults from the environment. */
MUST_CHECK ckpt_status io_resolve(ckpt_options *resolved, const ckpt_options *given,
                                  ckpt_error *err);

static inline struct io io_start(const ckpt_options *resolved)
{
    return (struct io){.options = *resolved};
}

/* For work that the total does not include. */
static inline struct io io_without_progress(const struct io *io)
{
    struct io silent = *io;
    silent.options.progress = NULL;
    return silent;
}

static inline bool io_is_durable(const struct io *io)
{
    return !(io->options.flags & CKPT_NO_SYNC);
}

static inline bool io_is_single_writer(const struct io *io)
{
    return io->options.flags & CKPT_SINGLE_WRITER;
}

static inline bool io_compresses(const struct io *io)
{
    return io->options.flags & CKPT_COMPRESS;
}

PRINTF_LIKE(3, 4) void io_log(const struct io *io, int32_t level, const char *format, ...);

/*
 * Adds to the total, which never shows as less than `done`. The code that knows the size of the
 * whole job calls it.
 */
void io_expect(struct io *io, uint64_t bytes);

/* Counts bytes as done, and now and then calls the callback, which may cancel. */
MUST_CHECK ckpt_status io_advance(struct io *io, uint64_t bytes, ckpt_error *err);
