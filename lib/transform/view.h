/* Reading a strided view of a tensor that is behind a callback. */
#pragma once

#include "tensor/expression.h"

/* It is not empty, and lies within its source, whose elements are whole bytes. */
struct view {
    const ckpt_tensor *source;
    uint64_t offset; /* in elements, as the strides are */
    uint32_t rank;   /* at most EXPRESSION_MAX_RANK */
    uint64_t *shape;
    uint64_t *strides;
};

/* Drops and merges dimensions, in place, until it has as few as will do. */
void view_simplify(struct view *view);

/* Whether a simplified view is one range of its source. */
static inline bool view_is_range(const struct view *view)
{
    return view->rank == 0 || (view->rank == 1 && view->strides[0] == 1);
}

/* Whether each range of a simplified view is spread so widely that its source would be read over
 * and over, as for a large transpose. */
bool view_is_scattered(const struct view *view);

uint64_t view_elements(const struct view *view);

/* Of the dimensions that are longer than 1, that which steps furthest. There must be one. */
uint32_t view_widest(const struct view *view);

/* How much of the source is read at once to pick elements from. */
#define VIEW_WINDOW (2u << 20)

/* A concurrent ckpt_transfer_fn. Unless it is a range, it may read bytes of the source twice. */
ckpt_status view_read(void *context, uint64_t offset, void *buffer, uint64_t length,
                      ckpt_error *err);
