/* Reading the public structs that start with their size, whichever version the caller built for. */
#pragma once

#include <stddef.h>

#include "base/error.h"

MUST_CHECK ckpt_status sized_read(void *ours, size_t our_size, const void *theirs, const char *type,
                                  ckpt_error *err);

/* Copies the caller's `type` at `theirs` to `ours`. Fields that it lacks are zero, as are all for
 * NULL. */
#define SIZED_READ(type, ours, theirs, err) sized_read((ours), sizeof(type), (theirs), #type, (err))

/* Refuses flags that only a later version knows. */
MUST_CHECK ckpt_status sized_check_flags(uint32_t flags, uint32_t known, const char *what,
                                         ckpt_error *err);
