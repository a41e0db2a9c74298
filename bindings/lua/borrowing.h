/* What a save with `copy = false` borrows, until it has captured that. */
#pragma once

#include "call.h"

/* Pushes a handle that keeps all that this call holds, but for `run`, until `job` is captured. */
void lk_push_borrowing(lua_State *L, const struct lk_resource *run, ckpt_job *const *job);

/* Releases what the save of the run or Job at `holder` borrows, once that is captured. */
void lk_end_borrowing(lua_State *L, int holder);

/* Returns once no save of any run has yet to read the memory of `view`. */
void lk_wait_for_borrowers(lua_State *L, const ckpt_tensor *view);
