/* The marker that an export leaves in its folder: where the model came from, and what was written.
 */
#pragma once

#include "format/run/manifest.h"

#define MARKER_NAME ".ckpt-export.json"

/* While an export is uploaded, a marker of this name lists the files that it may replace. */
#define MARKER_PENDING_NAME ".ckpt-export-pending.json"

/* `source` is NULL unless the model is its `item`. Free `text` with mem_free. */
MUST_CHECK ckpt_status marker_to_text(const struct manifest *source, const char *item,
                                      const ckpt_export_options *options,
                                      const struct file_records *files, char **text,
                                      ckpt_error *err);

/* Start from {0}, which stands for no marker. */
struct marker {
    json_t *json;
    struct file_records files;
};

/*
 * One that cannot be trusted gives CKPT_DAMAGED or CKPT_TOO_NEW. The caller clears `marker`, also
 * on failure.
 */
MUST_CHECK ckpt_status marker_parse(const char *bytes, size_t length, const char *path,
                                    struct marker *marker, ckpt_error *err);
void marker_clear(struct marker *marker);

/* Of the checkpoint that the export was made from; "" and -1 if there is none, or no marker. */
const char *marker_id(const struct marker *marker);
int64_t marker_step(const struct marker *marker);

/* Whether the export was made from this checkpoint; and whether of this item, in this way. */
bool marker_is_of(const struct marker *marker, const struct manifest *source);
bool marker_has_options(const struct marker *marker, const char *item,
                        const ckpt_export_options *options);

/* False unless the model came from a checkpoint that had `metric`. */
bool marker_score(const struct marker *marker, const char *metric, double *score);

/* Whether it has just the scores of `source`. False when memory is short. */
bool marker_has_scores(const struct marker *marker, const struct manifest *source);

/* Takes over `scores`, an object as manifest_metrics_to_json makes, or NULL for lack of memory. */
MUST_CHECK ckpt_status marker_set_scores(struct marker *marker, json_t *scores, ckpt_error *err);
