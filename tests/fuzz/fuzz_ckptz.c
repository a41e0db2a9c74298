/* A .ckptz file reads the same whole and in parts; what is packed unpacks, by zlib's inflate too.
 */
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/checked.h"
#include "base/crc32.h"
#include "format/ckptz/ckptz.h"
#include "format/ckptz/huffman.h"
#include "format/ckptz/plane.h"
#include "format/little_endian.h"
#include "format/safetensors/checksums.h"
#include "fuzz.h"

enum { CONTAINER, STREAM, VALUES, RUNS, KINDS };

/* As doc/internals/format-ckptz.md has them. */
enum { AT_HEADER = 12, AT_COUNT = 16, AT_FRONT_CRC = 20, AT_CRC = 28 };
enum { ROW_STORED_SIZE = 4, ROW_CRC = 12, ROW_BYTES = 16 };

/* ASan does not see what zlib writes, so its buffers end in this. */
static const char fence[32] = "nothing may be written on this";

/* Without its padding, so that mutations land on bytes that matter. */
static void seed_container(const ckpt_dict *dict)
{
    size_t size;
    char *file = serialized(dict, CKPT_NO_CHECKSUM, &size);
    size_t padded = HEADER_PREFIX_BYTES + header_length(file), start = padded;
    while (file[start - 1] == ' ')
        start--;
    set_header_length(file, start - HEADER_PREFIX_BYTES);
    const ckpt_tensor *tensors[] = {ckpt_dict_at(dict, 0), ckpt_dict_at(dict, 1),
                                    ckpt_dict_at(dict, 2), ckpt_dict_at(dict, 3)};
    struct ckptz_table table;
    CHECK_OK(ckptz_plan(tensors, COUNT_OF(tensors), start, &table, &err));
    size_t end = ckptz_front_bytes(&table);
    char *packed = copy_of("", 0, end + size);
    for (struct ckptz_chunk *chunk = table.chunks; chunk < table.chunks + table.count; chunk++) {
        CHECK_OK(ckptz_encode(chunk, file + padded + (chunk->offset - start), packed + end, &err));
        end += chunk->stored_size;
    }
    ckptz_write_front(&table, file, packed);
    ckpt_reader *reader;
    CHECK_OK(ckpt_reader_open_memory(packed, end, NULL, NULL, &reader, &err));
    ckpt_reader_free(reader);
    seed_of_kind(CONTAINER, packed, end);
    ckptz_table_clear(&table);
    free(packed);
    free(file);
}

/* About `zeros` of every 16 bytes are zero. Few make a stream of literals, and many one of runs. */
static void seed_stream(uint32_t size, unsigned zeros)
{
    unsigned char plane[3000], stream[sizeof plane];
    uint32_t length = 0;
    for (uint32_t i = 0; i < size; i++) {
        uint32_t random = crc32_update(zeros, &i, sizeof i) * 0x9E3779B1U >> 8;
        plane[i] = random % 16 < zeros ? 0 : (unsigned char)__builtin_clz(random | 1);
    }
    CHECK_OK(plane_pack(plane, size, stream, &length, &err));
    CHECK(length < size);
    seed_of_kind(STREAM, stream, length);
}

void fuzz_start(void)
{
    ckpt_dict *dict = ckpt_dict_new();
    add_sample(dict, "a", CKPT_F32, 10, 10);
    add_sample(dict, "b", CKPT_F32, 1, 3);
    add_sample(dict, "c", CKPT_BF16, 20, 10);
    add_sample(dict, "d", CKPT_U8, 1, 5);
    seed_container(dict);
    const ckpt_tensor *sample = ckpt_dict_at(dict, 0);
    unsigned char stream[400];
    seed_of_kind(VALUES, sample->data, sizeof stream);
    seed_of_kind(STREAM, stream, huffman_deflate(sample->data, sizeof stream, stream));
    ckpt_dict_free(dict);
    seed_stream(3000, 0);
    seed_stream(3000, 14);
    seed_stream(100, 15);
    unsigned char rising[16];
    for (size_t i = 0; i < sizeof rising; i++)
        rising[i] = (unsigned char)(i * 16);
    seed_of_kind(RUNS, rising, sizeof rising);
}

static void repair_checksums(unsigned char *bytes, size_t size)
{
    if (size < CKPTZ_PREAMBLE_BYTES)
        return;
    uint64_t rows = CKPTZ_PREAMBLE_BYTES + (uint64_t)le32_get(bytes + AT_HEADER);
    uint64_t front = rows + (uint64_t)le32_get(bytes + AT_COUNT) * ROW_BYTES;
    if (front <= size) {
        for (uint64_t row = rows, at = front; row < front; row += ROW_BYTES) {
            uint64_t stored = min_u64(le32_get(bytes + row + ROW_STORED_SIZE), size - at);
            le32_put(bytes + row + ROW_CRC, crc32_update(0, bytes + at, stored));
            at += stored;
        }
        le32_put(bytes + AT_FRONT_CRC,
                 crc32_update(0, bytes + CKPTZ_PREAMBLE_BYTES, front - CKPTZ_PREAMBLE_BYTES));
    }
    le32_put(bytes + AT_CRC, crc32_update(0, bytes, AT_CRC));
}

