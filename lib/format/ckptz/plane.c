/* One byte plane of a .ckptz chunk: whether to deflate it, doing so, and inflating it. */
#include "format/ckptz/plane.h"

#include <string.h>
#include <zlib.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "format/ckptz/huffman.h"
#include "format/ckptz/inflate.h"

#define SAMPLES 1024

/* Below this, a code table takes most of what it saves. */
#define SMALLEST_DEFLATED 64

#define RAW_DEFLATE (-MAX_WBITS)
#define MEMORY_LEVEL 8

static void *zlib_allocate(void *context, unsigned count, unsigned size)
{
    (void)context;
    return mem_alloc((size_t)count * size);
}

static void zlib_free(void *context, void *block)
{
    (void)context;
    mem_free(block);
}

static z_stream zlib_stream(const unsigned char *in, uint32_t in_size, unsigned char *out,
                            uint32_t out_size)
{
    return (z_stream){.next_in = (unsigned char *)in,
                      .avail_in = in_size,
                      .next_out = out,
                      .avail_out = out_size,
                      .zalloc = zlib_allocate,
                      .zfree = zlib_free};
}

/* How many values a byte seems to be drawn from: one over the chance that two samples agree. */
static uint32_t variety(const unsigned char *plane, uint32_t size)
{
    uint32_t samples = (uint32_t)min_u64(size, SAMPLES);
    uint32_t step = size / samples;
    uint32_t seen[256] = {0};
    uint32_t agreeing = 0;
    /* The shift within each step keeps the samples from lining up with a matrix's columns. */
    for (uint32_t i = 0; i < samples; i++)
        agreeing += seen[plane[i * step + i % step]]++;
    return samples * (samples - 1) / 2 / (agreeing + 1);
}

/* Leaves `stored_size` alone unless the stream is shorter than the plane. */
static ckpt_status deflate_runs(const unsigned char *plane, uint32_t size, unsigned char *stored,
                                uint32_t *stored_size, ckpt_error *err)
{
    z_stream stream = zlib_stream(plane, size, stored, size - 1);
    if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, RAW_DEFLATE, MEMORY_LEVEL, Z_RLE) != Z_OK)
        return error_no_memory(err);
    if (deflate(&stream, Z_FINISH) == Z_STREAM_END)
        *stored_size = (uint32_t)stream.total_out;
    deflateEnd(&stream);
    return CKPT_OK;
}

ckpt_status plane_pack(const unsigned char *plane, uint32_t size, unsigned char *stored,
                       uint32_t *stored_size, ckpt_error *err)
{
    uint32_t values = size < SMALLEST_DEFLATED ? 256 : variety(plane, size);
    *stored_size = size;
    /* Weights do not repeat, so a search for matches is wasted. But a Huffman code takes a bit
     * for each byte, which runs of one value can beat. */
    if (values < 2)
        TRY(deflate_runs(plane, size, stored, stored_size, err));
    else if (values < 128)
        *stored_size = huffman_deflate(plane, size, stored);
    if (*stored_size == size)
        memcpy(stored, plane, size);
    return CKPT_OK;
}

static ckpt_status inflate_with_zlib(const unsigned char *stored, uint32_t stored_size,
                                     unsigned char *plane, uint32_t size, ckpt_error *err)
{
    z_stream stream = zlib_stream(stored, stored_size, plane, size);
    if (inflateInit2(&stream, RAW_DEFLATE) != Z_OK)
        return error_no_memory(err);
    int result = inflate(&stream, Z_FINISH);
    bool exact = result == Z_STREAM_END && stream.avail_in == 0 && stream.avail_out == 0;
    inflateEnd(&stream);
    if (result == Z_MEM_ERROR)
        return error_no_memory(err);
    return exact ? CKPT_OK : error_set(err, CKPT_DAMAGED, "does not inflate to its declared size");
}

ckpt_status plane_inflate(const unsigned char *stored, uint32_t stored_size, unsigned char *plane,
                          uint32_t size, ckpt_error *err)
{
    bool is_done = false;
    TRY(inflate_quickly(stored, stored_size, plane, size, &is_done, err));
    return is_done ? CKPT_OK : inflate_with_zlib(stored, stored_size, plane, size, err);
}
