/* The part of Lua 5.4's C API that the module uses, on Lua 5.3 and LuaJIT too. */
#pragma once

#include <stdbool.h>

#include <lauxlib.h>
#include <lua.h>

#include "libckpt.h"

#define LK_LUAJIT (LUA_VERSION_NUM == 501)

#if LK_LUAJIT
/* The type of an FFI value, for which LuaJIT's headers have no name. */
#define LK_TCDATA 10

/* All that Lua 5.1 lacks. It finds the same rocks, and must get far enough to be told no. */
#pragma weak luaL_testudata

#define lua_rawlen lua_objlen

static inline int lua_absindex(lua_State *L, int index)
{
    return index > 0 || index <= LUA_REGISTRYINDEX ? index : lua_gettop(L) + index + 1;
}

/* The user value must be a table. */
#define lua_getuservalue lua_getfenv
#define lua_setuservalue lua_setfenv
#elif LUA_VERSION_NUM == 503 || LUA_VERSION_NUM == 504
#define lua_equal(L, a, b) lua_compare(L, a, b, LUA_OPEQ)
#else
#error "the module needs Lua 5.3, Lua 5.4 or LuaJIT"
#endif
