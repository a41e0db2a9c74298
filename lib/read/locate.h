/* Finding the file that a path to a model stands for. */
#pragma once

#include "base/path.h"

/* Gives the tensor file or the index that `path` means. It may be a dangling symlink. */
MUST_CHECK ckpt_status locate_model(const char *path, struct path *found, ckpt_error *err);

/* The same, but a folder without such a model may stand for one in another tool's format. */
MUST_CHECK ckpt_status locate_any_model(const char *path, struct path *found, ckpt_error *err);

/* Whether anything goes by `path`: itself, or the index of its shards or of TensorFlow's files. */
MUST_CHECK ckpt_status locate_is_present(const char *path, bool *present, ckpt_error *err);
