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
    struct strings subfolders; /* made for the copies */
};

/*
 * Lists those of `origin` that belong in the folder `destination`, but for what the patterns
 * `exclude` (optional), and announces their bytes. The caller clears `side`, also on failure.
 */
MUST_CHECK ckpt_status side_files_list(struct side_files *side, const struct reader_origin *origin,
                                       const char *destination, const char *const *exclude,
                                       struct io *io, ckpt_error *err);

/* Copies and syncs them, with `dtype` (unless 0) in config.json, and adds each to `written`. */
MUST_CHECK ckpt_status side_files_copy(struct side_files *side, const char *folder,
                                       ckpt_dtype dtype, struct io *io,
                                       struct file_records *written, ckpt_error *err);

void side_files_clear(struct side_files *side);
