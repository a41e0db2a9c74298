/* Casts among the float dtypes, and views that cast as bytes pass. */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "support.h"
#include "tensor/cast.h"
#include "tensor/dtype.h"
#include "tensor/transfer.h"

static const ckpt_dtype floats[] = {CKPT_F16, CKPT_BF16, CKPT_F32, CKPT_F64};

static void rounding_is_to_nearest_even_by_way_of_f32(void **state)
{
    (void)state;
    static const struct {
        double value;
        ckpt_dtype dtype;
        uint16_t bits;
        int overflows;
    } cases[] = {
        {-0.0, CKPT_F16, 0x8000, 0},
        {1 + 0x1p-11, CKPT_F16, 0x3c00, 0},
        {1 + 0x3p-11, CKPT_F16, 0x3c02, 0},
        {1 + 0x1p-11 + 0x1p-23, CKPT_F16, 0x3c01, 0},
        {1 + 0x1p-11 + 0x1p-30, CKPT_F16, 0x3c00, 0},
        {0x1p-25, CKPT_F16, 0x0000, 0},
        {0x1.1p-25, CKPT_F16, 0x0001, 0},
        {0x1.fffp-15, CKPT_F16, 0x0400, 0},
        {65519, CKPT_F16, 0x7bff, 0},
        {-65520, CKPT_F16, 0xfc00, 1},
        {1e300, CKPT_F16, 0x7c00, 1},
        {INFINITY, CKPT_F16, 0x7c00, 0},
        {NAN, CKPT_F16, 0x7e00, 0},
        {1 + 0x1p-8, CKPT_BF16, 0x3f80, 0},
        {1 + 0x3p-8, CKPT_BF16, 0x3f82, 0},
        {1 + 0x1p-8 + 0x1p-30, CKPT_BF16, 0x3f80, 0},
        {0x1.fefffep127, CKPT_BF16, 0x7f7f, 0},
        {0x1.ffp127, CKPT_BF16, 0x7f80, 1},
        {-NAN, CKPT_BF16, 0x7fc0, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        /* Eight take the vector loop, and the ninth the portable one. */
        double values[9];
        uint16_t bits[9];
        for (int lane = 0; lane < 9; lane++)
            values[lane] = cases[i].value;
        assert_int_equal(cast_elements(bits, cases[i].dtype, values, CKPT_F64, 9),
                         9 * cases[i].overflows);
        assert_int_equal(bits[0], cases[i].bits);
        assert_int_equal(bits[8], cases[i].bits);
    }
}

static void every_16_bit_number_survives_widening(void **state)
{
    (void)state;
    for (int d = 0; d < 2; d++) {
        int nans = 0;
        for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
            uint16_t half = (uint16_t)bits;
            double wide = 0;
            cast_elements(&wide, CKPT_F64, &half, floats[d], 1);
            cast_elements(&half, floats[d], &wide, CKPT_F64, 1);
            nans += isnan(wide) != 0;
            assert_true(half == bits || isnan(wide));
        }
        assert_int_equal(nans, floats[d] == CKPT_F16 ? 2046 : 254);
    }
}

static void vector_and_portable_loops_agree_at_any_alignment(void **state)
{
    (void)state;
    enum { COUNT = 300007 };
    static char from[8 * COUNT + 1], fast[8 * COUNT + 1], portable[8 * COUNT];
    fill_random(from, sizeof from, 3);
    for (int pair = 0; pair < 16; pair++) {
        ckpt_dtype to_dtype = floats[pair / 4];
        ckpt_dtype from_dtype = floats[pair % 4];
        assert_int_equal(cast_elements(fast + 1, to_dtype, from + 1, from_dtype, COUNT),
                         cast_elements_portable(portable, to_dtype, from + 1, from_dtype, COUNT));
        assert_int_equal(memcmp(fast + 1, portable, COUNT * dtype_unit(to_dtype)), 0);
    }
}

