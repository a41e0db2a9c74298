/* Checking a run's export_best when it is opened, and giving the run its follower. */
#pragma once

#include "run/run.h"

/* For a run that has its path and policy. It writes nothing, and does nothing without the option.
 */
MUST_CHECK ckpt_status export_best_open(ckpt_run *run, ckpt_error *err);

/* For a run whose last save has ended. Its checkpoint handles go on exporting. */
void export_best_close(ckpt_run *run, const struct io *io);
