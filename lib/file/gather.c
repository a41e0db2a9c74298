/*
 * Reading whole stored tensors: cutting them into chunks, and each chunk's way to its targets.
 *
 * Bytes that are not in the page cache come by direct reads into the pipeline's buffer, and are
 * checksummed and copied from there. Cached bytes go straight into a plain target. Either way,
 * small neighbours share one read.
 */
#include "file/gather.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "file/pipeline.h"
#include "tensor/dtype.h"
#include "tensor/transfer.h"

/* Fewer bytes than this repay neither threads nor a look at the page cache. */
#define SMALL_JOB (1u << 20)

/* Up to this size, a second copy of a cached tensor costs less than a read of its own. */
#define SMALL_TENSOR (16u << 10)

/* A range of one file, and the wants that have bytes in it. */
struct chunk {
    struct want *first;
    struct want *last;
    uint64_t begin;
    uint64_t end;
    uint64_t bytes; /* of the range, those that are wanted */
    bool direct;
    bool serial; /* some target takes its bytes on the calling thread only */
};

struct gathering {
    struct chunk *chunks;
    size_t count;
    size_t capacity;
    bool verify;
    bool waits_for_disk;
};

/* The part of one tensor that is in a chunk. */
struct piece {
    uint64_t offset; /* in the tensor */
    size_t length;
    size_t at; /* in the chunk's buffer */
};

static int by_place(const void *a, const void *b)
{
    const struct place *left = ((const struct want *)a)->place;
    const struct place *right = ((const struct want *)b)->place;
    return (left > right) - (left < right);
}

uint64_t gather_sort(struct want *wants, size_t count)
{
    qsort(wants, count, sizeof *wants, by_place);
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        if (i == 0 || wants[i].place != wants[i - 1].place)
            bytes += wants[i].place->tensor->bytes;
    return bytes;
}

/* The last of the wants, up to `limit`, that name the same tensor as `want`. */
static struct want *last_sharer(struct want *want, const struct want *limit)
{
    while (want < limit && want[1].place == want->place)
        want++;
    return want;
}

static uint64_t end_of(const struct place *place)
{
    return place->offset + place->tensor->bytes;
}

static bool is_serial(const struct want *want)
{
    return want->target && tensor_is_serial(want->target);
}

/* Whether one read should bring both `chunk` and `next`. */
static bool should_join(const struct chunk *chunk, const struct chunk *next)
{
    if (chunk->first->place->file != next->first->place->file ||
        next->begin - chunk->end >= OS_BLOCK)
        return false;
    if (chunk->direct || chunk->first->place->file->compressed)
        return next->end - chunk->begin <= PIPELINE_CHUNK;
    return next->end - chunk->begin <= PIPELINE_STRIDE && next->bytes <= SMALL_TENSOR &&
           chunk->last->place->tensor->bytes <= SMALL_TENSOR;
}

static ckpt_status add_chunk(struct gathering *job, const struct chunk *next, ckpt_error *err)
{
    if (job->count && should_join(&job->chunks[job->count - 1], next)) {
        struct chunk *chunk = &job->chunks[job->count - 1];
        chunk->last = next->last;
        chunk->end = next->end;
        chunk->bytes += next->bytes;
        chunk->serial |= next->serial;
        return CKPT_OK;
    }
    TRY(MEM_RESERVE(job->chunks, job->capacity, job->count + 1, err));
    job->chunks[job->count++] = *next;
    return CKPT_OK;
}

/* Cuts are counted from the tensor's start: in another tool's file it may be misaligned. */
static ckpt_status plan_tensor(struct gathering *job, struct want *first, struct want *last,
                               bool direct, ckpt_error *err)
{
    const struct place *place = first->place;
    uint64_t most = PIPELINE_CHUNK - PIPELINE_CHUNK % dtype_unit(place->tensor->dtype);
    struct chunk chunk = {.first = first, .last = last, .end = place->offset, .direct = direct};
    for (const struct want *want = first; want <= last; want++)
        chunk.serial |= is_serial(want);
    while (chunk.end < end_of(place)) {
        chunk.begin = chunk.end;
        chunk.bytes = min_u64(most, end_of(place) - chunk.begin);
        chunk.end += chunk.bytes;
        TRY(add_chunk(job, &chunk, err));
    }
    return CKPT_OK;
}

static ckpt_status plan_file(struct gathering *job, struct want *first, struct want *last,
                             int32_t io_mode, ckpt_error *err)
{
    struct stored_file *file = first->place->file;
    uint64_t begin = first->place->offset;
    uint64_t span = end_of(last->place) - begin;
    bool cached = span < SMALL_JOB || file->memory ||
                  (!file->compressed && stored_is_cached(file, begin, span));
    bool direct =
        file->direct && (io_mode == CKPT_IO_DIRECT || (io_mode == CKPT_IO_AUTO && !cached));
    job->waits_for_disk |= direct || !cached;
    while (first <= last) {
        struct want *sharer = last_sharer(first, last);
        TRY(plan_tensor(job, first, sharer, direct, err));
        first = sharer + 1;
    }
    return CKPT_OK;
}

static ckpt_status plan(struct gathering *job, struct want *wants, size_t count, int32_t io_mode,
                        ckpt_error *err)
{
    size_t first = 0;
    for (size_t i = 0; i < count; i++) {
        if (i + 1 < count && wants[i + 1].place->file == wants[i].place->file)
            continue;
        TRY(plan_file(job, &wants[first], &wants[i], io_mode, err));
        first = i + 1;
    }
    return CKPT_OK;
}

/* The offset in the file that the start of the chunk's buffer stands for. */
static uint64_t buffer_origin(const struct chunk *chunk)
{
    return chunk->direct ? chunk->begin - chunk->begin % OS_BLOCK : chunk->begin;
}

