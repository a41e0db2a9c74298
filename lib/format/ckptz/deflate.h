/* What the writer and the reader of deflate streams (RFC 1951) share. */
#pragma once

#include <stdint.h>

#define DEFLATE_END_OF_BLOCK 256

/* The order in which a block's header gives the lengths of its own code. */
static const uint8_t deflate_header_order[] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                               11, 4,  12, 3, 13, 2, 14, 1, 15};

/* Deflate fills a byte from its low end, but starts a code at its high end. */
static inline uint32_t deflate_reversed(uint32_t value, unsigned length)
{
    uint32_t result = 0;
    for (unsigned i = 0; i < length; i++)
        result = result << 1 | (value >> i & 1);
    return result;
}
