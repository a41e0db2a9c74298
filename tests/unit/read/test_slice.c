/* Reading parts of tensors. */
#include <unistd.h>

#include "reading.h"

#define PATH "m.safetensors"

static ckpt_dict *save_one(ckpt_tensor tensor)
{
    ckpt_dict *dict = ckpt_dict_new();
    add_owned(dict, tensor, 1);
    assert_ok(ckpt_dict_save(dict, PATH, NULL, &err));
    return dict;
}

static ckpt_status slice(const ckpt_reader *reader, ckpt_tensor target, void *data,
                         const uint64_t *start, const uint64_t *step)
{
    target.data = data;
    return ckpt_reader_read_slice(reader, &target, start, step, &err);
}

/* Whole, single and stepped ranges are all likely. */
static void pick_range(uint64_t size, uint64_t *start, uint64_t *step, uint64_t *count,
                       uint64_t *seed)
{
    bool whole = next_random(seed) % 3 == 0;
    *start = whole ? 0 : next_random(seed) % size;
    *step = whole || next_random(seed) % 2 ? 1 : 1 + next_random(seed) % 5;
    uint64_t most = (size - 1 - *start) / *step + 1;
    *count = whole ? size : 1 + next_random(seed) % most;
}

static void random_slices_equal_plain_indexing(void **state)
{
    (void)state;
    const uint64_t shape[] = {5, 31, 1100};
    ckpt_dict *saved = save_one(TENSOR("w", CKPT_U32, 5, 31, 1100));
    const uint32_t *all = ckpt_dict_at(saved, 0)->data;
    uint32_t *got = malloc(ckpt_dict_at(saved, 0)->bytes);
    ckpt_reader *reader = open_reader(PATH, NULL);
    uint64_t seed = 1;
    for (int round = 0; round < 200; round++) {
        uint64_t start[3], step[3], n[3];
        for (size_t d = 0; d < 3; d++)
            pick_range(shape[d], &start[d], &step[d], &n[d], &seed);
        uint64_t count = n[0] * n[1] * n[2];
        bool backwards = round % 2;
        ckpt_tensor target = TENSOR("w", CKPT_U32, n[0], n[1], n[2]);
        const int64_t strides[] = {-4 * (int64_t)(n[1] * n[2]), -4 * (int64_t)n[2], -4};
        target.strides = backwards ? strides : NULL;
        assert_ok(slice(reader, target, backwards ? got + count - 1 : got, start, step));
        for (uint64_t i = 0; i < count; i++) {
            uint64_t x = start[0] + i / n[2] / n[1] * step[0];
            uint64_t y = start[1] + i / n[2] % n[1] * step[1];
            uint64_t z = start[2] + i % n[2] * step[2];
            assert_int_equal(got[backwards ? count - 1 - i : i], all[(x * 31 + y) * 1100 + z]);
        }
    }
    ckpt_reader_free(reader);
    ckpt_dict_free(saved);
    free(got);
}

static void only_the_first_slice_reads_the_whole_tensor(void **state)
{
    (void)state;
    ckpt_dict *saved = save_one(TENSOR("w", CKPT_U8, 100, 8192));
    unsigned char got[8192];
    ckpt_reader *reader = open_reader(PATH, NULL);
    reset_meter();
    assert_ok(slice(reader, TENSOR("w", CKPT_U8, 1, 8192), got, DIMS(7, 0), NULL));
    assert_int_equal(meter()->bytes, 101 * 8192);
    reset_meter();
    assert_ok(slice(reader, TENSOR("w", CKPT_U8, 100, 2), got, DIMS(0, 5), NULL));
    assert_int_equal(meter()->bytes, 200);
    reset_meter();
    assert_ok(slice(reader, TENSOR("w", CKPT_U8, 2, 4096), got, DIMS(3, 0), DIMS(1, 2)));
    assert_int_equal(meter()->reads, 1);
    ckpt_reader_free(reader);

    reader = open_reader(PATH, NULL);
    assert_ok(ckpt_reader_read(reader, saved, &err));
    reset_meter();
    assert_ok(slice(reader, TENSOR("w", CKPT_U8, 1, 8192), got, DIMS(7, 0), NULL));
    assert_int_equal(meter()->bytes, 8192);
    ckpt_reader_free(reader);
    ckpt_dict_free(saved);
}

static void damage_outside_the_slice_fails_it_unless_unverified(void **state)
{
    (void)state;
    ckpt_dict_free(save_one(TENSOR("w", CKPT_U8, 4, 4)));
    flip_bit(PATH, -1);
    char got[4];
    ckpt_reader *reader = open_reader(PATH, NULL);
    for (int attempt = 0; attempt < 2; attempt++)
        assert_fails(slice(reader, TENSOR("w", CKPT_U8, 1, 4), got, DIMS(0, 0), NULL), CKPT_DAMAGED,
                     "\"w\" fails its checksum");
    ckpt_reader_free(reader);
    reader = open_reader(PATH, OPTIONS(.flags = CKPT_NO_VERIFY));
    assert_ok(slice(reader, TENSOR("w", CKPT_U8, 1, 4), got, DIMS(0, 0), NULL));
    ckpt_reader_free(reader);
}

