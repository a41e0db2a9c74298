/* Loading into tensors that exist. */
#pragma once

#include "call.h"

/* Fills the table or object at `target` under the rules in `options`, and pushes the report. */
void lk_restore_from(lua_State *L, int target, const char *where, const ckpt_reader *reader,
                     int options);

/* ckpt.restore(target, source, options) */
int lk_restore(lua_State *L);
