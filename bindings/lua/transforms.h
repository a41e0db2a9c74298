/* Converting, averaging and comparing stored models. */
#pragma once

#include "call.h"

/* average, convert and diff */
extern const luaL_Reg lk_transform_functions[];
