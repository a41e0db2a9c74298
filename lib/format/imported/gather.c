/*
 * Reading a strided view in row-major order, through a small window onto its storage.
 *
 * A range of the view is cut into boxes. Each is read in the order of the storage, and put into the
 * buffer as into a transposed tensor.
 */
#include "format/imported/gather.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "tensor/transfer.h"

enum {
    WINDOW = 256 << 10,
    WIDE_GAP = 4 << 10, /* from here, another read costs less than reading the gap */
    BAND_ROWS = 32,     /* so that a transpose fills whole cache lines of the buffer */
    MOST_BAND = 4 << 20,
    MOST_AXES = 64, /* without those of length one, more would overflow the size */
};

struct gather_axis {
    uint64_t count;
    uint64_t from, to; /* the strides in the storage and in the buffer */
};

/* A box, with its axes in the order of the storage. */
struct gather_box {
    uint32_t rank;
    uint64_t shape[MOST_AXES];
    int64_t from[MOST_AXES], to[MOST_AXES];
    uint64_t spans[MOST_AXES + 1]; /* in the storage, of one index of all the axes before */
    uint32_t dense;                /* the axes from this one on fit a window, without wide gaps */
    uint32_t gapless;              /* and those from this one on lie back to back */
};

struct gathering {
    const struct array *array;
    struct cursor **cursor;
    struct gather_box box;
    ckpt_tensor target; /* the box's place in the buffer */
    char *window, *packed;
    size_t capacity, room, packed_length;
    uint64_t put; /* bytes of `target` */
};

/* The axes that are longer than one, in row-major order. */
static uint32_t list_axes(const ckpt_tensor *tensor, struct gather_axis *axes)
{
    uint32_t rank = 0;
    uint64_t inner = tensor->bytes;
    for (uint32_t d = 0; d < tensor->rank; d++) {
        inner /= tensor->shape[d];
        if (tensor->shape[d] > 1)
            axes[rank++] =
                (struct gather_axis){tensor->shape[d], (uint64_t)tensor->strides[d], inner};
    }
    return rank;
}

static int by_falling_stride(const void *a, const void *b)
{
    uint64_t left = ((const struct gather_axis *)a)->from;
    uint64_t right = ((const struct gather_axis *)b)->from;
    return (left < right) - (left > right);
}

static bool leaves_wide_gaps(const struct gather_box *box, uint32_t d)
{
    return box->shape[d] > 1 && (uint64_t)box->from[d] >= box->spans[d + 1] + WIDE_GAP;
}

static void arrange(struct gather_box *box, struct gather_axis *axes, uint32_t rank, size_t element)
{
    qsort(axes, rank, sizeof *axes, by_falling_stride);
    box->rank = box->dense = box->gapless = rank;
    box->spans[rank] = element;
    for (uint32_t d = rank; d-- > 0;) {
        box->shape[d] = axes[d].count;
        box->from[d] = (int64_t)axes[d].from;
        box->to[d] = (int64_t)axes[d].to;
        box->spans[d] = box->spans[d + 1] + (axes[d].count - 1) * axes[d].from;
        if (box->dense == d + 1 && box->spans[d] <= WINDOW && !leaves_wide_gaps(box, d))
            box->dense = d;
        if (box->gapless == d + 1 && axes[d].from == box->spans[d + 1])
            box->gapless = d;
    }
}

static void arrange_all(struct gather_box *box, const struct array *array)
{
    struct gather_axis axes[MOST_AXES];
    arrange(box, axes, list_axes(&array->tensor, axes), dtype_unit(array->tensor.dtype));
}

/* The bytes of the values along its last axis. */
static uint64_t row_bytes(const struct gather_box *box)
{
    return box->rank ? box->shape[box->rank - 1] * box->spans[box->rank] : box->spans[0];
}

bool gather_is_one_pass(const struct array *array)
{
    struct gather_box box;
    arrange_all(&box, array);
    for (uint32_t d = 0; d < box.rank; d++)
        if ((uint64_t)box.from[d] < box.spans[d + 1])
            return false;
    return true;
}

static ckpt_status flush(struct gathering *job, ckpt_error *err)
{
    TRY(tensor_put(&job->target, job->put, job->packed, job->packed_length, err));
    job->put += job->packed_length;
    job->packed_length = 0;
    return CKPT_OK;
}

