/* Adding and listing tensors as parallel arrays. */
#include "support.h"

static float matrix[6] = {1, 2, 3, 4, 5, 6};
static int64_t step = 7;
static const char names[] = "w\0step\0empty";
static const ckpt_dtype dtypes[] = {CKPT_F32, CKPT_I64, CKPT_U8};
static const uint32_t ranks[] = {2, 0, 1};
static const uint64_t shapes[] = {2, 3, 0};
static void *const data[] = {matrix, &step, NULL};
static const ckpt_columns three = {.size = sizeof three,
                                   .count = 3,
                                   .names = names,
                                   .names_length = sizeof names,
                                   .dtypes = dtypes,
                                   .ranks = ranks,
                                   .shapes = shapes,
                                   .shapes_length = 3,
                                   .data = data};

static void a_dict_lists_the_columns_that_were_added(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_columns *listed = NULL;
    assert_ok(ckpt_dict_add_columns(dict, &three, &err));
    assert_int_equal(ckpt_dict_find(dict, "w")->shape[1], 3);
    assert_ok(ckpt_dict_columns(dict, &listed, &err));
    ckpt_dict_free(dict);
    assert_int_equal(listed->count, 3);
    assert_int_equal(listed->names_length, sizeof names);
    assert_int_equal(listed->shapes_length, 3);
    assert_memory_equal(listed->names, names, sizeof names);
    assert_memory_equal(listed->dtypes, dtypes, sizeof dtypes);
    assert_memory_equal(listed->ranks, ranks, sizeof ranks);
    assert_memory_equal(listed->shapes, shapes, sizeof shapes);
    assert_memory_equal(listed->data, data, sizeof data);
    assert_memory_equal(listed->bytes, ((uint64_t[]){24, 8, 0}), 3 * sizeof(uint64_t));
    ckpt_columns_free(listed);
}

static void a_strided_tensor_is_listed_without_its_data(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_columns *listed = NULL;
    ckpt_tensor tensor = {.size = sizeof tensor,
                          .name = "t",
                          .dtype = CKPT_F32,
                          .rank = 2,
                          .shape = shapes,
                          .strides = (int64_t[]){4, 8},
                          .data = matrix};
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
    assert_ok(ckpt_dict_columns(dict, &listed, &err));
    assert_null(listed->data[0]);
    ckpt_columns_free(listed);
    ckpt_dict_free(dict);
}

static void arrays_that_disagree_add_nothing(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_columns bad = three;
    bad.names_length--;
    assert_fails(ckpt_dict_add_columns(dict, &bad, &err), CKPT_INVALID, "3 strings");
    bad = three;
    bad.shapes_length--;
    assert_fails(ckpt_dict_add_columns(dict, &bad, &err), CKPT_INVALID, "add up to 3");
    bad = three;
    bad.ranks = NULL;
    assert_fails(ckpt_dict_add_columns(dict, &bad, &err), CKPT_INVALID, "NULL");
    assert_int_equal(ckpt_dict_count(dict), 0);
    ckpt_dict_free(dict);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dict_lists_the_columns_that_were_added),
        cmocka_unit_test(a_strided_tensor_is_listed_without_its_data),
        cmocka_unit_test(arrays_that_disagree_add_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
