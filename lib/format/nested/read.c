/* Reading "ckpt.tree", and matching it with the tensors that there are. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "format/json/scanner.h"
#include "format/nested/nested.h"
#include "tensor/dict.h"
#include "tensor/nodes.h"

const char *const nested_kinds[] = {
    [CKPT_NODE_DICT] = "dict",     [CKPT_NODE_LIST] = "list",     [CKPT_NODE_TUPLE] = "tuple",
    [CKPT_NODE_NONE] = "none",     [CKPT_NODE_BOOL] = "bool",     [CKPT_NODE_INTEGER] = "int",
    [CKPT_NODE_FLOAT] = "float",   [CKPT_NODE_TEXT] = "text",     [CKPT_NODE_BYTES] = "bytes",
    [CKPT_NODE_TENSOR] = "tensor", [CKPT_NODE_SCALAR] = "scalar",
};

struct unflattening {
    const ckpt_dict *dict;
    struct scanner in;
    bool nested;
    const char *origin;
    ckpt_tree *tree;
    bool *placed; /* for each tensor of `dict`: a node has it */
};

static ckpt_status malformed(ckpt_error *err)
{
    return error_set(err, CKPT_DAMAGED, "\"" KEY_TREE "\" is malformed");
}

/* Bad syntax and nodes that make no tree are all one fault to the user. */
static ckpt_status simplify_failure(ckpt_status status, ckpt_error *err)
{
    bool passes = status == CKPT_OK || status == CKPT_NO_MEMORY || status == CKPT_TOO_NEW ||
                  status == CKPT_MISMATCH;
    return passes ? status : malformed(err);
}

static ckpt_status tensor_mismatch(const char *name, const char *problem, ckpt_error *err)
{
    return error_set(err, CKPT_MISMATCH,
                     "tensor \"%s\" %s; if another tool rewrote the file, read it as flat tensors",
                     name, problem);
}

static ckpt_status read_end(struct scanner *in)
{
    TRY(scanner_expect(in, "}"));
    return scanner_end(in);
}

/* Reads all of a flat dict's record, or else up to the nodes. */
static ckpt_status read_opening(struct unflattening *job, ckpt_error *err)
{
    const char *json = dict_tree(job->dict);
    if (!json)
        return CKPT_OK;
    struct scanner *in = &job->in;
    uint64_t version = 0;
    TRY(scanner_init(in, json, strlen(json), err));
    TRY(scanner_expect(in, "{"));
    TRY(scanner_expect(in, "\"version\""));
    TRY(scanner_expect(in, ":"));
    TRY(scanner_unsigned(in, &version));
    if (version > NESTED_VERSION)
        return error_set(err, CKPT_TOO_NEW,
                         "the nested state has version %" PRIu64 "; use a later libckpt", version);
    if (version == 0)
        return malformed(err);
    TRY(scanner_expect(in, ","));
    job->nested = scanner_accept(in, "\"nodes\"");
    if (job->nested)
        return scanner_expect(in, ":");
    TRY(scanner_expect(in, "\"origin\""));
    TRY(scanner_expect(in, ":"));
    TRY(scanner_string(in, &job->origin));
    TRY(nodes_check_origin(job->origin, err));
    return read_end(in);
}

static ckpt_status read_key(struct scanner *in, ckpt_node *node)
{
    if (scanner_accept(in, "null"))
        return CKPT_OK;
    bool integer = scanner_accept(in, "[");
    node->key_kind = integer ? CKPT_NODE_INTEGER : CKPT_NODE_TEXT;
    TRY(scanner_string(in, &node->key));
    return integer ? scanner_expect(in, "]") : CKPT_OK;
}

static ckpt_status read_kind(struct scanner *in, ckpt_node *node)
{
    const char *word = NULL;
    TRY(scanner_string(in, &word));
    for (node->kind = CKPT_NODE_DICT; node->kind <= CKPT_NODE_SCALAR; node->kind++)
        if (strcmp(word, nested_kinds[node->kind]) == 0)
            return CKPT_OK;
    return malformed(in->err);
}

static ckpt_status read_float(struct scanner *in, double *number)
{
    const char *digits = NULL;
    TRY(scanner_string(in, &digits));
    if (strspn(digits, "0123456789abcdef") != 16 || digits[16])
        return malformed(in->err);
    *number = (union float_bits){.bits = strtoull(digits, NULL, 16)}.number;
    return CKPT_OK;
}

