/*
 * Each range of a large transpose needs a little from all of its source, and memory is bounded. So
 * the view is cut into blocks that lie close together in the source. The first read puts each into
 * a file, in the view's order, and the view is then the join of those. That takes two passes.
 */
#include "transform/reorder.h"

#include <stdatomic.h>

#include "base/alloc.h"
#include "base/path.h"
#include "os/file.h"
#include "os/folder.h"
#include "os/monitor.h"
#include "tensor/transfer.h"
#include "transform/join.h"

/* Steps that are each done once, by whichever threads need them done. Start from {0}. */
struct shared_steps {
    size_t taken, finished;
    ckpt_error failure;
};

typedef ckpt_status shared_step(void *context, size_t index, ckpt_error *err);

struct reorder_file {
    const char *folder;
    size_t number;
    struct shared_steps opening;
    struct os_file file;
    uint64_t size;
    ckpt_tensor tensor; /* that it serves */
    _Atomic uint64_t unread;
};

/* A block of a view, and where it is kept. */
struct kept_block {
    struct view view;
    const struct os_file *file;
    uint64_t offset;
};

struct reordering {
    const struct view *view;
    struct reorder_file *file;
    struct join join;
    struct shared_steps filling;
};

/* Helps with the steps that are left, and waits for those that other threads have taken. */
static ckpt_status finish_steps(struct shared_steps *steps, size_t count, shared_step *step,
                                void *context, ckpt_error *err)
{
    os_monitor_enter();
    while (steps->failure.status == CKPT_OK && steps->finished < count) {
        if (steps->taken == count) {
            os_monitor_sleep();
            continue;
        }
        size_t index = steps->taken++;
        os_monitor_leave();
        ckpt_error failure = ERROR_INIT;
        ckpt_status status = step(context, index, &failure);
        os_monitor_enter();
        if (status != CKPT_OK && steps->failure.status == CKPT_OK)
            steps->failure = failure;
        if (++steps->finished == count || status != CKPT_OK)
            os_monitor_wake();
    }
    ckpt_status status = steps->failure.status ? error_copy(err, &steps->failure) : CKPT_OK;
    os_monitor_leave();
    return status;
}

struct reorder_file *reorder_file_new(struct arena *arena, const char *folder, size_t number)
{
    struct reorder_file file = {.folder = folder, .number = number};
    return arena_copy(arena, &file, sizeof file);
}

static ckpt_status open_file(void *context, size_t index, ckpt_error *err)
{
    (void)index;
    struct reorder_file *file = context;
    struct path path;
    TRY(path_format(&path, err, "%s/.reordering-%zu", file->folder, file->number));
    TRY(os_create(&file->file, path.text, err));
    return os_remove_file(path.text, err);
}

void reorder_file_close(struct reorder_file *file)
{
    os_close(&file->file);
}

static ckpt_status read_and_close(void *context, uint64_t offset, void *buffer, uint64_t length,
                                  ckpt_error *err)
{
    struct reorder_file *file = context;
    TRY(tensor_get(&file->tensor, offset, buffer, length, err));
    if (atomic_fetch_sub(&file->unread, length) != length || !file->file.path)
        return CKPT_OK;
    return os_close_written(&file->file, err);
}

void reorder_file_close_after(struct reorder_file *file, ckpt_tensor *tensor)
{
    file->tensor = *tensor;
    atomic_init(&file->unread, tensor->bytes);
    tensor->source = read_and_close;
    tensor->context = file;
}

static ckpt_status fill_block(void *context, size_t index, ckpt_error *err)
{
    const ckpt_tensor *tensor = &((struct reordering *)context)->join.blocks[index].tensor;
    struct kept_block *block = tensor->context;
    char *bytes = mem_alloc(tensor->bytes);
    if (!bytes)
        return error_no_memory(err);
    ckpt_status status = view_read(&block->view, 0, bytes, tensor->bytes, err);
    if (status == CKPT_OK)
        status = os_write(block->file, bytes, tensor->bytes, block->offset, err);
    mem_free(bytes);
    return status;
}

