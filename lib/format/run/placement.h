/*
 * A placement: which file holds which block of one tensor, as text whose length depends on how
 * irregular the blocks are, and not on their number.
 */
#pragma once

#include "base/error.h"
#include "tensor/box.h"

struct placed_block {
    size_t file; /* its position among the item's files */
    struct box box;
};

/* No block is empty, and no two are in one file. Free `text` with mem_free. */
MUST_CHECK ckpt_status placement_to_text(ckpt_dtype dtype, const struct placed_block *blocks,
                                         size_t count, char **text, ckpt_error *err);

/* The dtype that `text` starts with, or 0. */
ckpt_dtype placement_dtype(const char *text);

typedef bool (*placement_visit_fn)(void *context, const struct placed_block *block);

/*
 * Visits the blocks, each inside `whole` and in a file below `files`, and no more than that many.
 * False once `visit` gives that, or `text` proves malformed. It allocates nothing.
 */
MUST_CHECK bool placement_walk(const char *text, const ckpt_tensor *whole, size_t files,
                               placement_visit_fn visit, void *context);
