/* When a run is due to be saved: by steps, by seconds, or on request. */
#pragma once

#include "run/run.h"

/* Resets the cadence. `requests` is what run->requests was when the save began. */
void cadence_reset(ckpt_run *run, int64_t step, uint32_t requests);

/* What a background save that fails puts back. */
struct cadence {
    uint32_t requests_met;
    double last_save_time;
};

/* Counts a background save as made until cadence_end_save, and returns the cadence as it was. */
struct cadence cadence_begin_save(ckpt_run *run, int64_t step, uint32_t requests);
void cadence_end_save(ckpt_run *run, bool saved, struct cadence before);
