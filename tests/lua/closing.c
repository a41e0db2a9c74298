/* A host that closes Lua while a save reads memory which a finalizer overwrites and frees. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libckpt_lua.h"

#include <lauxlib.h>
#include <lualib.h>

#define SIZE (8 << 20)
#define PRELUDE                                                                                    \
    "local ckpt, pointer, size, free = ...\n"                                                      \
    "local folder = 'closing-out-' .. _VERSION:sub(-3)\n"

/* The run is the oldest, so that its own finalizer comes too late to protect anything. */
static const char saving[] = PRELUDE
    "os.execute('rm -rf ' .. folder)\n"
    "run = assert(ckpt.Run(folder, {durable = false}))\n"
    "local owner = jit and require('ffi').gc(require('ffi').new('char[1]'),\n"
    "  function() free(pointer) end) or setmetatable({}, {__gc = function() free(pointer) end})\n"
    "local model = {lent = ckpt.wrap(pointer, 'U8', {size}, {owner = owner}),\n"
    "  own = ckpt.tensor('U8', {size}, ('a'):rep(size))}\n"
    "assert(run:save(1, {model = model}, {wait = false, copy = false}))\n";

/* A save that starts as Lua closes gets no finalizer of its own that could wait for it. */
static const char saving_late[] = PRELUDE
    "os.execute('rm -rf ' .. folder)\n"
    "local run = assert(ckpt.Run(folder, {durable = false}))\n"
    "local lent = ckpt.wrap(pointer, 'U8', {size})\n"
    "local function save()\n"
    "  assert(run:save(1, {model = {lent = lent, own = lent}}, {wait = false, copy = false}))\n"
    "end\n"
    "local function finalized(by)\n"
    "  if not jit then return setmetatable({}, {__gc = by}) end\n"
    "  local proxy = newproxy(true)\n"
    "  getmetatable(proxy).__gc = by\n"
    "  return proxy\n"
    "end\n"
    "last = finalized(function() free(pointer) end)\n"
    "first = finalized(save)\n";

static const char checking[] = PRELUDE
    "local run = assert(ckpt.Run(folder))\n"
    "local saved = assert(run:latest())\n"
    "local model, expected = assert(saved:load('model')), ckpt.wrap(pointer, 'U8', {size})\n"
    "assert(model.lent == expected and model.own == expected)\n"
    "free(pointer)\n";

static int spoil_and_free(lua_State *L)
{
    void *memory = lua_touserdata(L, 1);
    for (size_t i = 0; i < SIZE; i += 4096)
        ((volatile char *)memory)[i] = 0;
    free(memory);
    return 0;
}

static bool run_and_close(const char *script)
{
    char *memory = malloc(SIZE);
    if (!memory)
        return false;
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    luaL_loadstring(L, script); /* if that fails, so does the call */
    luaopen_ckpt(L);
    lua_pushlightuserdata(L, memset(memory, 'a', SIZE));
    lua_pushinteger(L, SIZE);
    lua_pushcfunction(L, spoil_and_free);
    const bool passed = lua_pcall(L, 4, 0, 0) == 0;
    if (!passed)
        fprintf(stderr, "%s\n", lua_tostring(L, -1));
    lua_close(L);
    return passed;
}

int main(void)
{
    const bool passed = run_and_close(saving) && run_and_close(checking) &&
                        run_and_close(saving_late) && run_and_close(checking);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
