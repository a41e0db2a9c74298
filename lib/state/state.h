/* What a ckpt_state holds. Names have been checked, and roles chosen, when they were added. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "format/run/metadata.h"

#define ROLE_MASK ((uint32_t)(CKPT_ITEM_WEIGHTS | CKPT_ITEM_TRAINING | CKPT_ITEM_AVERAGE))

struct state_item {
    char *name;
    ckpt_dict *dict;
    uint32_t flags;       /* with exactly one role */
    ckpt_block_fn choose; /* optional: which part of a tensor a resume allocates */
    void *choose_context;
    ckpt_place_fn place; /* optional: where a resume allocates a tensor */
    void *place_context;
    bool loaded; /* by the last resume, on this rank */
};

/* With neither `path` nor `bytes`, it gives a role to what the caller stages under `name`. */
struct state_file {
    char *name;
    char *path;
    void *bytes;
    size_t length;
    uint32_t role;
};

/* The step of a metric that is for the next save, whatever its step. */
#define METRIC_ANY_STEP (-1)

struct state_metric {
    char *name;
    double value;
    int64_t step;
    bool started; /* a background save has taken it, and it stays only in case that fails */
};

struct ckpt_state {
    struct state_item *items;
    size_t item_count, item_capacity;
    struct state_file *files;
    size_t file_count, file_capacity;
    struct state_metric *metrics;
    size_t metric_count, metric_capacity;
    struct metadata metadata;
    ckpt_check_fn check; /* of borrowed tensors; optional */
    void *check_context;
    bool is_snapshot; /* then the check is its job's, and is asked before the commit */
};

/* Refuses a name that an item cannot have, since it becomes the name of its files. */
MUST_CHECK ckpt_status state_check_item_name(const char *name, ckpt_error *err);

void state_forget_metrics(ckpt_state *state);

/* Marks no item of `state` (optional) as loaded. */
void state_forget_loads(ckpt_state *state);
