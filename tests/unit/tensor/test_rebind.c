/* Pointing a tensor at new memory: who sees it, and what becomes of those that shared the old. */
#include "base/alloc.h"
#include "device_support.h"
#include "run_support.h"

static ckpt_dict *dict;

static void add(const char *name, float *scalar)
{
    assert_ok(ckpt_dict_add(dict, name, CKPT_F32, 0, NULL, scalar, &err));
}

static void rebind(const char *name, void *address)
{
    assert_ok(ckpt_dict_rebind(dict, name, address, &err));
}

static ckpt_status save(void)
{
    return ckpt_dict_save(dict, "a.safetensors", NULL, &err);
}

static ckpt_status read_back(void)
{
    ckpt_reader *reader;
    assert_ok(ckpt_reader_open("a.safetensors", NULL, &reader, &err));
    ckpt_status status = ckpt_reader_read(reader, dict, &err);
    ckpt_reader_free(reader);
    return status;
}

/* The first element of `name` in the file at `path`. */
static float first_in(const char *path, const char *name)
{
    ckpt_reader *reader;
    ckpt_dict *loaded;
    assert_ok(ckpt_reader_open(path, NULL, &reader, &err));
    assert_ok(ckpt_reader_load(reader, &loaded, &err));
    float value = *(const float *)ckpt_dict_find(loaded, name)->data;
    ckpt_dict_free(loaded);
    ckpt_reader_free(reader);
    return value;
}

static float saved(const char *name)
{
    assert_ok(save());
    return first_in("a.safetensors", name);
}

static void a_state_saves_from_the_new_memory_and_resumes_into_it(void **state)
{
    (void)state;
    float old = 1, moved = 2;
    add("w", &old);
    ckpt_state *items = ckpt_state_new();
    ckpt_run *run = open_run("out", NULL);
    assert_ok(ckpt_state_add(items, "model", dict, 0, &err));
    assert_ok(ckpt_run_start_save(run, 1, items, CKPT_SAVE_NO_COPY, NULL, &err));
    rebind("w", &moved);
    assert_ok(ckpt_run_save(run, 2, items, 0, &err));
    assert_true(first_in("out/checkpoint-1/model.safetensors", "w") == 1);
    old = moved = 0;
    assert_ok(ckpt_run_resume(run, CKPT_LATEST, items, NULL, &err));
    assert_true(old == 0 && moved == 2);
    ckpt_run_free(run);
    ckpt_state_free(items);
}

static void a_tied_tensor_is_refused_until_it_is_rebound_too(void **state)
{
    (void)state;
    float old = 1, moved = 2;
    add("embedding", &old);
    add("head", &old);
    add("kept", &old);
    assert_ok(save());
    rebind("embedding", &moved);
    assert_fails(save(), CKPT_INVALID, "shared its memory with one that has moved; rebind it too");
    assert_fails(read_back(), CKPT_INVALID, "\"head\" shared its memory");
    assert_true(moved == 2);
    rebind("head", &moved);
    assert_fails(save(), CKPT_INVALID, "\"kept\" shared its memory");
    rebind("kept", &old);
    assert_true(saved("head") == 2 && saved("kept") == 1);
    assert_int_equal(ckpt_dict_find(dict, "head")->flags, 0);
    float again = 3;
    rebind("head", &again);
    assert_fails(save(), CKPT_INVALID, "\"embedding\" shared its memory");
    rebind("embedding", &again);
    assert_true(saved("embedding") == 3 && saved("kept") == 1);
}

static void two_buffers_can_be_swapped_again_and_again(void **state)
{
    (void)state;
    float buffers[] = {0, 1};
    add("front", &buffers[0]);
    add("back", &buffers[1]);
    for (int round = 1; round <= 3; round++) {
        rebind("front", &buffers[round % 2]);
        rebind("back", &buffers[1 - round % 2]);
        assert_true(saved("front") == round % 2 && saved("back") == 1 - round % 2);
    }
}

static void strides_and_the_place_of_a_block_stay(void **state)
{
    (void)state;
    float old[3] = {0}, moved[] = {4, 5, 6};
    ckpt_tensor tensor = {sizeof tensor,
                          .name = "w",
                          .dtype = CKPT_F32,
                          .rank = 1,
                          .shape = (uint64_t[]){2},
                          .strides = (int64_t[]){-8},
                          .data = &old[2]};
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
    rebind("w", &moved[2]);
    assert_true(saved("w") == 6);

    float part = 0;
    ckpt_dict_free(dict);
    dict = ckpt_dict_new();
    tensor.whole_shape = tensor.shape;
    tensor.shape = tensor.start = (uint64_t[]){1};
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
    rebind("w", &part);
    assert_ok(read_back());
    assert_true(part == 4 && old[2] == 0);
}

