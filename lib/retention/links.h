/* Keeping the checkpoints that the symlinks of those that stay lead into, or through. */
#pragma once

#include "retention/plan.h"

/*
 * Turns such verdicts into CKPT_ACTION_KEEP, across all of `plans`. `others` (optional) has the
 * paths of checkpoints that stay and are in no plan.
 */
MUST_CHECK ckpt_status links_keep_targets(ckpt_plan *const *plans, size_t count,
                                          const struct strings *others, ckpt_error *err);
