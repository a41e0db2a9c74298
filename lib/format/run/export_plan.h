/* ITEM.export.json, from bytes: what a model folder of a checkpoint's item is to hold. */
#pragma once

#include "format/run/manifest.h"
#include "tensor/expression.h"

/* How many views and joins may lie inside each other. */
#define EXPORT_PLAN_MAX_NESTING 16

struct planned_tensor {
    const char *name;
    struct expression expression;
};

struct planned_file {
    const char *name; /* it stays inside the folder, is not hidden, and ends in TENSOR_SUFFIX */
    struct planned_tensor *tensors;
    size_t count;
    json_t *aliases; /* NULL, or an object of other names, each with one among `tensors` */
};

/* Start from {0}. All its text is the document's. */
struct export_plan {
    json_t *document;
    struct planned_file *files; /* at least one, unless there is a refusal */
    size_t file_count;
    json_t *omit;        /* NULL, or an array of strings */
    json_t *warnings;    /* likewise */
    const char *refusal; /* or NULL */
};

/*
 * A malformed plan is CKPT_INVALID: whoever saved it was at fault, and the checkpoint is sound. The
 * caller clears `plan`, also on failure.
 */
MUST_CHECK ckpt_status export_plan_parse(const char *bytes, size_t length, const char *path,
                                         struct export_plan *plan, ckpt_error *err);

/* expression_fit for all its tensors. */
MUST_CHECK ckpt_status export_plan_fit(struct export_plan *plan, const ckpt_dict *sources,
                                       const char *path, ckpt_error *err);

/* Whether it has a file of this `stem`; and whether it omits the attached file `name`. */
bool export_plan_writes(const struct export_plan *plan, const char *stem);
bool export_plan_omits(const struct export_plan *plan, const char *name);

void export_plan_drop_files(struct export_plan *plan);
void export_plan_clear(struct export_plan *plan);

/* The attached file that is the plan of `item`, or NULL. */
const struct manifest_entry *export_plan_find(const struct manifest *manifest, const char *item);

/* If the attached file `name` is one of the own files of `item`, its name in an export; or NULL. */
const char *export_plan_own_name(const char *name, const char *item);

/* Whether it is the plan, or an own file, of any of the manifest's items, stripped ones included.
 */
bool export_plan_owns(const struct manifest *manifest, const char *name);
