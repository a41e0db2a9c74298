/* Moving a range of a tensor's row-major bytes to or from memory, strided memory or a callback. */
#include "tensor/transfer.h"

#include <string.h>

#include "base/checked.h"
#include "base/text.h"
#include "tensor/devices.h"
#include "tensor/dtype.h"

/* Dimensions of one are dropped, and 64 larger ones would overflow a tensor's size. */
#define MAX_AXES 64

/* A transpose goes by tiles, so that it uses the whole of each cache line that it touches. */
#define TILE_ROWS 64
#define TILE_COLUMNS 16

enum transfer_direction { GET, PUT };

struct axis {
    uint64_t count;
    int64_t stride;
};

/* Strided memory as contiguous cells, along as few axes as will do but at least two. */
struct strided_layout {
    size_t cell;
    unsigned rank;
    struct axis axes[MAX_AXES]; /* innermost first: along a row, then from row to row */
};

static void find_layout(struct strided_layout *layout, const ckpt_tensor *tensor)
{
    layout->cell = dtype_unit(tensor->dtype);
    layout->rank = 0;
    for (uint32_t i = tensor->rank; i-- > 0;) {
        struct axis axis = {tensor->shape[i], tensor->strides[i]};
        struct axis *inner = layout->rank ? &layout->axes[layout->rank - 1] : NULL;
        int64_t inner_end = 0;
        if (axis.count == 1)
            continue;
        if (!inner && axis.stride == (int64_t)layout->cell)
            layout->cell *= axis.count;
        else if (inner &&
                 !__builtin_mul_overflow(inner->stride, (int64_t)inner->count, &inner_end) &&
                 axis.stride == inner_end)
            inner->count *= axis.count;
        else
            layout->axes[layout->rank++] = axis;
    }
    while (layout->rank < 2)
        layout->axes[layout->rank++] = (struct axis){1, 0};
}

static int64_t cell_offset(const struct strided_layout *layout, uint64_t cell)
{
    int64_t offset = 0;
    for (unsigned i = 0; i < layout->rank; cell /= layout->axes[i++].count)
        offset += (int64_t)(cell % layout->axes[i].count) * layout->axes[i].stride;
    return offset;
}

static inline void copy_sized(char *to, int64_t to_step, const char *from, int64_t from_step,
                              int64_t count, size_t cell)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step, from + i * from_step, cell);
}

/* With a constant size, each memcpy becomes one load and one store. */
static void copy_cells(char *to, int64_t to_step, const char *from, int64_t from_step,
                       int64_t count, size_t cell)
{
    if (cell == 4)
        copy_sized(to, to_step, from, from_step, count, 4);
    else if (cell == 2)
        copy_sized(to, to_step, from, from_step, count, 2);
    else if (cell == 8)
        copy_sized(to, to_step, from, from_step, count, 8);
    else if (cell == 1)
        copy_sized(to, to_step, from, from_step, count, 1);
    else
        copy_sized(to, to_step, from, from_step, count, cell);
}

static void move_bytes(char *memory, char *buffer, size_t length, enum transfer_direction direction)
{
    if (direction == GET)
        memcpy(buffer, memory, length);
    else
        memcpy(memory, buffer, length);
}

static void move_rows(const struct strided_layout *layout, char *memory, char *buffer, int64_t rows,
                      int64_t columns, enum transfer_direction direction)
{
    const int64_t cell = (int64_t)layout->cell;
    const int64_t across = layout->axes[0].stride;
    const int64_t down = layout->axes[1].stride;
    bool transposed = rows > 1 && stride_length(down) < stride_length(across);
    int64_t tile = transposed ? TILE_COLUMNS : columns;
    for (int64_t column = 0; column < columns; column += tile) {
        int64_t count = columns - column < tile ? columns - column : tile;
        for (int64_t row = 0; row < rows; row++) {
            char *strided = memory + (row * down + column * across);
            char *packed = buffer + (row * columns + column) * cell;
            if (direction == GET)
                copy_cells(packed, cell, strided, across, count, layout->cell);
            else
                copy_cells(strided, across, packed, cell, count, layout->cell);
        }
    }
}

/* Moves the start of the range: part of a cell, part of a row, or whole rows. Returns its length.
 */
static size_t move_block(const struct strided_layout *layout, char *data, uint64_t offset,
                         char *buffer, size_t length, enum transfer_direction direction)
{
    uint64_t first = offset / layout->cell;
    size_t within = offset % layout->cell;
    char *memory = data + cell_offset(layout, first);
    if (within || length < layout->cell) {
        length = min_u64(length, layout->cell - within);
        move_bytes(memory + within, buffer, length, direction);
        return length;
    }
    uint64_t cells = length / layout->cell;
    uint64_t width = layout->axes[0].count;
    uint64_t height = layout->axes[1].count;
    uint64_t columns = min_u64(cells, width - first % width);
    uint64_t rows = 1;
    if (columns == width)
        rows = min_u64(min_u64(cells / width, TILE_ROWS), height - first / width % height);
    move_rows(layout, memory, buffer, (int64_t)rows, (int64_t)columns, direction);
    return rows * columns * layout->cell;
}

static void move_strided(const ckpt_tensor *tensor, uint64_t offset, char *buffer, size_t length,
                         enum transfer_direction direction)
{
    struct strided_layout layout;
    find_layout(&layout, tensor);
    for (size_t done = 0; done < length;)
        done += move_block(&layout, tensor->data, offset + done, buffer + done, length - done,
                           direction);
}

