/* The run that both tiers make up together. */
#pragma once

#include "remote/tiers.h"

/* The hook scan. */
MUST_CHECK ckpt_status view_scan(ckpt_run *run, int64_t step, struct scan *scan, ckpt_error *err);

/*
 * The run as a save of `step` needs it: the store's checkpoints from there up, and perhaps not the
 * local ones below. A trainer with a folder makes no request for it, unless any are in its way.
 */
MUST_CHECK ckpt_status view_scan_for_save(ckpt_run *run, int64_t step, struct scan *scan,
                                          ckpt_error *err);

/* The store's own copies, without regard to the local ones. */
MUST_CHECK ckpt_status view_scan_store(ckpt_run *run, struct scan *scan, ckpt_error *err);
