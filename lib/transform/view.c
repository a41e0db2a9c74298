/*
 * Reading a strided view. A range of it is a few boxes. Each is halved until it is one run of the
 * source, or lies densely in a window of it that can be read whole.
 */
#include "transform/view.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "tensor/box.h"
#include "tensor/transfer.h"

/* Reading a gap of this many bytes costs about as much as another read does. */
#define GAP_BYTES (8u << 10)

/* Runs of this length are worth a read each, in whatever order. */
#define LONG_RUN (64u << 10)

/* The ends of a range may each read all of what is shuffled, so that must be small. */
#define SMALL_SHUFFLE (512u << 10)

/* One call of view_read. */
struct gathering {
    struct view box; /* the part of the view that is being read */
    size_t unit;
    int64_t from_steps[EXPRESSION_MAX_RANK]; /* in bytes: in the source, */
    int64_t to_steps[EXPRESSION_MAX_RANK];   /* and in the buffer */
    char *window, *packed;                   /* VIEW_WINDOW bytes each, once they are needed */
};

void view_simplify(struct view *view)
{
    uint32_t rank = 0;
    for (uint32_t d = 0; d < view->rank; d++) {
        uint64_t length = view->shape[d], stride = view->strides[d];
        if (length == 1)
            continue;
        if (rank && view->strides[rank - 1] == length * stride)
            length *= view->shape[--rank];
        view->shape[rank] = length;
        view->strides[rank++] = stride;
    }
    view->rank = rank;
}

uint64_t view_elements(const struct view *view)
{
    uint64_t elements = 1;
    for (uint32_t d = 0; d < view->rank; d++)
        elements *= view->shape[d];
    return elements;
}

/* The elements of the source from its first to its last. */
static uint64_t span_of(const struct view *view)
{
    uint64_t span = 1;
    for (uint32_t d = 0; d < view->rank; d++)
        span += (view->shape[d] - 1) * view->strides[d];
    return span;
}

/* How many elements lie together in the source. */
static uint64_t run_of(const struct view *view)
{
    uint64_t run = 0;
    for (uint32_t d = 0; d < view->rank; d++)
        if (view->strides[d] == 1)
            run = max_u64(run, view->shape[d]);
    return run ? run : 1;
}

bool view_is_scattered(const struct view *view)
{
    const size_t unit = dtype_unit(view->source->dtype);
    if (view_is_range(view))
        return false;
    if (view->strides[view->rank - 1] == 1 && view->shape[view->rank - 1] * unit >= LONG_RUN)
        return false;
    uint64_t span = 1, shuffled = 0;
    for (uint32_t d = view->rank; d-- > 0;) {
        bool steps_back = view->strides[d] && view->strides[d] < span;
        span += (view->shape[d] - 1) * view->strides[d];
        shuffled = steps_back ? span : shuffled;
    }
    return shuffled * unit > SMALL_SHUFFLE;
}

uint32_t view_widest(const struct view *view)
{
    uint32_t widest = 0;
    for (uint32_t d = 1; d < view->rank; d++)
        if (view->shape[d] > 1 &&
            (view->shape[widest] == 1 || view->strides[d] > view->strides[widest]))
            widest = d;
    return widest;
}

/* Whether the box's elements follow each other, given these steps. */
static bool is_packed(const struct gathering *gathering, const int64_t *steps)
{
    uint64_t bytes = gathering->unit;
    for (uint32_t d = gathering->box.rank; d-- > 0; bytes *= gathering->box.shape[d])
        if (gathering->box.shape[d] > 1 && (uint64_t)steps[d] != bytes)
            return false;
    return true;
}

static ckpt_status pick_from_window(struct gathering *gathering, uint64_t from, char *to,
                                    ckpt_error *err)
{
    const struct view *box = &gathering->box;
    const size_t bytes = view_elements(box) * gathering->unit;
    if (!gathering->window && !(gathering->window = mem_alloc(VIEW_WINDOW)))
        return error_no_memory(err);
    TRY(tensor_get(box->source, from, gathering->window, span_of(box) * gathering->unit, err));
    ckpt_tensor strided = {.dtype = box->source->dtype,
                           .rank = box->rank,
                           .shape = box->shape,
                           .strides = gathering->from_steps,
                           .data = gathering->window};
    if (is_packed(gathering, gathering->to_steps))
        return tensor_get(&strided, 0, to, bytes, err);

    if (!gathering->packed && !(gathering->packed = mem_alloc(VIEW_WINDOW)))
        return error_no_memory(err);
    TRY(tensor_get(&strided, 0, gathering->packed, bytes, err));
    strided.strides = gathering->to_steps;
    strided.data = to;
    return tensor_put(&strided, 0, gathering->packed, bytes, err);
}

/* Brings the box that starts at byte `from` of the source to `to`. */
static ckpt_status gather(struct gathering *gathering, uint64_t from, char *to, ckpt_error *err)
{
    struct view *box = &gathering->box;
    const uint64_t elements = view_elements(box), bytes = elements * gathering->unit;
    if (is_packed(gathering, gathering->from_steps) && is_packed(gathering, gathering->to_steps))
        return tensor_get(box->source, from, to, bytes, err);
    const uint64_t span = span_of(box) * gathering->unit, gaps = elements / run_of(box) - 1;
    if (max_u64(span, bytes) <= VIEW_WINDOW && span <= bytes + gaps * GAP_BYTES)
        return pick_from_window(gathering, from, to, err);

    const uint32_t d = view_widest(box);
    const uint64_t length = box->shape[d], half = length / 2;
    box->shape[d] = half;
    TRY(gather(gathering, from, to, err));
    box->shape[d] = length - half;
    TRY(gather(gathering, from + half * (uint64_t)gathering->from_steps[d],
               to + half * (uint64_t)gathering->to_steps[d], err));
    box->shape[d] = length;
    return CKPT_OK;
}

/* Where in its source the view's element at `index` is. */
static uint64_t locate(const struct view *view, uint64_t index)
{
    uint64_t found = view->offset;
    for (uint32_t d = view->rank; d-- > 0; index /= view->shape[d])
        found += index % view->shape[d] * view->strides[d];
    return found;
}

ckpt_status view_read(void *context, uint64_t offset, void *buffer, uint64_t length,
                      ckpt_error *err)
{
    const struct view *view = context;
    const size_t unit = dtype_unit(view->source->dtype);
    uint64_t shape[EXPRESSION_MAX_RANK];
    struct gathering gathering = {.box = *view, .unit = unit};
    gathering.box.shape = shape;
    uint64_t step = unit;
    for (uint32_t d = view->rank; d-- > 0; step *= view->shape[d]) {
        gathering.from_steps[d] = (int64_t)(view->strides[d] * unit);
        gathering.to_steps[d] = (int64_t)step;
    }

    const struct box whole = {NULL, view->shape, view->rank, ckpt_dtype_bits(view->source->dtype)};
    ckpt_status status = CKPT_OK;
    for (uint64_t done = 0, bytes = 0; status == CKPT_OK && done < length; done += bytes) {
        bytes = box_from_range(&whole, offset + done, length - done, shape);
        status = gather(&gathering, locate(view, (offset + done) / unit) * unit,
                        (char *)buffer + done, err);
    }
    mem_free(gathering.window);
    mem_free(gathering.packed);
    return status;
}
