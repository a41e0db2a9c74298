/* The deflate streams of literals, judged by zlib and by libckpt's own inflater. */
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "format/ckptz/huffman.h"
#include "format/ckptz/plane.h"
#include "support.h"

static unsigned char data[1 << 18];

static void assert_zlib_inflates(unsigned char *stream, uint32_t length, unsigned char *back,
                                 uint32_t size)
{
    z_stream z = {.avail_in = length, .avail_out = size};
    z.next_in = stream;
    z.next_out = back;
    assert_int_equal(inflateInit2(&z, -MAX_WBITS), Z_OK);
    assert_int_equal(inflate(&z, Z_FINISH), Z_STREAM_END);
    assert_int_equal(z.avail_in + z.avail_out, 0);
    inflateEnd(&z);
    assert_memory_equal(back, data, size);
}

static uint32_t round_trip(uint32_t size)
{
    unsigned char *stream = malloc(size), *back = malloc(size);
    uint32_t length = huffman_deflate(data, size, stream);
    assert_true(length <= size);
    if (length < size) {
        assert_zlib_inflates(stream, length, back, size);
        memset(back, ~data[0], size);
        assert_ok(plane_inflate(stream, length, back, size, &err));
        assert_memory_equal(back, data, size);
    }
    free(stream);
    free(back);
    return length;
}

static void every_size_and_alphabet_comes_back(void **state)
{
    (void)state;
    for (uint32_t size = 1; size < 3000; size++) {
        unsigned values = 1 + size % 255, spacing = 1 + size % 13;
        fill_random(data, size, size);
        for (size_t i = 0; i < size; i++)
            data[i] = (unsigned char)(data[i] % values * spacing + size / 7);
        uint32_t length = round_trip(size);
        assert_true(size < 500 || values > 16 || length < size);
    }
}

static void a_byte_takes_the_bits_that_it_needs(void **state)
{
    (void)state;
    fill_random(data, sizeof data, 1);
    assert_int_equal(round_trip(sizeof data), sizeof data);
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (unsigned char)__builtin_ctz(data[i] | 256U); /* two bits on average */
    assert_in_range(round_trip(sizeof data), sizeof data / 4 - 500, sizeof data / 4 + 500);
    memset(data, 255, sizeof data);
    assert_in_range(round_trip(sizeof data), sizeof data / 8, sizeof data / 8 + 20);
}

/* Counts that double give the deepest tree, and the rare values lie together. */
static void the_longest_codes_fit_side_by_side(void **state)
{
    (void)state;
    for (unsigned i = 0; i < sizeof data; i++)
        data[i] = (unsigned char)__builtin_clz(i + 1);
    assert_true(round_trip(sizeof data) < sizeof data / 4 + 200);
    for (unsigned shift = 0; shift < 8; shift++) {
        for (unsigned i = 0; i < 256; i++)
            data[300 + shift + i] = (unsigned char)i;
        assert_true(round_trip(sizeof data) < sizeof data / 4 + 2000);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_size_and_alphabet_comes_back),
        TEST(a_byte_takes_the_bits_that_it_needs),
        TEST(the_longest_codes_fit_side_by_side),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