static ckpt_status read_tensor(struct scanner *in, struct unflattening *job, ckpt_node *node)
{
    const char *name = NULL;
    TRY(scanner_string(in, &name));
    size_t index = dict_index(job->dict, name);
    if (index == DICT_ABSENT)
        return tensor_mismatch(name, "is part of the nested state, but is not stored", in->err);
    if (job->placed[index])
        return malformed(in->err);
    job->placed[index] = true;
    node->tensor = ckpt_dict_at(job->dict, index);
    if (!node_fits_tensor(node))
        return tensor_mismatch(name, "has the wrong dtype or rank for the nested state", in->err);
    bool has_origin = node->kind == CKPT_NODE_TENSOR && scanner_accept(in, ",");
    return has_origin ? scanner_string(in, &node->text) : CKPT_OK;
}

static ckpt_status read_value(struct scanner *in, struct unflattening *job, ckpt_node *node)
{
    switch (node->kind) {
    case CKPT_NODE_DICT:
        return scanner_unsigned(in, &node->count);
    case CKPT_NODE_LIST:
    case CKPT_NODE_TUPLE:
        return scanner_peek(in) == '"' ? read_tensor(in, job, node)
                                       : scanner_unsigned(in, &node->count);
    case CKPT_NODE_NONE:
        return scanner_expect(in, "null");
    case CKPT_NODE_BOOL:
        node->truth = scanner_accept(in, "true");
        return node->truth ? CKPT_OK : scanner_expect(in, "false");
    case CKPT_NODE_FLOAT:
        return read_float(in, &node->number);
    case CKPT_NODE_INTEGER:
    case CKPT_NODE_TEXT:
        return scanner_string(in, &node->text);
    default:
        return read_tensor(in, job, node);
    }
}

static ckpt_status read_node(struct scanner *in, const char *key, void *context)
{
    (void)key;
    struct unflattening *job = context;
    ckpt_node node = {0};
    TRY(scanner_expect(in, "["));
    TRY(read_key(in, &node));
    TRY(scanner_expect(in, ","));
    TRY(read_kind(in, &node));
    TRY(scanner_expect(in, ","));
    TRY(read_value(in, job, &node));
    TRY(scanner_expect(in, "]"));
    return nodes_append(job->tree, &node, in->err);
}

static ckpt_status read_nodes(struct unflattening *job, ckpt_error *err)
{
    size_t count = ckpt_dict_count(job->dict);
    job->placed = mem_zeroed(count, sizeof *job->placed);
    if (!job->placed)
        return error_no_memory(err);
    TRY(scanner_array(&job->in, read_node, job));
    TRY(read_end(&job->in));
    if (!nodes_are_complete(job->tree))
        return malformed(err);
    for (size_t i = 0; i < count; i++)
        if (!job->placed[i])
            return tensor_mismatch(ckpt_dict_at(job->dict, i)->name,
                                   "is stored, but has no place in the nested state", err);
    return CKPT_OK;
}

static ckpt_status list_tensors(struct unflattening *job, ckpt_error *err)
{
    size_t count = ckpt_dict_count(job->dict);
    TRY(nodes_append(job->tree, &(ckpt_node){.kind = CKPT_NODE_DICT, .count = count}, err));
    ckpt_node node = {.kind = CKPT_NODE_TENSOR, .key_kind = CKPT_NODE_TEXT, .text = job->origin};
    for (size_t i = 0; i < count; i++) {
        node.tensor = ckpt_dict_at(job->dict, i);
        node.key = node.tensor->name;
        TRY(nodes_append(job->tree, &node, err));
    }
    return CKPT_OK;
}

static ckpt_status unflatten(struct unflattening *job, ckpt_error *err)
{
    job->tree = ckpt_tree_new();
    if (!job->tree)
        return error_no_memory(err);
    job->tree->tensors = dict_retain(job->dict);
    TRY(read_opening(job, err));
    return job->nested ? read_nodes(job, err) : list_tensors(job, err);
}

ckpt_status ckpt_dict_unflatten(const ckpt_dict *dict, ckpt_tree **tree, ckpt_error *err)
{
    REQUIRE(tree);
    *tree = NULL;
    REQUIRE(dict);
    struct unflattening job = {.dict = dict};
    ckpt_status status = simplify_failure(unflatten(&job, err), err);
    scanner_clear(&job.in);
    mem_free(job.placed);
    if (status == CKPT_OK)
        *tree = job.tree;
    else
        ckpt_tree_free(job.tree);
    return status;
}

ckpt_status ckpt_dict_structure(const ckpt_dict *dict, int32_t *nested, char *origin,
                                ckpt_error *err)
{
    REQUIRE(dict);
    REQUIRE(nested);
    struct unflattening job = {.dict = dict};
    ckpt_status status = simplify_failure(read_opening(&job, err), err);
    *nested = job.nested;
    const char *found = status == CKPT_OK && job.origin ? job.origin : "";
    if (origin)
        memcpy(origin, found, strlen(found) + 1);
    scanner_clear(&job.in);
    return status;
}
