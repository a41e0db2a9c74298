/* One top-level entry of a file's nested state, as a reader of its own. */
#include "read/entry.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "os/folder.h"
#include "read/catalog.h"
#include "read/formats/formats.h"
#include "tensor/dict.h"
#include "tensor/nodes.h"

/* The plug-in adds entries with this prefix, and the one for classes to every file. */
#define PLUGIN_PREFIX "libckpt."
#define PLUGIN_CLASSES PLUGIN_PREFIX "classes"

enum { NAMES_SHOWN = 12 };

static bool is_entry(const struct tree_node *node)
{
    return node->depth == 1 && node->node.key;
}

static const struct tree_node *find_entry(const ckpt_tree *tree, const char *name)
{
    for (size_t i = 0; i < tree->count; i++)
        if (is_entry(&tree->at[i]) && strcmp(tree->at[i].node.key, name) == 0)
            return &tree->at[i];
    return NULL;
}

static struct lightning_state describe_tree(const ckpt_tree *tree)
{
    static const char *const usual[] = {WEIGHTS_ENTRIES};
    struct lightning_state state = {.recognised = true, .step = -1};
    for (size_t i = 0; !state.weights && i < COUNT_OF(usual); i++) {
        const struct tree_node *found = find_entry(tree, usual[i]);
        if (found && found->node.kind == CKPT_NODE_DICT)
            state.weights = usual[i];
    }
    const struct tree_node *step = find_entry(tree, "global_step");
    if (step && step->node.kind == CKPT_NODE_INTEGER)
        state.step = strtoll(step->node.text, NULL, 10);
    return state;
}

ckpt_status entry_recognise(const ckpt_dict *dict, struct lightning_state *state, ckpt_error *err)
{
    *state = (struct lightning_state){.step = -1};
    /* This spares other files the parse. */
    if (!dict_tree(dict) || !strstr(dict_tree(dict), "\"" PLUGIN_CLASSES "\""))
        return CKPT_OK;
    ckpt_tree *tree = NULL;
    ckpt_status status = ckpt_dict_unflatten(dict, &tree, NULL);
    if (status == CKPT_OK && find_entry(tree, PLUGIN_CLASSES))
        *state = describe_tree(tree);
    ckpt_tree_free(tree);
    /* A file whose tree another tool has spoilt still has its tensors, under their dotted names. */
    return status == CKPT_NO_MEMORY ? error_no_memory(err) : CKPT_OK;
}

ckpt_status entry_describe(const ckpt_reader *reader, struct lightning_state *state,
                           ckpt_error *err)
{
    const ckpt_reader *whole = reader->entry.whole ? reader->entry.whole : reader;
    TRY(entry_recognise(whole->contents, state, err));
    if (reader->entry.chosen || reader->origin.checkpoint)
        state->weights = NULL;
    return CKPT_OK;
}

static ckpt_status read_tree(const ckpt_reader *reader, ckpt_tree **tree, ckpt_error *err)
{
    ckpt_status status = ckpt_dict_unflatten(reader->contents, tree, err);
    return status == CKPT_OK ? CKPT_OK : error_prepend(err, status, "%s: ", reader->path);
}

ckpt_status entry_exists(const ckpt_reader *reader, const char *name, bool *exists, ckpt_error *err)
{
    ckpt_tree *tree = NULL;
    TRY(read_tree(reader->entry.whole ? reader->entry.whole : reader, &tree, err));
    const struct tree_node *found = find_entry(tree, name);
    *exists = found && found->node.kind == CKPT_NODE_DICT;
    ckpt_tree_free(tree);
    return CKPT_OK;
}

void entry_warn_of_passed_over(const ckpt_reader *reader, const char *verb)
{
    const char *others = imported_passed_over(reader->files);
    struct io io = io_start(&reader->options);
    if (others)
        io_log(&io, CKPT_LOG_WARNING,
               "%s: only its weights are %s (left out: %s); the item \"" ENTRY_ALL
               "\" is all of it",
               reader->path, verb, others);
}

