/* The CRC-32 of zlib and gzip, computed by ISA-L where the build has it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Continues `crc`, which starts at 0, over more bytes. */
uint32_t crc32_update(uint32_t crc, const void *bytes, size_t length);

/*
 * What a piece with checksum `crc` contributes to a whole that goes on for `bytes_after` more
 * bytes. The checksum of the whole is the XOR of its pieces' contributions, taken in any order.
 */
uint32_t crc32_contribution(uint32_t crc, uint64_t bytes_after);
