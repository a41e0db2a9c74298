/*
 * Choosing each target's route. Memory takes bytes in any order, so it is filled as the files are
 * read from front to back (by_file.c). A callback needs long ranges at rising offsets: unless it is
 * exactly one part, it is filled in its own order (by_tensor.c).
 */
#include "read/route.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "io/pipeline.h"
#include "io/watch.h"
#include "read/by_file.h"
#include "read/by_tensor.h"
#include "read/catalog.h"
#include "store/objects.h"
#include "tensor/transfer.h"

/* A range of a target that is read by tensor. */
struct target_range {
    const ckpt_tensor *target;
    struct box_read box_read; /* the range at offset 0 owns `running_crcs` */
    uint64_t offset;
    size_t length;
};

struct routes {
    struct tile_read *reads;
    size_t read_count, read_capacity;
    struct target_range *ranges;
    size_t range_count, range_capacity;
    struct devices devices; /* of the ranges */
};

static struct box requested_box(const struct read_request *request)
{
    return box_of(request->target ? request->target : request->location->tensor);
}

static bool goes_by_tensor(const struct read_request *request)
{
    if (!request->target || request->target->data)
        return false;
    struct box box = requested_box(request);
    for (size_t i = 0; i < request->location->part_count; i++)
        if (box_equal(&request->location->parts[i].box, &box))
            return false;
    return request->target->bytes > 0;
}

static int by_location(const void *a, const void *b)
{
    const struct location *left = ((const struct read_request *)a)->location;
    const struct location *right = ((const struct read_request *)b)->location;
    return (left > right) - (left < right);
}

/* Whether a request from `first` on, and before `request`, reads `part` by file. */
static bool is_already_read(const struct read_request *first, const struct read_request *request,
                            const struct part *part)
{
    for (; first < request; first++) {
        struct box box = requested_box(first);
        if (box_overlaps(&part->box, &box) && !goes_by_tensor(first))
            return true;
    }
    return false;
}

uint64_t route_sort(struct read_request *requests, size_t count)
{
    qsort(requests, count, sizeof *requests, by_location);
    uint64_t bytes = 0;
    for (const struct read_request *request = requests, *first = requests;
         request < requests + count; request++) {
        if (first->location != request->location)
            first = request;
        struct box box = requested_box(request);
        bool by_tensor = goes_by_tensor(request);
        for (size_t i = 0; i < request->location->part_count; i++) {
            const struct part *part = &request->location->parts[i];
            if (box_overlaps(&part->box, &box) &&
                (by_tensor || !is_already_read(first, request, part)))
                bytes += part->tile->tensor->bytes;
        }
    }
    return bytes;
}

static ckpt_status add_tile_reads(struct routes *routes, const struct read_request *request,
                                  ckpt_error *err)
{
    struct box box = requested_box(request);
    TRY(catalog_check_opened(request->location, &box, err));
    for (size_t i = 0; i < request->location->part_count; i++) {
        const struct part *part = &request->location->parts[i];
        if (!box_overlaps(&part->box, &box))
            continue;
        TRY(MEM_RESERVE(routes->reads, routes->read_capacity, routes->read_count + 1, err));
        routes->reads[routes->read_count++] =
            (struct tile_read){.tile = part->tile, .box = &part->box, .target = request->target};
    }
    return CKPT_OK;
}

static ckpt_status add_ranges(struct routes *routes, const struct read_request *request,
                              bool verify, int32_t io_mode, ckpt_error *err)
{
    const ckpt_tensor *target = request->target;
    size_t most = dtype_round_down(target->dtype, PIPELINE_CHUNK);
    TRY(MEM_RESERVE(routes->ranges, routes->range_capacity,
                    routes->range_count + target->bytes / most + 1, err));
    struct box_read box_read = {.location = request->location,
                                .box = box_of(target),
                                .direct = by_tensor_should_be_direct(request->location, io_mode)};
    if (verify && !(box_read.running_crcs =
                        mem_zeroed(request->location->part_count, sizeof *box_read.running_crcs)))
        return error_no_memory(err);
    uint64_t offset = 0;
    do {
        size_t length = min_u64(most, target->bytes - offset);
        routes->ranges[routes->range_count++] =
            (struct target_range){target, box_read, offset, length};
        offset += length;
    } while (offset < target->bytes);
    return CKPT_OK;
}

static ckpt_status fetch_range(void *ranges, size_t index, void *buffer, ckpt_error *err)
{
    const struct target_range *range = (const struct target_range *)ranges + index;
    return by_tensor_fetch(&range->box_read, range->offset, buffer, range->length, err);
}

static ckpt_status put_range(void *ranges, size_t index, void *buffer, ckpt_error *err)
{
    const struct target_range *range = (const struct target_range *)ranges + index;
    if (tensor_is_serial(range->target))
        return tensor_enqueue_put(range->target, range->offset, buffer, range->length, err);
    return tensor_put(range->target, range->offset, buffer, range->length, err);
}

static uint64_t range_bytes(void *ranges, size_t index)
{
    const struct target_range *range = (const struct target_range *)ranges + index;
    return by_tensor_bytes(&range->box_read, range->offset, range->length);
}

static enum pipeline_serial range_order(void *ranges, size_t index)
{
    const struct target_range *range = (const struct target_range *)ranges + index;
    return tensor_is_serial(range->target) ? PIPELINE_SERIAL_DRAIN : PIPELINE_ANY_THREAD;
}

static ckpt_status read_both_ways(struct routes *routes, const struct read_request *requests,
                                  size_t count, bool verify, struct io *io, ckpt_error *err)
{
    for (const struct read_request *request = requests; request < requests + count; request++)
        TRY(goes_by_tensor(request) ? add_ranges(routes, request, verify, io->options.io_mode, err)
                                    : add_tile_reads(routes, request, err));
    if (routes->read_count)
        TRY(by_file_read(routes->reads, routes->read_count, verify, io, err));
    bool sequential = false;
    for (size_t i = 0; i < routes->range_count; i++) {
        TRY(devices_add(&routes->devices, routes->ranges[i].target, err));
        sequential |= location_is_sequential(routes->ranges[i].box_read.location);
    }
    struct pipeline pipeline = {.chunks = routes->range_count,
                                .context = routes->ranges,
                                .fill = fetch_range,
                                .drain = put_range,
                                .bytes = range_bytes,
                                .serial = range_order,
                                .devices = &routes->devices,
                                .one_thread = sequential};
    return pipeline_run(&pipeline, io, err);
}

ckpt_status route_read(const struct read_request *requests, size_t count, bool verify,
                       struct io *io, ckpt_error *err)
{
    struct routes routes = {0};
    uint32_t threads = io->options.threads;
    if (count && requests->location->part_count &&
        stored_is_object(requests->location->parts->tile->file))
        io->options.threads = objects_threads(threads);
    struct watch watch;
    watch_begin_io(&watch, io);
    ckpt_status status = read_both_ways(&routes, requests, count, verify, io, err);
    watch_end(&watch);
    io->options.threads = threads;
    for (size_t i = 0; i < routes.range_count; i++)
        if (routes.ranges[i].offset == 0)
            mem_free(routes.ranges[i].box_read.running_crcs);
    mem_free(routes.ranges);
    mem_free(routes.reads);
    devices_clear(&routes.devices);
    return status;
}
