/* Building a nested state node by node, and refusing what could not be read back. */
#include "tensor/nodes.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/sized.h"

#define DIGITS "0123456789"

ckpt_tree *ckpt_tree_new(void)
{
    ckpt_tree *tree = mem_zeroed(1, sizeof *tree);
    if (tree)
        tree->open = NO_PARENT;
    return tree;
}

void ckpt_tree_free(ckpt_tree *tree)
{
    if (!tree)
        return;
    ckpt_dict_free(tree->tensors);
    names_clear(&tree->keys);
    arena_clear(&tree->arena);
    mem_free(tree->at);
    mem_free(tree);
}

const ckpt_node *ckpt_tree_at(const ckpt_tree *tree, uint64_t index)
{
    return tree && index < tree->count ? &tree->at[index].node : NULL;
}

void nodes_add_path(struct text *out, const ckpt_tree *tree, const struct tree_node *entry)
{
    if (entry->parent == NO_PARENT) {
        text_add(out, ROOT_NAME);
        return;
    }
    nodes_add_path(out, tree, &tree->at[entry->parent]);
    text_add(out, "[");
    if (!entry->node.key)
        text_format(out, "%" PRIu64, entry->position);
    else if (entry->node.key_kind == CKPT_NODE_TEXT)
        text_add_quoted(out, entry->node.key);
    else
        text_add(out, entry->node.key);
    text_add(out, "]");
}

ckpt_status nodes_check_origin(const char *origin, ckpt_error *err)
{
    size_t length = strspn(origin, "abcdefghijklmnopqrstuvwxyz_" DIGITS);
    if (length == 0 || length >= CKPT_ORIGIN_SIZE || origin[length])
        return error_set(err, CKPT_INVALID, "an origin is 1 to %d of a-z, 0-9 and \"_\"",
                         CKPT_ORIGIN_SIZE - 1);
    return CKPT_OK;
}

/* Each integer has one spelling, so that equal keys are equal strings. */
static bool is_integer(const char *text)
{
    const char *digits = text + (*text == '-');
    return strcmp(text, "0") == 0 ||
           (*digits >= '1' && *digits <= '9' && !digits[strspn(digits, DIGITS)]);
}

static ckpt_status check_text(int32_t kind, const char *text, const char *what, ckpt_error *err)
{
    if (kind == CKPT_NODE_TEXT && !(text && text_is_valid(text)))
        return error_set(err, CKPT_INVALID, "%s is not UTF-8 text", what);
    if (kind == CKPT_NODE_INTEGER && !(text && is_integer(text)))
        return error_set(err, CKPT_INVALID, "%s is not an integer in plain decimal", what);
    return CKPT_OK;
}

static ckpt_status check_key(const ckpt_tree *tree, const ckpt_node *node, ckpt_error *err)
{
    if (tree->open == NO_PARENT || tree->at[tree->open].node.kind != CKPT_NODE_DICT)
        return node->key ? error_set(err, CKPT_INVALID, "only a dict's child has a key") : CKPT_OK;
    if (node->key_kind != CKPT_NODE_TEXT && node->key_kind != CKPT_NODE_INTEGER)
        return error_set(err, CKPT_INVALID, "a dict's child needs a key of text or an integer");
    return check_text(node->key_kind, node->key, "a key", err);
}

bool node_fits_tensor(const ckpt_node *node)
{
    const ckpt_tensor *tensor = node->tensor;
    if (tensor && tensor->whole_shape) /* the other kinds are values, which are never in parts */
        return node->kind == CKPT_NODE_TENSOR;
    switch (node->kind) {
    case CKPT_NODE_LIST:
    case CKPT_NODE_TUPLE:
        return !tensor || (node->count == 0 && tensor->rank == 1 &&
                           (tensor->dtype == CKPT_I64 || tensor->dtype == CKPT_F64));
    case CKPT_NODE_BYTES:
        return tensor && tensor->rank == 1 && tensor->dtype == CKPT_U8;
    case CKPT_NODE_SCALAR:
        return tensor && tensor->rank == 0;
    default:
        return (tensor != NULL) == (node->kind == CKPT_NODE_TENSOR);
    }
}

static ckpt_status check_value(const ckpt_node *node, ckpt_error *err)
{
    if (node->kind < CKPT_NODE_DICT || node->kind > CKPT_NODE_SCALAR)
        return error_set(err, CKPT_INVALID, "%d is not a ckpt_node_kind", node->kind);
    if (node->count && node->kind > CKPT_NODE_TUPLE)
        return error_set(err, CKPT_INVALID, "only a dict, list or tuple has children");
    if (!node_fits_tensor(node))
        return error_set(err, CKPT_INVALID, "its tensor does not fit its kind");
    if (node->kind == CKPT_NODE_TENSOR && node->text)
        return nodes_check_origin(node->text, err);
    return check_text(node->kind, node->text, "its value", err);
}

static ckpt_status keep_string(ckpt_tree *tree, const char **string, ckpt_error *err)
{
    if (*string && !(*string = arena_string(&tree->arena, *string)))
        return error_no_memory(err);
    return CKPT_OK;
}

