/*
 * Choosing each target's route. Memory takes bytes in any order, so it is filled as the files are
 * read from front to back. A callback wants long ranges at rising offsets: unless it is exactly one
 * part, its bytes are woven together in its own order.
 */
#include "read/route.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "io/pipeline.h"
#include "read/by_file.h"
#include "read/by_tensor.h"
#include "read/catalog.h"
#include "tensor/transfer.h"

/* A range of a target that is woven. */
struct strip {
    const ckpt_tensor *target;
    struct box_read weave; /* the strip at offset 0 owns the tallies */
    uint64_t offset;
    size_t length;
};

struct routes {
    struct tile_read *takes;
    size_t take_count, take_capacity;
    struct strip *strips;
    size_t strip_count, strip_capacity;
};

static struct box wanted_box(const struct read_request *request)
{
    return box_of(request->target ? request->target : request->location->tensor);
}

static bool is_woven(const struct read_request *request)
{
    if (!request->target || request->target->data)
        return false;
    struct box box = wanted_box(request);
    for (size_t i = 0; i < request->location->part_count; i++)
        if (box_equal(&request->location->parts[i].box, &box))
            return false;
    return request->target->bytes > 0;
}

static int by_place(const void *a, const void *b)
{
    const struct location *left = ((const struct read_request *)a)->location;
    const struct location *right = ((const struct read_request *)b)->location;
    return (left > right) - (left < right);
}

/* Whether a want from `first` on, and before `request`, has a take of `part`. */
static bool is_taken(const struct read_request *first, const struct read_request *request,
                     const struct part *part)
{
    for (; first < request; first++) {
        struct box box = wanted_box(first);
        if (box_overlaps(&part->box, &box) && !is_woven(first))
            return true;
    }
    return false;
}

uint64_t route_sort(struct read_request *requests, size_t count)
{
    qsort(requests, count, sizeof *requests, by_place);
    uint64_t bytes = 0;
    for (const struct read_request *request = requests, *first = requests;
         request < requests + count; request++) {
        if (first->location != request->location)
            first = request;
        struct box box = wanted_box(request);
        bool woven = is_woven(request);
        for (size_t i = 0; i < request->location->part_count; i++) {
            const struct part *part = &request->location->parts[i];
            if (box_overlaps(&part->box, &box) && (woven || !is_taken(first, request, part)))
                bytes += part->tile->tensor->bytes;
        }
    }
    return bytes;
}

static ckpt_status add_takes(struct routes *routes, const struct read_request *request,
                             ckpt_error *err)
{
    struct box box = wanted_box(request);
    TRY(catalog_check_opened(request->location, &box, err));
    for (size_t i = 0; i < request->location->part_count; i++) {
        const struct part *part = &request->location->parts[i];
        if (!box_overlaps(&part->box, &box))
            continue;
        TRY(MEM_RESERVE(routes->takes, routes->take_capacity, routes->take_count + 1, err));
        routes->takes[routes->take_count++] =
            (struct tile_read){.tile = part->tile, .box = &part->box, .target = request->target};
    }
    return CKPT_OK;
}

static ckpt_status add_strips(struct routes *routes, const struct read_request *request,
                              bool verify, int32_t io_mode, ckpt_error *err)
{
    const ckpt_tensor *target = request->target;
    size_t most = dtype_round_down(target->dtype, PIPELINE_CHUNK);
    TRY(MEM_RESERVE(routes->strips, routes->strip_capacity,
                    routes->strip_count + target->bytes / most + 1, err));
    struct box_read weave = {.location = request->location,
                             .box = box_of(target),
                             .direct = by_tensor_should_be_direct(request->location, io_mode)};
    if (verify &&
        !(weave.tallies = mem_zeroed(request->location->part_count, sizeof *weave.tallies)))
        return error_no_memory(err);
    uint64_t offset = 0;
    do {
        size_t length = min_u64(most, target->bytes - offset);
        routes->strips[routes->strip_count++] = (struct strip){target, weave, offset, length};
        offset += length;
    } while (offset < target->bytes);
    return CKPT_OK;
}

static ckpt_status fetch_strip(void *strips, size_t index, void *buffer, ckpt_error *err)
{
    const struct strip *strip = (const struct strip *)strips + index;
    return by_tensor_fetch(&strip->weave, strip->offset, buffer, strip->length, err);
}

static ckpt_status put_strip(void *strips, size_t index, void *buffer, ckpt_error *err)
{
    const struct strip *strip = (const struct strip *)strips + index;
    return tensor_put(strip->target, strip->offset, buffer, strip->length, err);
}

static uint64_t strip_bytes(void *strips, size_t index)
{
    const struct strip *strip = (const struct strip *)strips + index;
    return by_tensor_bytes(&strip->weave, strip->offset, strip->length);
}

static enum pipeline_serial strip_order(void *strips, size_t index)
{
    const struct strip *strip = (const struct strip *)strips + index;
    return tensor_is_serial(strip->target) ? PIPELINE_SERIAL_DRAIN : PIPELINE_ANY_THREAD;
}

static ckpt_status serve(struct routes *routes, const struct read_request *requests, size_t count,
                         bool verify, struct io *io, ckpt_error *err)
{
    for (const struct read_request *request = requests; request < requests + count; request++)
        TRY(is_woven(request) ? add_strips(routes, request, verify, io->options.io_mode, err)
                              : add_takes(routes, request, err));
    if (routes->take_count)
        TRY(by_file_read(routes->takes, routes->take_count, verify, io, err));
    struct pipeline pipeline = {.chunks = routes->strip_count,
                                .context = routes->strips,
                                .fill = fetch_strip,
                                .drain = put_strip,
                                .bytes = strip_bytes,
                                .serial = strip_order};
    return pipeline_run(&pipeline, io, err);
}

ckpt_status route_read(const struct read_request *requests, size_t count, bool verify,
                       struct io *io, ckpt_error *err)
{
    struct routes routes = {0};
    ckpt_status status = serve(&routes, requests, count, verify, io, err);
    for (size_t i = 0; i < routes.strip_count; i++)
        if (routes.strips[i].offset == 0)
            mem_free(routes.strips[i].weave.tallies);
    mem_free(routes.strips);
    mem_free(routes.takes);
    return status;
}
