/*
 * Reading whole tiles in stored order: cutting them into chunks, and copying each chunk to its
 * targets.
 *
 * Bytes are read into the pipeline's buffer, and one pass checksums them and copies them to a plain
 * target. Those that are not in the page cache come by direct reads, and cached ones a stride at a
 * time, which stays in the CPU's cache. Either way, small neighbours share one read.
 */
#include "read/by_file.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "io/pipeline.h"
#include "tensor/dtype.h"
#include "tensor/transfer.h"

/* For fewer bytes than this, threads and a look at the page cache cost more than they save. */
#define SMALL_JOB (1u << 20)

/* Up to this size, a second copy of a cached tensor costs less than a read of its own. */
#define SMALL_TENSOR (16u << 10)

/* A range of one file, and the reads that have bytes in it. */
struct file_chunk {
    struct tile_read *first;
    struct tile_read *last;
    uint64_t begin;
    uint64_t end;
    uint64_t bytes; /* of the range, those that are wanted */
    bool direct;
    bool serial; /* some target takes its bytes on the calling thread only */
};

struct file_plan {
    struct file_chunk *chunks;
    size_t count;
    size_t capacity;
    bool verify;
    bool waits_for_disk;
    bool sequential; /* it has cut up a tile whose ranges are cheap only in order */
    bool small;      /* its targets fit the CPU's cache, and are best left there */
    struct devices devices;
};

/* The part of one tile that is in a chunk. */
struct tile_piece {
    uint64_t offset; /* in the tensor */
    size_t length;
    size_t at; /* in the chunk's buffer */
};

static int by_tile(const void *a, const void *b)
{
    const struct tile *left = ((const struct tile_read *)a)->tile;
    const struct tile *right = ((const struct tile_read *)b)->tile;
    return (left > right) - (left < right);
}

/* Those of one file, or of one rank's, come in order already. */
static void sort_reads(struct tile_read *reads, size_t count)
{
    size_t sorted = 1;
    while (sorted < count && reads[sorted - 1].tile <= reads[sorted].tile)
        sorted++;
    if (sorted < count)
        qsort(reads, count, sizeof *reads, by_tile);
}

/* The last of the reads, up to `limit`, that name the same tile as `read`. */
static struct tile_read *last_of_tile(struct tile_read *read, const struct tile_read *limit)
{
    while (read < limit && read[1].tile == read->tile)
        read++;
    return read;
}

static uint64_t end_of(const struct tile *tile)
{
    return tile->offset + tile->tensor->bytes;
}

static bool is_serial(const struct tile_read *read)
{
    return read->target && tensor_is_serial(read->target);
}

static bool fits_exactly(const struct tile_read *read)
{
    struct box box = box_of(read->target);
    return box_equal(read->box, &box);
}

static bool takes_plain_copy(const struct tile_read *read)
{
    return read->target && tensor_is_plain(read->target) && fits_exactly(read);
}

static bool goes_straight(const struct file_chunk *chunk)
{
    return !chunk->direct && chunk->first == chunk->last && takes_plain_copy(chunk->first);
}

/* The offset in the file that the start of the chunk's buffer stands for. */
static uint64_t buffer_origin(const struct file_chunk *chunk)
{
    return chunk->direct ? chunk->begin - chunk->begin % OS_BLOCK : chunk->begin;
}

/* Whether one read should bring both `chunk` and `next`. */
static bool should_join(const struct file_chunk *chunk, const struct file_chunk *next)
{
    if (chunk->first->tile->file != next->first->tile->file || next->begin - chunk->end >= OS_BLOCK)
        return false;
    if (chunk->direct)
        return chunk->begin / PIPELINE_CHUNK == (next->end - 1) / PIPELINE_CHUNK;
    if (!stored_is_local(chunk->first->tile->file, chunk->begin))
        return next->end - chunk->begin <= PIPELINE_CHUNK;
    return next->end - chunk->begin <= PIPELINE_STRIDE && next->bytes <= SMALL_TENSOR &&
           chunk->last->tile->tensor->bytes <= SMALL_TENSOR;
}

