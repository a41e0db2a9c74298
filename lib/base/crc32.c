/* The CRC-32 of zlib and gzip, at any length and alignment, through the fastest kernel at hand. */
#include "base/crc32.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <zlib.h>

#include "base/checked.h"
#include "base/crc32_kernels.h"
#include "libckpt.h"

/* zlib reads a copy of this size back from the nearest cache. */
#define CRC32_ZLIB_PIECE 16384

static const struct crc32_kernel *fastest_kernel(void)
{
    static const struct crc32_kernel *_Atomic kernel;
    static atomic_bool is_known;
    if (!is_known) {
        kernel = crc32_vector_kernel(0);
        is_known = true;
    }
    return kernel;
}

const char *ckpt_crc32_provider(void)
{
    const struct crc32_kernel *kernel = fastest_kernel();
    return kernel ? kernel->name : "zlib";
}

/* Takes the bytes from `at` to `end`: whole blocks with the kernel, and the rest with zlib. */
static uint32_t crc32_of_span(const struct crc32_kernel *kernel, enum crc32_mode mode, uint32_t crc,
                              unsigned char *to, const unsigned char *from, size_t at, size_t end)
{
    size_t blocks = kernel ? (end - at) / CRC32_BLOCK * CRC32_BLOCK : 0;
    if (blocks)
        crc = kernel->run(mode, crc, mode == CRC32_READ ? NULL : to + at, from + at, blocks);
    for (at += blocks; at < end; at += CRC32_ZLIB_PIECE) {
        size_t piece = min_u64(end - at, CRC32_ZLIB_PIECE);
        const void *bytes = mode == CRC32_READ ? from + at : memcpy(to + at, from + at, piece);
        crc = (uint32_t)crc32_z(crc, bytes, piece);
    }
    return crc;
}

uint32_t crc32_through(const struct crc32_kernel *kernel, enum crc32_mode mode, uint32_t crc,
                       void *to, const void *from, size_t length)
{
    if (mode != CRC32_STREAM)
        return crc32_of_span(kernel, mode, crc, to, from, 0, length);
    if (length < CRC32_SHORTEST_STREAM)
        return crc32_of_span(kernel, CRC32_COPY, crc, to, from, 0, length);
    /* Only whole lines are streamed: part of one would go to memory as a read and a write. */
    size_t head = -(uintptr_t)to % CRC32_LINE;
    size_t tail = length - (length - head) % CRC32_LINE;
    crc = crc32_of_span(kernel, CRC32_COPY, crc, to, from, 0, head);
    crc = crc32_of_span(kernel, CRC32_STREAM, crc, to, from, head, tail);
    return crc32_of_span(kernel, CRC32_COPY, crc, to, from, tail, length);
}

uint32_t crc32_update(uint32_t crc, const void *bytes, size_t length)
{
    return crc32_of_span(fastest_kernel(), CRC32_READ, crc, NULL, bytes, 0, length);
}

uint32_t crc32_copy(uint32_t crc, void *to, const void *from, size_t length)
{
    return crc32_through(fastest_kernel(), CRC32_COPY, crc, to, from, length);
}

uint32_t crc32_copy_uncached(uint32_t crc, void *to, const void *from, size_t length)
{
    return crc32_through(fastest_kernel(), CRC32_STREAM, crc, to, from, length);
}

uint32_t crc32_contribution(uint32_t crc, uint64_t bytes_after)
{
    const struct crc32_kernel *kernel = fastest_kernel();
    if (bytes_after == 0)
        return crc;
    return kernel ? kernel->contribution(crc, bytes_after)
                  : (uint32_t)crc32_combine(crc, 0, (z_off_t)bytes_after);
}
