/* Reading part of a stored tensor. */
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "io/pipeline.h"
#include "read/by_file.h"
#include "read/by_tensor.h"
#include "read/route.h"
#include "tensor/dtype.h"
#include "tensor/import.h"
#include "tensor/transfer.h"

/* A slice as equal runs of bytes in the stored tensor, at rising offsets. */
struct slice {
    const ckpt_tensor *target;
    const struct location *location;
    uint64_t first;                  /* the offset of the first run */
    uint64_t run;                    /* the bytes in each */
    uint32_t rank;                   /* how many leading dimensions count runs */
    uint64_t jumps[TENSOR_MAX_RANK]; /* the bytes that a step in each of those advances by */
};

/* What one read brings: `length` bytes of the target, spread over `span` of the tensor. */
struct window {
    uint64_t begin;
    size_t span;
    size_t length;
};

/* Whether `count` indices from `start` in steps of `step` all lie below `size`. */
static bool in_bounds(uint64_t start, uint64_t step, uint64_t count, uint64_t size)
{
    if (count == 0)
        return start <= size;
    return start < size && count - 1 <= (size - 1 - start) / step;
}

static ckpt_status check_slice(const struct location *location, const ckpt_tensor *target,
                               const uint64_t *start, const uint64_t *steps, ckpt_error *err)
{
    const ckpt_tensor *stored = location->tensor;
    TRY(catalog_check_dtype(location, target, err));
    if (stored->rank != target->rank)
        return error_set(err, CKPT_MISMATCH, "%s: \"%s\" is %s, so a slice of it cannot be %s",
                         location->file->path, target->name, shape_text(stored).text,
                         shape_text(target).text);
    for (uint32_t d = 0; d < target->rank; d++) {
        uint64_t step = steps ? steps[d] : 1;
        if (step == 0 || !in_bounds(start[d], step, target->shape[d], stored->shape[d]))
            return error_set(err, CKPT_INVALID,
                             "%s: \"%s\" is %s, and its dimension %" PRIu32 " has no %" PRIu64
                             " indices from %" PRIu64 " in steps of %" PRIu64,
                             location->file->path, target->name, shape_text(stored).text, d,
                             target->shape[d], start[d], step);
    }
    return tensor_check_target(target, err);
}

/* Lays out a slice that is in bounds and not empty, so that no product overflows. */
static ckpt_status lay_out(struct slice *slice, const struct location *location,
                           const uint64_t *start, const uint64_t *steps, ckpt_error *err)
{
    const ckpt_tensor *target = slice->target;
    /* All in bits, until they are known to be whole bytes. */
    uint64_t stride = ckpt_dtype_bits(target->dtype);
    uint64_t run = stride;
    uint64_t first = 0;
    uint64_t stray_bits = 0;
    slice->rank = target->rank;
    for (uint32_t d = target->rank; d-- > 0;) {
        uint64_t jump = steps && target->shape[d] > 1 ? steps[d] * stride : stride;
        if (slice->rank == d + 1 && (jump == run || target->shape[d] == 1)) {
            run *= target->shape[d];
            slice->rank = d;
        } else if (target->shape[d] > 1) {
            stray_bits |= jump % 8;
        }
        slice->jumps[d] = jump / 8;
        first += start[d] * stride;
        stride *= location->tensor->shape[d];
    }
    if (stray_bits || first % 8 || run % 8)
        return error_set(err, CKPT_INVALID,
                         "%s: a slice of the %s tensor \"%s\" must fall on whole bytes",
                         location->file->path, ckpt_dtype_name(target->dtype), target->name);
    slice->first = first / 8;
    slice->run = run / 8;
    return CKPT_OK;
}

/* Where in the tensor the target's byte at `position` is, and how many follow it in its run. */
static uint64_t locate(const struct slice *slice, uint64_t position, uint64_t *rest)
{
    uint64_t offset = slice->first + position % slice->run;
    uint64_t index = position / slice->run;
    for (uint32_t d = slice->rank; d-- > 0;) {
        offset += index % slice->target->shape[d] * slice->jumps[d];
        index /= slice->target->shape[d];
    }
    *rest = slice->run - position % slice->run;
    return offset;
}

/* Takes in runs while they fit in `room` and are too close for a page to be skipped. */
static struct window next_window(const struct slice *slice, uint64_t done, size_t room)
{
    uint64_t rest = 0;
    struct window window = {.begin = locate(slice, done, &rest)};
    while (done + window.length < slice->target->bytes) {
        uint64_t at = locate(slice, done + window.length, &rest) - window.begin;
        if (at >= room || at - window.span >= OS_BLOCK)
            break;
        size_t length = min_u64(rest, room - at);
        window.span = at + length;
        window.length += length;
    }
    return window;
}

