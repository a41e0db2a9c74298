/* The ranks that share a run, and the Lua function that they talk through. */
#pragma once

#include "call.h"

/* Pushes what a run keeps as "_group" for the option `group`, and gives it; or nil and NULL. */
const ckpt_group *lk_push_group(lua_State *L, int options);

/*
 * Runs `method` on the whole stack, which starts with a run. If it ends before it has made its
 * collective call, as on a mistake in this rank's state, the other ranks fail instead of waiting.
 */
int lk_collective(lua_State *L, ckpt_run *run, lua_CFunction method);

/* Says that the method has a further collective call to make. */
void lk_expect_collective(lua_State *L);