static void a_view_reads_and_writes_a_strided_tensor(void **state)
{
    (void)state;
    enum { COUNT = 20000 };
    static float memory[2 * COUNT];
    static double values[COUNT], back[COUNT];
    for (int i = 0; i < COUNT; i++)
        values[i] = i;
    values[5] = 1e300;
    int64_t stride = 2 * sizeof(float);
    ckpt_tensor inner = {.name = "t",
                         .dtype = CKPT_F32,
                         .rank = 1,
                         .shape = (uint64_t[]){COUNT},
                         .strides = &stride,
                         .data = memory,
                         .bytes = COUNT * sizeof(float)};
    struct cast_view view;
    ckpt_tensor outer = cast_view_init(&view, &inner, CKPT_F64);
    assert_int_equal(outer.bytes, sizeof values);
    assert_false(tensor_is_serial(&outer));
    assert_ok(tensor_put(&outer, 0, values, sizeof values, &err));
    assert_int_equal(view.overflows, 1);
    assert_true(memory[2 * (COUNT - 1)] == COUNT - 1 && memory[3] == 0);
    assert_ok(tensor_get(&outer, 80, back, sizeof back - 80, &err));
    assert_memory_equal(back, values + 10, sizeof back - 80);

    stride = 0;
    outer = cast_view_init(&view, &inner, CKPT_F64);
    assert_fails(tensor_check_target(&outer, &err), CKPT_INVALID, "\"t\"");
}

static ckpt_status zeros_in_order(void *context, uint64_t offset, void *buffer, uint64_t length,
                                  ckpt_error *error)
{
    (void)error;
    uint64_t *next = context;
    if (offset != *next)
        return CKPT_IO;
    memset(buffer, 0, length);
    *next += length;
    return CKPT_OK;
}

static void a_view_of_a_serial_tensor_is_serial(void **state)
{
    (void)state;
    static uint16_t halves[50000];
    uint64_t next = 0;
    ckpt_tensor inner = {.name = "t",
                         .dtype = CKPT_F32,
                         .source = zeros_in_order,
                         .context = &next,
                         .bytes = 2 * sizeof halves};
    struct cast_view view;
    ckpt_tensor outer = cast_view_init(&view, &inner, CKPT_BF16);
    assert_true(tensor_is_serial(&outer));
    assert_ok(tensor_get(&outer, 0, halves, sizeof halves, &err));
    assert_int_equal(next, inner.bytes);
    assert_int_equal(tensor_get(&outer, 0, halves, 2, &err), CKPT_IO);
    assert_string_equal(err.message, "tensor \"t\": its callback failed");
}

static void the_public_cast_reports_overflow_and_other_dtypes(void **state)
{
    (void)state;
    const double values[] = {1.5, 65520};
    uint16_t halves[2] = {0};
    assert_ok(ckpt_dtype_cast(halves, CKPT_F16, values, CKPT_F64, 1, &err));
    assert_int_equal(halves[0], 0x3e00);
    assert_int_equal(ckpt_dtype_cast(halves, CKPT_F16, values, CKPT_F64, 2, &err), CKPT_LIMIT);
    assert_int_equal(halves[1], 0x7c00);
    assert_int_equal(ckpt_dtype_cast(halves, CKPT_I16, values, CKPT_F64, 1, &err), CKPT_INVALID);
    assert_int_equal(ckpt_dtype_cast(NULL, CKPT_F16, values, CKPT_F64, 1, &err), CKPT_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rounding_is_to_nearest_even_by_way_of_f32),
        cmocka_unit_test(every_16_bit_number_survives_widening),
        cmocka_unit_test(vector_and_portable_loops_agree_at_any_alignment),
        cmocka_unit_test(a_view_reads_and_writes_a_strided_tensor),
        cmocka_unit_test(a_view_of_a_serial_tensor_is_serial),
        cmocka_unit_test(the_public_cast_reports_overflow_and_other_dtypes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
