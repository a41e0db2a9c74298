/* A copy of a state that no longer depends on the caller's. */
#include "save/snapshot.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "base/uncached.h"
#include "io/pipeline.h"
#include "os/file.h"
#include "save/stage.h"
#include "state/metrics.h"
#include "tensor/block.h"
#include "tensor/dict.h"
#include "tensor/dtype.h"
#include "tensor/transfer.h"

#define ALIGNMENT 64

/* A tensor of the snapshot whose bytes will be in this room of the buffer. */
struct buffered_tensor {
    ckpt_tensor *tensor;
    size_t room;
};

/* A range of one of the caller's tensors, and the room that all of that tensor goes to. */
struct copy_range {
    const ckpt_tensor *from;
    uint64_t offset;
    size_t length;
    size_t room;
};

struct copy_ranges {
    struct copy_range *at;
    size_t count, capacity;
    uint64_t bytes;
};

struct snapshot_copy {
    struct snapshot *snapshot;
    int64_t step;
    bool borrow;
    uint32_t rank;
    bool per_rank; /* of the item in hand */
    struct buffered_tensor *buffered;
    size_t buffered_count, buffered_capacity;
    struct snapshot_room *rooms;
    size_t room_count, room_capacity;
    size_t size;                 /* of the rooms */
    struct copy_ranges on_host;  /* copied by the CPU, */
    struct copy_ranges awaited;  /* by a device before the call returns, */
    struct copy_ranges enqueued; /* and by a device after it */
    struct devices devices;
};

static struct copy_ranges *ranges_for(struct snapshot_copy *copy, const ckpt_tensor *from,
                                      bool may_wait)
{
    if (!from->device || !from->device->wait)
        return &copy->on_host;
    return may_wait ? &copy->enqueued : &copy->awaited;
}

/* Gives `from` the next room in the buffer. With `may_wait`, it can be read after the call. */
static ckpt_status add_room(struct snapshot_copy *copy, const ckpt_tensor *from, bool may_wait,
                            ckpt_error *err)
{
    if (from->bytes > SIZE_MAX / 4 || copy->size > SIZE_MAX / 4 - from->bytes)
        return error_no_memory(err);
    struct copy_ranges *ranges = ranges_for(copy, from, may_wait);
    size_t most = from->device ? SIZE_MAX / 2 : dtype_round_down(from->dtype, PIPELINE_CHUNK);
    TRY(devices_add(&copy->devices, from, err));
    TRY(MEM_RESERVE(copy->rooms, copy->room_capacity, copy->room_count + 1, err));
    TRY(MEM_RESERVE(ranges->at, ranges->capacity, ranges->count + from->bytes / most + 1, err));
    for (uint64_t offset = 0; offset < from->bytes; offset += most)
        ranges->at[ranges->count++] = (struct copy_range){
            from, offset, min_u64(most, from->bytes - offset), copy->room_count};
    ranges->bytes += from->bytes;
    size_t size = round_up(from->bytes, ALIGNMENT);
    copy->rooms[copy->room_count++] = (struct snapshot_room){.size = size};
    copy->size += size;
    return CKPT_OK;
}

static bool can_be_borrowed(const ckpt_tensor *tensor)
{
    return !(tensor->flags & CKPT_TENSOR_OWNED) && !tensor_is_serial(tensor);
}

/* What another rank saves is described in the snapshot, but never read. */
static bool is_ours_to_save(const struct snapshot_copy *copy, const ckpt_tensor *tensor)
{
    if (tensor_is_block(tensor))
        return !(tensor->flags & CKPT_TENSOR_REPLICA);
    return copy->rank == 0 || copy->per_rank;
}

#define NO_ROOM SIZE_MAX

/* Gives rooms to the tensors that are copied: in the first pass to those that cannot wait. */
static ckpt_status add_rooms(struct snapshot_copy *copy, const ckpt_dict *from,
                             const size_t *tied_to, size_t *rooms, bool may_wait, ckpt_error *err)
{
    for (size_t i = 0; i < ckpt_dict_count(from); i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(from, i);
        bool stays = copy->borrow && !(tensor->flags & CKPT_TENSOR_VOLATILE);
        if (rooms[tied_to[i]] != NO_ROOM || !is_ours_to_save(copy, tensor) || stays != may_wait ||
            (stays && can_be_borrowed(tensor)))
            continue;
        rooms[tied_to[i]] = copy->room_count;
        TRY(add_room(copy, tensor, may_wait, err));
    }
    return CKPT_OK;
}

