/* Handles on the checkpoints in a store. */
#pragma once

#include "remote/remote.h"

/* Reads the manifest that was uploaded with `entry`. A missing one is CKPT_NOT_FOUND. */
MUST_CHECK ckpt_status copy_read_manifest(struct remote *remote, const struct head_entry *entry,
                                          struct manifest *manifest, ckpt_error *err);

/* Opens the store's copy as the head has it. Damage goes into its condition. */
MUST_CHECK ckpt_status copy_open(struct remote *remote, const struct head_entry *entry,
                                 const ckpt_options *options, ckpt_checkpoint **copy,
                                 ckpt_error *err);

/* A handle that has only what the head says, and `problem` (optional) as its condition. */
MUST_CHECK ckpt_status copy_outline(struct remote *remote, const struct head_entry *entry,
                                    const ckpt_options *options, const ckpt_error *problem,
                                    ckpt_checkpoint **copy, ckpt_error *err);

/* The hook find_copy. */
MUST_CHECK ckpt_status copy_find(const ckpt_checkpoint *checkpoint, ckpt_checkpoint **copy,
                                 ckpt_error *err);
