/* A checkpoint handle: an immutable, reference-counted description of one folder. */
#pragma once

#include "checkpoint/follower.h"
#include "checkpoint/stamp.h"
#include "checkpoint/tier.h"
#include "format/foreign/trainer_state.h"
#include "io/call.h"

#define CHECKPOINT_PREFIX "checkpoint-"

/* The training state of another tool's checkpoint. */
struct foreign_training {
    ckpt_status condition; /* of its files; info.training_problem has the message */
    bool any;              /* it has some */
    bool resumable;        /* that is whole, and includes an optimizer */
    bool strippable;       /* some of it may be deleted */
    bool mid_strip;
    uint64_t strippable_bytes;
};

/*
 * Another tool's checkpoint gets a manifest that is made up from its folder, and has no checksums:
 * the item MODEL_STEM if its weights are safetensors, and every other file as an attached one. Its
 * id follows from its content, and its metrics and pin include the run's notes on it.
 */
struct ckpt_checkpoint {
    _Atomic size_t references;
    ckpt_checkpoint_info info;
    char *root;                /* the run's folder */
    struct manifest manifest;  /* clear unless `recognised` */
    bool recognised;           /* it has a sound manifest: only then may it be deleted */
    ckpt_options options;      /* resolved */
    struct follower *follower; /* of the run handle that found it, or NULL */
    struct tier *tier;         /* likewise */
    struct stamp stamp;        /* from just before it was read; only a save's plan takes one */
    bool synced_since;         /* a save's plan has synced it, though its manifest says unsynced */
    uint64_t inode;            /* of the folder */
    double modified;     /* when its folder, or another tool's file in it, was last written to */
    char *parameters;    /* of Trainer's trial, as a JSON object; or NULL */
    bool unknown_writer; /* it is named as ours, and has no sign of who wrote it */
    struct trainer_best best; /* as its own Trainer state has it */
    bool best_is_from_later;  /* only a later checkpoint knows its TRAINER_BEST_METRIC */
    struct foreign_training training;
    const char *engine_advice; /* if only FSDP or DeepSpeed can read its weights: what to do */
};

static inline bool checkpoint_is_foreign(const ckpt_checkpoint *checkpoint)
{
    return checkpoint->info.layout != CKPT_LAYOUT_LIBCKPT;
}

/* The step that a folder's name gives; -1 unless it is exactly what a save would call it. */
int64_t checkpoint_step_of(const char *name);

/* The number, with any leading zeros, that follows `prefix` and ends `name`; or -1. */
int64_t checkpoint_number_of(const char *name, const char *prefix);

/*
 * Reads the manifest in the folder `path`, and compares the sizes of its files. What is wrong with
 * the checkpoint goes into info.condition; the call fails only if the folder is gone
 * (CKPT_NOT_FOUND) or memory is short. `step` is what the folder's name says, or -1.
 */
MUST_CHECK ckpt_status checkpoint_read(const char *root, const char *path, int64_t step,
                                       const ckpt_options *resolved, ckpt_checkpoint **checkpoint,
                                       ckpt_error *err);

/* The same, but a folder with no sign of who wrote it has the layout `assumed`. */
MUST_CHECK ckpt_status checkpoint_read_as(const char *root, const char *path, int64_t step,
                                          int64_t assumed, const ckpt_options *resolved,
                                          ckpt_checkpoint **checkpoint, ckpt_error *err);

/* A handle on what `manifest`, which it takes over, says is at `path`. It reads nothing. */
MUST_CHECK ckpt_status checkpoint_from_manifest(const char *root, const char *path,
                                                struct manifest *manifest,
                                                const ckpt_options *resolved,
                                                ckpt_checkpoint **checkpoint, ckpt_error *err);

/*
 * The store's copy of a checkpoint whose local one has gone, as `status` from a read of it may say.
 * Else `copy` is NULL.
 */
