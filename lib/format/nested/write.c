/* Flattening a nested state: naming its tensors, and writing the rest as "ckpt.tree". */
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "format/nested/nested.h"
#include "tensor/dict.h"
#include "tensor/nodes.h"

/* In place of a node's position: several nodes want the name, and none gets it. */
#define AMBIGUOUS (NAME_ABSENT - 1)

struct flattening {
    const ckpt_tree *tree;
    ckpt_dict *dict;
    struct names owners; /* from each dotted name to the node that gets it */
    struct arena names;
    struct text name; /* the one being built */
    struct text json;
};

static void add_dotted(struct text *out, const ckpt_tree *tree, const struct tree_node *entry)
{
    if (entry->depth > 1) {
        add_dotted(out, tree, &tree->at[entry->parent]);
        text_add(out, ".");
    }
    if (entry->depth == 0)
        text_add(out, ROOT_NAME);
    else if (entry->node.key)
        text_add(out, entry->node.key);
    else
        text_format(out, "%" PRIu64, entry->position);
}

static ckpt_status format_dotted(struct flattening *job, size_t index, ckpt_error *err)
{
    job->name.length = 0;
    add_dotted(&job->name, job->tree, &job->tree->at[index]);
    return job->name.failed ? error_no_memory(err) : CKPT_OK;
}

static bool is_top_level_text(const ckpt_tree *tree, size_t index)
{
    const struct tree_node *entry = index == AMBIGUOUS ? NULL : &tree->at[index];
    return entry && entry->depth == 1 && entry->node.key && entry->node.key_kind == CKPT_NODE_TEXT;
}

/* Who gets a name never depends on the order of keys, or two saves could swap their tensors. */
static ckpt_status claim_name(struct flattening *job, size_t index, ckpt_error *err)
{
    TRY(format_dotted(job, index, err));
    const char *name = arena_string(&job->names, job->name.bytes);
    if (!name)
        return error_no_memory(err);
    TRY(names_reserve(&job->owners, job->owners.count + 1, err));
    size_t *owner = names_enter(&job->owners, name);
    if (*owner == NAME_ABSENT || is_top_level_text(job->tree, index))
        *owner = index;
    else if (!is_top_level_text(job->tree, *owner))
        *owner = AMBIGUOUS;
    return CKPT_OK;
}

/* Leaves in job->name the dotted name if the node got that, and else its path. */
static ckpt_status format_name(struct flattening *job, size_t index, ckpt_error *err)
{
    struct text *name = &job->name;
    TRY(format_dotted(job, index, err));
    if (names_find(&job->owners, name->bytes) == index && strcmp(name->bytes, METADATA_NAME) != 0)
        return CKPT_OK;
    name->length = 0;
    nodes_add_path(name, job->tree, &job->tree->at[index]);
    while (!name->failed && names_find(&job->owners, name->bytes) != NAME_ABSENT)
        text_add(name, "~");
    return name->failed ? error_no_memory(err) : CKPT_OK;
}

static ckpt_status add_tensor(struct flattening *job, size_t index, ckpt_error *err)
{
    const ckpt_node *node = &job->tree->at[index].node;
    TRY(format_name(job, index, err));
    ckpt_tensor tensor = *node->tensor;
    tensor.name = job->name.bytes;
    text_add_quoted(&job->json, tensor.name);
    if (node->kind == CKPT_NODE_TENSOR && node->text) {
        text_add(&job->json, ",");
        text_add_quoted(&job->json, node->text);
    }
    return dict_append(job->dict, &tensor, err);
}

static void add_key(struct text *out, const ckpt_node *node)
{
    if (!node->key)
        text_add(out, "null");
    else if (node->key_kind == CKPT_NODE_TEXT)
        text_add_quoted(out, node->key);
    else
        text_format(out, "[\"%s\"]", node->key);
}

static void add_value(struct text *out, const ckpt_node *node)
{
    switch (node->kind) {
    case CKPT_NODE_NONE:
        text_add(out, "null");
        break;
    case CKPT_NODE_BOOL:
        text_add(out, node->truth ? "true" : "false");
        break;
    case CKPT_NODE_FLOAT:
        text_format(out, "\"%016" PRIx64 "\"", (union float_bits){.number = node->number}.bits);
        break;
    case CKPT_NODE_INTEGER:
    case CKPT_NODE_TEXT:
        text_add_quoted(out, node->text);
        break;
    default:
        text_format(out, "%" PRIu64, node->count);
    }
}

static ckpt_status add_node(struct flattening *job, size_t index, ckpt_error *err)
{
    const ckpt_node *node = &job->tree->at[index].node;
    text_add(&job->json, index ? ",[" : "[");
    add_key(&job->json, node);
    text_add(&job->json, ",");
    text_add_quoted(&job->json, nested_kinds[node->kind]);
    text_add(&job->json, ",");
    if (node->tensor)
        TRY(add_tensor(job, index, err));
    else
        add_value(&job->json, node);
    text_add(&job->json, "]");
    return CKPT_OK;
}

static ckpt_status flatten(struct flattening *job, ckpt_error *err)
{
    const ckpt_tree *tree = job->tree;
    TRY(dict_keep_alive(job->dict, tree->tensors, err));
    for (size_t i = 0; i < tree->count; i++)
        if (tree->at[i].node.tensor)
            TRY(claim_name(job, i, err));
    text_format(&job->json, "{\"version\":%d,\"nodes\":[", NESTED_VERSION);
    for (size_t i = 0; i < tree->count; i++)
        TRY(add_node(job, i, err));
    text_add(&job->json, "]}");
    return job->json.failed ? error_no_memory(err) : dict_set_tree(job->dict, job->json.bytes, err);
}

ckpt_status ckpt_tree_flatten(const ckpt_tree *tree, ckpt_dict **dict, ckpt_error *err)
{
    REQUIRE(dict);
    *dict = NULL;
    REQUIRE(tree);
    if (!nodes_are_complete(tree))
        return error_set(err, CKPT_INVALID,
                         "the tree is not complete; add a root, and every child that is counted");
    struct flattening job = {.tree = tree, .dict = ckpt_dict_new()};
    ckpt_status status = job.dict ? flatten(&job, err) : error_no_memory(err);
    names_clear(&job.owners);
    arena_clear(&job.names);
    text_clear(&job.name);
    text_clear(&job.json);
    if (status == CKPT_OK)
        *dict = job.dict;
    else
        ckpt_dict_free(job.dict);
    return status;
}

ckpt_status ckpt_dict_set_origin(ckpt_dict *dict, const char *origin, ckpt_error *err)
{
    REQUIRE(dict);
    int32_t nested = 0;
    TRY(ckpt_dict_structure(dict, &nested, NULL, err));
    if (nested)
        return error_set(err, CKPT_INVALID, "a nested state has its origins in its nodes");
    if (!origin)
        return dict_set_tree(dict, NULL, err);
    TRY(nodes_check_origin(origin, err));
    char *json = mem_format("{\"version\":%d,\"origin\":\"%s\"}", NESTED_VERSION, origin);
    ckpt_status status = json ? dict_set_tree(dict, json, err) : error_no_memory(err);
    mem_free(json);
    return status;
}
