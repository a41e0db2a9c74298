/* Keeping the best checkpoints of many runs, and the leaderboard that says which. */
#pragma once

#include "call.h"

/* sweep */
extern const luaL_Reg lk_sweep_functions[];
