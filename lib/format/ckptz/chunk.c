/*
 * One chunk of a .ckptz file, to and from byte planes. Each element is first rotated left by a bit,
 * which moves a float's sign away and leaves its exponent, the part that compresses, in one plane.
 */
#include <string.h>

#include "base/alloc.h"
#include "base/crc32.h"
#include "format/ckptz/ckptz.h"
#include "format/ckptz/plane.h"
#include "format/little_endian.h"

/* At -O2, GCC leaves the shuffles as loops over single bytes. */
#ifndef __clang__
#pragma GCC optimize("O3")
#endif

#define MOST_PLANES 8
#define LENGTH_BYTES 4

/* Inlined with a constant width, the loops of these two are vectorized. */
__attribute__((always_inline)) static inline void
split_as(size_t width, size_t count, const unsigned char *restrict from, unsigned char *restrict to)
{
    for (size_t i = 0; i < count; i++)
        for (size_t p = 0; p < width; p++)
            to[p * count + i] = (unsigned char)(from[i * width + p] << 1 |
                                                from[i * width + (p + width - 1) % width] >> 7);
}

__attribute__((always_inline)) static inline void
join_as(size_t width, size_t count, const unsigned char *const *planes, unsigned char *restrict to)
{
    const unsigned char *from[MOST_PLANES];
    memcpy(from, planes, width * sizeof *from);
    for (size_t i = 0; i < count; i++)
        for (size_t p = 0; p < width; p++)
            to[i * width + p] = (unsigned char)(from[p][i] >> 1 | from[(p + 1) % width][i] << 7);
}

static void split_planes(const struct ckptz_chunk *chunk, const unsigned char *restrict data,
                         unsigned char *restrict planes)
{
    if (chunk->width == 2)
        split_as(2, chunk->size / 2, data, planes);
    else if (chunk->width == 4)
        split_as(4, chunk->size / 4, data, planes);
    else if (chunk->width == 8)
        split_as(8, chunk->size / 8, data, planes);
    else
        split_as(1, chunk->size, data, planes);
}

static void join_planes(const struct ckptz_chunk *chunk, const unsigned char *const *planes,
                        unsigned char *restrict data)
{
    if (chunk->width == 2)
        join_as(2, chunk->size / 2, planes, data);
    else if (chunk->width == 4)
        join_as(4, chunk->size / 4, planes, data);
    else if (chunk->width == 8)
        join_as(8, chunk->size / 8, planes, data);
    else
        join_as(1, chunk->size, planes, data);
}

static ckpt_status pack_planes(const struct ckptz_chunk *chunk, const unsigned char *planes,
                               unsigned char *packed, uint32_t *packed_size, ckpt_error *err)
{
    uint32_t count = chunk->size / chunk->width;
    *packed_size = 0;
    for (size_t p = 0; p < chunk->width; p++) {
        unsigned char *at = packed + *packed_size;
        uint32_t length = 0;
        TRY(plane_pack(planes + p * count, count, at + LENGTH_BYTES, &length, err));
        le32_put(at, length);
        *packed_size += LENGTH_BYTES + length;
    }
    return CKPT_OK;
}

ckpt_status ckptz_encode(struct ckptz_chunk *chunk, const void *data, void *stored, ckpt_error *err)
{
    unsigned char *planes = mem_alloc((size_t)2 * chunk->size + (size_t)MOST_PLANES * LENGTH_BYTES);
    if (!planes)
        return error_no_memory(err);
    unsigned char *packed = planes + chunk->size;
    uint32_t packed_size = 0;
    split_planes(chunk, data, planes);
    ckpt_status status = pack_planes(chunk, planes, packed, &packed_size, err);
    if (status == CKPT_OK) {
        bool shrank = packed_size < chunk->size;
        chunk->stored_size = shrank ? packed_size : chunk->size;
        memmove(stored, shrank ? packed : data, chunk->stored_size);
        chunk->crc = crc32_update(0, stored, chunk->stored_size);
    }
    mem_free(planes);
    return status;
}

/* Points `planes` at each plane: where it is stored, or else at its place in `inflated`. */
static ckpt_status unpack_planes(const struct ckptz_chunk *chunk, const unsigned char *at,
                                 unsigned char *inflated, const unsigned char **planes,
                                 ckpt_error *err)
{
    const unsigned char *end = at + chunk->stored_size;
    uint32_t count = chunk->size / chunk->width;
    for (size_t p = 0; p < chunk->width; p++) {
        uint32_t length = end - at < LENGTH_BYTES ? UINT32_MAX : le32_get(at);
        if (length > count || length + LENGTH_BYTES > (size_t)(end - at))
            return error_set(err, CKPT_DAMAGED, "has a plane that does not fit");
        at += LENGTH_BYTES;
        planes[p] = length == count ? at : inflated + p * count;
        if (length < count)
            TRY(plane_inflate(at, length, inflated + p * count, count, err));
        at += length;
    }
    return at == end ? CKPT_OK : error_set(err, CKPT_DAMAGED, "has bytes after its last plane");
}

ckpt_status ckptz_decode(const struct ckptz_chunk *chunk, const void *stored, void *data,
                         ckpt_error *err)
{
    if (crc32_update(0, stored, chunk->stored_size) != chunk->crc)
        return error_set(err, CKPT_DAMAGED, "fails its checksum");
    if (chunk->stored_size == chunk->size) {
        memcpy(data, stored, chunk->size);
        return CKPT_OK;
    }
    const unsigned char *planes[MOST_PLANES] = {0};
    unsigned char *inflated = mem_alloc(chunk->size);
    ckpt_status status =
        inflated ? unpack_planes(chunk, stored, inflated, planes, err) : error_no_memory(err);
    if (status == CKPT_OK)
        join_planes(chunk, planes, data);
    mem_free(inflated);
    return status;
}
