/* Dicts: tensors by name, string metadata, and the memory that they own. */
#include "tensor/dict.h"

#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "tensor/arena.h"
#include "tensor/block.h"
#include "tensor/names.h"
#include "tensor/tied.h"
#include "tensor/transfer.h"

#define OWNED_ALIGNMENT 64

_Static_assert(DICT_ABSENT == NAME_ABSENT, "dict_index passes on what names_find gives");

struct metadata_entry {
    const char *key;
    char *value;
};

struct resource {
    void (*release)(void *, size_t);
    void *pointer;
    size_t size;
};

struct contents {
    struct arena arena; /* names, shapes, strides and metadata keys */
    ckpt_tensor *tensors;
    size_t count, capacity;
    struct names names;
    struct names loners; /* the tensors that ckpt_dict_rebind has moved, and found no sharers of */
    struct metadata_entry *pairs;
    size_t pair_count, pair_capacity;
    struct names keys;
    struct resource *resources;
    size_t resource_count, resource_capacity;
    char *tree;
};

struct ckpt_dict {
    atomic_size_t references;
    struct contents contents;
};

ckpt_dict *ckpt_dict_new(void)
{
    ckpt_dict *dict = mem_zeroed(1, sizeof *dict);
    if (dict)
        atomic_init(&dict->references, 1);
    return dict;
}

ckpt_dict *dict_retain(const ckpt_dict *dict)
{
    ckpt_dict *held = (ckpt_dict *)dict;
    if (held)
        atomic_fetch_add(&held->references, 1);
    return held;
}

void ckpt_dict_free(ckpt_dict *dict)
{
    if (!dict || atomic_fetch_sub(&dict->references, 1) > 1)
        return;
    struct contents *contents = &dict->contents;
    for (size_t i = 0; i < contents->resource_count; i++)
        contents->resources[i].release(contents->resources[i].pointer, contents->resources[i].size);
    for (size_t i = 0; i < contents->pair_count; i++)
        mem_free(contents->pairs[i].value);
    arena_clear(&contents->arena);
    names_clear(&contents->names);
    names_clear(&contents->loners);
    names_clear(&contents->keys);
    mem_free(contents->tensors);
    mem_free(contents->pairs);
    mem_free(contents->resources);
    mem_free(contents->tree);
    mem_free(dict);
}

void dict_swap(ckpt_dict *a, ckpt_dict *b)
{
    struct contents was_a = a->contents;
    a->contents = b->contents;
    b->contents = was_a;
}

ckpt_status dict_own(ckpt_dict *dict, void (*release)(void *, size_t), void *resource, size_t size,
                     ckpt_error *err)
{
    struct contents *contents = &dict->contents;
    ckpt_status status = MEM_RESERVE(contents->resources, contents->resource_capacity,
                                     contents->resource_count + 1, err);
    if (status == CKPT_OK)
        contents->resources[contents->resource_count++] =
            (struct resource){release, resource, size};
    else
        release(resource, size);
    return status;
}

static void free_block(void *block, size_t size)
{
    (void)size;
    mem_free(block);
}

ckpt_status dict_own_block(ckpt_dict *dict, void *block, ckpt_error *err)
{
    return block ? dict_own(dict, free_block, block, 0, err) : error_no_memory(err);
}

static void release_dict(void *dict, size_t size)
{
    (void)size;
    ckpt_dict_free(dict);
}

ckpt_status dict_keep_alive(ckpt_dict *dict, const ckpt_dict *other, ckpt_error *err)
{
    return dict_own(dict, release_dict, dict_retain(other), 0, err);
}

ckpt_status dict_reserve(ckpt_dict *dict, size_t count, ckpt_error *err)
{
    TRY(MEM_RESERVE(dict->contents.tensors, dict->contents.capacity, count, err));
    return names_reserve(&dict->contents.names, count, err);
}

static ckpt_status check_name_is_free(const char *name, size_t position, ckpt_error *err)
{
    if (position != DICT_ABSENT)
        return error_set(err, CKPT_EXISTS, "there is already a tensor called \"%s\"", name);
    return CKPT_OK;
}

ckpt_status dict_append(ckpt_dict *dict, const ckpt_tensor *tensor, ckpt_error *err)
{
    struct contents *contents = &dict->contents;
    ckpt_tensor copy = *tensor;
    /* A program of 1.0 may hand back a copy of its own length, with this size still in it. */
    copy.size = copy.device ? sizeof copy : offsetof(ckpt_tensor, device);
    copy.name = arena_string(&contents->arena, tensor->name);
    copy.shape = arena_copy(&contents->arena, tensor->shape, copy.rank * sizeof *copy.shape);
    if (tensor->strides)
        copy.strides =
            arena_copy(&contents->arena, tensor->strides, copy.rank * sizeof *copy.strides);
    if (!copy.name || !copy.shape || (tensor->strides && !copy.strides))
        return error_no_memory(err);
    if (tensor->whole_shape) {
        copy.whole_shape =
            arena_copy(&contents->arena, tensor->whole_shape, copy.rank * sizeof *copy.whole_shape);
        copy.start = arena_copy(&contents->arena, tensor->start, copy.rank * sizeof *copy.start);
        if (!copy.whole_shape || !copy.start)
            return error_no_memory(err);
    }
    TRY(dict_reserve(dict, contents->count + 1, err));
    size_t *position = names_enter(&contents->names, copy.name);
    TRY(check_name_is_free(copy.name, *position, err));
    *position = contents->count;
    contents->tensors[contents->count++] = copy;
    return CKPT_OK;
}

