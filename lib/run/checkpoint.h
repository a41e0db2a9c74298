/* A checkpoint handle: an unchanging, shared picture of one folder. */
#pragma once

#include "file/io.h"
#include "format/manifest.h"

#define CHECKPOINT_PREFIX "checkpoint-"

struct ckpt_checkpoint {
    _Atomic size_t holders;
    ckpt_checkpoint_info info;
    char *root;               /* the run's folder */
    struct manifest manifest; /* clear unless `recognised` */
    bool recognised;          /* it has a sound manifest of ours: only then may it be deleted */
    ckpt_options options;     /* resolved */
};

/*
 * Reads the manifest in the folder `path`, and compares the sizes of its files. What is wrong with
 * the checkpoint goes into info.condition; the call fails only if the folder is gone
 * (CKPT_NOT_FOUND) or memory is short. `step` is what the folder's name says, or -1.
 */
MUST_CHECK ckpt_status checkpoint_read(const char *root, const char *path, int64_t step,
                                       const ckpt_options *resolved, ckpt_checkpoint **checkpoint,
                                       ckpt_error *err);

ckpt_checkpoint *checkpoint_retain(const ckpt_checkpoint *checkpoint);

/* Reads a folder's manifest as it is now. */
MUST_CHECK ckpt_status checkpoint_read_manifest(const char *path, struct manifest *manifest,
                                                ckpt_error *err);

/*
 * Tells damage from a race. Given the CKPT_DAMAGED of a read, it returns CKPT_NOT_FOUND instead if
 * the checkpoint was pruned, stripped or replaced meanwhile. Other statuses pass through.
 */
ckpt_status checkpoint_explain(const ckpt_checkpoint *checkpoint, ckpt_status status,
                               ckpt_error *err);

/* Reads and checks every file. */
MUST_CHECK ckpt_status checkpoint_verify(const ckpt_checkpoint *checkpoint, struct io *io,
                                         ckpt_error *err);
