/* What a restore or a conversion did with each name. */
#pragma once

#include "call.h"

/* A place for a report that lasts until the call ends. */
ckpt_report **lk_scratch_report(lua_State *L);

void lk_push_report(lua_State *L, const ckpt_report *report);
