/* What the tests of runs share: a tiny trainer whose values all derive from a step. */
#pragma once

#include <math.h>

#include "support.h"

/* For save_step: record no "loss". A loss may be NaN, so that cannot stand for none. */
#define NO_LOSS (-12345.0)

enum { TRAINER_VALUES = 16 };

/* The items "model" (F32 "w") and "optimizer" (F32 "m", I64 "step"). It must stay where it is. */
struct trainer {
    float weights[TRAINER_VALUES];
    float moments[TRAINER_VALUES];
    int64_t step;
    ckpt_state *state;
};

/* Builds the state, with the values of `step`. */
void trainer_start(struct trainer *trainer, int64_t step);
void trainer_set(struct trainer *trainer, int64_t step);
bool trainer_is_at(const struct trainer *trainer, int64_t step);
void trainer_stop(struct trainer *trainer);

/* A pointer to a ckpt_policy with these fields: POLICY(.keep_last = 2). */
#define POLICY(...) (&(ckpt_policy){.size = sizeof(ckpt_policy), __VA_ARGS__})

/* Opens a run whose log lines go to take_log and take_warnings. `policy` may be NULL. */
ckpt_run *open_run(const char *path, const ckpt_policy *policy);

/* The same with `io`, whose size and log are filled in. */
ckpt_run *open_run_with(const char *path, const ckpt_policy *policy, ckpt_options io);

/* The info lines, or the warnings, since the last call or open_run; each ends in a newline. */
const char *take_log(void);
const char *take_warnings(void);

/* Saves the values of `step`, with the metric "loss" unless that is NO_LOSS. */
ckpt_status try_save(ckpt_run *run, int64_t step, double loss, uint32_t flags);
void save_step(ckpt_run *run, int64_t step, double loss);

/* Saves the steps from `first` to `last`, without a loss. */
void save_steps(ckpt_run *run, int64_t first, int64_t last);

/* Resumes the latest, for its status alone. */
ckpt_status try_resume(ckpt_run *run);

/* Resumes, asserts that the values are those of the step found, and returns it; -1 if none. */
int64_t resume_step(ckpt_run *run, int64_t step);

/* The steps that a scan finds, usable or not: "1 2 5". Valid until the next call. */
const char *steps_of(ckpt_run *run);

ckpt_usage usage_of(ckpt_run *run);

/* The sizes of all files under `folder`. A shared one counts for each of its names. */
uint64_t sizes_in(const char *folder);

void check_contains(const char *text, const char *words, const char *file, int line);
#define assert_contains(text, words) check_contains((text), (words), __FILE__, __LINE__)
