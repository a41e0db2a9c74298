/* Averages: their arithmetic, what comes from the newest, and what is refused. */
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "run_support.h"
#include "tensor/cast.h"
#include "tensor/dtype.h"

#define OUT "mean.safetensors"

enum { MAX_INPUTS = 300 };

static ckpt_reader *inputs[MAX_INPUTS];
static size_t input_count;
static ckpt_options io = {.size = sizeof io};
static ckpt_dict *result;

static const char *input_path(size_t index)
{
    static char path[32];
    snprintf(path, sizeof path, "%zu.safetensors", index);
    return path;
}

/* Frees `dict`. */
static void add_dict(ckpt_dict *dict)
{
    ckpt_options quick = {.size = sizeof quick, .flags = CKPT_NO_SYNC};
    assert_ok(ckpt_dict_save(dict, input_path(input_count), &quick, &err));
    assert_ok(ckpt_reader_open(input_path(input_count), &io, &inputs[input_count], &err));
    input_count++;
    ckpt_dict_free(dict);
}

static void add_named(const char *name, ckpt_dtype dtype, uint64_t count, void *data)
{
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add(dict, name, dtype, 1, &count, data, &err));
    add_dict(dict);
}

static void add(ckpt_dtype dtype, uint64_t count, void *data)
{
    add_named("w", dtype, count, data);
}

/* Averages the inputs into `result`, and closes them. */
static ckpt_status average(const double *weights, ckpt_dtype dtype)
{
    ckpt_export_options options = {.size = sizeof options, .dtype = dtype};
    ckpt_reader *reader = NULL;
    remove(OUT);
    ckpt_status status =
        ckpt_average((const ckpt_reader *const *)inputs, weights, input_count, OUT, &options, &err);
    while (input_count)
        ckpt_reader_free(inputs[--input_count]);
    assert_int_equal(exists(OUT), status == CKPT_OK);
    if (status != CKPT_OK)
        return status;
    ckpt_dict_free(result);
    assert_ok(ckpt_reader_open(OUT, NULL, &reader, &err));
    assert_ok(ckpt_reader_load(reader, &result, &err));
    ckpt_reader_free(reader);
    return CKPT_OK;
}

static void assert_result(const char *name, ckpt_dtype dtype, const void *bytes, size_t length)
{
    const ckpt_tensor *tensor = ckpt_dict_find(result, name);
    assert_int_equal(tensor->dtype, dtype);
    assert_int_equal(tensor->bytes, length);
    assert_memory_equal(tensor->data, bytes, length);
}

static void assert_float(float wanted)
{
    assert_result("w", CKPT_F32, &wanted, sizeof wanted);
}

static void floats_are_averaged_and_a_counter_is_the_last_ones(void **state)
{
    (void)state;
    for (int64_t i = 1; i <= 3; i++) {
        ckpt_dict *dict = ckpt_dict_new();
        float w = (float)(i * i * 3), z[2] = {(float)i, (float)-i};
        assert_ok(ckpt_dict_add(dict, "w", CKPT_F32, 0, NULL, &w, &err));
        assert_ok(ckpt_dict_add(dict, "z", CKPT_C64, 0, NULL, z, &err));
        assert_ok(ckpt_dict_add(dict, "empty", CKPT_F16, 1, &(uint64_t){0}, NULL, &err));
        assert_ok(ckpt_dict_add(dict, "counter", CKPT_I64, 0, NULL, &i, &err));
        assert_ok(ckpt_dict_set_metadata(dict, "from", input_path(input_count), &err));
        add_dict(dict);
    }
    assert_ok(average(NULL, CKPT_F64));
    assert_result("w", CKPT_F64, &(double){14}, 8);
    assert_result("z", CKPT_C64, (float[]){2, -2}, 8);
    assert_result("counter", CKPT_I64, &(int64_t){3}, 8);
    assert_string_equal(ckpt_dict_metadata(result, "from"), "2.safetensors");
}

static void newest_of_checkpoints_is_the_highest_step(void **state)
{
    (void)state;
    ckpt_run *run = open_run("run", NULL);
    save_steps(run, 1, 3);
    ckpt_run_free(run);
    const char *paths[] = {"run/checkpoint-1", "run/checkpoint-3", "run/checkpoint-2"};
    for (size_t i = 0; i < 3; i++)
        assert_ok(ckpt_reader_open_item(paths[i], "optimizer", NULL, &inputs[input_count++], &err));
    assert_ok(average((double[]){1, 0, 1}, 0));
    assert_result("step", CKPT_I64, &(int64_t){3}, 8);
}

