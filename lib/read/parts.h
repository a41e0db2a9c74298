/* A folder whose model is in several files and has no main one, such as a diffusers pipeline. */
#pragma once

#include "read/reader.h"

/* The item that stands for the default one, or else for such a folder. */
#define ITEM_ANY_MODEL "/"

/* Whether its names show `folder` to be one. For a folder that `is_run`, only a pipeline's do. */
MUST_CHECK ckpt_status parts_recognise(const char *folder, bool is_run, bool *found,
                                       ckpt_error *err);

/* Opens a reader without tensors, whose origin is `folder`. */
MUST_CHECK ckpt_status parts_open(const char *folder, const ckpt_options *options,
                                  ckpt_reader **reader, ckpt_error *err);

/* For a reader from parts_open that is not shared yet. It takes over a reference to `checkpoint`.
 */
void parts_set_checkpoint(ckpt_reader *reader, ckpt_checkpoint *checkpoint,
                          void (*release)(ckpt_checkpoint *checkpoint));
