/* The CRC-32 of zlib and gzip. */
#include "base/crc32.h"

#include <string.h>
#include <zlib.h>
#if HAVE_ISAL
#include <isa-l/crc.h>
#endif

#include "libckpt.h"

const char *ckpt_crc32_provider(void)
{
    return HAVE_ISAL ? "isa-l" : "zlib";
}

uint32_t crc32_update(uint32_t crc, const void *bytes, size_t length)
{
    /* zlib takes a NULL buffer as a request for the starting value. */
    if (length == 0)
        return crc;
#if HAVE_ISAL
    return crc32_gzip_refl(crc, bytes, length);
#else
    return (uint32_t)crc32_z(crc, bytes, length);
#endif
}

uint32_t crc32_copy(uint32_t crc, void *to, const void *from, size_t length)
{
    return length ? crc32_update(crc, memcpy(to, from, length), length) : crc;
}

uint32_t crc32_copy_uncached(uint32_t crc, void *to, const void *from, size_t length)
{
    return crc32_copy(crc, to, from, length);
}

uint32_t crc32_contribution(uint32_t crc, uint64_t bytes_after)
{
    return bytes_after ? (uint32_t)crc32_combine(crc, 0, (z_off_t)bytes_after) : crc;
}
