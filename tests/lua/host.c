/* A host that lends its memory to a script, and then fails each of the script's allocations. */
#include <stdio.h>
#include <stdlib.h>

#include "libckpt_lua.h"

#include <lauxlib.h>
#include <lualib.h>

static const char script[] =
    "local ckpt, pushed, light, full = ...\n"
    "assert(not pcall(ckpt.wrap, full, 'F32', {3}), 'the bounds were not checked')\n"
    "local state = {pushed = pushed, full = ckpt.wrap(full, 'F32', {2}), text = {'\\0', '\\255'},\n"
    "  column = ckpt.wrap(light, 'F32', {2}, {strides = {2}, offset = 1}),\n"
    "  [0] = {ckpt.none, 0.5, ckpt.integer '99999999999999999999', ckpt.tensor('F16', {1}, {1})}}\n"
    "state.column[2] = 9\n"
    "local loaded = assert(ckpt.load(assert(ckpt.save(state))))\n"
    "assert(loaded.pushed:get(2, 2) == 9 and loaded.column[1] == 2 and loaded.full[2] == 6)\n"
    "assert(ckpt.save_file(state, 'host-' .. _VERSION:sub(-3) .. '.safetensors',\n"
    "  {durable = false, progress = function(done) return {done} end}))\n";

struct budget {
    lua_Alloc allocate;
    void *context;
    long left;
};

static void *allocate_within(void *context, void *block, size_t old_size, size_t size)
{
    struct budget *budget = context;
    if (size > (block ? old_size : 0) && budget->left-- <= 0)
        return NULL;
    return budget->allocate(budget->context, block, old_size, size);
}

static int run_script(lua_State *L)
{
    static float weights[] = {1, 2, 3, 4};
    luaopen_ckpt(L);
    ckpt_lua_push_tensor(L, &(ckpt_tensor){.size = sizeof(ckpt_tensor),
                                           .dtype = CKPT_F32,
                                           .rank = 2,
                                           .shape = (const uint64_t[]){2, 2},
                                           .data = weights});
    lua_pushlightuserdata(L, weights);
    float *full = lua_newuserdata(L, 2 * sizeof *full);
    full[0] = 5;
    full[1] = 6;
    lua_call(L, 4, 0);
    return 0;
}

/* Gives 1 if the script finished, 0 if it ran out of memory, and -1 if it failed otherwise. */
static int attempt(long allocations)
{
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    lua_gc(L, LUA_GCSTOP, 0); /* Lua skips a finalizer that it has no memory to call. */
    lua_pushcfunction(L, run_script);
    int status = luaL_loadstring(L, script);
    struct budget budget = {.left = allocations};
    budget.allocate = lua_getallocf(L, &budget.context);
    lua_setallocf(L, allocate_within, &budget);
    if (status == 0)
        status = lua_pcall(L, 1, 0, 0);
    lua_setallocf(L, budget.allocate, budget.context);
    const int outcome = status == 0 ? 1 : budget.left < 0 ? 0 : -1;
    if (outcome < 0)
        fprintf(stderr, "%s\n", lua_tostring(L, -1));
    lua_close(L);
    return outcome;
}

int main(void)
{
    long allocations = 0;
    int outcome = 0;
    while ((outcome = attempt(allocations)) == 0)
        allocations++;
    printf("the script makes %ld allocations\n", allocations);
    return outcome > 0 && allocations > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
