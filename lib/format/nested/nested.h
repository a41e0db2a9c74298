/* What the writer and the reader of "ckpt.tree" agree on. */
#pragma once

#include "libckpt.h"

#define NESTED_VERSION 1

/* The word for each ckpt_node_kind. */
extern const char *const nested_kinds[CKPT_NODE_SCALAR + 1];

/* A float is stored as its bits, so that every NaN and the sign of zero come back. */
union float_bits {
    double number;
    uint64_t bits;
};
