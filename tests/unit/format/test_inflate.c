/* The quick inflater against zlib: it takes what libckpt writes, and nothing that zlib refuses. */
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/checked.h"
#include "format/ckptz/deflate.h"
#include "format/ckptz/huffman.h"
#include "format/ckptz/inflate.h"
#include "format/ckptz/plane.h"
#include "support.h"

#define GUARD 64

enum verdict { REFUSED, LEFT_TO_ZLIB, TAKEN };

static unsigned char data[1 << 18], stream[2 * sizeof data];

static bool zlib_accepts(uint32_t length, unsigned char *bytes, uint32_t size)
{
    z_stream z = {.next_in = stream, .avail_in = length, .avail_out = size};
    z.next_out = bytes;
    assert_int_equal(inflateInit2(&z, -MAX_WBITS), Z_OK);
    bool is_whole = inflate(&z, Z_FINISH) == Z_STREAM_END && z.avail_in + z.avail_out == 0;
    inflateEnd(&z);
    return is_whole;
}

/* Gives `stream` to all three. The copy has no slack, so that ASan sees a read past its end. */
static enum verdict judge(uint32_t length, uint32_t size)
{
    static const unsigned char zeros[GUARD];
    unsigned char *copy = memcpy(malloc(max_u64(length, 1)), stream, length);
    unsigned char *wanted = malloc(size + 1), *guarded = calloc(GUARD + size + GUARD, 1);
    unsigned char *got = guarded + GUARD;
    bool is_valid = zlib_accepts(length, wanted, size), is_done = false;

    assert_ok(inflate_quickly(copy, length, got, size, &is_done, &err));
    assert_true(!is_done || (is_valid && memcmp(got, wanted, size) == 0));
    assert_int_equal(plane_inflate(copy, length, got, size, &err),
                     is_valid ? CKPT_OK : CKPT_DAMAGED);
    assert_true(!is_valid || memcmp(got, wanted, size) == 0);
    assert_true(memcmp(guarded, zeros, GUARD) == 0 && memcmp(got + size, zeros, GUARD) == 0);
    free(copy);
    free(wanted);
    free(guarded);
    return is_done ? TAKEN : is_valid ? LEFT_TO_ZLIB : REFUSED;
}

static uint32_t zlib_deflate(uint32_t size, int level, int strategy)
{
    z_stream z = {
        .next_in = data, .avail_in = size, .next_out = stream, .avail_out = sizeof stream};
    assert_int_equal(deflateInit2(&z, level, Z_DEFLATED, -MAX_WBITS, 8, strategy), Z_OK);
    assert_int_equal(deflate(&z, Z_FINISH), Z_STREAM_END);
    deflateEnd(&z);
    return (uint32_t)z.total_out;
}

enum values { EXPONENTS, BELL, ONE_BIT, EVEN, UNEVEN_PARTS, SPARSE, RUNS, KINDS };

static unsigned draw(enum values kind, uint64_t random, size_t at)
{
    switch (kind) {
    case EXPONENTS: /* each half as common as the last, up to the longest codes */
        return 127 - (unsigned)__builtin_ctzll(random | 1U << 20);
    case BELL:
        return (random & 31) + (random >> 8 & 31) + (random >> 16 & 31);
    case ONE_BIT: /* full batches, and lanes that fill their storage */
        return at % 50000 == 49999;
    case EVEN: /* with the end of the block, codes of one length: a wrong start stays wrong */
        return random % 31;
    case UNEVEN_PARTS:
        return at / 3000 % 2 ? random & 255 : 7;
    default:
        return random % 10 ? 0 : random >> 8 & 15;
    }
}

static void fill(enum values kind, uint32_t size, uint64_t seed)
{
    for (size_t at = 0, run = 1; at < size; at += run) {
        uint64_t random = next_random(&seed);
        run = kind == RUNS ? min_u64(1 + random % 300, size - at) : 1;
        memset(data + at, kind == RUNS ? (int)(random >> 32 & 7) : (int)draw(kind, random, at),
               run);
    }
}

static void assert_taken_at_its_size_alone(uint32_t length, uint32_t size)
{
    assert_int_equal(judge(length, size), TAKEN);
    assert_int_equal(judge(length, size - 1), REFUSED);
    assert_int_equal(judge(length, size / 2), REFUSED);
    assert_int_equal(judge(length, size + 1), REFUSED);
    assert_int_equal(judge(length - 1, size), REFUSED);
    assert_int_equal(judge(length + 1, size), REFUSED);
}

static void streams_of_literals_are_taken(void **state)
{
    (void)state;
    for (enum values kind = 0; kind < KINDS; kind++)
        for (uint32_t size = sizeof data; size > 400; size = size * 2 / (size > 20000 ? 7 : 3)) {
            fill(kind, size, size);
            uint32_t length = huffman_deflate(data, size, stream);
            assert_true(length < size);
            assert_taken_at_its_size_alone(length, size);
        }
}

/* The short ones have the fixed codes, and the long ones several blocks. */
static void streams_of_runs_are_taken(void **state)
{
    (void)state;
    static const enum values kinds[] = {ONE_BIT, SPARSE, RUNS};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        for (uint32_t size = sizeof data; size > 8; size /= 3) {
            fill(kinds[i], size, size);
            assert_taken_at_its_size_alone(zlib_deflate(size, 1, Z_RLE), size);
        }
    memset(data, 200, 600);
    for (uint32_t size = 8; size < 600; size++)
        assert_int_equal(judge(zlib_deflate(size, 1, Z_RLE), size), TAKEN);
}

