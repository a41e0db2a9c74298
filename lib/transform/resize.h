/* A target seen with another shape of the same rank: the overlap is written, and the rest dropped.
 */
#pragma once

#include "base/error.h"

struct resize_view {
    ckpt_tensor inner;
    const uint64_t *shape;
    uint32_t axis;      /* the last in which the two shapes differ */
    uint64_t outer_run; /* the bytes from that axis inwards, in the view */
    uint64_t inner_run; /* and in `inner` */
};

/* The bytes from `axis` inwards. False if the elements of a packed dtype do not fill whole ones. */
bool resize_run_bytes(const ckpt_tensor *tensor, uint32_t axis, uint64_t *bytes);

/*
 * Turns `target` into a view of itself with the shape of `like`, which has its dtype and rank but
 * not its shape. It is valid while `view` stays put, and rising offsets stay rising. False if that
 * would split a byte.
 */
MUST_CHECK bool resize_view_init(struct resize_view *view, ckpt_tensor *target,
                                 const ckpt_tensor *like);
