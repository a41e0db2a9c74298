/* NumPy's .npy files and .npz archives, and its codes for dtypes. */
#pragma once

#include "format/imported/imported.h"

#define NPY_SUFFIX ".npy"
#define NPY_MAX_HEADER (1u << 20)

/* Sets the dtype of `array` by a code such as "f4": to 0 if its elements are not numbers. */
MUST_CHECK ckpt_status npy_set_dtype(struct array *array, const char *code, ckpt_error *err);

MUST_CHECK ckpt_status npy_parse_file(struct imported *file, ckpt_error *err);

/* For a file whose `zip` is parsed. */
MUST_CHECK ckpt_status npy_parse_archive(struct imported *file, ckpt_error *err);
