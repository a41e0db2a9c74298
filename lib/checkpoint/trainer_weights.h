/* Finding the weights in Trainer's folder: at its top, in subfolders, or in an engine's files. */
#pragma once

#include "checkpoint/foreign_files.h"

/* Checks and samples them. CKPT_DAMAGED if there are none, or some are not whole. */
MUST_CHECK ckpt_status trainer_weights_find(struct examination *exam, ckpt_error *err);

/* CKPT_WRONG_FORMAT, with what to do, if only FSDP or DeepSpeed can read the weights. */
MUST_CHECK ckpt_status trainer_weights_check_portable(const ckpt_checkpoint *checkpoint,
                                                      ckpt_error *err);

/* The same, and CKPT_NOT_FOUND, with the name of one, if it has weights only in subfolders. */
MUST_CHECK ckpt_status trainer_weights_explain(const ckpt_checkpoint *checkpoint, ckpt_error *err);
