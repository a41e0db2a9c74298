/* Loading into tensors that exist. */
#pragma once

#include "call.h"

/* Fills the table or object at `target`, and pushes the report. */
void lk_restore_from(lua_State *L, int target, const char *where, const ckpt_reader *reader,
                     const ckpt_restore_rules *rules);

/* ckpt.restore(target, source, options) */
int lk_restore(lua_State *L);
