/* The entry point of the module `ckpt`. */
#include "callbacks.h"
#include "files.h"
#include "integer.h"
#include "libckpt_lua.h"
#include "memo.h"
#include "run.h"
#include "sweep.h"
#include "tensor.h"
#include "transforms.h"

static const luaL_Reg value_functions[] = {
    {"block", lk_block},   {"integer", lk_integer},
    {"mark", lk_mark},     {"set_logger", lk_set_logger},
    {"tensor", lk_tensor}, {"wrap", lk_wrap},
    {NULL, NULL},
};

int luaopen_ckpt(lua_State *L)
{
#if LK_LUAJIT
    if (!luaL_testudata)
        return luaL_error(L, "ckpt needs Lua 5.3, Lua 5.4 or LuaJIT, but this is Lua 5.1");
#endif
    lua_newtable(L);
    lk_set_functions(L, value_functions);
    lk_set_functions(L, lk_file_functions);
    lk_set_functions(L, lk_transform_functions);
    lk_set_functions(L, lk_sweep_functions);
    lk_set_run_classes(L);
    lk_push_none(L);
    lua_setfield(L, -2, "none");
    lua_pushstring(L, ckpt_version());
    lua_setfield(L, -2, "version");
    return 1;
}