static void read_alone(const ckpt_reader *reader, const ckpt_tensor *loaded)
{
    ckpt_dict *target = ckpt_dict_new();
    ckpt_tensor blank = *loaded;
    blank.flags = CKPT_TENSOR_OWNED;
    blank.data = NULL;
    CHECK_OK(ckpt_dict_add_tensor(target, &blank, &err));
    CHECK_OK(ckpt_reader_read(reader, target, &err));
    CHECK(same_tensor(loaded, ckpt_dict_at(target, 0)));
    ckpt_dict_free(target);
}

static void try_container(const unsigned char *bytes, size_t size)
{
    char *file = copy_of(bytes, size, 0);
    repair_checksums((unsigned char *)file, size);
    ckpt_reader *reader;
    ckpt_dict *dict = NULL;
    if (accepted(ckpt_reader_open_memory(file, size, NULL, OPTIONS(0), &reader, &err)) &&
        accepted(ckpt_reader_load(reader, &dict, &err)))
        for (size_t i = 0; i < ckpt_dict_count(dict); i++)
            read_alone(reader, ckpt_dict_at(dict, i));
    ckpt_dict_free(dict);
    ckpt_reader_free(reader);
    free(file);
}

/* Gives the number of bytes made, and whether they were all of one whole stream. */
static uint32_t zlib_inflate(const unsigned char *stream, size_t size, unsigned char *out,
                             bool *whole)
{
    z_stream z = {.next_in = (unsigned char *)stream,
                  .avail_in = (uInt)size,
                  .next_out = out,
                  .avail_out = CKPTZ_CHUNK};
    CHECK(inflateInit2(&z, -MAX_WBITS) == Z_OK);
    *whole = inflate(&z, Z_FINISH) == Z_STREAM_END && z.avail_in == 0;
    inflateEnd(&z);
    return (uint32_t)z.total_out;
}

static unsigned char inflated[CKPTZ_CHUNK];

static void try_stream(const unsigned char *stream, size_t size)
{
    bool whole;
    uint32_t made = zlib_inflate(stream, size, inflated, &whole);
    for (uint32_t claimed = made > 1 ? made - 1 : 1; claimed <= min_u64(made + 1, CKPTZ_CHUNK);
         claimed++) {
        unsigned char *plane = (unsigned char *)copy_of("", 0, claimed + sizeof fence);
        memcpy(plane + claimed, fence, sizeof fence);
        bool is_valid = whole && claimed == made;
        CHECK(accepted(plane_inflate(stream, (uint32_t)size, plane, claimed, &err)) == is_valid);
        CHECK(!is_valid || memcmp(plane, inflated, made) == 0);
        CHECK(memcmp(plane + claimed, fence, sizeof fence) == 0);
        free(plane);
    }
}

static void try_values(const unsigned char *values, uint32_t size, uint32_t width)
{
    struct ckptz_chunk chunk = {.size = size - size % width, .width = width};
    if (chunk.size == 0)
        return;
    unsigned char *stored = (unsigned char *)copy_of("", 0, size);
    char *back = copy_of("", 0, size);
    uint32_t length = huffman_deflate(values, size, stored);
    CHECK(length <= size);
    if (length < size) {
        bool whole;
        CHECK(zlib_inflate(stored, length, inflated, &whole) == size && whole);
        CHECK_OK(plane_inflate(stored, length, (unsigned char *)back, size, &err));
        CHECK(memcmp(inflated, values, size) == 0 && memcmp(back, values, size) == 0);
    }
    memset(back, 0, size);
    CHECK_OK(ckptz_encode(&chunk, values, stored, &err));
    CHECK_OK(ckptz_decode(&chunk, stored, back, &err));
    CHECK(chunk.stored_size <= chunk.size && memcmp(back, values, chunk.size) == 0);
    free(stored);
    free(back);
}

/* Each byte asks for a run. Counts that grow as these do make the longest codes from few bytes. */
static void try_runs(const unsigned char *bytes, size_t count, uint32_t width)
{
    static const uint16_t runs[] = {1,  2,  3,   5,   8,   13,  21,  34,
                                    55, 89, 144, 233, 377, 610, 987, 1597};
    static unsigned char values[6000];
    uint32_t size = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t run = (uint32_t)min_u64(runs[bytes[i] / 16], sizeof values - size);
        memset(values + size, (int)(bytes[i] + i), run);
        size += run;
    }
    try_values(values, size, width);
}

void fuzz_one(const char *bytes, size_t size)
{
    const unsigned char *input = (const unsigned char *)bytes;
    uint32_t kind = *input % KINDS, width = 1U << *input / KINDS % 4;
    size = min_u64(size - 1, CKPTZ_CHUNK);
    if (size == 0)
        return;
    if (kind == CONTAINER)
        try_container(input + 1, size);
    else if (kind == STREAM)
        try_stream(input + 1, size);
    else if (kind == VALUES)
        try_values(input + 1, (uint32_t)size, width);
    else
        try_runs(input + 1, size, width);
}
