/* What the tests of a run with a store share. */
#pragma once

#include "store_support.h"

#define BEST_AND_LAST POLICY(.keep_last = 1, .keep_best = 1, .metric = "loss", .mode = CKPT_MIN)

/* Waits for the uploads, and frees the run. */
void finish(ckpt_run *run);

/* Saves and uploads steps 1 to 4, of which 2 is the best. */
ckpt_run *train_four(const char *folder, const ckpt_policy *policy, int64_t keep_local);

ckpt_checkpoint *find_step(ckpt_run *run, int64_t step);
int64_t best_step(ckpt_run *run);
void score_step(ckpt_run *run, int64_t step, double loss);
void pin_step(ckpt_run *run, int64_t step, bool pinned);

/* For store_meddler: it refuses every call, or the puts of checkpoints. */
enum store_fault refuse_all(enum store_verb verb, const ckpt_store_request *request);
enum store_fault refuse_data(enum store_verb verb, const ckpt_store_request *request);
