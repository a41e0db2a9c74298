/* The metrics of a state, and which save each of them is for. */
#pragma once

#include "state/state.h"

/* Whether a save of `step` records it, through a handle that last saved or resumed `last_step`. */
bool metric_is_for(const struct state_metric *metric, int64_t step, int64_t last_step);

/*
 * Ends a save of `step` with `state` (optional). After a failure its metrics stay, for another
 * attempt at that step alone.
 */
void metrics_end_save(ckpt_state *state, int64_t step, ckpt_status status);

/* The same after the start of a background save, which may yet fail. */
void metrics_start_save(ckpt_state *state, int64_t step, ckpt_status status);

/* After a resume, a step that comes round again has other weights than those that were measured. */
void metrics_forget_measured(ckpt_state *state);
