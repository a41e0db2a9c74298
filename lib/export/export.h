/* Exporting one item of a checkpoint, and the files that go with it, as a model folder. */
#pragma once

#include "export/model_folder.h"

/* Gives the name of the item that these `options` export, or says why they cannot. */
MUST_CHECK ckpt_status export_choose_item(const ckpt_checkpoint *checkpoint,
                                          const ckpt_export_options *options, const char **item,
                                          ckpt_error *err);

/* `request` comes with its destination and options, and optionally `io` and `replaces`. */
MUST_CHECK ckpt_status export_checkpoint(const ckpt_checkpoint *checkpoint,
                                         struct export_request *request, ckpt_error *err);

/* Whether the checkpoint has been pruned or replaced since its handle was made. */
bool export_has_vanished(const ckpt_checkpoint *checkpoint);