static double value_of(uint16_t bits, ckpt_dtype dtype)
{
    double value = 0;
    cast_elements(&value, CKPT_F64, &bits, dtype, 1);
    return value;
}

/* For each two neighbours, a mean at their midpoint, and one a hair to either side of it. */
static void check_midpoints(ckpt_dtype dtype, uint16_t infinity)
{
    static double midpoints[0x8000][3], hairs[0x8000][3];
    static uint16_t wanted[0x8000][3];
    size_t count = infinity - 1;
    for (size_t low = 0; low < count; low++) {
        uint16_t sign = low % 3 ? 0 : 0x8000;
        double twice = value_of(sign | low, dtype) + value_of(sign | (low + 1), dtype);
        for (size_t side = 0; side < 3; side++) {
            midpoints[low][side] = twice;
            hairs[low][side] = ldexp(twice, -45) * ((double)side - 1);
            wanted[low][side] = sign | (low + (side == 1 ? low & 1 : side / 2));
        }
    }
    add(CKPT_F64, 3 * count, midpoints);
    add(CKPT_F64, 3 * count, hairs);
    assert_ok(average(NULL, dtype));
    assert_result("w", dtype, wanted, count * sizeof *wanted);
}

static void means_are_rounded_once_to_nearest_even(void **state)
{
    (void)state;
    check_midpoints(CKPT_F16, 0x7c00);
    check_midpoints(CKPT_BF16, 0x7f80);

    /* (2 + 2 + 2^-6 + 2^-40) / 4 lies just above a tie, which F32 would make an exact one. */
    const uint16_t terms[] = {0x4000, 0x4000, 0x3c80, 0x2b80};
    for (size_t i = 0; i < 4; i++)
        add(CKPT_BF16, 1, &(uint16_t){terms[i]});
    assert_ok(average(NULL, 0));
    assert_result("w", CKPT_BF16, &(uint16_t){0x3f81}, 2);
}

static void sums_are_wide_and_do_not_overflow(void **state)
{
    (void)state;
    const float terms[] = {0x1p30F, 3, -0x1p30F};
    for (size_t i = 0; i < 3; i++)
        add(CKPT_F32, 1, &(float){terms[i]});
    assert_ok(average(NULL, 0));
    assert_float(1);

    add(CKPT_F64, 1, &(double){0x1.cp1023});
    add(CKPT_F64, 1, &(double){0x1.4p1023});
    assert_ok(average((double[]){0x1p1023, 0x1p1023}, 0));
    assert_result("w", CKPT_F64, &(double){0x1.8p1023}, 8);
}

static void mean_of_identical_inputs_is_that_input(void **state)
{
    (void)state;
    enum { COUNT = 5001 };
    static double values[COUNT], stored[COUNT], wanted[COUNT];
    const ckpt_dtype dtypes[] = {CKPT_F64, CKPT_F32, CKPT_F16, CKPT_BF16};
    const double specials[] = {-0.0, 0.0, INFINITY, -INFINITY, DBL_MAX, DBL_TRUE_MIN, FLT_TRUE_MIN};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT; i++)
        values[i] = (double)(int64_t)next_random(&seed) / 0x1p60;
    memcpy(values, specials, sizeof specials);
    for (size_t i = 0; i < 8; i++) {
        ckpt_dtype from = dtypes[i / 2], to = i % 2 ? CKPT_F64 : from;
        cast_elements(stored, from, values, CKPT_F64, COUNT);
        cast_elements(wanted, to, stored, from, COUNT);
        for (int copy = 0; copy < 3; copy++)
            add(from, COUNT, stored);
        assert_ok(average((double[]){0.1, 0.7, 0.3}, to));
        assert_result("w", to, wanted, COUNT * dtype_unit(to));
    }
}

