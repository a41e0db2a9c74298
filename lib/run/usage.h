/* What takes up the space in a run's folder. */
#pragma once

#include "policy/shares.h"

/* Takes no lock. Work in progress, and what cannot be listed, counts for nothing. */
MUST_CHECK ckpt_status usage_measure(const char *root, ckpt_usage *usage, ckpt_error *err);

/* The same, and it lists each name of a file that may be shared. The caller clears `shares`. */
MUST_CHECK ckpt_status usage_survey(const char *root, ckpt_usage *usage, struct shares *shares,
                                    ckpt_error *err);
