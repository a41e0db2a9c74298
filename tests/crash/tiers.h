/* The scenarios of a run whose store is a second folder, and their oracle. */
#pragma once

#include "oracle.h"

void tiers_one_local_step(const char *folder);
void tiers_two_steps(const char *folder);
void tiers_two_steps_elsewhere(const char *folder);

ckpt_status tiers_save(const char *folder, ckpt_error *err);
ckpt_status tiers_resume_and_save(const char *folder, ckpt_error *err);
ckpt_status tiers_rewind(const char *folder, ckpt_error *err);
ckpt_status tiers_score(const char *folder, ckpt_error *err);
ckpt_status tiers_push(const char *folder, ckpt_error *err);

/* Like oracle_check, both on this machine and on a new one. */
const char *tiers_check(const struct scenario *scenario, const char *folder, enum outcome outcome);