/*
 * Tied tensors share one copy, and so stay tied. `rooms` is scratch, with an element for each
 * tensor.
 */
static ckpt_status plan_copies(struct snapshot_copy *copy, const ckpt_dict *from, ckpt_dict *to,
                               const size_t *tied_to, size_t *rooms, ckpt_error *err)
{
    size_t count = ckpt_dict_count(from);
    for (size_t i = 0; i < count; i++)
        rooms[i] = NO_ROOM;
    TRY(add_rooms(copy, from, tied_to, rooms, false, err));
    TRY(add_rooms(copy, from, tied_to, rooms, true, err));
    TRY(MEM_RESERVE(copy->buffered, copy->buffered_capacity, copy->buffered_count + count, err));
    for (size_t i = 0; i < count; i++) {
        if (rooms[tied_to[i]] != NO_ROOM)
            copy->buffered[copy->buffered_count++] =
                (struct buffered_tensor){&dict_tensors(to)[i], rooms[tied_to[i]]};
        else if (ckpt_dict_at(from, i)->bytes && is_ours_to_save(copy, ckpt_dict_at(from, i)))
            copy->snapshot->borrows = true;
    }
    return CKPT_OK;
}

static ckpt_status describe_dict(struct snapshot_copy *copy, const ckpt_dict *from, ckpt_dict *to,
                                 ckpt_error *err)
{
    size_t count = ckpt_dict_count(from);
    if (copy->borrow) /* a loaded dict holds the memory of its tensors */
        TRY(dict_keep_alive(to, from, err));
    TRY(dict_copy_metadata(to, from, err));
    TRY(dict_reserve(to, count, err));
    for (size_t i = 0; i < count; i++) {
        if (is_ours_to_save(copy, ckpt_dict_at(from, i)))
            TRY(tensor_check_source(ckpt_dict_at(from, i), err));
        TRY(dict_append(to, ckpt_dict_at(from, i), err));
    }
    size_t *tied_to = mem_zeroed(count, 2 * sizeof *tied_to);
    ckpt_status status = tied_to ? dict_find_tied(from, tied_to, err) : error_no_memory(err);
    if (status == CKPT_OK)
        status = plan_copies(copy, from, to, tied_to, tied_to + count, err);
    mem_free(tied_to);
    return status;
}

static ckpt_status describe_item(struct snapshot_copy *copy, const struct state_item *item,
                                 ckpt_error *err)
{
    copy->per_rank = item->flags & CKPT_ITEM_PER_RANK;
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_status status = dict ? describe_dict(copy, item->dict, dict, err) : error_no_memory(err);
    if (status == CKPT_OK)
        status = ckpt_state_add(copy->snapshot->state, item->name, dict, item->flags, err);
    ckpt_dict_free(dict);
    return status == CKPT_OK ? status : error_prepend(err, status, "item \"%s\": ", item->name);
}

static ckpt_status keep_file(void *context, const struct state_file *file, ckpt_error *err)
{
    ckpt_state *state = context;
    TRY(MEM_RESERVE(state->files, state->file_capacity, state->file_count + 1, err));
    struct state_file *kept = &state->files[state->file_count++];
    *kept = (struct state_file){
        .name = mem_string(file->name), .length = file->length, .role = file->role};
    if (!kept->name)
        return error_no_memory(err);
    if (!file->path) {
        kept->bytes = mem_copy(file->bytes, file->length);
        return kept->bytes ? CKPT_OK : error_no_memory(err);
    }
    char *bytes = NULL;
    TRY(os_read_whole(file->path, SIZE_MAX / 2, &bytes, &kept->length, err));
    kept->bytes = bytes;
    return CKPT_OK;
}

/* Builds the whole snapshot but for the bytes of its tensors. */
static ckpt_status describe(struct snapshot_copy *copy, const ckpt_run *run, const ckpt_state *from,
                            ckpt_error *err)
{
    ckpt_state *to = copy->snapshot->state;
    for (size_t i = 0; i < from->metric_count; i++)
        if (metric_is_for(&from->metrics[i], copy->step, run->last_step))
            TRY(ckpt_state_set_metric(to, from->metrics[i].name, from->metrics[i].value, err));
    TRY(metadata_copy(&to->metadata, &from->metadata, err));
    for (size_t i = 0; i < from->item_count; i++)
        TRY(describe_item(copy, &from->items[i], err));
    return copy->rank == 0 ? stage_each_file(run->path, from, keep_file, to, err) : CKPT_OK;
}