MUST_CHECK ckpt_status checkpoint_find_evicted(const ckpt_checkpoint *checkpoint,
                                               ckpt_status status, ckpt_checkpoint **copy,
                                               ckpt_error *err);

/* Reads the folder of `checkpoint` as it is now. */
MUST_CHECK ckpt_status checkpoint_read_again(const ckpt_checkpoint *checkpoint,
                                             ckpt_checkpoint **now, ckpt_error *err);

/* Only for a handle that is not shared yet. */
MUST_CHECK ckpt_status checkpoint_set_metric(ckpt_checkpoint *checkpoint, const char *name,
                                             double value, ckpt_error *err);

/* Likewise, after a change to the pin or the scores of its manifest. */
void checkpoint_describe_marks(ckpt_checkpoint *checkpoint);

ckpt_checkpoint *checkpoint_retain(const ckpt_checkpoint *checkpoint);

/* Makes `problem` the condition of a handle that is not shared yet. */
MUST_CHECK ckpt_status checkpoint_mark_unusable(ckpt_checkpoint *checkpoint,
                                                const ckpt_error *problem, ckpt_error *err);

/* Gives info.condition, with info.problem as the message. */
MUST_CHECK ckpt_status checkpoint_condition(const ckpt_checkpoint *checkpoint, ckpt_error *err);

/* Finds an item. CKPT_NOT_FOUND says whether it was stripped, or else which items there are. */
MUST_CHECK ckpt_status checkpoint_find_item(const ckpt_checkpoint *checkpoint, const char *item,
                                            const struct manifest_entry **entry, ckpt_error *err);

#define MODEL_STEM "model"
#define MODEL_FILE MODEL_STEM ".safetensors"
#define ADAPTER_STEM "adapter_model"

/* The same, where a NULL item is MODEL_STEM, or else as default_item says. */
MUST_CHECK ckpt_status checkpoint_choose_item(const ckpt_checkpoint *checkpoint, const char *item,
                                              const struct manifest_entry **entry, ckpt_error *err);

/* Whether its weights are attached files, such as model.gguf or the adapters in subfolders. */
bool checkpoint_has_model_in_files(const ckpt_checkpoint *checkpoint);

/* Whether any attached file that is weights is a tensor file. */
bool checkpoint_has_tensor_files(const ckpt_checkpoint *checkpoint);

/*
 * Opens the files of an item, which must be what the manifest records. The caller applies
 * checkpoint_detect_race.
 */
MUST_CHECK ckpt_status checkpoint_open_entry(const ckpt_checkpoint *checkpoint,
                                             const struct manifest_entry *entry,
                                             ckpt_reader **reader, ckpt_error *err);

/* Reads a folder's manifest as it is now. */
MUST_CHECK ckpt_status checkpoint_read_manifest(const char *path, struct manifest *manifest,
                                                ckpt_error *err);
MUST_CHECK ckpt_status checkpoint_read_manifest_file(const char *file, struct manifest *manifest,
                                                     ckpt_error *err);

/*
 * Distinguishes damage from a race. Given the CKPT_DAMAGED of a read, it returns CKPT_NOT_FOUND
 * instead if the checkpoint was pruned, stripped or replaced meanwhile. Other statuses pass
 * through.
 */
ckpt_status checkpoint_detect_race(const ckpt_checkpoint *checkpoint, ckpt_status status,
                                   ckpt_error *err);

/* Reads and checks those files of `entry` that hold no tensors. */
MUST_CHECK ckpt_status checkpoint_verify_plain(const ckpt_checkpoint *checkpoint,
                                               const struct manifest_entry *entry, struct io *io,
                                               ckpt_error *err);

/* Reads and checks every file, which adds info.bytes to `io`. It applies checkpoint_detect_race. */
MUST_CHECK ckpt_status checkpoint_verify(const ckpt_checkpoint *checkpoint, struct io *io,
                                         ckpt_error *err);
