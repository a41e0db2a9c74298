/* The rules that a run was saved under before, and that its policy has since let go of. */
#pragma once

#include "policy/rules.h"

struct former_rules {
    ckpt_policy *rules;
    int64_t before; /* they apply to the steps below this one */
};

/*
 * Makes the rules of `earlier` that `now` lacks, or sets `dropped` to NULL if there are none. A
 * rule with another count is the same rule. One with another metric, direction or period is not.
 */
MUST_CHECK ckpt_status former_rules_of(const ckpt_policy *earlier, const ckpt_policy *now,
                                       ckpt_policy **dropped, ckpt_error *err);
