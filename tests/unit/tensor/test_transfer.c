/* Moving ranges of strided tensors, and of tensors behind callbacks. */
#include <stdlib.h>
#include <string.h>

#include "support.h"
#include "tensor/dict.h"
#include "tensor/dtype.h"
#include "tensor/transfer.h"

enum { MAX_RANK = 4, MEMORY = 1 << 19 };

struct view {
    ckpt_tensor tensor;
    uint64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK];
    size_t span;
};

/* An array at `memory` with its axes permuted, and some of them padded, thinned or reversed. */
static void random_view(struct view *view, char *memory, uint64_t *seed)
{
    static const ckpt_dtype dtypes[] = {CKPT_U8, CKPT_F16, CKPT_F32, CKPT_F64};
    static const uint64_t longest[] = {0, 300, 100, 12, 5};
    ckpt_tensor tensor = {
        .size = sizeof tensor, .name = "t", .shape = view->shape, .strides = view->strides};
    tensor.dtype = dtypes[next_random(seed) % 4];
    tensor.rank = 1 + next_random(seed) % MAX_RANK;
    uint32_t order[MAX_RANK] = {0};
    for (uint32_t i = 0; i < tensor.rank; i++) {
        uint32_t other = next_random(seed) % (i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    int64_t step = dtype_unit(tensor.dtype);
    for (uint32_t i = 0; i < tensor.rank; i++) {
        int64_t count = 1 + (int64_t)(next_random(seed) % longest[tensor.rank]);
        bool reversed = next_random(seed) % 5 == 0;
        step += next_random(seed) % 4 == 0 ? (int64_t)(next_random(seed) % 9) : 0;
        view->shape[order[i]] = (uint64_t)count;
        view->strides[order[i]] = reversed ? -step : step;
        memory += reversed ? step * (count - 1) : 0;
        step *= count;
    }
    view->span = (size_t)step;
    tensor.data = memory;
    assert_ok(tensor_import(&view->tensor, &tensor, &err));
}

static char *byte_at(const struct view *view, uint64_t offset)
{
    unsigned unit = dtype_unit(view->tensor.dtype);
    char *at = (char *)view->tensor.data + offset % unit;
    offset /= unit;
    for (uint32_t i = view->tensor.rank; i-- > 0; offset /= view->shape[i])
        at += (int64_t)(offset % view->shape[i]) * view->strides[i];
    return at;
}

static void any_range_of_any_view_moves_both_ways(void **state)
{
    (void)state;
    static char memory[MEMORY], expected[MEMORY], buffer[MEMORY];
    uint64_t seed = 7;
    for (uint64_t round = 0; round < 2000; round++) {
        struct view view;
        random_view(&view, memory, &seed);
        assert_ok(tensor_check_target(&view.tensor, &err));
        uint64_t unit = dtype_unit(view.tensor.dtype);
        uint64_t offset = next_random(&seed) % view.tensor.bytes / unit * unit;
        size_t length = next_random(&seed) % (view.tensor.bytes - offset + 1) / unit * unit;

        fill_random(memory, view.span, round);
        assert_ok(tensor_get(&view.tensor, offset, buffer, length, &err));
        for (size_t i = 0; i < length; i++)
            expected[i] = *byte_at(&view, offset + i);
        assert_int_equal(memcmp(buffer, expected, length), 0);

        memcpy(expected, memory, view.span);
        fill_random(buffer, length, ~round);
        for (size_t i = 0; i < length; i++)
            expected[byte_at(&view, offset + i) - memory] = buffer[i];
        assert_ok(tensor_put(&view.tensor, offset, buffer, length, &err));
        assert_int_equal(memcmp(memory, expected, view.span), 0);
    }
}

static void overlapping_elements_are_a_source_but_no_target(void **state)
{
    (void)state;
    char memory[] = "abcd";
    char buffer[7] = "";
    int64_t strides[] = {0, 1};
    ckpt_tensor tensor = {.name = "t",
                          .dtype = CKPT_U8,
                          .rank = 2,
                          .shape = (uint64_t[]){2, 3},
                          .strides = strides,
                          .data = memory,
                          .bytes = 6};
    for (; strides[0] < 2; strides[0]++) {
        assert_ok(tensor_get(&tensor, 0, buffer, 6, &err));
        assert_string_equal(buffer, strides[0] ? "abcbcd" : "abcabc");
        assert_fails(tensor_check_target(&tensor, &err), CKPT_INVALID, "overlap");
    }
}

static ckpt_status count_whole_elements(void *context, uint64_t offset, void *buffer,
                                        uint64_t length, ckpt_error *error)
{
    (void)error;
    uint64_t *next = context;
    assert_int_equal(offset, *next);
    assert_in_range(length, 1, TRANSFER_MAX);
    assert_int_equal(length % 3, 0);
    memset(buffer, 1, length);
    *next += length;
    return CKPT_OK;
}

static void callbacks_get_bounded_rising_pieces_of_whole_elements(void **state)
{
    (void)state;
    uint64_t next = 0;
    ckpt_tensor tensor = {.name = "t",
                          .dtype = CKPT_F6_E2M3,
                          .source = count_whole_elements,
                          .context = &next,
                          .bytes = 9 << 20};
    char *buffer = calloc(1, tensor.bytes);
    assert_ok(tensor_get(&tensor, 0, buffer, tensor.bytes, &err));
    assert_int_equal(next, tensor.bytes);
    assert_null(memchr(buffer, 0, tensor.bytes));
    assert_fails(tensor_put(&tensor, 0, buffer, 3, &err), CKPT_INVALID, "sink");
    free(buffer);
}

static ckpt_status fail_saying(void *message, uint64_t offset, void *buffer, uint64_t length,
                               ckpt_error *error)
{
    (void)offset;
    (void)buffer;
    (void)length;
    memcpy(error->message, message, strlen(message) + 1);
    return CKPT_IO;
}

static void a_failed_callback_names_its_tensor(void **state)
{
    (void)state;
    char byte = 0;
    ckpt_tensor tensor = {
        .name = "t", .dtype = CKPT_U8, .sink = fail_saying, .context = "device lost", .bytes = 1};
    assert_fails(tensor_put(&tensor, 0, &byte, 1, &err), CKPT_IO, "tensor \"t\": device lost");
    assert_int_equal(tensor_put(&tensor, 0, &byte, 1, NULL), CKPT_IO);
    tensor.context = "";
    assert_fails(tensor_put(&tensor, 0, &byte, 1, &err), CKPT_IO, "\"t\": its callback failed");
    assert_fails(tensor_check_source(&tensor, &err), CKPT_INVALID, "source");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_range_of_any_view_moves_both_ways),
        cmocka_unit_test(overlapping_elements_are_a_source_but_no_target),
        cmocka_unit_test(callbacks_get_bounded_rising_pieces_of_whole_elements),
        cmocka_unit_test(a_failed_callback_names_its_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
