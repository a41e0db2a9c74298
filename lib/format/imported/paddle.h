/* What paddle.save adds to a pickle of NumPy's arrays. */
#pragma once

#include "format/imported/pickled_array.h"

/* A state dict has the names of its parameters under this key. */
#define PADDLE_NAMES "StructuredToParameterName@@"

/* Under protocols 2 and 3, a dict lists under this key the arrays that it has in slices. */
#define PADDLE_SPLITS "UnpackBigParamInfor@@"

/* The key of each such slice has this in it. */
#define PADDLE_SLICE_MARK "@@."

bool paddle_is_file_name(const char *path);

/* The array of a tensor that was saved outside a state dict, or NULL. */
const struct pickle_value *paddle_unwrap(const struct pickle_value *value);

/* Reads the array that `split` describes, whose slices are in `mapping`. */
MUST_CHECK ckpt_status paddle_join(const struct pickled *file, const struct pickle_value *mapping,
                                   const struct pickle_value *split, struct array *array,
                                   struct array_axes *axes, ckpt_error *err);

/* The number of slices of `split`. Each takes a search of the mapping. */
size_t paddle_count_slices(const struct pickle_value *split);
