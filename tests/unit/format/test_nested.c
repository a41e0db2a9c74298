/* Nested state: from nodes to a dict, through a file, and back. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "support.h"
#include "tensor/dict.h"

#define NODE(of, ...)                                                                              \
    {                                                                                              \
        .size = sizeof(ckpt_node), .kind = CKPT_NODE_##of, __VA_ARGS__                             \
    }
#define KEY(name) .key = (name), .key_kind = CKPT_NODE_TEXT
#define INDEX(digits) .key = (digits), .key_kind = CKPT_NODE_INTEGER
#define TENSOR(type, dimensions)                                                                   \
    {                                                                                              \
        .size = sizeof(ckpt_tensor), .flags = CKPT_TENSOR_OWNED, .dtype = (type),                  \
        .rank = (dimensions), .shape = two, .data = values                                         \
    }

static const uint64_t two[] = {2};
static double values[] = {1.5, -2.25};
static const ckpt_tensor vector = TENSOR(CKPT_F64, 1);
static const ckpt_tensor scalar = TENSOR(CKPT_F32, 0);
static const ckpt_tensor bytes = TENSOR(CKPT_U8, 1);

static const ckpt_node every_kind[] = {
    NODE(DICT, .count = 6),
    NODE(TENSOR, KEY("z.weight"), .tensor = &vector, .text = "torch"),
    NODE(TUPLE, INDEX("-3"), .count = 8),
    NODE(NONE, .count = 0),
    NODE(BOOL, .truth = 1),
    NODE(INTEGER, .text = "-340282366920938463463374607431768211456"),
    NODE(FLOAT, .number = -0.0),
    NODE(FLOAT, .number = -NAN),
    NODE(FLOAT, .number = INFINITY),
    NODE(TEXT, .text = "\xC0\x80\"\\\n\xC3\xA9"),
    NODE(SCALAR, .tensor = &scalar),
    NODE(BYTES, KEY("\xC0\x80"), .tensor = &bytes),
    NODE(LIST, KEY("packed"), .tensor = &vector),
    NODE(LIST, KEY(""), .count = 0),
    NODE(DICT, KEY("a"), .count = 0),
};

static ckpt_status flatten(const ckpt_node *nodes, size_t count, ckpt_dict **dict)
{
    ckpt_tree *tree = ckpt_tree_new();
    ckpt_status status = tree ? CKPT_OK : CKPT_NO_MEMORY;
    for (size_t i = 0; status == CKPT_OK && i < count; i++)
        status = ckpt_tree_add(tree, &nodes[i], &err);
    if (status == CKPT_OK)
        status = ckpt_tree_flatten(tree, dict, &err);
    ckpt_tree_free(tree);
    return status;
}

static ckpt_reader *through_file(ckpt_dict *dict)
{
    ckpt_reader *reader = NULL;
    assert_ok(ckpt_dict_save(dict, "state.safetensors", NULL, &err));
    ckpt_dict_free(dict);
    assert_ok(ckpt_reader_open("state.safetensors", NULL, &reader, &err));
    return reader;
}

static void assert_same_node(const ckpt_node *got, const ckpt_node *wanted)
{
    assert_int_equal(got->kind, wanted->kind);
    assert_int_equal(got->key_kind, wanted->key_kind);
    assert_int_equal(got->truth, wanted->truth);
    assert_int_equal(got->count, wanted->count);
    assert_memory_equal(&got->number, &wanted->number, sizeof(double));
    assert_string_equal(got->key ? got->key : "NULL", wanted->key ? wanted->key : "NULL");
    assert_string_equal(got->text ? got->text : "NULL", wanted->text ? wanted->text : "NULL");
    assert_int_equal(got->tensor ? got->tensor->dtype : 0,
                     wanted->tensor ? wanted->tensor->dtype : 0);
    if (got->tensor && got->tensor->data)
        assert_memory_equal(got->tensor->data, values, got->tensor->bytes);
}

static void assert_nodes(const ckpt_dict *dict, const ckpt_node *nodes, size_t count)
{
    ckpt_tree *tree = NULL;
    assert_ok(ckpt_dict_unflatten(dict, &tree, &err));
    for (size_t i = 0; i < count; i++)
        assert_same_node(ckpt_tree_at(tree, i), &nodes[i]);
    assert_null(ckpt_tree_at(tree, count));
    ckpt_tree_free(tree);
}

/* Also checks that the tensors get these `names`, which end with NULL. */
static void assert_round_trip(const ckpt_node *nodes, size_t count, const char *const *names)
{
    ckpt_dict *dict = NULL;
    int32_t nested = 0;
    assert_ok(flatten(nodes, count, &dict));
    for (size_t i = 0; names[i]; i++)
        assert_string_equal(ckpt_dict_at(dict, i)->name, names[i]);
    ckpt_reader *reader = through_file(dict);
    assert_nodes(ckpt_reader_contents(reader), nodes, count);
    assert_ok(ckpt_reader_load(reader, &dict, &err));
    assert_ok(ckpt_dict_structure(dict, &nested, NULL, &err));
    assert_true(nested);
    assert_nodes(dict, nodes, count);
    ckpt_dict_free(dict);
    ckpt_reader_free(reader);
}

