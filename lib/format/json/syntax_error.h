/* Messages about bad JSON for the person who will edit it: where, what was found, and a hint. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* Both yield CKPT_DAMAGED. `text` needs no NUL after it, and is valid UTF-8 before `offset`. */

/* Puts "line L, column C: bad JSON: " before the message of a failure that is recorded. */
ckpt_status syntax_error_locate(const char *text, size_t length, size_t offset, ckpt_error *err);

/* Records that `expected` should stand at `offset`, and says what stands there. */
ckpt_status syntax_error_expected(const char *text, size_t length, size_t offset,
                                  const char *expected, ckpt_error *err);
