/*
 * Reading a box of a stored tensor in its own order. What a part has of a row-major range of the
 * whole is contiguous in that part, so one range is read from each part.
 */
#include "read/by_tensor.h"

#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "io/pipeline.h"
#include "read/catalog.h"

/* Up to this length, the page cache's read-ahead serves better than a direct read. */
#define SMALL_READ (512u << 10)

struct range {
    uint64_t begin;
    uint64_t end;
};

/* One call of by_tensor_fetch. */
struct fetch {
    const struct box_read *box_read;
    uint64_t offset; /* in the box, of the buffer's start */
    char *buffer;
    char *scratch; /* PIPELINE_STRIDE bytes, once they are needed */
};

static bool can_be_direct(const struct tile *tile, uint64_t length)
{
    return tile->file->direct && stored_is_plain(tile->file, tile->offset) && length > SMALL_READ;
}

bool by_tensor_should_be_direct(const struct location *location, int32_t io_mode)
{
    const struct tile *tile = location->part_count ? location->parts->tile : NULL;
    if (!tile || !can_be_direct(tile, tile->tensor->bytes))
        return false;
    return io_mode == CKPT_IO_DIRECT ||
           !stored_is_cached(tile->file, tile->offset, tile->tensor->bytes);
}

/* The range of the whole that a range of the box stands for. Such ranges leave no gaps. */
static struct range span_of(const struct box_read *box_read, uint64_t offset, uint64_t length)
{
    struct box whole = box_of(box_read->location->tensor);
    if (box_equal(&whole, &box_read->box))
        return (struct range){offset, offset + length};
    bool last = offset + length == box_bytes(&box_read->box);
    return (struct range){offset == 0 ? 0 : box_locate(&whole, &box_read->box, offset),
                          last ? box_read->location->tensor->bytes
                               : box_locate(&whole, &box_read->box, offset + length)};
}

/* What is to be read of `part` for a span. */
static struct range range_in_part(const struct box_read *box_read, const struct part *part,
                                  struct range span)
{
    if (!box_overlaps(&part->box, &box_read->box))
        return (struct range){0};
    if (box_read->location->part_count == 1 && !box_read->location->has_gaps)
        return span;
    struct box whole = box_of(box_read->location->tensor);
    return (struct range){box_before(&whole, &part->box, span.begin),
                          box_before(&whole, &part->box, span.end)};
}

uint64_t by_tensor_bytes(const struct box_read *box_read, uint64_t offset, uint64_t length)
{
    struct range span = span_of(box_read, offset, length);
    uint64_t bytes = 0;
    for (size_t i = 0; i < box_read->location->part_count; i++) {
        struct range in_part = range_in_part(box_read, &box_read->location->parts[i], span);
        bytes += in_part.end - in_part.begin;
    }
    return bytes;
}

/*
 * Reads past the page cache, though neither `buffer` nor `offset` is aligned: as many blocks as fit
 * into the buffer, which are then moved into place, and the few that remain by way of the stack.
 */
static ckpt_status fetch_direct(struct stored_file *file, char *buffer, size_t length,
                                uint64_t offset, ckpt_error *err)
{
    size_t gap = round_up((uintptr_t)buffer, OS_BLOCK) - (uintptr_t)buffer;
    size_t blocks = (length - gap) / OS_BLOCK * OS_BLOCK;
    size_t unwanted = offset % OS_BLOCK, done = blocks - unwanted;
    TRY(stored_fetch(file, buffer + gap, blocks, offset - unwanted, true, err));
    if (gap + unwanted)
        memmove(buffer, buffer + gap + unwanted, done);
    if (done == length)
        return CKPT_OK;
    _Alignas(OS_BLOCK) char rest[3 * OS_BLOCK];
    TRY(stored_fetch(file, rest, length - done, offset + done, true, err));
    memcpy(buffer + done, rest, length - done);
    return CKPT_OK;
}

