/* The files that go with a model's weights, such as its configuration and its tokenizer. */
#pragma once

#include "base/text.h"
#include "format/run/record.h"
#include "read/reader.h"

/* Start from {0}. */
struct side_files {
    const char *folder; /* borrowed from the origin */
    struct file_records files;
    bool recorded;             /* in a manifest, so that the copies can be checked */
    bool in_place;             /* they are those of the destination itself */
    struct strings subfolders; /* made for the copies */
};

/* Whether a loader would take the file `name` for the model; and whether for any weights. */
bool side_files_is_model(const char *name);
bool side_files_is_weights(const char *name);

/*
 * Lists those of `origin` that belong in the folder `destination`, but for what the patterns
 * `exclude` (optional). The caller clears `side`, also on failure.
 */
MUST_CHECK ckpt_status side_files_list(struct side_files *side, const struct reader_origin *origin,
                                       const char *destination, const char *const *exclude,
                                       const struct io *io, ckpt_error *err);

void side_files_leave_out(struct side_files *side, size_t index);

/* Copies and syncs them, with `dtype` (unless 0) in config.json, and adds each to `written`. */
MUST_CHECK ckpt_status side_files_copy(struct side_files *side, const char *folder,
                                       ckpt_dtype dtype, struct io *io,
                                       struct file_records *written, ckpt_error *err);

void side_files_clear(struct side_files *side);