/* Takes `count` indices of axis `d`, with all of the axes after it, in one read. */
static ckpt_status take_window(struct gathering *job, uint32_t d, uint64_t count, uint64_t offset,
                               ckpt_error *err)
{
    const struct gather_box *box = &job->box;
    uint64_t shape[MOST_AXES] = {count};
    ckpt_tensor view = {.dtype = job->target.dtype,
                        .rank = box->rank - d,
                        .shape = shape,
                        .strides = box->from + d,
                        .data = job->window,
                        .bytes = count * box->spans[box->rank]};
    for (uint32_t i = 1; i < view.rank; i++)
        view.bytes *= shape[i] = box->shape[d + i];
    size_t span = (count - 1) * (uint64_t)box->from[d] + box->spans[d + 1];
    if (d + 1 >= box->gapless && (count == 1 || (uint64_t)box->from[d] == box->spans[d + 1]))
        view.data = NULL;
    else
        TRY(storage_read(job->array->storage, job->cursor, job->window, span, offset, err));
    for (uint64_t done = 0; done < view.bytes;) {
        size_t length = min_u64(view.bytes - done, job->room - job->packed_length);
        char *to = job->packed + job->packed_length;
        TRY(view.data
                ? tensor_get(&view, done, to, length, err)
                : storage_read(job->array->storage, job->cursor, to, length, offset + done, err));
        job->packed_length += length;
        done += length;
        if (job->packed_length == job->room)
            TRY(flush(job, err));
    }
    return CKPT_OK;
}

static ckpt_status take_axis(struct gathering *job, uint32_t d, uint64_t offset, ckpt_error *err)
{
    const struct gather_box *box = &job->box;
    uint64_t stride = (uint64_t)box->from[d], step = 1;
    bool fits = d + 1 >= box->dense;
    if (fits && !leaves_wide_gaps(box, d))
        step = stride ? (WINDOW - box->spans[d + 1]) / stride + 1 : box->shape[d];
    for (uint64_t i = 0; i < box->shape[d]; i += step)
        TRY(fits ? take_window(job, d, min_u64(step, box->shape[d] - i), offset + i * stride, err)
                 : take_axis(job, d + 1, offset + i * stride, err));
    return CKPT_OK;
}

/* Reads the largest box that starts the range, and gives its bytes. */
static ckpt_status take_box(struct gathering *job, char *buffer, size_t length, uint64_t offset,
                            size_t *taken, ckpt_error *err)
{
    const struct array *array = job->array;
    struct gather_axis axes[MOST_AXES] = {0};
    uint32_t rank = list_axes(&array->tensor, axes), d = 0;
    uint64_t start = array->start;
    for (; d < rank; d++) {
        uint64_t index = offset / axes[d].to % axes[d].count;
        start += index * axes[d].from;
        if (offset % axes[d].to == 0 && axes[d].to <= length) {
            axes[d].count = min_u64(axes[d].count - index, length / axes[d].to);
            break;
        }
    }
    if (d == rank)
        return error_set(err, CKPT_INVALID, "a range of a view splits an element");
    *taken = axes[d].count * axes[d].to;
    arrange(&job->box, axes + d, rank - d, dtype_unit(array->tensor.dtype));
    job->target = (ckpt_tensor){.dtype = array->tensor.dtype,
                                .rank = job->box.rank,
                                .shape = job->box.shape,
                                .strides = job->box.to,
                                .data = buffer,
                                .bytes = *taken};
    uint64_t row = row_bytes(&job->box);
    job->room = row > job->capacity ? job->capacity : job->capacity - job->capacity % row;
    job->put = 0;
    TRY(take_axis(job, 0, start, err));
    return flush(job, err);
}

ckpt_status gather(const struct array *array, struct cursor **cursor, char *buffer, size_t length,
                   uint64_t offset, ckpt_error *err)
{
    struct gathering job = {.array = array, .cursor = cursor};
    arrange_all(&job.box, array);
    uint64_t row = row_bytes(&job.box);
    job.capacity =
        min_u64(length, max_u64(WINDOW, BAND_ROWS * min_u64(row, MOST_BAND / BAND_ROWS)));
    job.window = mem_alloc(min_u64(array->span, WINDOW));
    job.packed = mem_alloc(job.capacity);
    ckpt_status status = job.window && job.packed ? CKPT_OK : error_no_memory(err);
    for (size_t done = 0, taken = 0; status == CKPT_OK && done < length; done += taken)
        status = take_box(&job, buffer + done, length - done, offset + done, &taken, err);
    mem_free(job.window);
    mem_free(job.packed);
    return status;
}
