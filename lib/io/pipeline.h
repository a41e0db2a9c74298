/*
 * The one parallel loop that moves bytes: numbered chunks, worked on by threads that each have a
 * buffer. The threads last for one call, so a fork finds nothing to inherit.
 */
#pragma once

#include <stddef.h>

#include "io/call.h"
#include "tensor/devices.h"

#define PIPELINE_CHUNK (4u << 20)

/* A buffer is aligned to OS_BLOCK, and has room for a chunk that is read from block to block. */
#define PIPELINE_BUFFER (PIPELINE_CHUNK + 8192)

/* How much to copy and checksum at a time, so that it is still in the CPU's cache. */
#define PIPELINE_STRIDE (256u << 10)

typedef ckpt_status (*pipeline_step)(void *context, size_t chunk, void *buffer, ckpt_error *err);

enum pipeline_serial { PIPELINE_ANY_THREAD, PIPELINE_SERIAL_FILL, PIPELINE_SERIAL_DRAIN };

struct pipeline {
    size_t chunks;
    void *context;
    pipeline_step fill; /* brings a chunk into the buffer */
    /* Changes it there, to a length not known beforehand. May be NULL. With this step, chunks are
     * drained one at a time and in order, and only `fill` can be serial. */
    pipeline_step pack;
    pipeline_step drain; /* takes it from there; may be NULL */
    /* What a chunk adds to the progress. */
    uint64_t (*bytes)(void *context, size_t chunk);
    /* Which step of a chunk must run on the calling thread, in chunk order. May be NULL. */
    enum pipeline_serial (*serial)(void *context, size_t chunk);
    /* Those on which a serial step may leave transfers of its buffer pending. They are waited for
     * before the buffer's next step, and may supply the buffers. May be NULL. */
    const struct devices *devices;
    /* The steps never wait for a disk, so more threads than CPUs would not help. */
    bool cpu_bound;
    /* Each chunk is cheap only right after the one before it. */
    bool one_thread;
    /* Once a step has set it, no more steps start, and only a failure is reported. May be NULL. */
    const _Atomic bool *answered;
};

/* The number of chunks that cover `bytes`. */
static inline size_t pipeline_chunks(uint64_t bytes)
{
    return bytes / PIPELINE_CHUNK + (bytes % PIPELINE_CHUNK != 0);
}

/*
 * A failure drops the later chunks and lets the earlier ones finish, so the one reported is the
 * same at any thread count. Buffers take at most 48 MB together. `bytes` and `serial` run on any
 * thread.
 */
MUST_CHECK ckpt_status pipeline_run(const struct pipeline *pipeline, struct io *io,
                                    ckpt_error *err);