static void a_tensor_on_a_device_gets_a_new_context(void **state)
{
    (void)state;
    struct simulator simulator;
    simulator_start(&simulator);
    float values[] = {1, 2};
    struct array old = {&simulator, (char *)&values[0], sizeof(float)};
    struct array moved = {&simulator, (char *)&values[1], sizeof(float)};
    ckpt_tensor tensor = {sizeof tensor, CKPT_TENSOR_TIED, "a",
                          CKPT_F32,      .context = &old,  .device = &simulator.device};
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
    tensor.name = "b";
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
    rebind("a", &moved);
    assert_fails(save(), CKPT_INVALID, "\"b\" shared its memory");
    rebind("b", &moved);
    assert_true(saved("a") == 2 && saved("b") == 2);
}

static void memory_that_the_dict_owns_or_maps_is_left_in_place(void **state)
{
    (void)state;
    float first = 1, second = 2;
    ckpt_tensor tensor = {sizeof tensor, CKPT_TENSOR_OWNED, "w", CKPT_F32, .data = &first};
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
    const float *owned = ckpt_dict_find(dict, "w")->data;
    rebind("w", &second);
    assert_true(saved("w") == 2 && *owned == 1 && ckpt_dict_find(dict, "w")->flags == 0);

    ckpt_reader *reader;
    ckpt_dict_free(dict);
    assert_ok(ckpt_reader_open("a.safetensors", NULL, &reader, &err));
    assert_ok(ckpt_reader_map(reader, &dict, &err));
    ckpt_reader_free(reader);
    const float *mapped = ckpt_dict_find(dict, "w")->data;
    rebind("w", &first);
    assert_true(saved("w") == 1 && *mapped == 2);
}

static void a_nested_state_keeps_its_tree(void **state)
{
    (void)state;
    float old = 1, moved = 2;
    ckpt_tensor tensor = {sizeof tensor, .dtype = CKPT_F32, .data = &old};
    ckpt_node list = {sizeof list, CKPT_NODE_LIST, .count = 1};
    ckpt_node leaf = {sizeof leaf, CKPT_NODE_TENSOR, .tensor = &tensor};
    ckpt_tree *tree = ckpt_tree_new();
    assert_ok(ckpt_tree_add(tree, &list, &err));
    assert_ok(ckpt_tree_add(tree, &leaf, &err));
    ckpt_dict_free(dict);
    assert_ok(ckpt_tree_flatten(tree, &dict, &err));
    ckpt_tree_free(tree);
    rebind("0", &moved);
    assert_ok(ckpt_dict_unflatten(dict, &tree, &err));
    assert_int_equal(ckpt_tree_at(tree, 0)->kind, CKPT_NODE_LIST);
    assert_ptr_equal(ckpt_tree_at(tree, 1)->tensor->data, &moved);
    ckpt_tree_free(tree);
}

static bool always(void)
{
    return true;
}

static void a_failure_changes_nothing(void **state)
{
    (void)state;
    float old = 1, moved = 2;
    add("w", &old);
    add("tied", &old);
    assert_fails(ckpt_dict_rebind(NULL, "w", &moved, &err), CKPT_INVALID, "dict");
    assert_fails(ckpt_dict_rebind(dict, NULL, &moved, &err), CKPT_INVALID, "name");
    assert_fails(ckpt_dict_rebind(dict, "x", &moved, &err), CKPT_NOT_FOUND, "\"x\"");
    assert_fails(ckpt_dict_rebind(dict, "w", NULL, &err), CKPT_INVALID, "address is NULL");
    mem_should_fail = always;
    ckpt_status status = ckpt_dict_rebind(dict, "w", &moved, &err);
    mem_should_fail = NULL;
    assert_int_equal(status, CKPT_NO_MEMORY);
    rebind("w", &old); /* as after a realloc that did not move */
    assert_true(saved("w") == 1);
}

static int set_up(void **state)
{
    dict = ckpt_dict_new();
    return enter_scratch(state);
}

static int tear_down(void **state)
{
    ckpt_dict_free(dict);
    return leave_scratch(state);
}

#define WITH_DICT(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_DICT(a_state_saves_from_the_new_memory_and_resumes_into_it),
        WITH_DICT(a_tied_tensor_is_refused_until_it_is_rebound_too),
        WITH_DICT(two_buffers_can_be_swapped_again_and_again),
        WITH_DICT(strides_and_the_place_of_a_block_stay),
        WITH_DICT(a_tensor_on_a_device_gets_a_new_context),
        WITH_DICT(memory_that_the_dict_owns_or_maps_is_left_in_place),
        WITH_DICT(a_nested_state_keeps_its_tree),
        WITH_DICT(a_failure_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
