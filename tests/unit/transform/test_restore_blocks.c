/* Targets that are blocks, read and restored from an ordinary file. */
#include "base/checked.h"
#include "read/reader.h"
#include "restoring.h"

#define UNTOUCHED (-1.0)

/* An F32 matrix that holds 100 * row + column + `offset`. */
static void add_matrix(ckpt_dict *dict, const char *name, uint64_t rows, uint64_t columns,
                       uint64_t offset)
{
    void *bytes = add_owned(dict, TENSOR(name, CKPT_F32, rows, columns), 0);
    float *values = bytes;
    for (uint64_t row = 0; row < rows; row++)
        for (uint64_t column = 0; column < columns; column++)
            *values++ = (float)(100 * row + column + offset);
}

static void store_w(uint64_t rows, uint64_t columns)
{
    ckpt_dict *dict = ckpt_dict_new();
    add_matrix(dict, "w", rows, columns, 0);
    store(dict);
}

static void add_block(ckpt_dict *dict, ckpt_tensor tensor, const uint64_t *whole,
                      const uint64_t *start, void *data)
{
    tensor.whole_shape = whole;
    tensor.start = start;
    tensor.data = data;
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
}

static ckpt_dict *one_block(ckpt_tensor tensor, const uint64_t *whole, const uint64_t *start,
                            void *data)
{
    ckpt_dict *dict = ckpt_dict_new();
    add_block(dict, tensor, whole, start, data);
    return dict;
}

static void a_block_is_checked_by_its_whole_shape(void **state)
{
    (void)state;
    store_w(2, 2);
    float values[4] = {0};
    ckpt_reader *reader = open_reader(STORED, NULL);
    ckpt_dict *fits = one_block(TENSOR("w", CKPT_F32, 1, 2), DIMS(2, 2), DIMS(1, 0), values);
    ckpt_dict *alike = one_block(TENSOR("w", CKPT_F32, 2, 2), DIMS(4, 2), DIMS(2, 0), values);
    assert_ok(reader_check(reader, fits, true, &err));
    assert_fails(ckpt_reader_read(reader, alike, &err), CKPT_MISMATCH,
                 "is [2, 2] in the file and [4, 2] in the target");
    assert_fails(restore_stored(alike, NULL), CKPT_MISMATCH,
                 "is [2, 2] in the file and [4, 2] in the model");
    assert_memory_equal(values, (float[4]){0}, sizeof values);
    ckpt_dict_free(fits);
    ckpt_reader_free(reader);
}

/* Restores a random block of `whole` from a stored [5, 6], as F32 or as F64. */
static void restore_random_block(const uint64_t *whole, bool cast, uint64_t *seed)
{
    uint64_t start[2];
    uint64_t shape[2];
    for (int i = 0; i < 2; i++) {
        start[i] = next_random(seed) % whole[i];
        shape[i] = next_random(seed) % (whole[i] - start[i] + 1);
    }
    float floats[64];
    double doubles[COUNT_OF(floats)];
    for (size_t i = 0; i < COUNT_OF(floats); i++)
        doubles[i] = floats[i] = (float)UNTOUCHED;
    ckpt_dict *targets = one_block(TENSOR("w", cast ? CKPT_F64 : CKPT_F32, shape[0], shape[1]),
                                   whole, start, cast ? (void *)doubles : floats);
    assert_ok(restore_stored(targets, RULES(.resize = LIST("w"), .flags = CKPT_RESTORE_SHRINK)));
    for (size_t i = 0; i < COUNT_OF(floats); i++) {
        double expected = UNTOUCHED;
        if (i < shape[0] * shape[1]) {
            uint64_t row = start[0] + i / shape[1];
            uint64_t column = start[1] + i % shape[1];
            expected = row < 5 && column < 6 ? (double)(100 * row + column) : UNTOUCHED;
        }
        assert_true((cast ? doubles[i] : (double)floats[i]) == expected);
    }
    assert_names(CKPT_OUTCOME_CAST, cast ? "w" : "");
    assert_names(CKPT_OUTCOME_RESIZED, whole[0] == 5 && whole[1] == 6 ? "" : "w");
    const ckpt_tensor *reported =
        ckpt_dict_at(ckpt_report_tensors(last()->report, CKPT_OUTCOME_LOADED), 0);
    assert_null(reported->whole_shape);
    assert_memory_equal(reported->shape, whole, sizeof shape);
    assert_int_equal(reported->bytes, whole[0] * whole[1] * (cast ? 8 : 4));
}