static void other_streams_are_left_to_zlib(void **state)
{
    (void)state;
    fill(EXPONENTS, 5000, 1);
    assert_int_equal(judge(zlib_deflate(5000, 0, Z_DEFAULT_STRATEGY), 5000), LEFT_TO_ZLIB);
    assert_int_equal(judge(zlib_deflate(5000, 6, Z_DEFAULT_STRATEGY), 5000), LEFT_TO_ZLIB);
    assert_int_equal(judge(zlib_deflate(5000, 6, Z_FIXED), 5000), LEFT_TO_ZLIB);
}

/* Flips each bit of the header and some others, and cuts the stream short. */
static void judge_damage(uint32_t length, uint32_t size)
{
    for (uint32_t bit = 0; bit < 8 * length; bit += bit < 400 ? 1 : 1 + length / 16) {
        stream[bit / 8] ^= 1U << bit % 8;
        judge(length, size);
        stream[bit / 8] ^= 1U << bit % 8;
    }
    for (uint32_t cut = 0; cut < length; cut += 1 + cut / 16)
        assert_int_equal(judge(cut, size), REFUSED);
}

static void damaged_streams_get_the_verdict_of_zlib(void **state)
{
    (void)state;
    for (enum values kind = 0; kind < KINDS; kind++) {
        fill(kind, 5000, kind);
        judge_damage(huffman_deflate(data, 5000, stream), 5000);
        judge_damage(zlib_deflate(1000, 1, Z_RLE), 1000);
        judge_damage(zlib_deflate(30, 1, Z_RLE), 30);
    }
}

static uint32_t bits_written;

static void put(uint32_t value, unsigned count)
{
    for (unsigned i = 0; i < count; i++, bits_written++)
        stream[bits_written / 8] |= (value >> i & 1) << bits_written % 8;
}

static void put_code(uint32_t code, unsigned length)
{
    put(deflate_reversed(code, length), length);
}

static void start_last_block(unsigned kind)
{
    memset(stream, 0, 1000);
    bits_written = 0;
    put(1 | kind << 1, 3);
}

/* With the fixed codes: zero or one literals, a symbol from 280 on at a distance, and the end. */
static enum verdict judge_match(bool has_literal, unsigned symbol, unsigned distance, uint32_t run)
{
    start_last_block(1);
    put_code(0x30, has_literal ? 8 : 0);
    put_code(0xC0 + symbol - 280, 8);
    put(0, symbol == 285 ? 0 : (symbol - 261) / 4);
    put_code(distance, 5);
    put_code(0, 7);
    return judge((bits_written + 7) / 8, has_literal + run);
}

static void matches_that_deflate_forbids_are_refused(void **state)
{
    (void)state;
    assert_int_equal(judge_match(true, 284, 0, 227), TAKEN);
    assert_int_equal(judge_match(true, 285, 0, 258), TAKEN);
    assert_int_equal(judge_match(false, 285, 0, 258), REFUSED);
    assert_int_equal(judge_match(true, 285, 1, 258), REFUSED);
    assert_int_equal(judge_match(true, 285, 30, 258), REFUSED);
    assert_int_equal(judge_match(true, 286, 0, 323), REFUSED);
}

struct header {
    unsigned symbols, distances;
    unsigned end_length;     /* the literal 0 takes one bit, so 1 makes the code complete */
    unsigned last_zeros;     /* a run that stands for the last three lengths */
    bool starts_with_repeat; /* in place of three zeros, after which the literal is 3 */
};

/* The header's own code has two bits for each of the lengths 0 and 1, and three for 2, 16 to 18. */
static enum verdict judge_header(struct header header)
{
    static const uint8_t own[19] = {2, 2, 3, [16] = 3, 3, 3};
    start_last_block(2);
    put(header.symbols - 257, 5);
    put(header.distances - 1, 5);
    put(15, 4);
    for (size_t i = 0; i < sizeof own; i++)
        put(own[deflate_header_order[i]], 3);
    const unsigned literal = header.starts_with_repeat ? 3 : 0;
    put_code(5 << 2, header.starts_with_repeat ? 5 : 0);
    for (unsigned i = literal; i < header.symbols + header.distances - 3; i++)
        if (i == 256 && header.end_length == 2)
            put_code(4, 3);
        else
            put_code(i == literal || i == 256 || i == header.symbols || i == header.symbols + 1, 2);
    put_code(6, 3);
    put(header.last_zeros - 3, 3);
    put_code(1 << (header.end_length - 1), 1 + header.end_length);
    return judge((bits_written + 7) / 8, 1);
}

static void headers_that_deflate_forbids_are_refused(void **state)
{
    (void)state;
    assert_int_equal(judge_header((struct header){286, 30, 1, 3, false}), TAKEN);
    assert_int_equal(judge_header((struct header){287, 30, 1, 3, false}), REFUSED);
    assert_int_equal(judge_header((struct header){286, 31, 1, 3, false}), REFUSED);
    assert_int_equal(judge_header((struct header){286, 30, 2, 3, false}), REFUSED);
    assert_int_equal(judge_header((struct header){286, 30, 1, 4, false}), REFUSED);
    assert_int_equal(judge_header((struct header){286, 30, 1, 3, true}), REFUSED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(streams_of_literals_are_taken),
        cmocka_unit_test(streams_of_runs_are_taken),
        cmocka_unit_test(other_streams_are_left_to_zlib),
        cmocka_unit_test(damaged_streams_get_the_verdict_of_zlib),
        cmocka_unit_test(matches_that_deflate_forbids_are_refused),
        cmocka_unit_test(headers_that_deflate_forbids_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
