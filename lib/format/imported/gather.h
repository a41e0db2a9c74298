/* Reading a strided view in row-major order, through a small window onto its storage. */
#pragma once

#include "format/imported/array.h"

/* Whether gathering all of it never goes back in the storage. */
bool gather_is_one_pass(const struct array *array);

MUST_CHECK ckpt_status gather(const struct array *array, struct cursor **cursor, char *buffer,
                              size_t length, uint64_t offset, ckpt_error *err);
