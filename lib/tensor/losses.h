/* The warnings about values that a narrower dtype could not hold. */
#pragma once

#include "base/text.h"

/* Set the first three fields, and leave the rest zero. */
struct losses {
    const char *where, *noun;
    struct strings *warnings;

    const ckpt_tensor *worst; /* has had the greatest share of its values become zero */
    uint64_t worst_underflows, underflows, tensors;
};

/* `tensor` is as it was written, and must last until losses_finish. */
MUST_CHECK ckpt_status losses_add(struct losses *losses, const ckpt_tensor *tensor,
                                  uint64_t overflows, uint64_t underflows, ckpt_error *err);
MUST_CHECK ckpt_status losses_finish(const struct losses *losses, ckpt_error *err);
