/* Loading into tensors that exist. */
#pragma once

#include "call.h"

/* Whether the table at `table` holds only tensors, and tables of them. The second raises if not. */
bool lk_holds_only_tensors(lua_State *L, int table, const char *where);
void lk_require_tensors(lua_State *L, int table, const char *where);

/* ckpt.restore(target, source, options) */
int lk_restore(lua_State *L);
