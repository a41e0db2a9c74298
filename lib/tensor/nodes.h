/* A nested state in memory: its nodes in pre-order, each knowing its place. */
#pragma once

#include "base/text.h"
#include "tensor/arena.h"
#include "tensor/names.h"

#define NO_PARENT SIZE_MAX

/* What paths call the root, and so the name of a tensor that is the root. */
#define ROOT_NAME "state"

struct tree_node {
    ckpt_node node;
    size_t parent;
    uint64_t position; /* among its siblings */
    uint64_t children; /* so far */
    unsigned depth;
};

struct ckpt_tree {
    struct tree_node *at;
    size_t count, capacity;
    size_t open;        /* the container that takes the next node, or NO_PARENT */
    struct arena arena; /* keys, text and ckpt_tensor structs */
    struct names keys;  /* each with its parent, to refuse one that a dict has twice */
    ckpt_dict *tensors; /* holds what the nodes' tensors point to */
};

/* Appends a node whose tensor, if it has one, is in tree->tensors already. */
MUST_CHECK ckpt_status nodes_append(ckpt_tree *tree, const ckpt_node *node, ckpt_error *err);

static inline bool nodes_are_complete(const ckpt_tree *tree)
{
    return tree->count && tree->open == NO_PARENT;
}

/* Spells the way to `entry` as state["layers"][0], which no other node shares. */
void nodes_add_path(struct text *out, const ckpt_tree *tree, const struct tree_node *entry);

/* Whether the tensor of `node` has the dtype and rank that its kind needs. */
bool node_fits_tensor(const ckpt_node *node);

MUST_CHECK ckpt_status nodes_check_origin(const char *origin, ckpt_error *err);