ckpt_status entry_refuse_overwrite(const ckpt_reader *reader, const char *destination,
                                   ckpt_error *err)
{
    struct os_info from, to;
    if (!imported_is_partial(reader->files))
        return CKPT_OK;
    TRY(os_stat(reader->path, &from, err));
    TRY(os_stat(destination, &to, err));
    if (to.kind != OS_FILE || from.kind != OS_FILE || !os_is_same_file(&from, &to))
        return CKPT_OK;
    return error_set(
        err, CKPT_INVALID,
        "%s holds more than was read from it, which would be lost; write to another name",
        destination);
}

ckpt_status entry_list(const ckpt_reader *reader, const char *except, char **names, ckpt_error *err)
{
    ckpt_tree *tree = NULL;
    TRY(read_tree(reader, &tree, err));
    struct text list = {0};
    size_t count = 0;
    for (size_t i = 0; i < tree->count; i++) {
        const char *key = tree->at[i].node.key;
        if (!is_entry(&tree->at[i]) || text_starts_with(key, PLUGIN_PREFIX) ||
            (except && strcmp(key, except) == 0))
            continue;
        if (count++ < NAMES_SHOWN)
            text_format(&list, "%s%s", count > 1 ? ", " : "", key);
    }
    ckpt_tree_free(tree);
    if (count > NAMES_SHOWN)
        text_format(&list, " and %zu more", count - NAMES_SHOWN);
    if (count == 0)
        text_add(&list, "none");
    return text_finish(&list, names, err);
}

static ckpt_status refuse_absent(const ckpt_reader *whole, const char *name, ckpt_error *err)
{
    char *names = NULL;
    TRY(entry_list(whole, NULL, &names, err));
    error_fill(err, CKPT_MISMATCH, 0, "%s: has no entry \"%s\" (found: %s)", whole->path, name,
               names);
    mem_free(names);
    return CKPT_MISMATCH;
}

/* Copies `root` and all below it from `from` into the empty tree `to`. */
static ckpt_status copy_branch(const ckpt_tree *from, const struct tree_node *root, ckpt_tree *to,
                               ckpt_error *err)
{
    to->tensors = dict_retain(from->tensors);
    ckpt_node top = root->node;
    top.key = NULL;
    top.key_kind = 0;
    TRY(nodes_append(to, &top, err));
    for (const struct tree_node *next = root + 1; !nodes_are_complete(to); next++)
        TRY(nodes_append(to, &next->node, err));
    return CKPT_OK;
}

/* Whether the tree is only names with their tensors, which a file holds without any tree. */
static bool is_flat(const ckpt_tree *tree)
{
    for (size_t i = 1; i < tree->count; i++)
        if (tree->at[i].node.kind != CKPT_NODE_TENSOR ||
            tree->at[i].node.key_kind != CKPT_NODE_TEXT)
            return false;
    return tree->at[0].node.kind == CKPT_NODE_DICT;
}

static ckpt_status list_contents(ckpt_reader *entry, const ckpt_tree *branch, ckpt_error *err)
{
    TRY(ckpt_tree_flatten(branch, &entry->contents, err));
    char *tree = mem_string(dict_tree(entry->contents));
    if (!tree)
        return error_no_memory(err);
    ckpt_status status = dict_copy_metadata(entry->contents, entry->entry.whole->contents, err);
    if (status == CKPT_OK) /* The paths in that table start at the root of the whole. */
        status = ckpt_dict_set_metadata(entry->contents, PLUGIN_CLASSES, NULL, err);
    if (status == CKPT_OK)
        status = dict_set_tree(entry->contents, is_flat(branch) ? NULL : tree, err);
    mem_free(tree);
    return status;
}

