/* The variables that a run opened with CKPT_RUN_FROM_ENV takes its options from. */
#pragma once

#include "base/error.h"

/* Writes each variable that is set over its field. The metric is borrowed from the environment. */
MUST_CHECK ckpt_status environment_override(ckpt_run_options *options, ckpt_policy *policy,
                                            ckpt_error *err);