/* Points `tensor` at a row-major copy of its data, or at zeros, that `dict` holds. */
static ckpt_status own_copy(ckpt_dict *dict, ckpt_tensor *tensor, ckpt_error *err)
{
    size_t size = (size_t)tensor->bytes;
    void *bytes = size == tensor->bytes ? mem_aligned(OWNED_ALIGNMENT, size) : NULL;
    TRY(dict_own_block(dict, bytes, err));
    if (tensor->data)
        TRY(tensor_get(tensor, 0, bytes, size, err));
    else
        memset(bytes, 0, size);
    tensor->data = bytes;
    tensor->strides = NULL;
    return CKPT_OK;
}

ckpt_status ckpt_dict_add_tensor(ckpt_dict *dict, const ckpt_tensor *tensor, ckpt_error *err)
{
    REQUIRE(dict);
    REQUIRE(tensor);
    ckpt_tensor ours;
    TRY(tensor_import(&ours, tensor, err));
    if (ours.flags & CKPT_TENSOR_OWNED) {
        TRY(check_name_is_free(ours.name, dict_index(dict, ours.name), err));
        TRY(own_copy(dict, &ours, err));
    }
    return dict_append(dict, &ours, err);
}

ckpt_status ckpt_dict_add(ckpt_dict *dict, const char *name, ckpt_dtype dtype, uint32_t rank,
                          const uint64_t *shape, void *data, ckpt_error *err)
{
    REQUIRE(dict);
    ckpt_tensor tensor = {.size = sizeof tensor,
                          .name = name,
                          .dtype = dtype,
                          .rank = rank,
                          .shape = shape,
                          .data = data};
    return ckpt_dict_add_tensor(dict, &tensor, err);
}

static bool has_moved_alone(const struct contents *contents, const ckpt_tensor *tensor)
{
    return names_find(&contents->loners, tensor->name) != NAME_ABSENT;
}

/*
 * Moving the others along would be a guess, since tensors may share a placeholder. Those that have
 * moved alone are not compared: they also meet by chance, halfway through a swap of two buffers, or
 * when an allocator hands out what was just freed. False if there are none.
 */
static bool leave_sharers_behind(struct contents *contents, const ckpt_tensor *moving)
{
    uintptr_t memory = tensor_memory(moving);
    bool any = false;
    for (size_t i = 0; memory && i < contents->count; i++) {
        ckpt_tensor *other = &contents->tensors[i];
        if (other == moving || tensor_memory(other) != memory || has_moved_alone(contents, other))
            continue;
        other->flags |= TENSOR_IS_LEFT_BEHIND;
        any = true;
    }
    return any;
}

ckpt_status ckpt_dict_rebind(ckpt_dict *dict, const char *name, void *address, ckpt_error *err)
{
    REQUIRE(dict);
    REQUIRE(name);
    struct contents *contents = &dict->contents;
    size_t index = dict_index(dict, name);
    if (index == DICT_ABSENT)
        return error_set(err, CKPT_NOT_FOUND, "there is no tensor \"%s\" to rebind", name);
    ckpt_tensor *tensor = &contents->tensors[index];
    if (!address && tensor->bytes)
        return error_set(err, CKPT_INVALID, "tensor \"%s\": its new address is NULL", name);
    bool by_context = tensor->source || tensor->sink;
    void **place = by_context ? &tensor->context : &tensor->data;
    bool is_left_behind = tensor->flags & TENSOR_IS_LEFT_BEHIND;
    if (*place == address && !is_left_behind)
        return CKPT_OK;
    if (!is_left_behind && !has_moved_alone(contents, tensor)) {
        TRY(names_reserve(&contents->loners, contents->loners.count + 1, err));
        if (!leave_sharers_behind(contents, tensor))
            names_set(&contents->loners, tensor->name, index);
    }
    *place = address;
    tensor->flags &= ~(CKPT_TENSOR_OWNED | TENSOR_IS_LEFT_BEHIND);
    return CKPT_OK;
}

uint64_t ckpt_dict_count(const ckpt_dict *dict)
{
    return dict ? dict->contents.count : 0;
}

const ckpt_tensor *ckpt_dict_at(const ckpt_dict *dict, uint64_t index)
{
    return dict && index < dict->contents.count ? &dict->contents.tensors[index] : NULL;
}

size_t dict_index(const ckpt_dict *dict, const char *name)
{
    return dict && name ? names_find(&dict->contents.names, name) : DICT_ABSENT;
}

