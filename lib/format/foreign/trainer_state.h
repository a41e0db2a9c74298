/* trainer_state.json, which the Hugging Face Trainer writes last into each of its checkpoints. */
#pragma once

#include "format/run/manifest.h"

#define TRAINER_STATE_NAME "trainer_state.json"

/* The metric of the checkpoint that Trainer calls its best. */
#define TRAINER_BEST_METRIC "best_metric"

/* Of one step. Each new one is compared with all before it. */
#define TRAINER_MAX_METRICS 16384

/* The best of the run so far, which is seldom the checkpoint that says so. */
struct trainer_best {
    char *folder; /* the last component of best_model_checkpoint, or NULL */
    int64_t step; /* at which `score` was measured, or -1 if that is not said */
    bool scored;
    double score;
};

struct trainer_state {
    int64_t step;     /* -1 if it is not said */
    char *parameters; /* of the trial, as a strict JSON object; or NULL */
    struct trainer_best best;
};

/*
 * Reads what Python's json module writes, in one pass that builds no tree of the log. The numbers
 * logged at manifest->step become the manifest's metrics. Bad text is CKPT_DAMAGED. The caller
 * frees the strings of `state` and clears the manifest, also on failure.
 */
MUST_CHECK ckpt_status trainer_state_parse(const char *bytes, size_t length, const char *path,
                                           struct trainer_state *state, struct manifest *manifest,
                                           ckpt_error *err);
