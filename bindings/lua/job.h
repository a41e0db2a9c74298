/* A save in the background, and the tensors that it borrows. */
#pragma once

#include "call.h"

/* Starts to save `state` to the run handle at `run`, which the call is using, and pushes the Job.
 */
void lk_start_job(lua_State *L, int run, int64_t step, ckpt_state *state, uint32_t flags);

/* Releases what the save of the run or Job at `holder` borrows, once that is captured. */
void lk_end_borrowing(lua_State *L, int holder);
