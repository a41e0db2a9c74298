/* Retention of the checkpoints that rewinds have moved aside. */
#pragma once

#include "retention/plan.h"

/* Gives `plan` its verdicts on them: all go, but the pinned and the unusable. */
MUST_CHECK ckpt_status rewound_add_to_plan(const ckpt_run *run, ckpt_plan *plan, ckpt_error *err);

/* The same for those of a scan, which it takes over. */
MUST_CHECK ckpt_status rewound_plan_for(ckpt_plan *plan, struct scan *rewound, ckpt_error *err);

/* Keeps them after all, if the run itself has no usable checkpoint. */
void rewound_keep_if_needed(ckpt_plan *plan);

/* Makes their removal durable, and removes the folders that it has emptied. */
MUST_CHECK ckpt_status rewound_tidy(const ckpt_run *run, ckpt_error *err);
