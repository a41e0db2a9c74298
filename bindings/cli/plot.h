/* A small plot of one metric over a run's whole history. */
#pragma once

#include "libckpt.h"

/* A blank line follows the plot. With fewer than two finite scores, nothing is printed. */
ckpt_status plot_history(ckpt_run *run, const char *metric, ckpt_error *err);
