/* Verifying the checkpoints on whose account a prune would delete others. */
#pragma once

#include "retention/plan.h"

/*
 * Reads the newest checkpoint of a plan from plan_make and, if the plan deletes anything, those
 * that displace others. One that fails is kept and fills no slot, and the plan is decided again.
 * `verified` lists the ids that have passed, in this call or an earlier one: those are not read.
 */
MUST_CHECK ckpt_status displacers_verify(ckpt_run *run, ckpt_plan *plan, struct strings *verified,
                                         struct io *io, ckpt_error *err);
