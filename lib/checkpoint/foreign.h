/* Another tool's checkpoint folder: what it holds, and whether it is whole. Nothing is written. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Whether `folder` has a file that only the Hugging Face Trainer writes. */
MUST_CHECK ckpt_status foreign_is_trainer_checkpoint(const char *folder, bool *found,
                                                     ckpt_error *err);

/*
 * Makes up the manifest of a handle that has its path and layout, and gives its condition:
 * CKPT_DAMAGED if it is half written, and CKPT_NOT_FOUND for a plain folder without a file.
 */
MUST_CHECK ckpt_status foreign_examine(ckpt_checkpoint *checkpoint, ckpt_error *problem);
