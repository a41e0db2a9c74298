/* Which files the checkpoints of a plan share, and what that means for their sizes. */
#pragma once

#include "policy/shares.h"
#include "retention/plan.h"

/*
 * Finds the names that the plan's checkpoints have for shared files, with their positions for
 * ckpt_plan_at as holders. A file that has further names among those `in_run`, which are from
 * usage_survey, gets one more. The caller clears `shares`, also on failure.
 */
MUST_CHECK ckpt_status sharing_find(const ckpt_plan *plan, const struct shares *in_run,
                                    struct shares *shares, ckpt_error *err);

/*
 * Corrects the sizes in final verdicts, once, before they are carried out. What several deletions
 * free together goes to the account of the last. A store shares nothing, so with one it does
 * nothing.
 */
MUST_CHECK ckpt_status sharing_correct_sizes(const ckpt_run *run, ckpt_plan *plan, ckpt_error *err);