static ckpt_status copy_piece(void *context, size_t chunk, void *unused, ckpt_error *err)
{
    (void)unused;
    const struct snapshot_copy *copy = context;
    const struct copy_range *piece = &copy->on_host.at[chunk];
    char *to = copy->rooms[piece->room].at + piece->offset;
    if (!tensor_is_plain(piece->from))
        return tensor_get(piece->from, piece->offset, to, piece->length, err);
    uncached_copy(to, (const char *)piece->from->data + piece->offset, piece->length);
    return CKPT_OK;
}

static uint64_t piece_bytes(void *context, size_t chunk)
{
    const struct snapshot_copy *copy = context;
    return copy->on_host.at[chunk].length;
}

static enum pipeline_serial piece_serial(void *context, size_t chunk)
{
    const struct snapshot_copy *copy = context;
    return tensor_is_serial(copy->on_host.at[chunk].from) ? PIPELINE_SERIAL_FILL
                                                          : PIPELINE_ANY_THREAD;
}

static ckpt_status copy_on_host(struct snapshot_copy *copy, struct io *io, ckpt_error *err)
{
    if (copy->on_host.bytes <= PIPELINE_CHUNK) /* starting threads would take longer */
        io->options.threads = 1;
    struct pipeline pipeline = {.chunks = copy->on_host.count,
                                .context = copy,
                                .fill = copy_piece,
                                .bytes = piece_bytes,
                                .serial = piece_serial,
                                .cpu_bound = true};
    return pipeline_run(&pipeline, io, err);
}

static ckpt_status enqueue(const struct snapshot_copy *copy, const struct copy_ranges *ranges,
                           ckpt_error *err)
{
    for (size_t i = 0; i < ranges->count; i++) {
        const struct copy_range *whole = &ranges->at[i];
        TRY(tensor_enqueue_get(whole->from, 0, copy->rooms[whole->room].at, whole->length, err));
    }
    return CKPT_OK;
}

/* The devices copy while the CPU does. */
static ckpt_status copy_at_once(struct snapshot_copy *copy, const ckpt_run *run, ckpt_error *err)
{
    struct io io = io_start(&run->options);
    io_expect(&io, copy->on_host.bytes + copy->awaited.bytes);
    if (!copy->awaited.count)
        return copy_on_host(copy, &io, err);
    ckpt_status status = enqueue(copy, &copy->awaited, err);
    if (status == CKPT_OK)
        status = copy_on_host(copy, &io, err);
    TRY(devices_wait(&copy->devices, status, err));
    return io_advance(&io, copy->awaited.bytes, err);
}

static ckpt_status fill(struct snapshot_copy *copy, const ckpt_run *run,
                        struct snapshot_buffer *buffer, ckpt_error *err)
{
    TRY(snapshot_buffer_place(buffer, devices_allocator(&copy->devices), copy->rooms,
                              copy->room_count, err));
    for (size_t i = 0; i < copy->buffered_count; i++) {
        ckpt_tensor *tensor = copy->buffered[i].tensor;
        tensor->data = copy->rooms[copy->buffered[i].room].at;
        tensor->strides = NULL;
        tensor->source = tensor->sink = NULL;
        tensor->device = NULL;
    }
    TRY(copy_at_once(copy, run, err));
    if (!copy->enqueued.count)
        return CKPT_OK;
    copy->snapshot->pending = copy->devices;
    copy->devices = (struct devices){0};
    return enqueue(copy, &copy->enqueued, err);
}

ckpt_status snapshot_take(struct snapshot *snapshot, const ckpt_run *run, int64_t step,
                          const ckpt_state *state, bool borrow, struct snapshot_buffer *buffer,
                          ckpt_error *err)
{
    *snapshot = (struct snapshot){.state = ckpt_state_new()};
    struct snapshot_copy copy = {
        .snapshot = snapshot, .step = step, .borrow = borrow, .rank = run->group.rank};
    ckpt_status status = snapshot->state ? describe(&copy, run, state, err) : error_no_memory(err);
    if (status == CKPT_OK)
        status = fill(&copy, run, buffer, err);
    mem_free(copy.buffered);
    mem_free(copy.rooms);
    mem_free(copy.on_host.at);
    mem_free(copy.awaited.at);
    mem_free(copy.enqueued.at);
    devices_clear(&copy.devices);
    return status;
}
