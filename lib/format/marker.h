/* The marker that an export leaves in its folder: where the model came from, and what was written.
 */
#pragma once

#include "format/manifest.h"

#define MARKER_NAME ".ckpt-export.json"

/*
 * `source` is NULL unless the model is its `item`. `dtype` is that of the cast, or 0. Free `text`
 * with mem_free.
 */
MUST_CHECK ckpt_status marker_to_text(const struct manifest *source, const char *item,
                                      ckpt_dtype dtype, const struct file_records *files,
                                      char **text, ckpt_error *err);

/*
 * Adds the records of the files that a marker lists. One that cannot be trusted gives CKPT_DAMAGED
 * or CKPT_TOO_NEW. The caller clears `records`, also on failure.
 */
MUST_CHECK ckpt_status marker_parse_files(const char *bytes, size_t length, const char *path,
                                          struct file_records *records, ckpt_error *err);
