/* A model's tensors in the order people expect, and their totals by dotted prefix. */
#pragma once

#include <stddef.h>

#include "libckpt.h"

struct totals {
    uint64_t tensors;
    uint64_t parameters;
    uint64_t bytes;
};

struct prefix {
    char *name;
    int depth; /* how many listed prefixes contain it */
    struct totals totals;
};

struct outline {
    struct totals totals;
    const ckpt_tensor **tensors; /* by name, with "h.2" before "h.10" */
    struct prefix *prefixes;     /* each before those inside it */
    size_t prefix_count;
};

uint64_t parameter_count(const ckpt_tensor *tensor);

/* `outline` borrows from `dict`. Clear it even after a failure. */
ckpt_status outline_make(const ckpt_dict *dict, struct outline *outline, ckpt_error *err);
void outline_clear(struct outline *outline);