/* Whole numbers, whose weighted sum an integer holds exactly. */
static void check_against_integers(size_t sources, size_t count, uint32_t threads)
{
    float *values = calloc(count, sizeof *values);
    int64_t *sums = calloc(count, sizeof *sums), total = 0;
    double weights[MAX_INPUTS];
    uint64_t seed = 2;
    io.threads = threads;
    for (size_t source = 0; source < sources; source++) {
        int64_t weight = 1 + (int64_t)source % 5;
        for (size_t i = 0; i < count; i++) {
            values[i] = (float)(next_random(&seed) % 1000000);
            sums[i] += weight * (int64_t)values[i];
        }
        weights[source] = (double)weight;
        total += weight;
        add(CKPT_F32, count, values);
    }
    for (size_t i = 0; i < count; i++)
        values[i] = (float)((long double)sums[i] / total);
    assert_ok(average(weights, 0));
    assert_result("w", CKPT_F32, values, count * sizeof *values);
    free(values);
    free(sums);
}

static void weighted_mean_is_the_same_for_any_threads_and_pieces(void **state)
{
    (void)state;
    check_against_integers(3, 2200003, 1);
    check_against_integers(3, 2200003, 5);
    check_against_integers(MAX_INPUTS, 1001, 0);
}

static ckpt_status average_two(float a, double a_weight, float b, double b_weight)
{
    add(CKPT_F32, 1, &a);
    add(CKPT_F32, 1, &b);
    return average((double[]){a_weight, b_weight}, 0);
}

static void zero_weight_keeps_out_nan_and_infinity(void **state)
{
    (void)state;
    assert_ok(average_two(NAN, 0, 2, 1));
    assert_float(2);
    assert_ok(average_two(3, 5, INFINITY, 0));
    assert_float(3);
    assert_ok(average_two(3, 5, INFINITY, 1));
    assert_float(INFINITY);
}

static void senseless_weights_are_refused(void **state)
{
    (void)state;
    assert_fails(average_two(1, 2, 1, -1), CKPT_INVALID, "1.safetensors must be finite");
    assert_fails(average_two(1, NAN, 1, 1), CKPT_INVALID, "0.safetensors must be finite");
    assert_fails(average_two(1, 1, 1, INFINITY), CKPT_INVALID, "finite");
    assert_fails(average_two(1, 0, 1, 0), CKPT_INVALID, "all be zero");
    assert_fails(average(NULL, 0), CKPT_INVALID, "at least one");
}

static void other_names_dtypes_and_shapes_are_refused(void **state)
{
    (void)state;
    float data[2] = {0};
    add(CKPT_F32, 2, data);
    add(CKPT_F32, 1, data);
    assert_fails(average(NULL, 0), CKPT_MISMATCH, "F32 [2] in 0.safetensors and F32 [1] in 1.");
    add(CKPT_F32, 2, data);
    add(CKPT_I32, 2, data);
    assert_fails(average(NULL, 0), CKPT_MISMATCH, "I32 [2] in 1.");
    add(CKPT_F32, 2, data);
    add_dict(ckpt_dict_new());
    assert_fails(average(NULL, 0), CKPT_MISMATCH, "\"w\" is in 0.safetensors and not in 1.");
    add_dict(ckpt_dict_new());
    add(CKPT_F32, 2, data);
    assert_fails(average(NULL, 0), CKPT_MISMATCH, "\"w\" is in 1.safetensors and not in 0.");
}

static void quantised_floats_are_refused_by_name(void **state)
{
    (void)state;
    const ckpt_dtype dtypes[] = {CKPT_F4, CKPT_F6_E3M2, CKPT_F8_E4M3, CKPT_F8_E8M0};
    for (size_t i = 0; i < 4; i++) {
        add_named("q", dtypes[i], 4, (char[4]){0});
        assert_fails(average(NULL, 0), CKPT_MISMATCH, "\"q\" is F");
    }
}

/* [a tensor, a typed scalar, a packed list of `length`], all of which hold `value`. */
static void add_nested(double value, uint64_t length)
{
    double data[] = {value, value, value};
    ckpt_tensor one = {.size = sizeof one, .dtype = CKPT_F64, .data = data}, many = one;
    many.rank = 1;
    many.shape = &length;
    const ckpt_node nodes[] = {
        {sizeof(ckpt_node), CKPT_NODE_LIST, .count = 3},
        {sizeof(ckpt_node), CKPT_NODE_TENSOR, .tensor = &one},
        {sizeof(ckpt_node), CKPT_NODE_SCALAR, .tensor = &one},
        {sizeof(ckpt_node), CKPT_NODE_LIST, .tensor = &many},
    };
    ckpt_tree *tree = ckpt_tree_new();
    ckpt_dict *dict = NULL;
    for (size_t i = 0; i < 4; i++)
        assert_ok(ckpt_tree_add(tree, &nodes[i], &err));
    assert_ok(ckpt_tree_flatten(tree, &dict, &err));
    ckpt_tree_free(tree);
    add_dict(dict);
}

