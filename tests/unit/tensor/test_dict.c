/* Dtypes, shapes and dicts. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "support.h"
#include "tensor/dict.h"
#include "tensor/dtype.h"

#define SHAPE(...) ((const uint64_t[]){__VA_ARGS__})
#define STRIDES(...) ((const int64_t[]){__VA_ARGS__})
#define TENSOR(...) (&(ckpt_tensor){.size = sizeof(ckpt_tensor), __VA_ARGS__})

static uint8_t bytes[12] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};

static ckpt_status add_strided(ckpt_dict *dict, const char *name, ckpt_dtype dtype,
                               const uint64_t *shape, const int64_t *strides)
{
    return ckpt_dict_add_tensor(dict,
                                TENSOR(.name = name, .dtype = dtype, .rank = 2, .shape = shape,
                                       .strides = strides, .data = bytes),
                                &err);
}

static void dtypes_parse_as_people_type_them(void **state)
{
    (void)state;
    ckpt_dtype parsed = 0;
    for (ckpt_dtype dtype = CKPT_BOOL; dtype <= CKPT_U64; dtype++) {
        const char *name = ckpt_dtype_name(dtype);
        assert_int_equal(dtype_from_name(name, strlen(name)), dtype);
        assert_int_equal(dtype_unit(dtype) * 8 % ckpt_dtype_bits(dtype), 0);
        assert_ok(ckpt_dtype_parse(name, &parsed, &err));
        assert_int_equal(parsed, dtype);
    }
    assert_ok(ckpt_dtype_parse("BFloat16", &parsed, &err));
    assert_int_equal(parsed, CKPT_BF16);
    assert_fails(ckpt_dtype_parse("f3", &parsed, &err), CKPT_INVALID, "\"f3\"");
    assert_int_equal(dtype_from_name("f32", 3), 0);
    assert_null(ckpt_dtype_name(CKPT_U64 + 1));
    assert_int_equal(ckpt_dtype_bits(-1), 0);
}

static void long_shapes_are_cut_short(void **state)
{
    (void)state;
    uint64_t shape[TENSOR_MAX_RANK];
    memset(shape, 0xff, sizeof shape);
    struct shape_text shown = shape_text(TENSOR(.rank = TENSOR_MAX_RANK, .shape = shape));
    assert_non_null(strstr(shown.text, "615, ...]"));
    shown = shape_text(TENSOR(.rank = 2, .shape = SHAPE(50257, 768)));
    assert_string_equal(shown.text, "[50257, 768]");
}

static void many_tensors_keep_their_order_and_names(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    char name[32];
    for (uint64_t i = 0; i < 100000; i++) {
        snprintf(name, sizeof name, "layer.%d", (int)i);
        assert_ok(ckpt_dict_add(dict, name, CKPT_F32, 1, &i, bytes, &err));
    }
    for (int i = 0; i < 100000; i++) {
        snprintf(name, sizeof name, "layer.%d", i);
        assert_ptr_equal(ckpt_dict_find(dict, name), ckpt_dict_at(dict, i));
        assert_int_equal(ckpt_dict_at(dict, i)->shape[0], i);
        assert_int_equal(ckpt_dict_at(dict, i)->bytes, 4 * i);
    }
    assert_null(ckpt_dict_at(dict, 100000));
    assert_null(ckpt_dict_find(dict, "layer."));
    assert_fails(ckpt_dict_add(dict, name, CKPT_U8, 0, NULL, bytes, &err), CKPT_EXISTS, name);
    ckpt_dict_free(dict);
}

static void unsound_tensors_are_refused(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    assert_fails(ckpt_dict_add(dict, "__metadata__", CKPT_U8, 0, NULL, bytes, &err), CKPT_INVALID,
                 "metadata");
    assert_fails(ckpt_dict_add(dict, "\xff", CKPT_U8, 0, NULL, bytes, &err), CKPT_INVALID, "UTF-8");
    assert_fails(ckpt_dict_add(dict, NULL, CKPT_U8, 0, NULL, bytes, &err), CKPT_INVALID, "NULL");
    assert_fails(ckpt_dict_add(dict, "a", 0, 0, NULL, bytes, &err), CKPT_INVALID, "dtype");
    assert_fails(ckpt_dict_add(dict, "a", CKPT_U8, 1, NULL, bytes, &err), CKPT_INVALID, "shape");
    assert_fails(ckpt_dict_add(dict, "a", CKPT_U8, 256, SHAPE(1), bytes, &err), CKPT_LIMIT, "rank");
    assert_fails(ckpt_dict_add(dict, "a", CKPT_U8, 0, NULL, NULL, &err), CKPT_INVALID, "\"a\"");
    assert_fails(ckpt_dict_add(dict, "a", CKPT_F4, 1, SHAPE(3), bytes, &err), CKPT_INVALID,
                 "whole");
    assert_fails(add_strided(dict, "a", CKPT_U8, SHAPE(1ULL << 32, 1ULL << 32), NULL), CKPT_INVALID,
                 "overflows");
    assert_fails(add_strided(dict, "a", CKPT_U8, SHAPE(3, 2), STRIDES(INT64_MIN, 1)), CKPT_INVALID,
                 "strides");
    assert_fails(add_strided(dict, "a", CKPT_F4, SHAPE(2, 6), STRIDES(4, 1)), CKPT_INVALID,
                 "row-major");
    assert_fails(ckpt_dict_add_tensor(dict, TENSOR(.flags = 1U << 30), &err), CKPT_TOO_NEW,
                 "ckpt_tensor");
    assert_int_equal(ckpt_dict_count(dict), 0);
    ckpt_dict_free(dict);
}

static void strides_that_count_elements_are_refused(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    assert_fails(add_strided(dict, "a", CKPT_F32, SHAPE(2, 2), STRIDES(1, 2)), CKPT_INVALID,
                 "strides count bytes");
    assert_fails(add_strided(dict, "a", CKPT_F16, SHAPE(2, 2), STRIDES(2, -1)), CKPT_INVALID,
                 "stride of -1");
    assert_ok(add_strided(dict, "repeated", CKPT_F32, SHAPE(2, 2), STRIDES(0, -4)));
    assert_ok(add_strided(dict, "packed", CKPT_F32, SHAPE(2, 1), STRIDES(5, 1)));
    ckpt_dict_free(dict);
}

static ckpt_status give_zeros(void *context, uint64_t offset, void *buffer, uint64_t length,
                              ckpt_error *failure)
{
    (void)context, (void)offset, (void)failure;
    memset(buffer, 0, length);
    return CKPT_OK;
}

static void strides_behind_callbacks_must_be_row_major(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_tensor *tensor = TENSOR(.name = "a", .dtype = CKPT_F32, .rank = 2, .shape = SHAPE(2, 2),
                                 .strides = STRIDES(4, 8), .source = give_zeros);
    assert_fails(ckpt_dict_add_tensor(dict, tensor, &err), CKPT_INVALID,
                 "callbacks move row-major");
    tensor->strides = STRIDES(8, 4);
    assert_ok(ckpt_dict_add_tensor(dict, tensor, &err));
    ckpt_dict_free(dict);
}

static void row_major_strides_are_dropped(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(add_strided(dict, "plain", CKPT_I16, SHAPE(2, 3), STRIDES(6, 2)));
    assert_ok(add_strided(dict, "one row", CKPT_I16, SHAPE(1, 3), STRIDES(99, 2)));
    assert_ok(add_strided(dict, "empty", CKPT_I16, SHAPE(0, 3), STRIDES(2, 8)));
    assert_ok(add_strided(dict, "nibbles", CKPT_F4, SHAPE(2, 6), STRIDES(3, 1)));
    for (int i = 0; i < 4; i++)
        assert_null(ckpt_dict_at(dict, i)->strides);
    assert_ok(add_strided(dict, "transposed", CKPT_I16, SHAPE(2, 3), STRIDES(2, 4)));
    assert_int_equal(ckpt_dict_at(dict, 4)->strides[1], 4);
    ckpt_dict_free(dict);
}

static void owned_bytes_are_an_aligned_row_major_copy(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_tensor *tensor =
        TENSOR(.flags = CKPT_TENSOR_OWNED, .name = "copy", .dtype = CKPT_U8, .rank = 2,
               .shape = SHAPE(2, 3), .strides = STRIDES(1, 2), .data = bytes);
    assert_ok(ckpt_dict_add_tensor(dict, tensor, &err));
    tensor->name = "zeros";
    tensor->data = NULL;
    assert_ok(ckpt_dict_add_tensor(dict, tensor, &err));
    assert_memory_equal(ckpt_dict_at(dict, 0)->data, "\0\2\4\1\3\5", 6);
    assert_memory_equal(ckpt_dict_at(dict, 1)->data, "\0\0\0\0\0\0", 6);
    assert_int_equal((uintptr_t)ckpt_dict_at(dict, 0)->data % 64, 0);
    assert_null(ckpt_dict_at(dict, 0)->strides);
    ckpt_dict_free(dict);
}

static void metadata_is_set_replaced_and_removed(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    bool present[50] = {false};
    uint64_t seed = 1;
    int count = 0;
    for (int round = 0; round < 2000; round++) {
        char key[] = {(char)('A' + next_random(&seed) % 50), '\0'};
        bool *has = &present[key[0] - 'A'];
        assert_int_equal(ckpt_dict_metadata(dict, key) != NULL, *has);
        count -= *has;
        *has = next_random(&seed) % 3 != 0;
        count += *has;
        assert_ok(ckpt_dict_set_metadata(dict, key, *has ? key : NULL, &err));
    }
    assert_null(ckpt_dict_metadata_key(dict, count));
    for (int i = 0; i < count; i++) {
        const char *key = ckpt_dict_metadata_key(dict, i);
        assert_string_equal(ckpt_dict_metadata(dict, key), key);
    }
    ckpt_dict_free(dict);
}

static void reserved_keys_are_ignored_or_refused(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_set_metadata(dict, "ckpt.checksums", "stale", &err));
    assert_fails(ckpt_dict_set_metadata(dict, "ckpt.mine", "x", &err), CKPT_INVALID, "reserved");
    assert_fails(ckpt_dict_set_metadata(dict, "key", "\xc0", &err), CKPT_INVALID, "UTF-8");
    assert_null(ckpt_dict_metadata_key(dict, 0));
    ckpt_dict_free(dict);
}

static void a_null_dict_is_empty_and_takes_nothing(void **state)
{
    (void)state;
    assert_int_equal(ckpt_dict_count(NULL), 0);
    assert_null(ckpt_dict_at(NULL, 0));
    assert_null(ckpt_dict_find(NULL, "a"));
    assert_null(ckpt_dict_metadata(NULL, "a"));
    assert_null(ckpt_dict_metadata_key(NULL, 0));
    assert_fails(ckpt_dict_add(NULL, "a", CKPT_U8, 0, NULL, bytes, &err), CKPT_INVALID, "dict");
}

static void count_release(void *released, size_t size)
{
    *(size_t *)released += size;
}

static void resources_follow_a_swap_and_go_with_the_last_reference(void **state)
{
    (void)state;
    size_t released = 0;
    ckpt_dict *a = ckpt_dict_new();
    ckpt_dict *b = ckpt_dict_new();
    assert_ok(dict_own(a, count_release, &released, 1, &err));
    dict_swap(a, b);
    ckpt_dict_free(a);
    ckpt_dict_free(dict_retain(b));
    assert_int_equal(released, 0);
    ckpt_dict_free(b);
    assert_int_equal(released, 1);
}

static void tied_tensors_are_the_same_view_of_the_same_memory(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(add_strided(dict, "z", CKPT_U8, SHAPE(2, 2), NULL));
    assert_ok(add_strided(dict, "transposed", CKPT_U8, SHAPE(2, 2), STRIDES(1, 2)));
    assert_ok(add_strided(dict, "reshaped", CKPT_U8, SHAPE(4, 1), NULL));
    assert_ok(add_strided(dict, "signed", CKPT_I8, SHAPE(2, 2), NULL));
    assert_ok(add_strided(dict, "a", CKPT_U8, SHAPE(2, 2), STRIDES(2, 1)));
    assert_ok(add_strided(dict, "m", CKPT_U8, SHAPE(2, 2), NULL));
    assert_ok(add_strided(dict, "empty", CKPT_U8, SHAPE(0, 2), NULL));
    assert_ok(add_strided(dict, "empty too", CKPT_U8, SHAPE(0, 2), NULL));
    size_t tied_to[8];
    assert_ok(dict_find_tied(dict, tied_to, &err));
    assert_memory_equal(tied_to, ((size_t[]){4, 1, 2, 3, 4, 4, 6, 7}), sizeof tied_to);
    ckpt_dict_free(dict);
}

static void one_context_ties_tensors_only_when_marked_tied(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    char devices[2];
    const ckpt_tensor tensors[] = {
        {.name = "a", .flags = CKPT_TENSOR_TIED, .context = &devices[0]},
        {.name = "b", .flags = CKPT_TENSOR_TIED, .context = &devices[0]},
        {.name = "other", .flags = CKPT_TENSOR_TIED, .context = &devices[1]},
        {.name = "unmarked", .context = &devices[0]},
        {.name = "host", .data = &devices[0]},
    };
    for (size_t i = 0; i < 5; i++) {
        ckpt_tensor tensor = tensors[i];
        tensor.dtype = CKPT_U8;
        tensor.bytes = 1;
        assert_ok(dict_append(dict, &tensor, &err));
    }
    size_t tied_to[5];
    assert_ok(dict_find_tied(dict, tied_to, &err));
    assert_memory_equal(tied_to, ((size_t[]){0, 0, 2, 3, 4}), sizeof tied_to);
    ckpt_dict_free(dict);
}

static int allocations_left;

static bool fail_one_allocation(void)
{
    return allocations_left-- == 0;
}

static void a_failed_allocation_adds_nothing(void **state)
{
    (void)state;
    for (int n = 0; allocations_left < 0 || n == 0; n++) {
        ckpt_dict *dict = ckpt_dict_new();
        allocations_left = n;
        mem_should_fail = fail_one_allocation;
        ckpt_status added = ckpt_dict_add_tensor(
            dict, TENSOR(.flags = CKPT_TENSOR_OWNED, .name = "a", .dtype = CKPT_U8), &err);
        ckpt_status set = ckpt_dict_set_metadata(dict, "key", "value", &err);
        mem_should_fail = NULL;
        assert_int_equal(added == CKPT_NO_MEMORY || set == CKPT_NO_MEMORY, allocations_left < 0);
        assert_int_equal(ckpt_dict_find(dict, "a") != NULL, added == CKPT_OK);
        assert_int_equal(ckpt_dict_metadata_key(dict, 0) != NULL, set == CKPT_OK);
        ckpt_dict_free(dict);
    }
}

static void a_read_only_tensor_is_saved_but_never_loaded_into(void **state)
{
    (void)state;
    static const float constant = 3;
    float other = 1;
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_tensor tensor = {sizeof tensor, CKPT_TENSOR_READ_ONLY, "b", CKPT_F32,
                          .data = (void *)&constant};
    assert_ok(ckpt_dict_add(dict, "a", CKPT_F32, 0, NULL, &other, &err));
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
    assert_ok(ckpt_dict_save(dict, "a.safetensors", NULL, &err));
    other = 2;
    ckpt_reader *reader;
    assert_ok(ckpt_reader_open("a.safetensors", NULL, &reader, &err));
    assert_fails(ckpt_reader_read(reader, dict, &err), CKPT_INVALID, "\"b\" is read-only");
    assert_fails(ckpt_reader_read_slice(reader, &tensor, NULL, NULL, &err), CKPT_INVALID,
                 "\"b\" is read-only");
    assert_fails(ckpt_reader_restore(reader, dict, NULL, NULL, &err), CKPT_INVALID,
                 "\"b\" is read-only");
    assert_true(other == 2);
    ckpt_reader_free(reader);
    ckpt_dict_free(dict);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_read_only_tensor_is_saved_but_never_loaded_into),
        cmocka_unit_test(dtypes_parse_as_people_type_them),
        cmocka_unit_test(long_shapes_are_cut_short),
        cmocka_unit_test(many_tensors_keep_their_order_and_names),
        cmocka_unit_test(unsound_tensors_are_refused),
        cmocka_unit_test(strides_that_count_elements_are_refused),
        cmocka_unit_test(strides_behind_callbacks_must_be_row_major),
        cmocka_unit_test(row_major_strides_are_dropped),
        cmocka_unit_test(owned_bytes_are_an_aligned_row_major_copy),
        cmocka_unit_test(metadata_is_set_replaced_and_removed),
        cmocka_unit_test(reserved_keys_are_ignored_or_refused),
        cmocka_unit_test(a_null_dict_is_empty_and_takes_nothing),
        cmocka_unit_test(resources_follow_a_swap_and_go_with_the_last_reference),
        cmocka_unit_test(tied_tensors_are_the_same_view_of_the_same_memory),
        cmocka_unit_test(one_context_ties_tensors_only_when_marked_tied),
        cmocka_unit_test(a_failed_allocation_adds_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