/* Of the names that share their bytes, the first in the entry stands for the stored one. */
static ckpt_status locate_contents(ckpt_reader *entry, const ckpt_tree *branch, ckpt_error *err)
{
    const ckpt_reader *whole = entry->entry.whole;
    size_t count = ckpt_dict_count(entry->contents), index = 0;
    entry->locations = mem_zeroed(count, sizeof *entry->locations);
    entry->entry.positions = mem_zeroed(count, sizeof *entry->entry.positions);
    struct location **firsts =
        (struct location **)mem_zeroed(ckpt_dict_count(whole->contents), sizeof(struct location *));
    bool allocated = entry->locations && entry->entry.positions && firsts;
    for (size_t i = 0; allocated && i < branch->count; i++) {
        if (!branch->at[i].node.tensor)
            continue;
        size_t position = dict_index(whole->contents, branch->at[i].node.tensor->name);
        struct location *location = &entry->locations[index];
        *location = whole->locations[position];
        location->tensor = ckpt_dict_at(entry->contents, index);
        struct location **first = &firsts[location->stored - whole->locations];
        if (!*first) {
            *first = location;
            entry->entry.bytes += location->tensor->bytes;
        }
        location->stored = *first;
        entry->entry.positions[index++] = position;
    }
    mem_free((void *)firsts);
    return allocated ? CKPT_OK : error_no_memory(err);
}

static ckpt_status fill_entry(ckpt_reader *entry, const ckpt_tree *tree, const char *name,
                              ckpt_tree *branch, ckpt_error *err)
{
    const struct tree_node *root = find_entry(tree, name);
    if (!root)
        return refuse_absent(entry->entry.whole, name, err);
    TRY(copy_branch(tree, root, branch, err));
    TRY(list_contents(entry, branch, err));
    if (ckpt_dict_count(entry->contents) == 0)
        return error_set(err, CKPT_WRONG_FORMAT, "%s: its entry \"%s\" holds no tensors",
                         entry->path, name);
    return locate_contents(entry, branch, err);
}

static ckpt_status start_entry(const ckpt_reader *whole, ckpt_reader **entry, ckpt_error *err)
{
    if (!(*entry = mem_zeroed(1, sizeof **entry)))
        return error_no_memory(err);
    **entry = (ckpt_reader){.options = whole->options,
                            .path = whole->path,
                            .origin = whole->origin,
                            .files = whole->files,
                            .file_count = whole->file_count,
                            .parts = whole->parts,
                            .part_count = whole->part_count,
                            .tiles = whole->tiles,
                            .entry = {.chosen = true, .whole = whole}};
    return CKPT_OK;
}

ckpt_status entry_open(const ckpt_reader *whole, const char *name, ckpt_reader **entry,
                       ckpt_error *err)
{
    *entry = NULL;
    ckpt_tree *tree = NULL;
    TRY(read_tree(whole, &tree, err));
    ckpt_tree *branch = ckpt_tree_new();
    ckpt_status status = branch ? start_entry(whole, entry, err) : error_no_memory(err);
    if (status == CKPT_OK)
        status = fill_entry(*entry, tree, name, branch, err);
    ckpt_tree_free(branch);
    ckpt_tree_free(tree);
    if (status != CKPT_OK) {
        ckpt_reader_free(*entry);
        *entry = NULL;
    }
    return status;
}

ckpt_status entry_narrow(ckpt_reader **reader, const char *name, ckpt_error *err)
{
    ckpt_reader *whole = *reader;
    if (strcmp(name, ENTRY_ALL) == 0) {
        whole->entry.chosen = true;
        return CKPT_OK;
    }
    ckpt_status status = entry_open(whole, name, reader, err);
    if (status == CKPT_OK)
        (*reader)->entry.owned = whole;
    else
        ckpt_reader_free(whole);
    return status;
}

size_t entry_position(const ckpt_reader *entry, size_t index)
{
    return entry->entry.positions[index];
}