static void packed_lists_and_typed_scalars_come_from_the_newest(void **state)
{
    (void)state;
    add_nested(1, 2);
    add_nested(5, 3);
    assert_ok(average(NULL, CKPT_F32));
    assert_result("0", CKPT_F32, &(float){3}, 4);
    assert_result("1", CKPT_F64, &(double){5}, 8);
    assert_result("2", CKPT_F64, (double[]){5, 5, 5}, 24);
}

static void damaged_input_is_named_and_nothing_is_written(void **state)
{
    (void)state;
    static float data[300000];
    add(CKPT_F32, 300000, data);
    add(CKPT_F32, 300000, data);
    flip_bit("0.safetensors", -700000);
    assert_fails(average(NULL, 0), CKPT_DAMAGED, "0.safetensors: tensor \"w\" fails its checksum");
    assert_string_equal(listing("."), "0.safetensors 1.safetensors");
}

static void count_overflow_warnings(void *count, int32_t level, const char *message)
{
    *(int *)count += level == CKPT_LOG_WARNING && strstr(message, "1 of the means of \"w\"");
}

static void mean_too_large_for_the_dtype_is_warned_of(void **state)
{
    (void)state;
    int warnings = 0;
    io = (ckpt_options){.size = sizeof io, .log = count_overflow_warnings, .context = &warnings};
    add(CKPT_F32, 3, (float[]){1e5F, 1e5F, INFINITY});
    io = (ckpt_options){.size = sizeof io};
    add(CKPT_F32, 3, (float[]){1e5F, -1e5F, 0});
    assert_ok(average(NULL, CKPT_F16));
    assert_result("w", CKPT_F16, (uint16_t[]){0x7c00, 0, 0x7c00}, 6);
    assert_int_equal(warnings, 1);
}

static int32_t cancel(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    return done <= total;
}

static void first_readers_options_can_cancel(void **state)
{
    (void)state;
    io.progress = cancel;
    add(CKPT_F32, 1, &(float){1});
    io.progress = NULL;
    add(CKPT_F32, 1, &(float){2});
    assert_fails(average(NULL, 0), CKPT_CANCELLED, "");
}

static int allocations_left;

static bool is_out_of_memory(void)
{
    return allocations_left-- == 0;
}

static void any_failed_allocation_is_reported(void **state)
{
    (void)state;
    add(CKPT_F32, 1, &(float){1});
    add(CKPT_F32, 1, &(float){2});
    ckpt_status status = CKPT_NO_MEMORY;
    for (int nth = 0; status == CKPT_NO_MEMORY; nth++) {
        assert_false(exists(OUT));
        allocations_left = nth;
        mem_should_fail = is_out_of_memory;
        status = ckpt_average((const ckpt_reader *const *)inputs, NULL, 2, OUT, NULL, &err);
        mem_should_fail = NULL;
    }
    assert_ok(status);
    assert_ok(average(NULL, 0));
    assert_float(1.5F);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(floats_are_averaged_and_a_counter_is_the_last_ones),
        TEST(newest_of_checkpoints_is_the_highest_step),
        TEST(means_are_rounded_once_to_nearest_even),
        TEST(sums_are_wide_and_do_not_overflow),
        TEST(mean_of_identical_inputs_is_that_input),
        TEST(weighted_mean_is_the_same_for_any_threads_and_pieces),
        TEST(zero_weight_keeps_out_nan_and_infinity),
        TEST(senseless_weights_are_refused),
        TEST(other_names_dtypes_and_shapes_are_refused),
        TEST(quantised_floats_are_refused_by_name),
        TEST(packed_lists_and_typed_scalars_come_from_the_newest),
        TEST(damaged_input_is_named_and_nothing_is_written),
        TEST(mean_too_large_for_the_dtype_is_warned_of),
        TEST(first_readers_options_can_cancel),
        TEST(any_failed_allocation_is_reported),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    ckpt_dict_free(result);
    return failures;
}
