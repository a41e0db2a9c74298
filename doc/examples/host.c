/* Embeds Lua, and lends the network of mlp.h to a script, which checkpoints it without a copy. */
#include <lauxlib.h>
#include <libckpt_lua.h>
#include <lualib.h>
#include <stdio.h>

#include "mlp.h"

static struct mlp net; /* It must outlive the tensors that borrow it. */

static int train_step(lua_State *L)
{
    (void)L;
    mlp_train_step(&net);
    return 0;
}

static int validation_loss(lua_State *L)
{
    lua_pushnumber(L, mlp_validation_loss(&net));
    return 1;
}

/* Sets a field of the table on top of the stack to a tensor over `data`. */
static void lend(lua_State *L, const char *name, ckpt_dtype dtype, uint32_t rank,
                 const uint64_t *shape, void *data)
{
    ckpt_tensor tensor = {sizeof tensor, .dtype = dtype, .rank = rank, .shape = shape,
                          .data = data};
    ckpt_lua_push_tensor(L, &tensor);
    lua_setfield(L, -2, name);
}

static void push_host(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"train_step", train_step}, {"validation_loss", validation_loss}, {NULL, NULL}};
    luaL_newlib(L, functions);
    lend(L, "input", CKPT_F32, 2, (uint64_t[]){HIDDEN, INPUTS + 1}, net.weights.input);
    lend(L, "hidden", CKPT_F32, 2, (uint64_t[]){HIDDEN, HIDDEN + 1}, net.weights.hidden);
    lend(L, "output", CKPT_F32, 2, (uint64_t[]){CLASSES, HIDDEN + 1}, net.weights.output);
    lend(L, "mean", CKPT_F32, 1, (uint64_t[]){PARAMETERS}, net.mean);
    lend(L, "variance", CKPT_F32, 1, (uint64_t[]){PARAMETERS}, net.variance);
    lend(L, "step", CKPT_I64, 0, NULL, &net.step);
    lend(L, "rng", CKPT_U64, 0, NULL, &net.rng);
}

/* Runs protected, since any of these calls may raise. */
static int run_script(lua_State *L)
{
    char **argv = lua_touserdata(L, 1);
    luaL_openlibs(L);
    lua_getglobal(L, "package");
    lua_getfield(L, -1, "preload");
    lua_pushcfunction(L, luaopen_ckpt);
    lua_setfield(L, -2, "ckpt");

    if (luaL_loadfile(L, argv[1]) != LUA_OK)
        return lua_error(L);
    push_host(L);
    lua_pushstring(L, argv[2]);
    lua_pushstring(L, argv[3]);
    lua_call(L, 3, 0);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fprintf(stderr, "usage: host SCRIPT FOLDER LAST_STEP\n");
        return 2;
    }
    mlp_init(&net);
    lua_State *L = luaL_newstate();
    if (!L)
        return 1;
    lua_pushcfunction(L, run_script);
    lua_pushlightuserdata(L, argv);
    int status = lua_pcall(L, 1, 0, 0);
    if (status == LUA_OK)
        printf("val_loss %.17g\n", mlp_validation_loss(&net));
    else
        fprintf(stderr, "host: %s\n", lua_tostring(L, -1));
    lua_close(L);
    return status != LUA_OK;
}
