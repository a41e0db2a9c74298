/* A "ckpt.tree" that is accepted places each tensor once, and survives being flattened again. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/text.h"
#include "format/nested/nested.h"
#include "fuzz.h"
#include "tensor/dict.h"

/* The tensors of the seed. An input gets those that it names. */
static ckpt_dict *stock;

#define KEY(name) .key = (name), .key_kind = CKPT_NODE_TEXT
#define TENSOR(type, dimensions, at)                                                               \
    (&(ckpt_tensor){sizeof(ckpt_tensor), .dtype = (type), .rank = (dimensions),                    \
                    .shape = (uint64_t[]){1, 1}, .data = &values[at]})

void fuzz_start(void)
{
    static uint64_t values[] = {1, 2, 3, 4};
    ckpt_node nodes[] = {
        {.kind = CKPT_NODE_DICT, .count = 4},
        {.kind = CKPT_NODE_DICT, KEY("a"), .count = 2},
        {.kind = CKPT_NODE_TENSOR, KEY("b"), .text = "torch", .tensor = TENSOR(CKPT_F32, 2, 0)},
        {.kind = CKPT_NODE_LIST,
         .key = "-7",
         .key_kind = CKPT_NODE_INTEGER,
         .tensor = TENSOR(CKPT_I64, 1, 1)},
        {.kind = CKPT_NODE_SCALAR, KEY("a.b"), .tensor = TENSOR(CKPT_F16, 0, 2)},
        {.kind = CKPT_NODE_TUPLE, KEY("t"), .count = 5},
        {.kind = CKPT_NODE_NONE},
        {.kind = CKPT_NODE_BOOL, .truth = 1},
        {.kind = CKPT_NODE_INTEGER, .text = "12"},
        {.kind = CKPT_NODE_FLOAT, .number = 0.5},
        {.kind = CKPT_NODE_BYTES, .tensor = TENSOR(CKPT_U8, 1, 3)},
        {.kind = CKPT_NODE_TEXT, KEY("s"), .text = "\xC3\xA9\xC0\x80"},
    };
    ckpt_tree *tree = ckpt_tree_new();
    for (size_t i = 0; i < COUNT_OF(nodes); i++) {
        nodes[i].size = sizeof nodes[i];
        CHECK_OK(ckpt_tree_add(tree, &nodes[i], &err));
    }
    CHECK_OK(ckpt_tree_flatten(tree, &stock, &err));
    ckpt_tree_free(tree);
    seed(dict_tree(stock));
    ckpt_dict *flat = ckpt_dict_new();
    CHECK_OK(ckpt_dict_set_origin(flat, "numpy", &err));
    seed(dict_tree(flat));
    ckpt_dict_free(flat);
}

static ckpt_dict *dict_for(const char *json)
{
    ckpt_dict *dict = ckpt_dict_new();
    for (size_t i = 0; i < ckpt_dict_count(stock); i++) {
        struct text quoted = {0};
        text_add_quoted(&quoted, ckpt_dict_at(stock, i)->name);
        if (strstr(json, quoted.bytes))
            CHECK_OK(dict_append(dict, ckpt_dict_at(stock, i), &err));
        text_clear(&quoted);
    }
    CHECK(accepted(dict_set_tree(dict, json, &err)) == text_is_valid(json));
    return dict;
}

static void compare(const ckpt_tree *tree, const ckpt_tree *again, uint64_t tensors)
{
    uint64_t count = 0, children = 0;
    for (const ckpt_node *a; (a = ckpt_tree_at(tree, count)); count++) {
        const ckpt_node *b = ckpt_tree_at(again, count);
        CHECK(b && a->kind == b->kind && a->truth == b->truth && a->count == b->count);
        CHECK(same_text(a->key, b->key) && a->key_kind == b->key_kind);
        CHECK(same_text(a->text, b->text));
        CHECK((union float_bits){a->number}.bits == (union float_bits){b->number}.bits);
        CHECK(a->tensor ? same_tensor(a->tensor, b->tensor) : !b->tensor);
        tensors -= a->tensor != NULL;
        children += a->count;
    }
    CHECK(!ckpt_tree_at(again, count) && count == children + 1 && tensors == 0);
}

void fuzz_one(const char *bytes, size_t size)
{
    char *json = copy_of(bytes, size, 1), origin[CKPT_ORIGIN_SIZE];
    ckpt_dict *dict = dict_for(json), *flat;
    ckpt_tree *tree, *again;
    int32_t nested;
    bool structured = accepted(ckpt_dict_structure(dict, &nested, origin, &err));
    if (accepted(ckpt_dict_unflatten(dict, &tree, &err))) {
        CHECK(structured);
        CHECK_OK(ckpt_tree_flatten(tree, &flat, &err));
        CHECK_OK(ckpt_dict_unflatten(flat, &again, &err));
        compare(tree, again, ckpt_dict_count(dict));
        ckpt_tree_free(again);
        ckpt_dict_free(flat);
        ckpt_tree_free(tree);
    }
    ckpt_dict_free(dict);
    free(json);
}