static void a_block_gets_its_part_and_is_reported_as_its_whole(void **state)
{
    (void)state;
    store_w(5, 6);
    uint64_t seed = 1;
    for (int round = 0; round < 200; round++)
        restore_random_block(DIMS(5, 6), round % 2, &seed);
}

static void a_resized_block_gets_what_it_overlaps(void **state)
{
    (void)state;
    store_w(5, 6);
    uint64_t seed = 2;
    for (int round = 0; round < 600; round++) {
        uint64_t rows = 3 + next_random(&seed) % 6;
        restore_random_block(DIMS(rows, 3 + next_random(&seed) % 6), round % 2, &seed);
    }
}

static void rules_that_cannot_apply_to_a_block_touch_nothing(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    add_owned(dict, TENSOR("w", CKPT_F4, 2, 3), 1);
    store(dict);
    char bytes[4] = {0};
    ckpt_tensor w = TENSOR("w", CKPT_F4, 1, 4);
    assert_fails(
        restore_stored(one_block(w, DIMS(2, 4), DIMS(1, 0), bytes), RULES(.resize = LIST("w"))),
        CKPT_MISMATCH, "would split the bytes");
    assert_fails(
        restore_stored(one_block(w, DIMS(1, 4), DIMS(0, 0), bytes), RULES(.resize = LIST("w"))),
        CKPT_MISMATCH, "allow shrink");
    assert_fails(restore_stored(one_block(w, DIMS(2, 4), DIMS(1, 0), bytes),
                                RULES(.remap = REMAP("w", 1, 0))),
                 CKPT_INVALID, "\"w\" is a block, and those are not remapped");
    assert_memory_equal(bytes, (char[4]){0}, sizeof bytes);
}

/* "head" and "w" as one block of `rows` rows, at the end of a [3, 2]. */
static ckpt_dict *tied_blocks(uint64_t rows, float *values)
{
    ckpt_tensor tensor = TENSOR("head", CKPT_F32, rows, 2);
    tensor.flags = CKPT_TENSOR_TIED;
    tensor.context = last();
    ckpt_dict *dict = one_block(tensor, DIMS(3, 2), DIMS(3 - rows, 0), values);
    tensor.name = "w";
    add_block(dict, tensor, DIMS(3, 2), DIMS(3 - rows, 0), values);
    return dict;
}

static void tied_blocks_need_one_stored_name_even_where_they_are_empty(void **state)
{
    (void)state;
    store_w(3, 2);
    float values[2] = {0};
    assert_ok(restore_stored(tied_blocks(1, values), NULL));
    assert_names(CKPT_OUTCOME_LOADED, "head w");
    assert_memory_equal(values, ((float[]){200, 201}), sizeof values);
    assert_ok(restore_stored(tied_blocks(0, NULL), NULL));
    assert_names(CKPT_OUTCOME_LOADED, "head w");
}

static void tied_blocks_must_be_stored_with_equal_values(void **state)
{
    (void)state;
    for (uint64_t offset = 0; offset < 2; offset++) {
        ckpt_dict *dict = ckpt_dict_new();
        add_matrix(dict, "head", 3, 2, offset);
        add_matrix(dict, "w", 3, 2, 0);
        store(dict);
        float values[2] = {0};
        ckpt_status expected = offset ? CKPT_MISMATCH : CKPT_OK;
        ckpt_dict *targets = tied_blocks(1, values);
        ckpt_reader *reader = open_reader(STORED, NULL);
        assert_int_equal(ckpt_reader_read(reader, targets, &err), expected);
        assert_true(values[1] == (offset ? 0.0F : 201.0F));
        assert_int_equal(restore_stored(targets, NULL), expected);
        ckpt_reader_free(reader);
    }
}

static void a_damaged_tensor_fails_the_restore_of_a_block(void **state)
{
    (void)state;
    store_w(3, 2);
    flip_bit(STORED, -1);
    double values[2];
    assert_fails(restore_stored(
                     one_block(TENSOR("w", CKPT_F64, 1, 2), DIMS(3, 2), DIMS(2, 0), values), NULL),
                 CKPT_DAMAGED, "fails its checksum");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_block_is_checked_by_its_whole_shape),
        TEST(a_block_gets_its_part_and_is_reported_as_its_whole),
        TEST(a_resized_block_gets_what_it_overlaps),
        TEST(rules_that_cannot_apply_to_a_block_touch_nothing),
        TEST(tied_blocks_need_one_stored_name_even_where_they_are_empty),
        TEST(tied_blocks_must_be_stored_with_equal_values),
        TEST(a_damaged_tensor_fails_the_restore_of_a_block),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
