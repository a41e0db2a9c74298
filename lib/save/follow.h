/* What follows a save that succeeded: rank 0 brings export_best up to date. */
#pragma once

#include "run/run.h"

/* Every rank calls it, with the channel that the save used. A failure is a warning. */
void follow_save(ckpt_run *run, struct group *group, int64_t step, const struct io *io);
