/* The compressed format: its codec, reading it, and refusing what is not quite it. */
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/crc32.h"
#include "format/ckptz/ckptz.h"
#include "format/little_endian.h"
#include "reading.h"

#define PATH "m.ckptz"

/* Noise, but for the top byte of each element, which takes four values as an exponent might. */
static void fill_weights(unsigned char *bytes, size_t length, size_t width, uint64_t seed)
{
    fill_random(bytes, length, seed);
    for (size_t i = width - 1; i < length; i += width)
        bytes[i] = (bytes[i] & 0x81) | 0x3c;
}

static ckpt_dict *weights(size_t tensors, uint64_t elements)
{
    ckpt_dict *dict = ckpt_dict_new();
    for (size_t i = 0; i < tensors; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "w%zu", i);
        fill_weights(add_owned(dict, TENSOR(name, CKPT_BF16, elements), 0), 2 * elements, 2, i + 1);
    }
    return dict;
}

static ckpt_dict *saved_weights(size_t tensors, uint64_t elements)
{
    ckpt_dict *dict = weights(tensors, elements);
    assert_ok(ckpt_dict_save(dict, PATH, NULL, &err));
    return dict;
}

static ckpt_status load_bytes(const void *bytes, size_t length)
{
    ckpt_reader *reader = NULL;
    ckpt_dict *dict = NULL;
    TRY(ckpt_reader_open_memory(bytes, length, NULL, OPTIONS(.flags = CKPT_NO_VERIFY), &reader,
                                &err));
    ckpt_status status = ckpt_reader_load(reader, &dict, &err);
    ckpt_dict_free(dict);
    ckpt_reader_free(reader);
    return status;
}

static uint32_t round_trip(const unsigned char *data, uint32_t size, uint32_t width)
{
    struct ckptz_chunk chunk = {.size = size, .width = width};
    unsigned char *stored = mem_copy(data, size);
    unsigned char *back = malloc(size);
    assert_ok(ckptz_encode(&chunk, stored, stored, &err));
    assert_ok(ckptz_decode(&chunk, stored, back, &err));
    assert_memory_equal(back, data, size);
    mem_free(stored);
    free(back);
    return chunk.stored_size;
}

static void chunks_shrink_as_far_as_their_contents_allow(void **state)
{
    (void)state;
    static unsigned char data[CKPTZ_CHUNK];
    for (uint32_t width = 1; width <= 8; width *= 2) {
        fill_random(data, sizeof data, width);
        assert_int_equal(round_trip(data, sizeof data, width), sizeof data);
        fill_weights(data, sizeof data, width, width);
        assert_true(round_trip(data, sizeof data, width) < sizeof data - sizeof data / width / 2);
        for (uint32_t count = 1; count < 3000; count = 2 * count + 1)
            assert_true(round_trip(data, count * width, width) <= count * width);
        memset(data, 0, sizeof data);
        assert_in_range(round_trip(data, sizeof data, width), sizeof data / 1032 + 1, 1000);
    }
}

static ckpt_status decode_as(const unsigned char *stored, uint32_t stored_size, uint32_t size,
                             uint16_t *first)
{
    struct ckptz_chunk chunk = {.size = size,
                                .stored_size = stored_size,
                                .width = 2,
                                .crc = crc32_update(0, stored, stored_size)};
    uint16_t *data = calloc(1, size);
    ckpt_status status = ckptz_decode(&chunk, stored, data, &err);
    *first = data[0];
    free(data);
    return status;
}

static void a_handmade_chunk_decodes_to_its_declared_size_only(void **state)
{
    (void)state;
    /* Twenty times 0x01 and twenty times 0x7f: the planes of -1.0 in BF16. */
    unsigned char stored[] = {5, 0, 0, 0, 99, 100, 196, 4, 0, 5, 0, 0, 0, 171, 175, 199, 4, 0, 0};
    uint16_t first = 0;
    assert_ok(decode_as(stored, sizeof stored - 1, 40, &first));
    assert_int_equal(first, 0xbf80);
    assert_fails(decode_as(stored, sizeof stored - 1, 38, &first), CKPT_DAMAGED, "declared size");
    assert_fails(decode_as(stored, sizeof stored - 1, 42, &first), CKPT_DAMAGED, "declared size");
    assert_fails(decode_as(stored, sizeof stored - 2, 40, &first), CKPT_DAMAGED, "does not fit");
    assert_fails(decode_as(stored, sizeof stored, 40, &first), CKPT_DAMAGED, "after its last");
    stored[4 + stored[0]]++;
    assert_fails(decode_as(stored, sizeof stored, 40, &first), CKPT_DAMAGED, "declared size");
}

static void every_flipped_bit_and_every_cut_is_damage(void **state)
{
    (void)state;
    ckpt_dict_free(saved_weights(1, 300));
    size_t length = 0;
    unsigned char *bytes = (unsigned char *)get_file(PATH, &length);
    assert_ok(load_bytes(bytes, length));
    for (size_t bit = 0; bit < 8 * length; bit++) {
        bytes[bit / 8] ^= 1U << bit % 8;
        assert_int_equal(load_bytes(bytes, length), CKPT_DAMAGED);
        bytes[bit / 8] ^= 1U << bit % 8;
    }
    for (size_t cut = 0; cut < length; cut++)
        assert_int_equal(load_bytes(bytes, cut), CKPT_DAMAGED);
    assert_fails(load_bytes(bytes, length + 1), CKPT_DAMAGED, "after its last chunk");
    free(bytes);
}