static ckpt_status read_block(void *context, uint64_t offset, void *buffer, uint64_t length,
                              ckpt_error *err)
{
    const struct kept_block *block = context;
    ckpt_status status = os_read(block->file, buffer, length, block->offset + offset, err);
    /* That would be blamed on the checkpoint. */
    return status == CKPT_DAMAGED ? error_reclassify(err, CKPT_IO) : status;
}

static ckpt_status read_reordered(void *context, uint64_t offset, void *buffer, uint64_t length,
                                  ckpt_error *err)
{
    struct reordering *reordering = context;
    TRY(finish_steps(&reordering->file->opening, 1, open_file, reordering->file, err));
    TRY(finish_steps(&reordering->filling, reordering->join.count, fill_block, reordering, err));
    return join_read(&reordering->join, offset, buffer, length, err);
}

/* Gives the shape of a block that fits a window, and how many cover the view. */
static size_t choose_blocks(const struct view *view, uint64_t *shape)
{
    struct view block = *view;
    block.shape = shape;
    for (uint32_t d = 0; d < view->rank; d++)
        shape[d] = view->shape[d];
    while (view_elements(&block) * dtype_unit(view->source->dtype) > VIEW_WINDOW) {
        uint32_t d = view_widest(&block);
        shape[d] -= shape[d] / 2;
    }
    size_t count = 1;
    for (uint32_t d = 0; d < view->rank; d++)
        count *= (view->shape[d] - 1) / shape[d] + 1;
    return count;
}

/* Adds the next block of a grid of those of `full` shape. */
static ckpt_status add_block(struct reordering *reordering, const uint64_t *full,
                             const ckpt_tensor *whole, struct arena *arena, ckpt_error *err)
{
    const struct view *view = reordering->view;
    uint64_t *start = arena_copy(arena, full, view->rank * sizeof *full);
    uint64_t *shape = arena_copy(arena, full, view->rank * sizeof *full);
    struct kept_block *kept = arena_zeroed(arena, 1, sizeof *kept);
    if (!start || !shape || !kept)
        return error_no_memory(err);
    *kept = (struct kept_block){*view, &reordering->file->file, reordering->file->size};
    kept->view.shape = shape;
    size_t index = reordering->join.count;
    for (uint32_t d = view->rank; d-- > 0;) {
        uint64_t across = (view->shape[d] - 1) / full[d] + 1;
        start[d] = index % across * full[d];
        if (shape[d] > view->shape[d] - start[d])
            shape[d] = view->shape[d] - start[d];
        kept->view.offset += start[d] * view->strides[d];
        index /= across;
    }

    struct join_block *block = &reordering->join.blocks[reordering->join.count++];
    block->box = (struct box){start, shape, view->rank, reordering->join.whole.bits};
    block->tensor = *whole;
    block->tensor.bytes = box_bytes(&block->box);
    block->tensor.source = read_block;
    block->tensor.context = kept;
    reordering->file->size += block->tensor.bytes;
    return CKPT_OK;
}

ckpt_status reorder_view(const struct view *view, struct reorder_file *file, struct arena *arena,
                         ckpt_tensor *tensor, ckpt_error *err)
{
    uint64_t full[EXPRESSION_MAX_RANK];
    size_t count = choose_blocks(view, full);
    struct reordering *reordering = arena_zeroed(arena, 1, sizeof *reordering);
    struct join_block *blocks = arena_zeroed(arena, count, sizeof *blocks);
    if (!reordering || !blocks)
        return error_no_memory(err);
    reordering->view = view;
    reordering->file = file;
    reordering->join.whole = box_of(
        &(ckpt_tensor){.dtype = view->source->dtype, .rank = view->rank, .shape = view->shape});
    reordering->join.blocks = blocks;
    while (reordering->join.count < count)
        TRY(add_block(reordering, full, tensor, arena, err));
    tensor->source = read_reordered;
    tensor->context = reordering;
    return CKPT_OK;
}