static void slice_that_does_not_fit_is_refused(void **state)
{
    (void)state;
    ckpt_dict_free(save_one(TENSOR("w", CKPT_U8, 10)));
    ckpt_reader *reader = open_reader(PATH, NULL);
    char got[16];
    ckpt_tensor three = TENSOR("w", CKPT_U8, 3);
    assert_ok(slice(reader, three, got, DIMS(1), DIMS(4)));
    assert_ok(slice(reader, TENSOR("w", CKPT_U8, 1), got, DIMS(9), DIMS(UINT64_MAX)));
    assert_ok(slice(reader, TENSOR("w", CKPT_U8, 0), got, DIMS(10), NULL));
    assert_fails(slice(reader, three, got, DIMS(2), DIMS(4)), CKPT_INVALID, "\"w\" is [10]");
    assert_fails(slice(reader, three, got, DIMS(UINT64_MAX), NULL), CKPT_INVALID, "dimension 0");
    assert_fails(slice(reader, three, got, DIMS(0), DIMS(1ull << 63)), CKPT_INVALID, "dimension 0");
    assert_fails(slice(reader, three, got, DIMS(0), DIMS(0)), CKPT_INVALID, "steps of 0");
    assert_fails(slice(reader, three, got, NULL, NULL), CKPT_INVALID, "start");
    assert_fails(slice(reader, TENSOR("w", CKPT_I8, 3), got, DIMS(0), NULL), CKPT_MISMATCH, "I8");
    assert_fails(slice(reader, TENSOR("w", CKPT_U8, 1, 3), got, DIMS(0, 0), NULL), CKPT_MISMATCH,
                 "[1, 3]");
    assert_fails(slice(reader, TENSOR("v", CKPT_U8, 3), got, DIMS(0), NULL), CKPT_NOT_FOUND,
                 "\"v\"");
    ckpt_reader_free(reader);
}

static void sub_byte_slice_must_fall_on_whole_bytes(void **state)
{
    (void)state;
    ckpt_dict *saved = save_one(TENSOR("w", CKPT_F6_E2M3, 4, 10));
    const char *all = ckpt_dict_at(saved, 0)->data;
    ckpt_reader *reader = open_reader(PATH, NULL);
    char got[15];
    ckpt_tensor block = TENSOR("w", CKPT_F6_E2M3, 2, 4);
    assert_ok(slice(reader, block, got, DIMS(0, 4), DIMS(2, 1)));
    assert_memory_equal(got, all + 3, 3);
    assert_memory_equal(got + 3, all + 18, 3);
    assert_ok(slice(reader, TENSOR("w", CKPT_F6_E2M3, 2, 10), got, DIMS(2, 0), NULL));
    assert_memory_equal(got, all + 15, 15);
    assert_fails(slice(reader, block, got, DIMS(0, 1), DIMS(2, 1)), CKPT_INVALID, "whole bytes");
    assert_fails(slice(reader, block, got, DIMS(0, 0), NULL), CKPT_INVALID, "whole bytes");
    assert_fails(slice(reader, block, got, DIMS(0, 0), DIMS(2, 2)), CKPT_INVALID, "whole bytes");
    ckpt_reader_free(reader);
    ckpt_dict_free(saved);
}

static void row_and_tensor_past_four_gib_are_read_alone(void **state)
{
    (void)state;
    put_foreign(PATH,
                "{\"w\":{\"dtype\":\"U8\",\"shape\":[671088640,8],\"data_offsets\":[0,5368709120]},"
                "\"after\":{\"dtype\":\"U8\",\"shape\":[2],"
                "\"data_offsets\":[5368709120,5368709122]}}",
                "", 0);
    assert_int_equal(truncate(PATH, (off_t)size_of(PATH) + 5368709122), 0);
    flip_bit(PATH, -3);
    flip_bit(PATH, -1);
    ckpt_reader *reader = open_reader(PATH, NULL);
    ckpt_dict *targets = ckpt_dict_new();
    const unsigned char *after = add_owned(targets, TENSOR("after", CKPT_U8, 2), 0);
    unsigned char row[10] = {9, 9, 9, 9, 9, 9, 9, 9, 9, 9};
    reset_meter();
    assert_ok(slice(reader, TENSOR("w", CKPT_U8, 1, 8), row + 1, DIMS(671088639, 0), NULL));
    assert_ok(ckpt_reader_read(reader, targets, &err));
    assert_int_equal(meter()->bytes, 10);
    assert_true(after[0] == 0 && after[1] != 0);
    assert_memory_equal(row, ((unsigned char[]){9, 0, 0, 0, 0, 0, 0, 0, after[1], 9}), 10);
    ckpt_dict_free(targets);
    ckpt_reader_free(reader);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(random_slices_equal_plain_indexing),
        TEST(only_the_first_slice_reads_the_whole_tensor),
        TEST(damage_outside_the_slice_fails_it_unless_unverified),
        TEST(slice_that_does_not_fit_is_refused),
        TEST(sub_byte_slice_must_fall_on_whole_bytes),
        TEST(row_and_tensor_past_four_gib_are_read_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
