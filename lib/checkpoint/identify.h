/* Telling a run, a checkpoint and a model folder apart, by the names in them. */
#pragma once

#include "base/text.h"

/* The folder, inside a run, of all that is not a checkpoint. */
#define RUN_PRIVATE ".ckpt"

enum path_kind {
    PATH_ABSENT,
    PATH_FILE,
    PATH_CHECKPOINT, /* a folder with a manifest */
    PATH_RUN,        /* a folder with checkpoints, or with RUN_PRIVATE */
    PATH_MODEL,      /* any other folder with a model in it */
    PATH_FOLDER
};

/* Tells what is at `path`, by names alone. */
MUST_CHECK ckpt_status identify_path(const char *path, enum path_kind *kind, ckpt_error *err);

/* Refuses a `kind` that would look like an empty run. Other tools number folders beside a model. */
MUST_CHECK ckpt_status identify_check_run(const char *path, enum path_kind kind, bool numbered,
                                          ckpt_error *err);

/* Whether a checkpoint of libckpt's or Trainer's lies directly in `folder`, which may be absent. */
MUST_CHECK ckpt_status identify_has_checkpoint(const char *folder, bool *found, ckpt_error *err);

/* The same, for a caller that has listed the `names` in it. */
MUST_CHECK ckpt_status identify_checkpoint_among(const char *folder, const struct strings *names,
                                                 bool *found, ckpt_error *err);

/* Whether `folder`, which holds `names`, is a run and not the root of a sweep. */
MUST_CHECK ckpt_status identify_is_run(const char *folder, const struct strings *names, bool *run,
                                       ckpt_error *err);
