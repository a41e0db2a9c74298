/* Comparisons: what becomes of each name, and the measures of a change in every kind of dtype. */
#include <math.h>

#include "support.h"

static const char *const paths[] = {"before.safetensors", "after.safetensors"};
static ckpt_dict *dicts[2];

/* By the letter that a tensor is named. The tensors in them are not valid any more. */
static ckpt_difference found[128];

static void add(int side, char name, ckpt_dtype dtype, uint64_t count, void *data)
{
    if (!dicts[side])
        dicts[side] = ckpt_dict_new();
    assert_ok(ckpt_dict_add(dicts[side], (char[]){name, '\0'}, dtype, 1, &count, data, &err));
}

static void add_both(char name, ckpt_dtype dtype, uint64_t count, void *before, void *after)
{
    add(0, name, dtype, count, before);
    add(1, name, dtype, count, after);
}

static void record(void *context, const ckpt_difference *difference)
{
    (void)context;
    const ckpt_tensor *tensor = difference->before ? difference->before : difference->after;
    assert_null(tensor->source);
    found[(int)tensor->name[0]] = *difference;
}

static ckpt_status diff_files(void)
{
    ckpt_reader *readers[2];
    for (int side = 0; side < 2; side++)
        assert_ok(ckpt_reader_open(paths[side], NULL, &readers[side], &err));
    ckpt_status status = ckpt_diff(readers[0], readers[1], record, NULL, &err);
    ckpt_reader_free(readers[0]);
    ckpt_reader_free(readers[1]);
    return status;
}

static void diff(void)
{
    for (int side = 0; side < 2; side++) {
        assert_ok(ckpt_dict_save(dicts[side], paths[side], NULL, &err));
        ckpt_dict_free(dicts[side]);
        dicts[side] = NULL;
    }
    assert_ok(diff_files());
}

static void assert_found(int name, int32_t change, double largest, uint64_t differing,
                         uint64_t nans_before, uint64_t nans_after)
{
    assert_int_equal(found[name].change, change);
    assert_true(isnan(largest) ? isnan(found[name].largest) : found[name].largest == largest);
    assert_int_equal(found[name].differing, differing);
    assert_int_equal(found[name].nans_before, nans_before);
    assert_int_equal(found[name].nans_after, nans_after);
}

static void every_name_gets_its_change_and_its_nans(void **state)
{
    (void)state;
    float values[] = {1, NAN, NAN};
    add_both('s', CKPT_F32, 3, values, values);
    add_both('e', CKPT_F32, 0, NULL, NULL);
    add(0, 'r', CKPT_F32, 2, values);
    add(1, 'a', CKPT_F32, 3, values);
    add(0, 'l', CKPT_F32, 2, values);
    add(1, 'l', CKPT_F32, 3, values);
    add(0, 'i', CKPT_F32, 2, values);
    add(1, 'i', CKPT_I32, 2, values);
    diff();
    assert_found('s', CKPT_DIFF_SAME, 0, 0, 2, 2);
    assert_found('e', CKPT_DIFF_SAME, 0, 0, 0, 0);
    assert_found('r', CKPT_DIFF_REMOVED, NAN, 0, 1, 0);
    assert_found('a', CKPT_DIFF_ADDED, NAN, 0, 0, 2);
    assert_found('l', CKPT_DIFF_CHANGED, NAN, 0, 1, 2);
    assert_found('i', CKPT_DIFF_CHANGED, NAN, 0, 1, 0);
}

static void floats_are_compared_by_value(void **state)
{
    (void)state;
    float before[] = {INFINITY, NAN, NAN, 1, 0.0F}, after[] = {INFINITY, NAN, 9, -1.5F, -0.0F};
    float complex_before[] = {1, 1, 0, NAN}, complex_after[] = {4, 5, INFINITY, 0};
    uint16_t halves[] = {0x7c00, 0x7e00, 0x7e00, 0x3c00, 0};
    add_both('f', CKPT_F32, 5, before, after);
    add_both('z', CKPT_F32, 1, &before[4], &after[4]);
    add_both('i', CKPT_F32, 1, &before[0], &before[3]);
    add_both('c', CKPT_C64, 2, complex_before, complex_after);
    add(0, 'h', CKPT_F32, 5, before);
    add(1, 'h', CKPT_F16, 5, halves);
    diff();
    assert_found('f', CKPT_DIFF_CHANGED, 2.5, 2, 2, 1);
    assert_found('z', CKPT_DIFF_CHANGED, 0, 0, 0, 0);
    assert_found('i', CKPT_DIFF_CHANGED, INFINITY, 1, 0, 0);
    assert_found('c', CKPT_DIFF_CHANGED, 5, 2, 1, 0);
    assert_found('h', CKPT_DIFF_CHANGED, 0, 0, 2, 2);
}

static void integer_differences_are_neither_lost_nor_wrapped(void **state)
{
    (void)state;
    int64_t wide[] = {INT64_MIN, INT64_MAX, INT64_MAX - 1};
    int8_t narrow[] = {-128, 127};
    add_both('a', CKPT_I64, 1, &wide[0], &wide[1]);
    add_both('b', CKPT_I64, 1, &wide[1], &wide[2]);
    add_both('c', CKPT_U64, 1, &wide[0], &wide[1]);
    add_both('d', CKPT_I8, 1, &narrow[0], &narrow[1]);
    diff();
    assert_found('a', CKPT_DIFF_CHANGED, 0x1p64, 1, 0, 0);
    assert_found('b', CKPT_DIFF_CHANGED, 1, 1, 0, 0);
    assert_found('c', CKPT_DIFF_CHANGED, 1, 1, 0, 0);
    assert_found('d', CKPT_DIFF_CHANGED, 255, 1, 0, 0);
}

static void packed_floats_are_unpacked(void **state)
{
    (void)state;
    float fours[] = {0.5F, -6}, sixes[] = {0.125F, 7.5F, -7.5F, 1};
    uint8_t packed_fours[] = {0xf1};
    uint32_t packed_sixes = 0x01 | 0x1f << 6 | 0x3f << 12 | 0x08 << 18;
    add(0, 'a', CKPT_F4, 2, packed_fours);
    add(1, 'a', CKPT_F32, 2, fours);
    add(0, 'b', CKPT_F6_E2M3, 4, &packed_sixes);
    add(1, 'b', CKPT_F32, 4, sixes);
    diff();
    assert_found('a', CKPT_DIFF_CHANGED, 0, 0, 0, 0);
    assert_found('b', CKPT_DIFF_CHANGED, 0, 0, 0, 0);
}

static void findings_add_up_over_chunks_and_damage_fails(void **state)
{
    (void)state;
    enum { COUNT = 2200003 };
    static float before[COUNT], after[COUNT];
    after[0] = 1;
    after[1500000] = -7;
    after[COUNT - 2] = before[5] = before[COUNT - 1] = NAN;
    add_both('w', CKPT_F32, COUNT, before, after);
    diff();
    assert_found('w', CKPT_DIFF_CHANGED, 7, 5, 2, 1);
    flip_bit(paths[1], -5000000);
    assert_fails(diff_files(), CKPT_DAMAGED, "after.safetensors: tensor \"w\" fails its checksum");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_name_gets_its_change_and_its_nans),          TEST(floats_are_compared_by_value),
        TEST(integer_differences_are_neither_lost_nor_wrapped), TEST(packed_floats_are_unpacked),
        TEST(findings_add_up_over_chunks_and_damage_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
