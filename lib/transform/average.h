/* The mean of several readers, as a dict that is computed while it is streamed. */
#pragma once

#include <stddef.h>

#include "base/text.h"

/* Set the first five fields, and leave the rest zero. */
struct average {
    const ckpt_reader *const *readers;
    const double *weights; /* NULL: equal */
    size_t count;
    size_t newest;    /* the reader that gives all that is not averaged */
    ckpt_dtype dtype; /* of the means; 0 for that of their inputs */

    ckpt_dict *tensors;     /* the result, to be read as that of reader_stream is */
    size_t rows;            /* how many readers have any weight */
    ckpt_dict **inputs;     /* their streams */
    double *scaled_weights; /* their weights, scaled */
    struct averaged_tensor *averaged;
    bool *is_scale;
};

/* Checks the weights and that the readers match. Clear `average` whether or not it succeeds. */
MUST_CHECK ckpt_status average_open(struct average *average, ckpt_error *err);

/* Once the result has been read, adds warnings about `where` for what `dtype` could not hold. */
MUST_CHECK ckpt_status average_report(const struct average *average, const char *where,
                                      struct strings *warnings, ckpt_error *err);

void average_clear(struct average *average);
