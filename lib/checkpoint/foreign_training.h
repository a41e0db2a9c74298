/* The training state in another tool's checkpoint: whether it is whole, and stripping Trainer's. */
#pragma once

#include "checkpoint/foreign_files.h"

/* Fills the handle's `training`, once the files are attached. Only a lack of memory fails it. */
MUST_CHECK ckpt_status foreign_training_examine(const struct examination *exam, ckpt_error *err);

/* The failure that kept the training state from being read to its end, if there was one. */
MUST_CHECK ckpt_status foreign_training_condition(const ckpt_checkpoint *checkpoint,
                                                  ckpt_error *err);

/* Durably deletes the training state, or the rest of it. The caller holds the run's lock. */
MUST_CHECK ckpt_status foreign_training_strip(const ckpt_checkpoint *checkpoint, ckpt_error *err);
