/* Reading a policy from a file. */
#pragma once

#include "base/error.h"

/* For a file that a run has stored, where a fault is CKPT_DAMAGED: it is not the caller's. */
MUST_CHECK ckpt_status policy_file_load_stored(const char *path, ckpt_policy **policy,
                                               ckpt_error *err);
