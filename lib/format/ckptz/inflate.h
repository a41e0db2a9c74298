/* Inflating the deflate streams that libckpt writes, several times faster than zlib does. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/*
 * Sets `is_done` if `stream` is one whole raw deflate stream of exactly `size` bytes, which are
 * then in `bytes`. If not, it is either damaged or of another kind, and zlib has to say which.
 */
MUST_CHECK ckpt_status inflate_quickly(const unsigned char *stream, uint32_t length,
                                       unsigned char *bytes, uint32_t size, bool *is_done,
                                       ckpt_error *err);