static ckpt_status add_chunk(struct file_plan *job, const struct file_chunk *next, ckpt_error *err)
{
    if (job->count && should_join(&job->chunks[job->count - 1], next)) {
        struct file_chunk *chunk = &job->chunks[job->count - 1];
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

/* The most to take from the start of `next`. A disk is fastest with whole, aligned requests. */
static uint64_t room_for(const struct file_chunk *next)
{
    ckpt_dtype dtype = next->first->tile->tensor->dtype;
    uint64_t room = PIPELINE_CHUNK - (next->direct ? next->begin % PIPELINE_CHUNK : 0);
    return max_u64(dtype_round_down(dtype, room), dtype_unit(dtype));
}

/* Cuts are counted from the tensor's start: in another tool's file it may be misaligned. */
static ckpt_status plan_tile(struct file_plan *job, struct tile_read *first, struct tile_read *last,
                             bool direct, ckpt_error *err)
{
    const struct tile *tile = first->tile;
    struct file_chunk chunk = {.first = first, .last = last, .end = tile->offset, .direct = direct};
    for (const struct tile_read *read = first; read <= last; read++) {
        chunk.serial |= is_serial(read);
        if (read->target)
            TRY(devices_add(&job->devices, read->target, err));
    }
    /* What goes straight to its target needs no buffer, and so can be of any length. */
    bool whole = tile->traits & STORED_PREFERS_ONE_READ &&
                 (goes_straight(&chunk) || tile->tensor->bytes <= PIPELINE_CHUNK);
    job->sequential |= !whole && tile->traits & STORED_SEQUENTIAL;
    while (chunk.end < end_of(tile)) {
        chunk.begin = chunk.end;
        chunk.bytes = min_u64(whole ? UINT64_MAX : room_for(&chunk), end_of(tile) - chunk.begin);
        chunk.end += chunk.bytes;
        TRY(add_chunk(job, &chunk, err));
    }
    return CKPT_OK;
}

static ckpt_status plan_file(struct file_plan *job, struct tile_read *first, struct tile_read *last,
                             int32_t io_mode, ckpt_error *err)
{
    struct stored_file *file = first->tile->file;
    uint64_t begin = first->tile->offset;
    uint64_t span = end_of(last->tile) - begin;
    bool plain = stored_is_plain(file, begin);
    bool cached =
        span < SMALL_JOB || file->memory || (plain && stored_is_cached(file, begin, span));
    bool direct = plain && file->direct &&
                  (io_mode == CKPT_IO_DIRECT || (io_mode == CKPT_IO_AUTO && !cached));
    job->waits_for_disk |= direct || !cached;
    while (first <= last) {
        struct tile_read *last_same = last_of_tile(first, last);
        TRY(plan_tile(job, first, last_same, direct, err));
        first = last_same + 1;
    }
    return CKPT_OK;
}

static bool are_read_alike(const struct tile *a, const struct tile *b)
{
    return a->file == b->file &&
           stored_is_plain(a->file, a->offset) == stored_is_plain(b->file, b->offset);
}

static ckpt_status plan(struct file_plan *job, struct tile_read *reads, size_t count,
                        int32_t io_mode, ckpt_error *err)
{
    size_t first = 0;
    for (size_t i = 0; i < count; i++) {
        if (i + 1 < count && are_read_alike(reads[i].tile, reads[i + 1].tile))
            continue;
        TRY(plan_file(job, &reads[first], &reads[i], io_mode, err));
        first = i + 1;
    }
    return CKPT_OK;
}

static struct tile_piece piece_of(const struct file_chunk *chunk, const struct tile *tile)
{
    uint64_t begin = max_u64(chunk->begin, tile->offset);
    return (struct tile_piece){.offset = begin - tile->offset,
                               .length = min_u64(chunk->end, end_of(tile)) - begin,
                               .at = begin - buffer_origin(chunk)};
}

static ckpt_status read_straight(const struct file_plan *job, const struct file_chunk *chunk,
                                 char *buffer, bool verify, ckpt_error *err)
{
    struct tile_read *read = chunk->first;
    struct stored_file *file = read->tile->file;
    struct tile_piece piece = piece_of(chunk, read->tile);
    char *to = (char *)read->target->data + piece.offset;
    uint32_t crc = 0;
    if (job->small || !stored_is_local(file, chunk->begin))
        TRY(stored_fetch_summed(file, to, piece.length, chunk->begin, verify ? &crc : NULL, err));
    else
        TRY(stored_fetch_by_strides(file, to, piece.length, chunk->begin, buffer, &crc, err));
    if (!verify)
        return CKPT_OK;
    return catalog_add_to_crc(&read->running_crc, read->tile, piece.offset, piece.length, crc, err);
}

/* Gives a target what it has in common with a range of the tile. */
static ckpt_status put(const struct tile_read *read, uint64_t offset, const char *bytes,
                       size_t length, ckpt_error *err)
{
    if (fits_exactly(read))
        return tensor_put(read->target, offset, bytes, length, err);
    struct box box = box_of(read->target);
    struct box_walk walk;
    box_walk_start(&walk, read->box, offset, length, &box);
    for (struct box_run run; box_walk_next(&walk, &run);)
        TRY(tensor_put(read->target, run.to, bytes + (run.from - offset), run.length, err));
    return CKPT_OK;
}

/* Checksums one tile's piece, and hands it to those of its targets that any thread may fill. */
static ckpt_status copy_to_targets(struct tile_read *first, const struct tile_read *last,
                                   struct tile_piece piece, const char *buffer, bool verify,
                                   ckpt_error *err)
{
    size_t stride = dtype_round_down(first->tile->tensor->dtype, PIPELINE_STRIDE);
    bool fused = takes_plain_copy(first);
    uint32_t crc = 0;
    for (size_t done = 0; done < piece.length; done += stride) {
        const char *bytes = buffer + piece.at + done;
        size_t length = min_u64(stride, piece.length - done);
        if (fused)
            crc = crc32_copy_uncached(crc, (char *)first->target->data + piece.offset + done, bytes,
                                      length);
        else if (verify)
            crc = crc32_update(crc, bytes, length);
        for (const struct tile_read *read = first + fused; read <= last; read++)
            if (read->target && !is_serial(read))
                TRY(put(read, piece.offset + done, bytes, length, err));
    }
    if (!verify)
        return CKPT_OK;
    return catalog_add_to_crc(&first->running_crc, first->tile, piece.offset, piece.length, crc,
                              err);
}

static ckpt_status read_chunk(void *context, size_t index, void *buffer, ckpt_error *err)
{
    const struct file_plan *job = context;
    const struct file_chunk *chunk = &job->chunks[index];
    struct stored_file *file = chunk->first->tile->file;
    bool verify = job->verify && file->header.checksummed;
    if (goes_straight(chunk))
        return read_straight(job, chunk, buffer, verify, err);

    uint64_t origin = buffer_origin(chunk);
    TRY(stored_fetch(file, buffer, chunk->end - origin, origin, chunk->direct, err));
    for (struct tile_read *read = chunk->first; read <= chunk->last;) {
        struct tile_read *last_same = last_of_tile(read, chunk->last);
        TRY(copy_to_targets(read, last_same, piece_of(chunk, read->tile), buffer, verify, err));
        read = last_same + 1;
    }
    return CKPT_OK;
}

static ckpt_status feed_serial_targets(void *context, size_t index, void *buffer, ckpt_error *err)
{
    const struct file_chunk *chunk = &((const struct file_plan *)context)->chunks[index];
    for (const struct tile_read *read = chunk->first; chunk->serial && read <= chunk->last;
         read++) {
        struct tile_piece piece = piece_of(chunk, read->tile);
        if (is_serial(read))
            TRY(tensor_enqueue_put(read->target, piece.offset, (char *)buffer + piece.at,
                                   piece.length, err));
    }
    return CKPT_OK;
}

static uint64_t chunk_bytes(void *context, size_t index)
{
    return ((const struct file_plan *)context)->chunks[index].bytes;
}

static enum pipeline_serial chunk_order(void *context, size_t index)
{
    const struct file_plan *job = context;
    return job->chunks[index].serial ? PIPELINE_SERIAL_DRAIN : PIPELINE_ANY_THREAD;
}

/* Does a small job on the calling thread, with no more buffer than it needs. */
static ckpt_status run_here(struct file_plan *job, size_t buffer_size, struct io *io,
                            ckpt_error *err)
{
    void *buffer = mem_alloc(buffer_size);
    ckpt_status status = buffer ? CKPT_OK : error_no_memory(err);
    for (size_t i = 0; status == CKPT_OK && i < job->count; i++) {
        status = read_chunk(job, i, buffer, err);
        if (status == CKPT_OK)
            status = devices_wait(&job->devices, feed_serial_targets(job, i, buffer, err), err);
        if (status == CKPT_OK)
            status = io_advance(io, job->chunks[i].bytes, err);
    }
    mem_free(buffer);
    return status;
}

static ckpt_status run(struct file_plan *job, struct io *io, ckpt_error *err)
{
    uint64_t bytes = 0;
    size_t buffer_size = 0;
    for (size_t i = 0; i < job->count; i++) {
        const struct file_chunk *chunk = &job->chunks[i];
        bytes += chunk->bytes;
        if (!goes_straight(chunk))
            buffer_size = max_u64(buffer_size, chunk->end - chunk->begin);
    }
    job->small = bytes < SMALL_JOB;
    if (job->small && !job->waits_for_disk)
        return run_here(job, buffer_size, io, err);
    struct pipeline pipeline = {.chunks = job->count,
                                .context = job,
                                .fill = read_chunk,
                                .drain = feed_serial_targets,
                                .bytes = chunk_bytes,
                                .serial = chunk_order,
                                .devices = &job->devices,
                                .one_thread = job->sequential,
                                .cpu_bound = !job->waits_for_disk};
    return pipeline_run(&pipeline, io, err);
}

ckpt_status by_file_read(struct tile_read *reads, size_t count, bool verify, struct io *io,
                         ckpt_error *err)
{
    struct file_plan job = {.verify = verify};
    sort_reads(reads, count);
    ckpt_status status = plan(&job, reads, count, io->options.io_mode, err);
    if (status == CKPT_OK)
        status = run(&job, io, err);
    mem_free(job.chunks);
    devices_clear(&job.devices);
    return status;
}
