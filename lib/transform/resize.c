/* Writing the row-major bytes of one shape into the same coordinates of another. */
#include "transform/resize.h"

#include "base/checked.h"
#include "tensor/dtype.h"
#include "tensor/transfer.h"

/* Which run of the target has the coordinates of the view's `run`. False if it has none. */
static bool find_run(const struct resize_view *view, uint64_t run, uint64_t *found)
{
    uint64_t stride = 1;
    *found = 0;
    for (uint32_t i = view->axis; i-- > 0; run /= view->shape[i]) {
        uint64_t index = run % view->shape[i];
        if (index >= view->inner.shape[i])
            return false;
        *found += index * stride;
        stride *= view->inner.shape[i];
    }
    return true;
}

static ckpt_status view_sink(void *context, uint64_t offset, void *buffer, uint64_t length,
                             ckpt_error *err)
{
    const struct resize_view *view = context;
    for (uint64_t done = 0, piece = 0; done < length; done += piece) {
        uint64_t within = (offset + done) % view->outer_run;
        uint64_t run;
        piece = min_u64(length - done, view->outer_run - within);
        if (within < view->inner_run && find_run(view, (offset + done) / view->outer_run, &run))
            TRY(tensor_put(&view->inner, run * view->inner_run + within, (char *)buffer + done,
                           min_u64(piece, view->inner_run - within), err));
    }
    return CKPT_OK;
}

bool resize_run_bytes(const ckpt_tensor *tensor, uint32_t axis, uint64_t *bytes)
{
    *bytes = 0;
    return !tensor->bytes ||
           !shape_bytes(tensor->dtype, tensor->rank - axis, tensor->shape + axis, bytes);
}

bool resize_view_init(struct resize_view *view, ckpt_tensor *target, const ckpt_tensor *like)
{
    *view = (struct resize_view){.inner = *target, .shape = like->shape, .axis = like->rank - 1};
    while (like->shape[view->axis] == target->shape[view->axis])
        view->axis--;
    *target = (ckpt_tensor){.size = sizeof *target,
                            .flags = tensor_is_serial(&view->inner) ? 0 : CKPT_TENSOR_CONCURRENT,
                            .name = view->inner.name,
                            .dtype = like->dtype,
                            .rank = like->rank,
                            .shape = like->shape,
                            .sink = view_sink,
                            .context = view,
                            .bytes = like->bytes};
    return resize_run_bytes(like, view->axis, &view->outer_run) &&
           resize_run_bytes(&view->inner, view->axis, &view->inner_run);
}