static ckpt_status read_window(const struct slice *slice, uint64_t done, struct window window,
                               char *buffer, ckpt_error *err)
{
    if (window.span == window.length && tensor_is_plain(slice->target))
        return by_tensor_peek(slice->location, window.begin, (char *)slice->target->data + done,
                              window.span, err);
    TRY(by_tensor_peek(slice->location, window.begin, buffer, window.span, err));
    for (size_t packed = 0; packed < window.length;) {
        uint64_t rest = 0;
        uint64_t at = locate(slice, done + packed, &rest) - window.begin;
        size_t length = min_u64(rest, window.length - packed);
        memmove(buffer + packed, buffer + at, length);
        packed += length;
    }
    return tensor_put(slice->target, done, buffer, window.length, err);
}

static ckpt_status read_runs(const struct slice *slice, struct io *io, ckpt_error *err)
{
    const ckpt_tensor *target = slice->target;
    uint64_t rest = 0;
    uint64_t span = locate(slice, target->bytes - 1, &rest) + 1 - slice->first;
    size_t room = min_u64(span, dtype_round_down(target->dtype, PIPELINE_STRIDE));
    char *buffer = mem_alloc(room);
    ckpt_status status = buffer ? CKPT_OK : error_no_memory(err);
    for (uint64_t done = 0; status == CKPT_OK && done < target->bytes;) {
        struct window window = next_window(slice, done, room);
        status = read_window(slice, done, window, buffer, err);
        if (status == CKPT_OK)
            status = io_advance(io, window.length, err);
        done += window.length;
    }
    mem_free(buffer);
    return status;
}

/* Checks, once for each reader, the parts that lie between the slice's first and last indices. */
static ckpt_status verify_parts(const struct slice *slice, const uint64_t *start,
                                const uint64_t *steps, struct io *io, ckpt_error *err)
{
    const struct location *location = slice->location;
    uint64_t reach[TENSOR_MAX_RANK];
    struct box bounds = {.start = start, .shape = reach, .rank = slice->target->rank};
    for (uint32_t d = 0; d < bounds.rank; d++)
        reach[d] = (slice->target->shape[d] - 1) * (steps ? steps[d] : 1) + 1;

    struct tile_read *reads = NULL;
    size_t count = 0;
    for (const struct part *part = location->parts; part < location->parts + location->part_count;
         part++) {
        struct tile *tile = part->tile;
        if (!tile->file->header.checksummed || atomic_load(&tile->verified) ||
            !box_overlaps(&part->box, &bounds))
            continue;
        if (!reads && !(reads = mem_zeroed(location->part_count, sizeof *reads)))
            return error_no_memory(err);
        reads[count++].tile = tile;
        io_expect(io, tile->tensor->bytes);
    }
    ckpt_status status = count ? by_file_read(reads, count, true, io, err) : CKPT_OK;
    mem_free(reads);
    return status;
}

ckpt_status ckpt_reader_read_slice(const ckpt_reader *reader, const ckpt_tensor *target,
                                   const uint64_t *start, const uint64_t *step, ckpt_error *err)
{
    REQUIRE(reader);
    REQUIRE(target);
    ckpt_tensor ours;
    TRY(tensor_import(&ours, target, err));
    if (ours.rank)
        REQUIRE(start);
    const struct location *location = catalog_find(reader, ours.name);
    if (!location)
        return error_set(err, CKPT_NOT_FOUND, "%s has no tensor \"%s\"", reader->path, ours.name);
    TRY(check_slice(location, &ours, start, step, err));
    if (ours.bytes == 0)
        return CKPT_OK;

    struct slice slice = {.target = &ours, .location = location};
    TRY(lay_out(&slice, location, start, step, err));
    struct io io = io_start(&reader->options);
    bool verify = catalog_verifies(&io.options);
    io_expect(&io, ours.bytes);
    if (ours.bytes == location->tensor->bytes) {
        ours.whole_shape = NULL; /* `start` alone says where a slice lies */
        return route_read(&(struct read_request){location->stored, &ours}, 1, verify, &io, err);
    }
    if (verify)
        TRY(verify_parts(&slice, start, step, &io, err));
    return read_runs(&slice, &io, err);
}