/* Gives the string that stands for the key of `entry` in tree->keys, with room to enter it. */
static ckpt_status claim_key(ckpt_tree *tree, const struct tree_node *entry, const char **claim,
                             ckpt_error *err)
{
    char *spelt = mem_format("%zu %d %s", entry->parent, entry->node.key_kind, entry->node.key);
    *claim = spelt ? arena_string(&tree->arena, spelt) : NULL;
    mem_free(spelt);
    if (!*claim)
        return error_no_memory(err);
    if (names_find(&tree->keys, *claim) != NAME_ABSENT)
        return error_set(err, CKPT_EXISTS, "its dict has this key already");
    return names_reserve(&tree->keys, tree->keys.count + 1, err);
}

/* Has tree->tensors check and hold a caller's tensor, under the path of its node. */
static ckpt_status import_tensor(ckpt_tree *tree, struct tree_node *entry, ckpt_error *err)
{
    if (!tree->tensors && !(tree->tensors = ckpt_dict_new()))
        return error_no_memory(err);
    struct text path = {0};
    char *name = NULL;
    nodes_add_path(&path, tree, entry);
    TRY(text_finish(&path, &name, err));
    ckpt_tensor *tensor = (ckpt_tensor *)entry->node.tensor;
    tensor->name = name;
    ckpt_status status = ckpt_dict_add_tensor(tree->tensors, tensor, err);
    if (status == CKPT_OK)
        *tensor = *ckpt_dict_at(tree->tensors, ckpt_dict_count(tree->tensors) - 1);
    mem_free(name);
    return status;
}

/* Checks `entry`, and has it point to copies that last as long as the tree. */
static ckpt_status prepare(ckpt_tree *tree, struct tree_node *entry, const char **claim,
                           ckpt_error *err)
{
    ckpt_node *node = &entry->node;
    TRY(check_value(node, err));
    if (node->key)
        TRY(claim_key(tree, entry, claim, err));
    TRY(keep_string(tree, &node->key, err));
    TRY(keep_string(tree, &node->text, err));
    if (node->tensor &&
        !(node->tensor = arena_copy(&tree->arena, node->tensor, sizeof *node->tensor)))
        return error_no_memory(err);
    return MEM_RESERVE(tree->at, tree->capacity, tree->count + 1, err);
}

static ckpt_status prepend_path(const ckpt_tree *tree, const struct tree_node *entry,
                                ckpt_status status, ckpt_error *err)
{
    struct text path = {0};
    nodes_add_path(&path, tree, entry);
    if (!path.failed)
        error_add(err, true, "%s: ", path.bytes);
    text_clear(&path);
    return status;
}

static ckpt_status set_parent(const ckpt_tree *tree, struct tree_node *entry, ckpt_error *err)
{
    if (nodes_are_complete(tree))
        return error_set(err, CKPT_INVALID, "the tree is complete, and takes no more nodes");
    ckpt_status status = check_key(tree, &entry->node, err);
    entry->parent = tree->open;
    if (tree->open == NO_PARENT)
        return status;
    const struct tree_node *parent = &tree->at[tree->open];
    if (status != CKPT_OK)
        return prepend_path(tree, parent, status, err);
    entry->position = parent->children;
    entry->depth = parent->depth + 1;
    if (entry->depth > CKPT_TREE_MAX_DEPTH)
        return error_set(err, CKPT_LIMIT,
                         "the state is nested over %d deep; does it contain itself?",
                         CKPT_TREE_MAX_DEPTH);
    return CKPT_OK;
}

static void link_in(ckpt_tree *tree, const struct tree_node *entry)
{
    if (entry->parent != NO_PARENT)
        tree->at[entry->parent].children++;
    size_t open = tree->count++;
    tree->at[open] = *entry;
    while (open != NO_PARENT && tree->at[open].children == tree->at[open].node.count)
        open = tree->at[open].parent;
    tree->open = open;
}

static ckpt_status add_node(ckpt_tree *tree, const ckpt_node *node, bool import, ckpt_error *err)
{
    struct tree_node entry = {.node = *node};
    entry.node.size = sizeof entry.node;
    TRY(set_parent(tree, &entry, err));
    const char *claim = NULL;
    ckpt_status status = prepare(tree, &entry, &claim, err);
    if (status != CKPT_OK)
        return prepend_path(tree, &entry, status, err);
    if (import)
        TRY(import_tensor(tree, &entry, err));
    if (claim)
        names_set(&tree->keys, claim, tree->count);
    link_in(tree, &entry);
    return CKPT_OK;
}

ckpt_status nodes_append(ckpt_tree *tree, const ckpt_node *node, ckpt_error *err)
{
    return add_node(tree, node, false, err);
}

ckpt_status ckpt_tree_add(ckpt_tree *tree, const ckpt_node *node, ckpt_error *err)
{
    REQUIRE(tree);
    REQUIRE(node);
    ckpt_node ours;
    ckpt_tensor tensor;
    TRY(SIZED_READ(ckpt_node, &ours, node, err));
    if (ours.tensor) {
        TRY(SIZED_READ(ckpt_tensor, &tensor, ours.tensor, err));
        tensor.size = sizeof tensor;
        ours.tensor = &tensor;
    }
    return add_node(tree, &ours, ours.tensor != NULL, err);
}
