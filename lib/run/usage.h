/* What takes up the space in a run's folder. */
#pragma once

#include "base/error.h"

/* Takes no lock. Work in progress, and what cannot be listed, counts for nothing. */
MUST_CHECK ckpt_status usage_measure(const char *root, ckpt_usage *usage, ckpt_error *err);