static ckpt_status fetch_run(const struct fetch *fetch, const struct tile *tile, struct box_run run,
                             uint32_t *crc, ckpt_error *err)
{
    char *to = fetch->buffer + (run.to - fetch->offset);
    if (!fetch->box_read->direct || !can_be_direct(tile, run.length))
        return stored_fetch_summed(tile->file, to, run.length, tile->offset + run.from, crc, err);
    TRY(fetch_direct(tile->file, to, run.length, tile->offset + run.from, err));
    if (crc)
        *crc = crc32_update(0, to, run.length);
    return CKPT_OK;
}

/* Reads up to each multiple of the stride in the file, where a compressed one's chunks end. */
static ckpt_status fetch_runs(struct fetch *fetch, const struct part *part, struct range in_part,
                              uint32_t *crc, ckpt_error *err)
{
    const struct tile *tile = part->tile;
    unsigned unit = dtype_unit(tile->tensor->dtype);
    if (!fetch->scratch && !(fetch->scratch = mem_alloc(PIPELINE_STRIDE)))
        return error_no_memory(err);
    for (uint64_t at = in_part.begin, length = 0; at < in_part.end; at += length) {
        length = PIPELINE_STRIDE - (tile->offset + at) % PIPELINE_STRIDE;
        length = min_u64(max_u64(length - length % unit, unit), in_part.end - at);
        TRY(stored_fetch(tile->file, fetch->scratch, length, tile->offset + at, false, err));
        if (crc)
            *crc = crc32_update(*crc, fetch->scratch, length);
        struct box_walk walk;
        box_walk_start(&walk, &part->box, at, length, &fetch->box_read->box);
        for (struct box_run run; box_walk_next(&walk, &run);)
            memcpy(fetch->buffer + (run.to - fetch->offset), fetch->scratch + (run.from - at),
                   run.length);
    }
    return CKPT_OK;
}

static ckpt_status fetch_from_part(struct fetch *fetch, size_t index, struct range in_part,
                                   ckpt_error *err)
{
    const struct box_read *box_read = fetch->box_read;
    const struct part *part = &box_read->location->parts[index];
    bool verify = box_read->running_crcs && part->tile->file->header.checksummed;
    uint64_t length = in_part.end - in_part.begin;
    struct box_run run = {in_part.begin, in_part.begin, length};
    bool one_run = box_equal(&part->box, &box_read->box);
    if (!one_run) {
        struct box_walk walk;
        box_walk_start(&walk, &part->box, in_part.begin, length, &box_read->box);
        one_run = box_walk_next(&walk, &run) && run.length == length;
    }
    uint32_t crc = 0;
    TRY(one_run ? fetch_run(fetch, part->tile, run, verify ? &crc : NULL, err)
                : fetch_runs(fetch, part, in_part, verify ? &crc : NULL, err));
    if (!verify)
        return CKPT_OK;
    return catalog_add_to_crc(&box_read->running_crcs[index], part->tile, in_part.begin, length,
                              crc, err);
}

ckpt_status by_tensor_fetch(const struct box_read *box_read, uint64_t offset, void *buffer,
                            size_t length, ckpt_error *err)
{
    TRY(catalog_check_opened(box_read->location, &box_read->box, err));
    struct fetch fetch = {.box_read = box_read, .offset = offset, .buffer = buffer};
    struct range span = span_of(box_read, offset, length);
    ckpt_status status = CKPT_OK;
    for (size_t i = 0; status == CKPT_OK && i < box_read->location->part_count; i++) {
        struct range in_part = range_in_part(box_read, &box_read->location->parts[i], span);
        if (in_part.begin < in_part.end)
            status = fetch_from_part(&fetch, i, in_part, err);
    }
    mem_free(fetch.scratch);
    return status;
}

ckpt_status by_tensor_peek(const struct location *location, uint64_t offset, void *buffer,
                           size_t length, ckpt_error *err)
{
    struct box_read box_read = {.location = location, .box = box_of(location->tensor)};
    return by_tensor_fetch(&box_read, offset, buffer, length, err);
}
