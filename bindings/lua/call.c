/* One call from Lua into the module: what it holds, and how it ends. */
#include "call.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "escape.h"

/* The slots of a call's table. The first four exist from the start, so setting one cannot fail.
 * What the call holds comes after them; a light userdata there stands for the use of a resource. */
enum {
    CALLBACK_ERROR = 1,
    PROGRESS = 2,
    RESULTS = 3,
    GROUP = 4,
    FIXED_SLOTS = 4,
    EXPECTED_SLOTS = 8
};

/* The stack slots that the steps which must not raise can count on. */
#define HEADROOM 8

struct call {
    lua_State *L;
    struct call *outer;
    int slots;
    ckpt_status failure; /* what is unwinding, if that is no Lua error */
    bool callback_raised;
    ckpt_error error;
};

/* Nothing can yield across a call, so calls nest strictly, whichever coroutines make them. */
static _Thread_local struct call *current;

/* The registry has it under the call's address. LuaJIT can lose an integer key, such as one from
 * luaL_ref, when it runs out of memory while a table grows. */
void lk_push_held(lua_State *L)
{
    lua_pushlightuserdata(L, current);
    lua_rawget(L, LUA_REGISTRYINDEX);
}

static void make_table(lua_State *L, struct call *call)
{
    lua_pushlightuserdata(L, call);
    lua_createtable(L, EXPECTED_SLOTS, 0);
    for (int slot = 1; slot <= call->slots; slot++) {
        lua_pushboolean(L, false);
        lua_rawseti(L, -2, slot);
    }
    lua_rawset(L, LUA_REGISTRYINDEX);
}

static void drop_table(lua_State *L, struct call *call)
{
    lua_pushlightuserdata(L, call);
    lua_pushnil(L);
    lua_rawset(L, LUA_REGISTRYINDEX);
}

static void push_slot(lua_State *L, int slot)
{
    lk_push_held(L);
    lua_rawgeti(L, -1, slot);
    lua_remove(L, -2);
}

static void pop_to_slot(lua_State *L, int slot)
{
    lk_push_held(L);
    lua_insert(L, -2);
    lua_rawseti(L, -2, slot);
    lua_pop(L, 1);
}

static void pop_and_hold(lua_State *L)
{
    pop_to_slot(L, current->slots + 1);
    current->slots++;
}

void lk_hold(lua_State *L, int index)
{
    if (lua_islightuserdata(L, index))
        return;
    lua_pushvalue(L, index);
    pop_and_hold(L);
}

void lk_use(lua_State *L, int index)
{
    struct lk_resource *resource = lua_touserdata(L, index);
    lk_hold(L, index);
    lua_pushlightuserdata(L, resource);
    pop_and_hold(L);
    resource->users++;
}

static void release_if_idle(struct lk_resource *resource)
{
    if (!resource->closed || resource->users || !resource->pointer)
        return;
    /* A finalizer gets here at any moment, when the stack of the current call is not its to use. */
    struct call *interrupted = current;
    current = NULL;
    resource->release(resource->pointer);
    resource->pointer = NULL;
    current = interrupted;
}

void lk_resource_close(struct lk_resource *resource)
{
    resource->closed = true;
    release_if_idle(resource);
}

void lk_resource_leave(struct lk_resource *resource)
{
    resource->users--;
    release_if_idle(resource);
}

static void leave_resources(lua_State *L)
{
    for (int slot = current->slots; slot > FIXED_SLOTS; slot--) {
        push_slot(L, slot);
        if (lua_islightuserdata(L, -1))
            lk_resource_leave(lua_touserdata(L, -1));
        lua_pop(L, 1);
    }
}

static int push_failure(lua_State *L, ckpt_status status, const char *message)
{
    lua_pushnil(L);
    lk_push_escaped(L, message);
    lua_pushstring(L, ckpt_status_name(status));
    return 3;
}

