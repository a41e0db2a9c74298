/* Calling a user's function on each checkpoint that lacks a score. */
#pragma once

#include "call.h"

/* run:evaluate(fn, options), whose first argument is `run`. */
int lk_evaluate(lua_State *L, ckpt_run *run);
