/* The memory that a run copies tensors into, and hands on from one background save to the next. */
#include "run/snapshot_buffer.h"

#include "base/alloc.h"
#include "os/file.h"
#include "os/process.h"
#include "tensor/devices.h"

#define SMALLEST_DEVICE_BLOCK ((size_t)1 << 20)

struct snapshot_block {
    char *bytes;
    size_t size, used;
};

/* A forked child can neither reach pinned memory nor call the driver that it came from. */
static bool is_lost_to_fork(const struct snapshot_buffer *buffer)
{
    return buffer->device.allocate && buffer->process != os_process_id();
}

void snapshot_buffer_clear(struct snapshot_buffer *buffer)
{
    for (size_t i = 0; i < buffer->count; i++) {
        const struct snapshot_block *block = &buffer->blocks[i];
        if (!buffer->device.allocate)
            os_unmap(block->bytes, block->size);
        else if (!is_lost_to_fork(buffer))
            buffer->device.release(buffer->device.context, block->bytes, block->size);
    }
    mem_free(buffer->blocks);
    *buffer = (struct snapshot_buffer){0};
}

static bool take_room(struct snapshot_buffer *buffer, struct snapshot_room *room)
{
    for (size_t i = 0; i < buffer->count; i++) {
        struct snapshot_block *block = &buffer->blocks[i];
        if (room->size > block->size - block->used)
            continue;
        room->at = block->bytes + block->used;
        block->used += room->size;
        return true;
    }
    return false;
}

static bool reuse(struct snapshot_buffer *buffer, const ckpt_device *device,
                  struct snapshot_room *rooms, size_t count)
{
    bool suits = !device || (device->allocate == buffer->device.allocate &&
                             device->context == buffer->device.context);
    if (!suits || is_lost_to_fork(buffer))
        return false;
    for (size_t i = 0; i < buffer->count; i++)
        buffer->blocks[i].used = 0;
    for (size_t i = 0; i < count; i++)
        if (!take_room(buffer, &rooms[i]))
            return false;
    return true;
}

/*
 * Allocators of pinned memory, such as torch's, round up to a power of two, so one block could take
 * twice the state's size. Each is instead the largest power that the rest will fill.
 */
static size_t device_block_size(size_t least, size_t rest)
{
    size_t size = SMALLEST_DEVICE_BLOCK;
    while (size < least || size <= rest / 2)
        size *= 2;
    return size;
}

/* `rest` is what the rooms without a place need in all, and `least` what the first of them does. */
static ckpt_status add_block(struct snapshot_buffer *buffer, size_t least, size_t rest,
                             ckpt_error *err)
{
    TRY(MEM_RESERVE(buffer->blocks, buffer->capacity, buffer->count + 1, err));
    void *bytes;
    size_t size = rest + rest / 64; /* so that a state that grows a little keeps its pages */
    if (buffer->device.allocate) {
        size = device_block_size(least, rest);
        TRY(device_allocate(&buffer->device, size, &bytes, err));
    } else {
        TRY(os_map_memory(size, &bytes, err));
        os_hide_from_forks(bytes, size);
    }
    buffer->blocks[buffer->count++] = (struct snapshot_block){.bytes = bytes, .size = size};
    return CKPT_OK;
}

ckpt_status snapshot_buffer_place(struct snapshot_buffer *buffer, const ckpt_device *device,
                                  struct snapshot_room *rooms, size_t count, ckpt_error *err)
{
    if (reuse(buffer, device, rooms, count))
        return CKPT_OK;
    snapshot_buffer_clear(buffer);
    if (device)
        *buffer = (struct snapshot_buffer){.device = *device, .process = os_process_id()};
    size_t rest = 0;
    for (size_t i = 0; i < count; i++)
        rest += rooms[i].size;
    for (size_t i = 0; i < count; rest -= rooms[i++].size)
        while (!take_room(buffer, &rooms[i]))
            TRY(add_block(buffer, rooms[i].size, rest, err));
    return CKPT_OK;
}