const ckpt_tensor *ckpt_dict_find(const ckpt_dict *dict, const char *name)
{
    return ckpt_dict_at(dict, dict_index(dict, name));
}

const ckpt_tensor *dict_first_block(const ckpt_dict *dict)
{
    for (uint64_t i = 0; i < ckpt_dict_count(dict); i++)
        if (tensor_is_block(ckpt_dict_at(dict, i)))
            return ckpt_dict_at(dict, i);
    return NULL;
}

ckpt_tensor *dict_tensors(ckpt_dict *dict)
{
    return dict->contents.tensors;
}

/* Appends `key`, so far without a value. */
static ckpt_status add_key(struct contents *contents, const char *key, ckpt_error *err)
{
    TRY(MEM_RESERVE(contents->pairs, contents->pair_capacity, contents->pair_count + 1, err));
    TRY(names_reserve(&contents->keys, contents->keys.count + 1, err));
    const char *copy = arena_string(&contents->arena, key);
    if (!copy)
        return error_no_memory(err);
    names_set(&contents->keys, copy, contents->pair_count);
    contents->pairs[contents->pair_count++] = (struct metadata_entry){.key = copy};
    return CKPT_OK;
}

static ckpt_status set_pair(struct contents *contents, const char *key, const char *value,
                            ckpt_error *err)
{
    char *copy = mem_string(value);
    if (!copy)
        return error_no_memory(err);
    size_t at = names_find(&contents->keys, key);
    if (at == NAME_ABSENT) {
        at = contents->pair_count;
        ckpt_status status = add_key(contents, key, err);
        if (status != CKPT_OK) {
            mem_free(copy);
            return status;
        }
    }
    mem_free(contents->pairs[at].value);
    contents->pairs[at].value = copy;
    return CKPT_OK;
}

/* The last pair fills the gap, so that removing takes constant time. */
static void remove_pair(struct contents *contents, const char *key)
{
    size_t at = names_find(&contents->keys, key);
    if (at == NAME_ABSENT)
        return;
    struct metadata_entry gone = contents->pairs[at];
    contents->pairs[at] = contents->pairs[--contents->pair_count];
    names_set(&contents->keys, contents->pairs[at].key, at);
    names_set(&contents->keys, gone.key, NAME_ABSENT);
    mem_free(gone.value);
}

/* Metadata that another reader gave out holds these, and must be fit to save again. */
static bool is_our_key(const char *key)
{
    return strcmp(key, KEY_ADDED) == 0 || strcmp(key, KEY_ALIASES) == 0 ||
           strcmp(key, KEY_BLOCKS) == 0 || strcmp(key, KEY_CHECKSUMS) == 0 ||
           strcmp(key, KEY_TREE) == 0;
}

ckpt_status ckpt_dict_set_metadata(ckpt_dict *dict, const char *key, const char *value,
                                   ckpt_error *err)
{
    REQUIRE(dict);
    REQUIRE(key);
    if (!text_is_valid(key))
        return error_set(err, CKPT_INVALID, "a metadata key is not UTF-8");
    if (is_our_key(key))
        return CKPT_OK;
    if (text_starts_with(key, KEY_PREFIX))
        return error_set(
            err, CKPT_INVALID,
            "metadata key \"%s\": keys under \"" KEY_PREFIX "\" are reserved; choose another", key);
    if (!value) {
        remove_pair(&dict->contents, key);
        return CKPT_OK;
    }
    if (!text_is_valid(value))
        return error_set(err, CKPT_INVALID, "the value of metadata key \"%s\" is not UTF-8", key);
    return set_pair(&dict->contents, key, value, err);
}

const char *ckpt_dict_metadata(const ckpt_dict *dict, const char *key)
{
    size_t at = dict && key ? names_find(&dict->contents.keys, key) : NAME_ABSENT;
    return at == NAME_ABSENT ? NULL : dict->contents.pairs[at].value;
}

const char *ckpt_dict_metadata_key(const ckpt_dict *dict, uint64_t index)
{
    return dict && index < dict->contents.pair_count ? dict->contents.pairs[index].key : NULL;
}

const char *dict_tree(const ckpt_dict *dict)
{
    return dict ? dict->contents.tree : NULL;
}

ckpt_status dict_set_tree(ckpt_dict *dict, const char *tree, ckpt_error *err)
{
    if (tree && !text_is_valid(tree))
        return error_set(err, CKPT_INVALID, "the tree of a nested state is not UTF-8");
    char *copy = tree ? mem_string(tree) : NULL;
    if (tree && !copy)
        return error_no_memory(err);
    mem_free(dict->contents.tree);
    dict->contents.tree = copy;
    return CKPT_OK;
}

ckpt_status dict_copy_metadata(ckpt_dict *to, const ckpt_dict *from, ckpt_error *err)
{
    for (size_t i = 0; i < from->contents.pair_count; i++)
        TRY(set_pair(&to->contents, from->contents.pairs[i].key, from->contents.pairs[i].value,
                     err));
    return from->contents.tree ? dict_set_tree(to, from->contents.tree, err) : CKPT_OK;
}
