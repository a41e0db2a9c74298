/* Scoring the checkpoints that lack a score, beside a trainer that may be deleting them. */
#pragma once

#include "call.h"

/* run:evaluate(fn, options), whose first argument is `run`. */
int lk_evaluate(lua_State *L, ckpt_run *run);
