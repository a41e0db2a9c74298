/* Following an item's export plan: reading it, and writing the files that it describes. */
#pragma once

#include "export/weights.h"
#include "format/run/export_plan.h"

/* Start from {0}. */
struct planned {
    char *path;              /* NULL if the item has no plan */
    struct export_plan plan; /* without its files, if a conversion's rules have set those aside */
    bool only_names_file;    /* it changes no tensor */
};

/* NULL unless `source` is an item that has a plan. */
const struct manifest_entry *planned_find(const ckpt_reader *source);

/*
 * Reads the plan of the item that `source` is, if it is one and has one, and passes on its refusal
 * or its warnings. `tensors` are those of `source`, but for what rules have left out or `renamed`.
 * The caller clears `planned`, also on failure.
 */
MUST_CHECK ckpt_status planned_open(struct planned *planned, const ckpt_reader *source,
                                    const ckpt_dict *tensors, bool renamed, struct filling *to,
                                    ckpt_error *err);

/* Says of each of `tensors` whether the plan makes nothing of it, not even an alias. */
void planned_find_dropped(const struct planned *planned, const ckpt_dict *tensors, bool *dropped);

/* Writes the plan's files, out of the tensors of `weights`. Without any, it writes `weights`. */
MUST_CHECK ckpt_status planned_write(struct planned *planned, const struct weights *weights,
                                     struct filling *to, ckpt_error *err);

void planned_clear(struct planned *planned);
