/* Finding the runs under a sweep's root, and telling which are being written to. */
#pragma once

#include "base/text.h"

/*
 * Adds the paths of the runs, relative to `root`, in natural order; also those of folders that
 * cannot be looked into. The paths of the checkpoints in `root` itself go to `own`; with those and
 * no runs, it is refused. The caller clears both lists.
 */
MUST_CHECK ckpt_status discover_runs(const char *root, struct strings *names, struct strings *own,
                                     ckpt_error *err);

/* Whether anything in the run was written after `time`, other than by a sweep or as a note. */
MUST_CHECK ckpt_status discover_writes(const char *run, double time, bool *found, ckpt_error *err);
