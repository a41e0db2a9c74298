/* ckpt.json, a checkpoint's manifest, to and from bytes. */
#pragma once

#include <jansson.h>

#include "format/run/metadata.h"
#include "format/run/record.h"

#define MANIFEST_NAME "ckpt.json"

/* Under this key, a local manifest records the pin and scores that a store was last seen to have.
 */
#define MANIFEST_UPLOADED "uploaded"

/* An item, with its tensor files and any index; or an attached file, with its one record. */
struct manifest_entry {
    char *name;
    uint32_t role; /* CKPT_ITEM_WEIGHTS or CKPT_ITEM_TRAINING */
    bool is_item;
    bool is_average; /* weights that are never the default item */
    struct file_records files;
    json_t *shapes; /* of the tensors that are stored as blocks, by name; or NULL */
    json_t *blocks; /* where those lie, unchecked (see block_map.h); or NULL */
};

/* Start from {0}. Every file name in a parsed manifest stays inside the checkpoint's folder. */
struct manifest {
    char id[33];
    int64_t step;
    double time;
    uint32_t ranks; /* that saved it; 0 stands for 1 */
    bool pinned;
    bool unsynced; /* it was saved without waiting for the disk */
    char **metric_names;
    double *metric_values;
    size_t metric_count;
    struct metadata metadata; /* which no rewrite changes */
    struct manifest_entry *entries;
    size_t entry_count;
    size_t entry_capacity;
    json_t *original; /* what was parsed, so that a rewrite keeps unknown keys at every level */
};

/* Gives CKPT_DAMAGED or CKPT_TOO_NEW for what cannot be trusted, and leaves `manifest` clear. */
MUST_CHECK ckpt_status manifest_parse(const char *bytes, size_t length, const char *path,
                                      struct manifest *manifest, ckpt_error *err);

/* Refuses a manifest that would not parse again. Free `text` with mem_free. */
MUST_CHECK ckpt_status manifest_to_text(const struct manifest *manifest, char **text,
                                        ckpt_error *err);

/* Makes a parsed manifest that shares nothing with `from`. On failure it is left clear. */
MUST_CHECK ckpt_status manifest_copy(struct manifest *to, const struct manifest *from,
                                     ckpt_error *err);
void manifest_clear(struct manifest *manifest);

/* Refuses what cannot be a key in a manifest: a name that is empty, not UTF-8, or holds U+0000. */
MUST_CHECK ckpt_status manifest_check_name(const char *name, const char *what, ckpt_error *err);

/* Refuses a name that is empty or not UTF-8. */
MUST_CHECK ckpt_status manifest_set_metric(struct manifest *manifest, const char *name,
                                           double value, ckpt_error *err);
void manifest_forget_metrics(struct manifest *manifest);
bool manifest_scores_are_finite(const struct manifest *manifest);

/* Adds a metric whose name is known to be sound and new. */
MUST_CHECK ckpt_status manifest_append_metric(struct manifest *manifest, const char *name,
                                              double value, ckpt_error *err);

/* Adds the scores that `parent` has under "metrics". */
MUST_CHECK ckpt_status manifest_read_metrics(struct manifest *manifest, const json_t *parent,
                                             ckpt_error *err);

/* Gives `to` the id, step, time, pin and scores of `from`, in place of its own. */
MUST_CHECK ckpt_status manifest_copy_facts(struct manifest *to, const struct manifest *from,
                                           ckpt_error *err);

/* Its score for `metric`, or NULL. */
const double *manifest_score(const struct manifest *manifest, const char *metric);

/* Whether they have the same pin and scores. NaN equals NaN. */
bool manifest_is_marked_alike(const struct manifest *a, const struct manifest *b);

/* A new object of the scores by their names. NULL without memory. */
json_t *manifest_metrics_to_json(const struct manifest *manifest);

/* Adds an entry without files. The pointer is valid until the entries change. */
MUST_CHECK ckpt_status manifest_add_entry(struct manifest *manifest, const char *name,
                                          uint32_t role, bool is_item,
                                          struct manifest_entry **entry, ckpt_error *err);
void manifest_remove_entry(struct manifest *manifest, size_t index);
const struct manifest_entry *manifest_find(const struct manifest *manifest, const char *name,
                                           bool is_item);

/* False if a name holds U+0000. Record no shapes then: a resume takes the list to be complete. */
bool manifest_can_name_all(const ckpt_dict *dict);

/* Records the shape of a `whole` tensor of a sharded item. */
MUST_CHECK ckpt_status manifest_set_shape(struct manifest_entry *entry, const ckpt_tensor *whole,
                                          ckpt_error *err);

/* CKPT_DAMAGED unless each recorded shape is that of a tensor among the item's `contents`. */
MUST_CHECK ckpt_status manifest_check_shapes(const struct manifest_entry *entry,
                                             const ckpt_dict *contents, ckpt_error *err);

/* Whether an earlier version of a parsed manifest had this item. Rewrites keep track of that. */
bool manifest_was_stripped(const struct manifest *manifest, const char *item);

/*
 * A strip takes two rewrites of a parsed manifest. The first moves the files of training state from
 * the entries to a list of files to delete, and the second drops that list once they are gone.
 */
MUST_CHECK ckpt_status manifest_begin_strip(struct manifest *manifest, ckpt_error *err);
void manifest_end_strip(struct manifest *manifest);
bool manifest_is_mid_strip(const struct manifest *manifest);

/* Whether `file` is on that list. */
bool manifest_is_stripping(const struct manifest *manifest, const char *file);

/* The size of the files whose role is among `roles`. */
uint64_t manifest_bytes(const struct manifest *manifest, uint32_t roles);

/*
 * Notes under MANIFEST_UPLOADED, if it is there, that the score of `metric`, or with NULL the pin,
 * is to be sent. Values alone cannot tell: the store may have changed since it was last seen.
 */
MUST_CHECK ckpt_status manifest_flag_unsent(struct manifest *manifest, const char *metric,
                                            ckpt_error *err);