static struct piece piece_of(const struct chunk *chunk, const struct place *place)
{
    uint64_t begin = max_u64(chunk->begin, place->offset);
    return (struct piece){.offset = begin - place->offset,
                          .length = min_u64(chunk->end, end_of(place)) - begin,
                          .at = begin - buffer_origin(chunk)};
}

static bool goes_straight(const struct chunk *chunk)
{
    const ckpt_tensor *target = chunk->first->target;
    return !chunk->direct && chunk->first == chunk->last && target && tensor_is_plain(target);
}

static ckpt_status read_straight(const struct chunk *chunk, bool verify, ckpt_error *err)
{
    struct want *want = chunk->first;
    struct piece piece = piece_of(chunk, want->place);
    uint32_t crc = 0;
    TRY(stored_fetch_summed(want->place->file, (char *)want->target->data + piece.offset,
                            piece.length, chunk->begin, verify ? &crc : NULL, err));
    if (!verify)
        return CKPT_OK;
    return tally_add(&want->tally, want->place, piece.offset, piece.length, crc, err);
}

/* Checksums one tensor's piece, and hands it to those of its targets that any thread may fill. */
static ckpt_status deliver(struct want *first, const struct want *last, struct piece piece,
                           const char *buffer, bool verify, ckpt_error *err)
{
    size_t stride = PIPELINE_STRIDE - PIPELINE_STRIDE % dtype_unit(first->place->tensor->dtype);
    uint32_t crc = 0;
    for (size_t done = 0; done < piece.length; done += stride) {
        const char *bytes = buffer + piece.at + done;
        size_t length = min_u64(stride, piece.length - done);
        if (verify)
            crc = crc32_update(crc, bytes, length);
        for (const struct want *want = first; want <= last; want++)
            if (want->target && !is_serial(want))
                TRY(tensor_put(want->target, piece.offset + done, bytes, length, err));
    }
    if (!verify)
        return CKPT_OK;
    return tally_add(&first->tally, first->place, piece.offset, piece.length, crc, err);
}

static ckpt_status read_chunk(void *context, size_t index, void *buffer, ckpt_error *err)
{
    const struct gathering *job = context;
    const struct chunk *chunk = &job->chunks[index];
    struct stored_file *file = chunk->first->place->file;
    bool verify = job->verify && file->header.checksummed;
    if (goes_straight(chunk))
        return read_straight(chunk, verify, err);

    uint64_t origin = buffer_origin(chunk);
    TRY(stored_fetch(file, buffer, chunk->end - origin, origin, chunk->direct, err));
    for (struct want *want = chunk->first; want <= chunk->last;) {
        struct want *sharer = last_sharer(want, chunk->last);
        TRY(deliver(want, sharer, piece_of(chunk, want->place), buffer, verify, err));
        want = sharer + 1;
    }
    return CKPT_OK;
}

static ckpt_status feed_serial_targets(void *context, size_t index, void *buffer, ckpt_error *err)
{
    const struct chunk *chunk = &((const struct gathering *)context)->chunks[index];
    for (const struct want *want = chunk->first; chunk->serial && want <= chunk->last; want++) {
        struct piece piece = piece_of(chunk, want->place);
        if (is_serial(want))
            TRY(tensor_put(want->target, piece.offset, (char *)buffer + piece.at, piece.length,
                           err));
    }
    return CKPT_OK;
}

static uint64_t chunk_bytes(void *context, size_t index)
{
    return ((const struct gathering *)context)->chunks[index].bytes;
}

static enum pipeline_serial chunk_order(void *context, size_t index)
{
    const struct gathering *job = context;
    return job->chunks[index].serial ? PIPELINE_SERIAL_DRAIN : PIPELINE_ANY_THREAD;
}

/* Does a small job on the calling thread, with no more buffer than it needs. */
static ckpt_status run_here(struct gathering *job, size_t buffer_size, struct io *io,
                            ckpt_error *err)
{
    void *buffer = mem_alloc(buffer_size);
    ckpt_status status = buffer ? CKPT_OK : error_no_memory(err);
    for (size_t i = 0; status == CKPT_OK && i < job->count; i++) {
        status = read_chunk(job, i, buffer, err);
        if (status == CKPT_OK)
            status = feed_serial_targets(job, i, buffer, err);
        if (status == CKPT_OK)
            status = io_advance(io, job->chunks[i].bytes, err);
    }
    mem_free(buffer);
    return status;
}

static ckpt_status run(struct gathering *job, struct io *io, ckpt_error *err)
{
    uint64_t bytes = 0;
    size_t buffer_size = 0;
    for (size_t i = 0; i < job->count; i++) {
        const struct chunk *chunk = &job->chunks[i];
        bytes += chunk->bytes;
        if (!goes_straight(chunk))
            buffer_size = max_u64(buffer_size, chunk->end - chunk->begin);
    }
    if (bytes < SMALL_JOB && !job->waits_for_disk)
        return run_here(job, buffer_size, io, err);
    struct pipeline pipeline = {.chunks = job->count,
                                .context = job,
                                .fill = read_chunk,
                                .drain = feed_serial_targets,
                                .bytes = chunk_bytes,
                                .serial = chunk_order,
                                .cpu_bound = !job->waits_for_disk};
    return pipeline_run(&pipeline, io, err);
}

ckpt_status gather(struct want *wants, size_t count, bool verify, struct io *io, ckpt_error *err)
{
    struct gathering job = {.verify = verify};
    ckpt_status status = plan(&job, wants, count, io->options.io_mode, err);
    if (status == CKPT_OK)
        status = run(&job, io, err);
    mem_free(job.chunks);
    return status;
}