/* Raises the error on the stack again, from the frame that knows the caller's line and our name. */
static int raise_again(lua_State *L)
{
    static const char prefix[] = "bad argument #";
    if (lua_type(L, -1) != LUA_TSTRING)
        return lua_error(L);
    const char *message = lua_tostring(L, -1);
    const char *reason = strstr(message, "' (");
    if (!reason || strncmp(message, prefix, strlen(prefix)) != 0)
        return luaL_error(L, "%s", message);
    reason += strlen("' (");
    lua_pushlstring(L, reason, strlen(reason) - (*reason != '\0'));
    return luaL_argerror(L, (int)strtol(message + strlen(prefix), NULL, 10), lua_tostring(L, -1));
}

static int run_call(lua_State *L)
{
    int arguments = lua_gettop(L);
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    struct call call = {.L = L, .outer = current, .slots = FIXED_SLOTS};
    call.error.size = sizeof call.error;
    make_table(L, &call);

    current = &call;
    int outcome = lua_pcall(L, arguments, LUA_MULTRET, 0);
    leave_resources(L);
    if (call.callback_raised)
        push_slot(L, CALLBACK_ERROR);
    current = call.outer;
    drop_table(L, &call);

    if (call.callback_raised || (outcome != LUA_OK && outcome != LUA_ERRRUN))
        return lua_error(L);
    if (call.failure != CKPT_OK)
        return push_failure(L, call.failure, call.error.message);
    return outcome == LUA_OK ? lua_gettop(L) : raise_again(L);
}

void lk_push_function(lua_State *L, lua_CFunction function)
{
    lua_pushcfunction(L, function);
    lua_pushcclosure(L, run_call, 1);
}

void lk_set_functions(lua_State *L, const luaL_Reg *functions)
{
    for (; functions && functions->name; functions++) {
        lk_push_function(L, functions->func);
        lua_setfield(L, -2, functions->name);
    }
}

ckpt_error *lk_error(lua_State *L)
{
    luaL_checkstack(L, HEADROOM, NULL); /* libckpt is about to run, and may call back */
    return &current->error;
}

static _Noreturn void unwind(lua_State *L, ckpt_status status)
{
    lk_push_escaped(L, current->error.message);
    current->failure = status == CKPT_INVALID ? CKPT_OK : status;
    lua_error(L);
    __builtin_unreachable();
}

void lk_check(lua_State *L, ckpt_status status)
{
    if (status != CKPT_OK)
        unwind(L, status);
}

void lk_fail(lua_State *L, ckpt_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *message = lua_pushvfstring(L, format, arguments);
    va_end(arguments);
    snprintf(current->error.message, sizeof current->error.message, "%s", message);
    unwind(L, status);
}

static int call_protected(lua_State *L, lua_CFunction function, void *data)
{
#if LK_LUAJIT
    return lua_cpcall(L, function, data); /* here, pushing a function allocates */
#else
    lua_pushcfunction(L, function);
    lua_pushlightuserdata(L, data);
    return lua_pcall(L, 1, 0, 0);
#endif
}

bool lk_in_call(void)
{
    return current != NULL;
}

bool lk_protect_anyway(lua_CFunction function, void *data)
{
    if (!current)
        return false;
    if (call_protected(current->L, function, data) == LUA_OK)
        return true;
    if (current->callback_raised)
        lua_pop(current->L, 1);
    else
        pop_to_slot(current->L, CALLBACK_ERROR);
    current->callback_raised = true;
    return false;
}

bool lk_protect(lua_CFunction function, void *data)
{
    return current && !current->callback_raised && lk_protect_anyway(function, data);
}

void lk_set_current_group(lua_State *L)
{
    if (lua_isnil(L, -1))
        lua_pop(L, 1);
    else
        pop_to_slot(L, GROUP);
}

void lk_push_current_group(lua_State *L)
{
    push_slot(L, GROUP);
}

void lk_set_progress(lua_State *L)
{
    pop_to_slot(L, PROGRESS);
}

void lk_push_progress(lua_State *L)
{
    push_slot(L, PROGRESS);
}

void lk_push_results(lua_State *L)
{
    lua_newtable(L);
    lua_pushvalue(L, -1);
    pop_to_slot(L, RESULTS);
}

void lk_add_result(lua_State *L)
{
    push_slot(L, RESULTS);
    lua_insert(L, -2);
    lua_rawseti(L, -2, (int)lua_rawlen(L, -2) + 1);
    lua_pop(L, 1);
}
