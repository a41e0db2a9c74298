/* What an export of a checkpoint would write. */
#pragma once

#include "base/error.h"

/* Gives the name of the item that these `options` export, or says why they cannot. */
MUST_CHECK ckpt_status export_choose_item(const ckpt_checkpoint *checkpoint,
                                          const ckpt_export_options *options, const char **item,
                                          ckpt_error *err);