static ckpt_status report(const ckpt_tensor *tensor, ckpt_status status, ckpt_error *failure,
                          ckpt_error *err)
{
    failure->message[sizeof failure->message - 1] = '\0';
    error_fill(err, status, failure->os_error, "%s",
               failure->message[0] ? failure->message : "its callback failed");
    /* A view passes on the failure of the tensor behind it, which has the name already. */
    if (text_starts_with(failure->message, "tensor \""))
        return status;
    return error_prepend(err, status, "tensor \"%s\": ", tensor->name);
}

static ckpt_status move_by_callback(const ckpt_tensor *tensor, uint64_t offset, char *buffer,
                                    size_t length, enum transfer_direction direction,
                                    ckpt_error *err)
{
    TRY(direction == GET ? tensor_check_source(tensor, err) : tensor_check_target(tensor, err));
    ckpt_transfer_fn callback = direction == GET ? tensor->source : tensor->sink;
    size_t most = tensor->device ? length : dtype_round_down(tensor->dtype, TRANSFER_MAX);
    for (size_t done = 0; done < length; done += most) {
        ckpt_error failure = ERROR_INIT;
        ckpt_status status = callback(tensor->context, offset + done, buffer + done,
                                      min_u64(most, length - done), &failure);
        if (status != CKPT_OK)
            return report(tensor, status, &failure, err);
    }
    return CKPT_OK;
}

static ckpt_status move(const ckpt_tensor *tensor, uint64_t offset, char *buffer, size_t length,
                        enum transfer_direction direction, ckpt_error *err)
{
    if (length == 0)
        return CKPT_OK;
    if (!tensor->data)
        return move_by_callback(tensor, offset, buffer, length, direction, err);
    if (tensor->strides)
        move_strided(tensor, offset, buffer, length, direction);
    else
        move_bytes((char *)tensor->data + offset, buffer, length, direction);
    return CKPT_OK;
}

ckpt_status tensor_enqueue_get(const ckpt_tensor *tensor, uint64_t offset, void *buffer,
                               size_t length, ckpt_error *err)
{
    return move(tensor, offset, buffer, length, GET, err);
}

ckpt_status tensor_enqueue_put(const ckpt_tensor *tensor, uint64_t offset, const void *buffer,
                               size_t length, ckpt_error *err)
{
    return move(tensor, offset, (char *)buffer, length, PUT, err);
}

/* Waits for the transfers that were enqueued with this `status`. */
static ckpt_status complete(const ckpt_tensor *tensor, ckpt_status status, ckpt_error *err)
{
    ckpt_status waited = device_wait(tensor->device, status == CKPT_OK ? err : NULL);
    if (status != CKPT_OK || waited == CKPT_OK)
        return status;
    return error_prepend(err, waited, "tensor \"%s\": ", tensor->name);
}

ckpt_status tensor_get(const ckpt_tensor *tensor, uint64_t offset, void *buffer, size_t length,
                       ckpt_error *err)
{
    return complete(tensor, tensor_enqueue_get(tensor, offset, buffer, length, err), err);
}

ckpt_status tensor_put(const ckpt_tensor *tensor, uint64_t offset, const void *buffer,
                       size_t length, ckpt_error *err)
{
    return complete(tensor, tensor_enqueue_put(tensor, offset, buffer, length, err), err);
}

static ckpt_status check_not_left_behind(const ckpt_tensor *tensor, ckpt_error *err)
{
    if (tensor->flags & TENSOR_IS_LEFT_BEHIND)
        return error_set(err, CKPT_INVALID,
                         "tensor \"%s\" shared its memory with one that has moved; rebind it too",
                         tensor->name);
    return CKPT_OK;
}

ckpt_status tensor_check_source(const ckpt_tensor *tensor, ckpt_error *err)
{
    TRY(check_not_left_behind(tensor, err));
    if (tensor->bytes && !tensor->data && !tensor->source)
        return error_set(err, CKPT_INVALID,
                         "tensor \"%s\" has neither data nor a source to save from", tensor->name);
    return CKPT_OK;
}

/* Each axis must step clear of all the finer ones, as in any slice or transpose of an array. */
static bool may_overlap(const ckpt_tensor *tensor)
{
    struct strided_layout layout;
    find_layout(&layout, tensor);
    for (unsigned i = 0; i < layout.rank; i++) {
        uint64_t step = stride_length(layout.axes[i].stride);
        uint64_t finer = layout.cell;
        for (unsigned j = 0; j < layout.rank; j++)
            if (j != i && stride_length(layout.axes[j].stride) <= step)
                finer += stride_length(layout.axes[j].stride) * (layout.axes[j].count - 1);
        if (layout.axes[i].count > 1 && step < finer)
            return true;
    }
    return false;
}

ckpt_status tensor_check_target(const ckpt_tensor *tensor, ckpt_error *err)
{
    TRY(check_not_left_behind(tensor, err));
    if (tensor->bytes && tensor->flags & CKPT_TENSOR_READ_ONLY)
        return error_set(err, CKPT_INVALID, "tensor \"%s\" is read-only; load into a writable one",
                         tensor->name);
    if (tensor->bytes && !tensor->data && !tensor->sink)
        return error_set(err, CKPT_INVALID,
                         "tensor \"%s\" has neither data nor a sink to load into", tensor->name);
    if (tensor->bytes && tensor->strides && may_overlap(tensor))
        return error_set(err, CKPT_INVALID,
                         "the elements of tensor \"%s\" overlap or interleave in memory; load into "
                         "a contiguous one",
                         tensor->name);
    return CKPT_OK;
}
