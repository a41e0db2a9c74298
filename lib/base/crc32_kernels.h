/* The ways of computing CRC-32 with a processor's own instructions, for crc32.c and its tests. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A kernel takes a whole number of blocks, and at least one. */
#define CRC32_BLOCK 16

/* CRC32_STREAM needs a target that starts a cache line. */
#define CRC32_LINE 64

/* Below this, waiting for the stores to drain costs more than passing the caches saves. */
#define CRC32_SHORTEST_STREAM 8192

/* What becomes of the bytes: nothing, a copy, or a copy past the caches. */
enum crc32_mode { CRC32_READ, CRC32_COPY, CRC32_STREAM };

struct crc32_kernel {
    const char *name;
    uint32_t (*run)(enum crc32_mode mode, uint32_t crc, void *to, const void *from, size_t length);
    uint32_t (*contribution)(uint32_t crc, uint64_t bytes_after);
};

/* The kernels that this processor can run, fastest first. NULL when `rank` is past the last. */
const struct crc32_kernel *crc32_vector_kernel(size_t rank);

/* The functions of crc32.h through one of those, or with NULL through zlib. */
uint32_t crc32_through(const struct crc32_kernel *kernel, enum crc32_mode mode, uint32_t crc,
                       void *to, const void *from, size_t length);
