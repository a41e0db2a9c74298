/* Noticing that a run without checkpoints has been trained in before. */
#pragma once

#include "run/run.h"

/* Warns, once for a handle, if the run's folder shows that. What it cannot read, it passes over. */
void fresh_start_warn(ckpt_run *run, const struct io *io);