static void every_kind_comes_back_exactly_and_in_order(void **state)
{
    (void)state;
    assert_round_trip(every_kind, COUNT_OF(every_kind),
                      (const char *[]){"z.weight", "-3.7", "\xC0\x80", "packed", NULL});
}

static void the_root_may_be_any_node(void **state)
{
    (void)state;
    assert_round_trip(&(ckpt_node)NODE(FLOAT, .number = 5e-324), 1, (const char *[]){NULL});
    assert_round_trip(&(ckpt_node)NODE(TENSOR, .tensor = &vector), 1,
                      (const char *[]){"state", NULL});
}

static void only_names_that_collide_are_escaped(void **state)
{
    (void)state;
    const ckpt_node nodes[] = {
        NODE(DICT, .count = 6),
        NODE(DICT, KEY("a"), .count = 4),
        NODE(TENSOR, KEY("b"), .tensor = &vector),
        NODE(TENSOR, KEY("c.d"), .tensor = &vector),
        NODE(TENSOR, KEY("1"), .tensor = &vector),
        NODE(TENSOR, INDEX("1"), .tensor = &scalar),
        NODE(TENSOR, KEY("a.b"), .tensor = &scalar),
        NODE(TENSOR, KEY("1"), .tensor = &scalar),
        NODE(TENSOR, INDEX("1"), .tensor = &vector),
        NODE(TENSOR, KEY("__metadata__"), .tensor = &vector),
        NODE(TENSOR, KEY("state[1]"), .tensor = &scalar),
    };
    assert_round_trip(nodes, COUNT_OF(nodes),
                      (const char *[]){"state[\"a\"][\"b\"]", "a.c.d", "state[\"a\"][\"1\"]",
                                       "state[\"a\"][1]", "a.b", "1", "state[1]~",
                                       "state[\"__metadata__\"]", "state[1]", NULL});
}

static void a_flat_dict_walks_with_its_one_origin(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_node nodes[] = {NODE(DICT, .count = 1), NODE(TENSOR, KEY("a.b"), .tensor = &vector)};
    assert_ok(ckpt_dict_add(dict, "a.b", CKPT_F64, 1, two, values, &err));
    assert_nodes(dict, nodes, 2);
    assert_fails(ckpt_dict_set_origin(dict, "sixteen_letters_", &err), CKPT_INVALID, "origin");
    assert_ok(ckpt_dict_set_origin(dict, "jax", &err));

    ckpt_reader *reader = through_file(dict);
    int32_t nested = 1;
    char origin[CKPT_ORIGIN_SIZE];
    assert_ok(ckpt_dict_structure(ckpt_reader_contents(reader), &nested, origin, &err));
    assert_false(nested);
    assert_string_equal(origin, "jax");
    nodes[1].text = "jax";
    assert_nodes(ckpt_reader_contents(reader), nodes, 2);
    ckpt_reader_free(reader);
}

