/*
 * The library's own access to dicts. A tensor in a dict has `bytes` set, and has `strides` only if
 * it really is not row-major. Lookups by name take constant time.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "tensor/import.h"

#define DICT_ABSENT SIZE_MAX

/* The keys that libckpt writes under METADATA_NAME. */
#define KEY_PREFIX "ckpt."
#define KEY_ADDED KEY_PREFIX "added"
#define KEY_ALIASES KEY_PREFIX "aliases"
#define KEY_BLOCKS KEY_PREFIX "blocks"
#define KEY_CHECKSUMS KEY_PREFIX "checksums"
#define KEY_TREE KEY_PREFIX "tree"
#define KEY_VERSION KEY_PREFIX "version" /* left out while it is 1 */

/* Takes one more reference to `dict`, to be released with ckpt_dict_free. */
ckpt_dict *dict_retain(const ckpt_dict *dict);

/* Makes room for `count` tensors in all. */
MUST_CHECK ckpt_status dict_reserve(ckpt_dict *dict, size_t count, ckpt_error *err);

/* Adds a tensor that is known to be sound, with `bytes` set. It may have no data and no callback.
 * Its name and its arrays are copied. A name that is taken gives CKPT_EXISTS. */
MUST_CHECK ckpt_status dict_append(ckpt_dict *dict, const ckpt_tensor *tensor, ckpt_error *err);

/* The position of the tensor called `name`, or DICT_ABSENT. */
size_t dict_index(const ckpt_dict *dict, const char *name);

/* The first block of `dict`, or NULL. An item that has one is sharded. */
const ckpt_tensor *dict_first_block(const ckpt_dict *dict);

/* The tensors as one array, of ckpt_dict_count elements. Leave their names alone. */
ckpt_tensor *dict_tensors(ckpt_dict *dict);

/* Has `dict` call release(resource, size) when it goes. On failure, that call is made at once. */
MUST_CHECK ckpt_status dict_own(ckpt_dict *dict, void (*release)(void *, size_t), void *resource,
                                size_t size, ckpt_error *err);

/* The same for a `block` to free with mem_free. NULL is an allocation that failed. */
MUST_CHECK ckpt_status dict_own_block(ckpt_dict *dict, void *block, ckpt_error *err);

/* Keeps `other`, and so the memory that it owns, for as long as `dict` lives. */
MUST_CHECK ckpt_status dict_keep_alive(ckpt_dict *dict, const ckpt_dict *other, ckpt_error *err);

/* Swaps all that two dicts contain and own. Their reference counts stay. */
void dict_swap(ckpt_dict *a, ckpt_dict *b);

/* The JSON text that gives a nested state its shape (stored as "ckpt.tree"), or NULL. */
const char *dict_tree(const ckpt_dict *dict);
MUST_CHECK ckpt_status dict_set_tree(ckpt_dict *dict, const char *tree, ckpt_error *err);

/* Copies the metadata and the tree of `from` over those of `to`. */
MUST_CHECK ckpt_status dict_copy_metadata(ckpt_dict *to, const ckpt_dict *from, ckpt_error *err);

/*
 * Finds tied tensors: the same memory with the same dtype, shape, strides and place in a whole. An
 * empty one has no memory, so only a block can be tied then, and only by CKPT_TENSOR_TIED.
 * tied_to[i] becomes the position of the one whose name sorts first among them, or i itself.
 */
MUST_CHECK ckpt_status dict_find_tied(const ckpt_dict *dict, size_t *tied_to, ckpt_error *err);
