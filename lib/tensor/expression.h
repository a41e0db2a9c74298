/* A tensor that is described by others: one of them, a strided view, or a join. */
#pragma once

#include <stddef.h>

#include "base/error.h"

#define EXPRESSION_MAX_RANK 64

enum expression_kind { EXPRESSION_SOURCE, EXPRESSION_VIEW, EXPRESSION_JOIN };

/* Start from {0}. It owns its arrays. */
struct expression {
    enum expression_kind kind;
    const char *source;       /* the name of a source; borrowed */
    struct expression *parts; /* the one that a view is of, or those of a join */
    size_t part_count;
    uint64_t offset;   /* of a view, in the row-major elements of its part, */
    uint64_t *strides; /* as these are */
    uint64_t dim;      /* of a join */

    /* A view comes with its rank and shape. The rest are known once it is fitted. */
    uint32_t rank;
    uint64_t *shape;
    ckpt_dtype dtype;
    uint64_t bytes;
};

/*
 * Works out its dtype and shape, once. CKPT_MISMATCH if `sources` lacks a tensor, a view leaves
 * its part, the parts of a join disagree, or either is of elements that are not whole bytes.
 */
MUST_CHECK ckpt_status expression_fit(struct expression *expression, const ckpt_dict *sources,
                                      ckpt_error *err);

/* A fitted one as a tensor without a name or data. It borrows the shape. */
ckpt_tensor expression_tensor(const struct expression *expression);

void expression_clear(struct expression *expression);
