/* The CRC-32 of zlib and gzip, with vector instructions where the processor has them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Continues `crc`, which starts at 0, over more bytes. */
uint32_t crc32_update(uint32_t crc, const void *bytes, size_t length);

/*
 * The same in one pass with a copy, which must not overlap. The checksum is of what is stored, even
 * if another thread changes `from` meanwhile.
 */
uint32_t crc32_copy(uint32_t crc, void *to, const void *from, size_t length);

/* Like crc32_copy, for bytes that the CPU will not read soon: they go past its caches. */
uint32_t crc32_copy_uncached(uint32_t crc, void *to, const void *from, size_t length);

/*
 * What a piece with checksum `crc` contributes to a whole that goes on for `bytes_after` more
 * bytes. The checksum of the whole is the XOR of its pieces' contributions, taken in any order.
 */
uint32_t crc32_contribution(uint32_t crc, uint64_t bytes_after);
