/* A folder of checkpoints: saving, resuming, ranking and pruning. */
#pragma once

#include "call.h"

/* Sets Run and Checkpoint in the table on top of the stack. */
void lk_set_run_classes(lua_State *L);
