/* Loading into tensors that exist, and the report of it. */
#pragma once

#include "call.h"

/* ckpt.restore(target, source, options) */
int lk_restore(lua_State *L);