/* Loads a file of one chunk with one number changed, and its checksums made to fit. */
static ckpt_status load_with(size_t offset, uint32_t value)
{
    size_t length = 0;
    unsigned char *bytes = (unsigned char *)get_file(PATH, &length);
    le32_put(bytes + offset, value);
    le32_put(bytes + 20, crc32_update(0, bytes + 32, 4096 + 16));
    le32_put(bytes + 28, crc32_update(0, bytes, 28));
    ckpt_status status = load_bytes(bytes, length);
    free(bytes);
    return status;
}

static void fields_are_checked_even_when_the_checksums_fit(void **state)
{
    (void)state;
    const size_t row = 32 + 4096;
    ckpt_dict_free(saved_weights(1, 300));
    assert_ok(load_with(8, 1));
    assert_fails(load_with(8, 2), CKPT_TOO_NEW, "later libckpt");
    assert_fails(load_with(12, UINT32_MAX), CKPT_DAMAGED, "preamble");
    assert_fails(load_with(16, UINT32_MAX), CKPT_DAMAGED, "cut off");
    assert_fails(load_with(row, CKPTZ_CHUNK + 2), CKPT_DAMAGED, "row 0");
    assert_fails(load_with(row, 602), CKPT_DAMAGED, "after its last tensor");
    assert_fails(load_with(row + 4, 0), CKPT_DAMAGED, "row 0");
    assert_fails(load_with(row + 4, 601), CKPT_DAMAGED, "row 0");
    assert_fails(load_with(row + 8, 0), CKPT_DAMAGED, "row 0");
    assert_fails(load_with(row + 8, 3), CKPT_DAMAGED, "row 0");
}

static void a_load_reads_each_chunk_about_once(void **state)
{
    (void)state;
    const uint64_t sizes[] = {500, 20001, 3000001};
    for (size_t i = 0; i < 3; i++) {
        ckpt_dict *saved = saved_weights(6000002 / sizes[i], sizes[i]);
        reset_meter();
        assert_holds(PATH, OPTIONS(.threads = 4, .io_mode = CKPT_IO_DIRECT), saved);
        assert_true(meter()->bytes < size_of(PATH) * 9 / 8);
        ckpt_dict_free(saved);
    }
}

static void neighbouring_slices_share_the_chunks_of_their_tensor(void **state)
{
    (void)state;
    ckpt_dict *saved = saved_weights(8, 200000);
    const uint16_t *all = ckpt_dict_find(saved, "w3")->data;
    ckpt_reader *reader = open_reader(PATH, OPTIONS(.flags = CKPT_NO_VERIFY));
    uint16_t got[1000];
    ckpt_tensor target = TENSOR("w3", CKPT_BF16, 1000);
    target.data = got;
    reset_meter();
    for (uint64_t start = 0; start < 200000; start += 1000) {
        assert_ok(ckpt_reader_read_slice(reader, &target, &start, NULL, &err));
        assert_memory_equal(got, all + start, sizeof got);
    }
    assert_in_range(meter()->reads, 2, 3);
    ckpt_reader_free(reader);
    ckpt_dict_free(saved);
}

static void a_map_copies_whatever_the_file_is_called(void **state)
{
    (void)state;
    ckpt_dict *saved = saved_weights(3, 100000);
    assert_int_equal(rename(PATH, "m.safetensors"), 0);
    ckpt_reader *reader = open_reader("m.safetensors", NULL);
    ckpt_dict *mapped = NULL;
    assert_ok(ckpt_reader_map(reader, &mapped, &err));
    ckpt_reader_free(reader);
    assert_true(same_tensors(saved, mapped));
    ckpt_dict_free(mapped);
    ckpt_dict_free(saved);
}

static void in_a_folder_safetensors_wins(void **state)
{
    (void)state;
    const char *const names[][2] = {{"a/model.ckptz", "a/model.safetensors"},
                                    {"b/x.ckptz", "b/x.safetensors"}};
    ckpt_dict *compressed = weights(2, 1000);
    ckpt_dict *plain = weights(1, 10);
    for (size_t i = 0; i < 2; i++) {
        const char folder[] = {names[i][0][0], '\0'};
        assert_int_equal(mkdir(folder, 0777), 0);
        assert_ok(ckpt_dict_save(compressed, names[i][0], NULL, &err));
        assert_holds(folder, NULL, compressed);
        assert_ok(ckpt_dict_save(plain, "plain.safetensors", NULL, &err));
        assert_int_equal(rename("plain.safetensors", names[i][1]), 0);
        assert_holds(folder, NULL, plain);
    }
    ckpt_dict_free(compressed);
    ckpt_dict_free(plain);
}

static int allocations_left;

static bool run_out(void)
{
    return allocations_left-- == 0;
}

static void any_allocation_of_a_load_may_fail(void **state)
{
    (void)state;
    ckpt_dict_free(saved_weights(2, 100000));
    size_t length = 0;
    char *bytes = get_file(PATH, &length);
    ckpt_status status = CKPT_NO_MEMORY;
    for (int nth = 0; status == CKPT_NO_MEMORY; nth++) {
        allocations_left = nth;
        mem_should_fail = run_out;
        status = load_bytes(bytes, length);
        mem_should_fail = NULL;
    }
    assert_ok(status);
    assert_true(allocations_left >= 0);
    free(bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(chunks_shrink_as_far_as_their_contents_allow),
        TEST(a_handmade_chunk_decodes_to_its_declared_size_only),
        TEST(every_flipped_bit_and_every_cut_is_damage),
        TEST(fields_are_checked_even_when_the_checksums_fit),
        TEST(a_load_reads_each_chunk_about_once),
        TEST(neighbouring_slices_share_the_chunks_of_their_tensor),
        TEST(a_map_copies_whatever_the_file_is_called),
        TEST(in_a_folder_safetensors_wins),
        TEST(any_allocation_of_a_load_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
