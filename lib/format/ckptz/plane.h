/* One byte plane of a .ckptz chunk, to and from a raw deflate stream. */
#pragma once

#include "base/error.h"

/* Writes the plane to `stored`: deflated if that makes it shorter than `size`, else as it is. */
MUST_CHECK ckpt_status plane_pack(const unsigned char *plane, uint32_t size, unsigned char *stored,
                                  uint32_t *stored_size, ckpt_error *err);

/* CKPT_DAMAGED unless `stored` is one whole stream of exactly `size` bytes. Never writes more. */
MUST_CHECK ckpt_status plane_inflate(const unsigned char *stored, uint32_t stored_size,
                                     unsigned char *plane, uint32_t size, ckpt_error *err);
