/* A save in the background. */
#pragma once

#include "call.h"

/* Starts to save `state` to the run handle at `run`, which the call is using, and pushes the Job.
 */
void lk_start_job(lua_State *L, int run, int64_t step, ckpt_state *state, uint32_t flags);
