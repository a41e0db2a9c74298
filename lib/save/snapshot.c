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

/* A tensor of the snapshot whose bytes will be `at` this offset in the buffer. */
struct buffered_tensor {
    ckpt_tensor *tensor;
    size_t at;
};

/* A range of one of the caller's tensors, which lies `at` this offset in the buffer. */
struct copy_range {
    const ckpt_tensor *from;
    uint64_t offset;
    size_t length;
    size_t at;
};

struct snapshot_copy {
    struct snapshot *snapshot;
    int64_t step;
    bool borrow;
    uint32_t rank;
    bool per_rank; /* of the item in hand */
    struct buffered_tensor *buffered;
    size_t buffered_count, buffered_capacity;
    struct copy_range *pieces;
    size_t piece_count, piece_capacity;
    size_t size;    /* of the buffer that it needs */
    uint64_t bytes; /* of the pieces */
    char *buffer;
};

/* Gives `from` the next place in the buffer. */
static ckpt_status add_pieces(struct snapshot_copy *copy, const ckpt_tensor *from, ckpt_error *err)
{
    if (from->bytes > SIZE_MAX / 2 || copy->size > SIZE_MAX / 2 - from->bytes)
        return error_no_memory(err);
    size_t most = dtype_round_down(from->dtype, PIPELINE_CHUNK);
    TRY(MEM_RESERVE(copy->pieces, copy->piece_capacity, copy->piece_count + from->bytes / most + 1,
                    err));
    for (uint64_t offset = 0; offset < from->bytes; offset += most)
        copy->pieces[copy->piece_count++] = (struct copy_range){
            from, offset, min_u64(most, from->bytes - offset), copy->size + offset};
    copy->bytes += from->bytes;
    copy->size += round_up(from->bytes, ALIGNMENT);
    return CKPT_OK;
}

static bool can_be_borrowed(const ckpt_tensor *tensor)
{
    return !(tensor->flags & (CKPT_TENSOR_OWNED | CKPT_TENSOR_VOLATILE)) &&
           !tensor_is_serial(tensor);
}

/* What another rank saves is described in the snapshot, but never read. */
static bool is_ours_to_save(const struct snapshot_copy *copy, const ckpt_tensor *tensor)
{
    if (tensor_is_block(tensor))
        return !(tensor->flags & CKPT_TENSOR_REPLICA);
    return copy->rank == 0 || copy->per_rank;
}

/*
 * Tied tensors share one copy, and so stay tied. `offsets` is scratch, with an element for each
 * tensor.
 */
static ckpt_status plan_copies(struct snapshot_copy *copy, const ckpt_dict *from, ckpt_dict *to,
                               const size_t *tied_to, size_t *offsets, ckpt_error *err)
{
    const size_t borrowed = SIZE_MAX;
    size_t count = ckpt_dict_count(from);
    for (size_t i = 0; i < count; i++)
        offsets[i] = borrowed;
    for (size_t i = 0; i < count; i++) {
        const ckpt_tensor *tensor = ckpt_dict_at(from, i);
        if (offsets[tied_to[i]] != borrowed || !is_ours_to_save(copy, tensor) ||
            (copy->borrow && can_be_borrowed(tensor)))
            continue;
        offsets[tied_to[i]] = copy->size;
        TRY(add_pieces(copy, tensor, err));
    }
    TRY(MEM_RESERVE(copy->buffered, copy->buffered_capacity, copy->buffered_count + count, err));
    for (size_t i = 0; i < count; i++) {
        if (offsets[tied_to[i]] != borrowed)
            copy->buffered[copy->buffered_count++] =
                (struct buffered_tensor){&dict_tensors(to)[i], offsets[tied_to[i]]};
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
    const struct copy_range *piece = &copy->pieces[chunk];
    char *to = copy->buffer + piece->at;
    if (!tensor_is_plain(piece->from))
        return tensor_get(piece->from, piece->offset, to, piece->length, err);
    uncached_copy(to, (const char *)piece->from->data + piece->offset, piece->length);
    return CKPT_OK;
}

static uint64_t piece_bytes(void *context, size_t chunk)
{
    const struct snapshot_copy *copy = context;
    return copy->pieces[chunk].length;
}

static enum pipeline_serial piece_serial(void *context, size_t chunk)
{
    const struct snapshot_copy *copy = context;
    return tensor_is_serial(copy->pieces[chunk].from) ? PIPELINE_SERIAL_FILL : PIPELINE_ANY_THREAD;
}

static ckpt_status fill(struct snapshot_copy *copy, const ckpt_run *run,
                        struct snapshot_buffer *buffer, ckpt_error *err)
{
    TRY(snapshot_buffer_reserve(buffer, copy->size, err));
    copy->buffer = buffer->bytes;
    for (size_t i = 0; i < copy->buffered_count; i++) {
        ckpt_tensor *tensor = copy->buffered[i].tensor;
        tensor->data = copy->buffer + copy->buffered[i].at;
        tensor->strides = NULL;
        tensor->source = tensor->sink = NULL;
    }
    struct io io = io_start(&run->options);
    if (copy->bytes <= PIPELINE_CHUNK) /* starting threads would take longer than the copy */
        io.options.threads = 1;
    io_expect(&io, copy->bytes);
    struct pipeline pipeline = {.chunks = copy->piece_count,
                                .context = copy,
                                .fill = copy_piece,
                                .bytes = piece_bytes,
                                .serial = piece_serial,
                                .cpu_bound = true};
    return pipeline_run(&pipeline, &io, err);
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
    mem_free(copy.pieces);
    return status;
}
