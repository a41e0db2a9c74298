/* A host that reaches the memory of a script's tensors, and lends it some that is read-only. */
#include <stdio.h>
#include <stdlib.h>

#include "libckpt_lua.h"

#include <lauxlib.h>
#include <lualib.h>

static const char script[] =
    "local ckpt, double, constant = ...\n"
    "local made = ckpt.tensor('F32', {2}, {1, 2})\n"
    "local loaded = assert(ckpt.load(assert(ckpt.save {w = made}))).w\n"
    "assert(double(made) and made[2] == 4 and double(loaded) and loaded[1] == 2)\n"
    "assert(not double() and not double(1) and not double(ckpt.none) and not double(io.stdout))\n"
    /* A finalizer brings back a tensor whose storage is gone. */
    "local function doomed()\n"
    "  local box = {}\n"
    "  local function revive() revived = box[1] end\n"
    "  if jit then getmetatable(newproxy(true)).__gc = revive\n"
    "  else setmetatable({}, {__gc = revive}) end\n"
    "  box[1] = ckpt.tensor('F32', {2})\n"
    "end\n"
    "doomed() collectgarbage() collectgarbage()\n"
    "assert(revived and not double(revived))\n"
    "local function refused(...)\n"
    "  local ok, why = pcall(...)\n"
    "  assert(not ok and why:find('read%-only'), why)\n"
    "end\n"
    "refused(constant.fill, constant, 0)\n"
    "refused(constant.copy, constant, made)\n"
    "refused(constant.set, constant, 1, 0)\n"
    "refused(constant.fill, ckpt.block(constant, {4}, {1}), 0)\n"
    "local path = 'reaching-' .. _VERSION:sub(-3) .. '.safetensors'\n"
    "assert(ckpt.save_file({w = constant}, path, {durable = false}))\n"
    "refused(ckpt.restore, {w = constant}, path)\n"
    "assert(made:copy(constant)[2] == 6 and ckpt.load_file(path).w == made)\n";

/* Doubles the floats of a vector, and gives whether it was one. */
static int double_elements(lua_State *L)
{
    const int top = lua_gettop(L);
    const ckpt_tensor *tensor = ckpt_lua_to_tensor(L, top ? -1 : 1);
    if (lua_gettop(L) != top)
        return luaL_error(L, "the stack has changed");
    for (uint64_t i = 0; tensor && i < tensor->shape[0]; i++)
        ((float *)tensor->data)[i] *= 2;
    lua_pushboolean(L, tensor != NULL);
    return 1;
}

int main(void)
{
    static const float constant[] = {5, 6};
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    luaL_loadstring(L, script); /* if that fails, so does the call */
    luaopen_ckpt(L);
    lua_pushcfunction(L, double_elements);
    ckpt_lua_push_tensor(L, &(ckpt_tensor){.size = sizeof(ckpt_tensor),
                                           .flags = CKPT_TENSOR_READ_ONLY,
                                           .dtype = CKPT_F32,
                                           .rank = 1,
                                           .shape = (const uint64_t[]){2},
                                           .data = (void *)constant});
    const int status = lua_pcall(L, 3, 0, 0);
    if (status != 0)
        fprintf(stderr, "%s\n", lua_tostring(L, -1));
    lua_close(L);
    return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