static void bad_nodes_are_refused_by_their_path(void **state)
{
    (void)state;
    const struct {
        ckpt_node node;
        ckpt_status status;
        const char *words;
    } cases[] = {
        {NODE(NONE, KEY("a")), CKPT_EXISTS, "state[0][\"a\"]: its dict has this key"},
        {NODE(NONE, .count = 0), CKPT_INVALID, "state[0]: a dict's child needs a key"},
        {NODE(NONE, INDEX("01")), CKPT_INVALID, "a key is not an integer"},
        {NODE(INTEGER, KEY("b"), .text = "-0"), CKPT_INVALID, "[\"b\"]: its value is not an"},
        {NODE(TEXT, KEY("b"), .text = "\xFF"), CKPT_INVALID, "UTF-8"},
        {NODE(BYTES, KEY("b"), .tensor = &vector), CKPT_INVALID, "does not fit"},
        {NODE(NONE, KEY("b"), .count = 1), CKPT_INVALID, "children"},
        {NODE(LIST, KEY("b"), .count = 1), CKPT_INVALID, "not complete"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ckpt_node nodes[] = {NODE(LIST, .count = 1), NODE(DICT, .count = 2), NODE(NONE, KEY("a")),
                             cases[i].node};
        ckpt_dict *dict = NULL;
        assert_fails(flatten(nodes, COUNT_OF(nodes), &dict), cases[i].status, cases[i].words);
    }
}

static void nesting_ends_at_the_limit(void **state)
{
    (void)state;
    ckpt_node nodes[CKPT_TREE_MAX_DEPTH + 2];
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        nodes[i] = (ckpt_node)NODE(LIST, .count = i + 1 < COUNT_OF(nodes));
    ckpt_dict *dict = NULL;
    assert_fails(flatten(nodes, COUNT_OF(nodes), &dict), CKPT_LIMIT, "100 deep");
    assert_round_trip(nodes + 1, COUNT_OF(nodes) - 1, (const char *[]){NULL});
}

static void a_stored_tree_never_loses_a_tensor_silently(void **state)
{
    (void)state;
    const struct {
        const char *nodes;
        ckpt_status status;
        const char *words;
    } cases[] = {
        {"[null,\"none\",null]", CKPT_MISMATCH, "\"t\" is stored, but has no place"},
        {"[null,\"tensor\",\"u\"]", CKPT_MISMATCH, "\"u\" is part of the nested state"},
        {"[null,\"bytes\",\"t\"]", CKPT_MISMATCH, "wrong dtype or rank"},
        {"[null,\"dict\",2],[\"k\",\"tensor\",\"t\"],[\"k\",\"none\",null]", CKPT_DAMAGED,
         "malformed"},
        {"[null,\"list\",2],[null,\"tensor\",\"t\"],[null,\"tensor\",\"t\"]", CKPT_DAMAGED,
         "malformed"},
        {"[null,\"list\",99999999999],[null,\"tensor\",\"t\"]", CKPT_DAMAGED, "malformed"},
        {"[null,\"none\",null],[null,\"tensor\",\"t\"]", CKPT_DAMAGED, "malformed"},
    };
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_tree *tree = NULL;
    assert_ok(ckpt_dict_add(dict, "t", CKPT_F64, 1, two, values, &err));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *json = mem_format("{\"version\":1,\"nodes\":[%s]}", cases[i].nodes);
        assert_ok(dict_set_tree(dict, json, &err));
        mem_free(json);
        assert_fails(ckpt_dict_unflatten(dict, &tree, &err), cases[i].status, cases[i].words);
        assert_null(tree);
    }
    assert_ok(dict_set_tree(dict, "{\"version\":2}", &err));
    assert_fails(ckpt_dict_unflatten(dict, &tree, &err), CKPT_TOO_NEW, "version 2");
    ckpt_dict_free(dict);
}

static int allocations_left;

static bool runs_out(void)
{
    return allocations_left-- == 0;
}

static void any_allocation_may_fail(void **state)
{
    (void)state;
    ckpt_status status = CKPT_NO_MEMORY;
    for (int nth = 0; status == CKPT_NO_MEMORY; nth++) {
        ckpt_dict *dict = NULL;
        ckpt_tree *tree = NULL;
        allocations_left = nth;
        mem_should_fail = runs_out;
        status = flatten(every_kind, COUNT_OF(every_kind), &dict);
        if (status == CKPT_OK)
            status = ckpt_dict_unflatten(dict, &tree, &err);
        mem_should_fail = NULL;
        ckpt_tree_free(tree);
        ckpt_dict_free(dict);
    }
    assert_ok(status);
    assert_true(allocations_left >= 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_kind_comes_back_exactly_and_in_order),
        TEST(the_root_may_be_any_node),
        TEST(only_names_that_collide_are_escaped),
        TEST(a_flat_dict_walks_with_its_one_origin),
        TEST(bad_nodes_are_refused_by_their_path),
        TEST(nesting_ends_at_the_limit),
        TEST(a_stored_tree_never_loses_a_tensor_silently),
        TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
