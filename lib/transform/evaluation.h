/* Expressions as tensors that are computed while they are streamed. */
#pragma once

#include "io/call.h"
#include "tensor/arena.h"
#include "tensor/expression.h"

/* Set the first two fields, and leave the rest zero. */
struct evaluation {
    const ckpt_dict *sources; /* as reader_stream gives them, and not read yet */
    const char *scratch;      /* a folder, for files that have no name and are soon closed */

    bool gathers; /* a read may take two buffers of its own */
    struct arena arena;
    struct reorder_file **files;
    size_t file_count, file_capacity;
    struct source_use *uses;
    size_t use_count, use_capacity;
};

/*
 * Adds an expression that is fitted to the sources to `dict`, as a concurrent tensor, of which each
 * byte is to be read once. All three arguments must outlast that.
 */
MUST_CHECK ckpt_status evaluation_add(struct evaluation *evaluation,
                                      const struct expression *expression, const char *name,
                                      ckpt_dict *dict, ckpt_error *err);

/*
 * Call it between adding all tensors and reading any. It reads through, and so verifies, each
 * source that they would not read exactly once, and adds that to the total of `io`.
 */
MUST_CHECK ckpt_status evaluation_verify(struct evaluation *evaluation, struct io *io,
                                         ckpt_error *err);

void evaluation_clear(struct evaluation *evaluation);
