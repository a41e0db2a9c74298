/* Userdata that own C resources, and the metatables of classes. */
#include "handle.h"

#include <stdint.h>
#include <string.h>

/* It runs as no call, which would allocate: a finalizer has to work without memory. */
static int close_handle(lua_State *L)
{
    lk_resource_close(luaL_checkudata(L, 1, lua_tostring(L, lua_upvalueindex(1))));
    return 0;
}

/* An __index that tries the methods, and then the class's own __index. */
static int index_methods_first(lua_State *L)
{
    lua_settop(L, 2);
    lua_pushvalue(L, 2);
    lua_rawget(L, lua_upvalueindex(1));
    if (!lua_isnil(L, -1))
        return 1;
    lua_pop(L, 1);
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_insert(L, 1);
    lua_call(L, 2, 1);
    return 1;
}

static void set_closer(lua_State *L, const struct lk_class *class, const char *key)
{
    if (!class->release)
        return;
    lua_pushstring(L, class->name);
    lua_pushcclosure(L, close_handle, 1);
    lua_setfield(L, -2, key);
}

static void make_metatable(lua_State *L, const struct lk_class *class)
{
    lua_newtable(L);
    lua_pushstring(L, class->name);
    lua_setfield(L, -2, "__name");
    lua_pushstring(L, class->name);
    lua_setfield(L, -2, "__metatable");
    set_closer(L, class, "__gc");
    set_closer(L, class, "__close");
    lk_set_functions(L, class->metamethods);

    lua_newtable(L);
    set_closer(L, class, "close");
    lk_set_functions(L, class->methods);
    lua_getfield(L, -2, "__index");
    if (lua_isnil(L, -1))
        lua_pop(L, 1);
    else
        lua_pushcclosure(L, index_methods_first, 2);
    lua_setfield(L, -2, "__index");
}

void lk_push_metatable(lua_State *L, const struct lk_class *class)
{
    luaL_checkstack(L, LUA_MINSTACK / 2, NULL);
    luaL_getmetatable(L, class->name);
    if (!lua_isnil(L, -1))
        return;
    lua_pop(L, 1);
    /* It is registered last, so that running out of memory leaves none without its __gc. */
    make_metatable(L, class);
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, class->name);
}

void lk_push_singleton(lua_State *L, const char *key, void (*make)(lua_State *))
{
    lua_getfield(L, LUA_REGISTRYINDEX, key);
    if (!lua_isnil(L, -1))
        return;
    lua_pop(L, 1);
    make(L);
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, key);
}

void lk_push_weak_set(lua_State *L)
{
    lua_newtable(L);
    lua_newtable(L);
    lua_pushliteral(L, "k");
    lua_setfield(L, -2, "__mode");
    lua_setmetatable(L, -2);
}

/* Lua 5.3 and LuaJIT only say that the collector is stopped, as it is in any finalizer. */
bool lk_may_be_finalizing(lua_State *L)
{
    const int running = lua_gc(L, LUA_GCISRUNNING, 0);
    return running < 0 || (running == 0 && LUA_VERSION_NUM < 504);
}

static int close_late_handles(lua_State *L)
{
    lua_getuservalue(L, 1);
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
        lk_resource_close(lua_touserdata(L, -2));
    return 0;
}

static void make_late_handles(lua_State *L)
{
    lua_newuserdata(L, 1);
    lk_push_weak_set(L);
    lua_setuservalue(L, -2);
    lua_newtable(L);
    lua_pushcfunction(L, close_late_handles);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
}

/*
 * lua_close finalizes nothing that a finalizer makes. So such a handle goes into the set of an
 * object that is older than the first handle, and so is finalized after the finalizers that use
 * one.
 */
static void push_late_handles(lua_State *L)
{
    lk_push_singleton(L, "ckpt.late_handles", make_late_handles);
    lua_getuservalue(L, -1);
    lua_remove(L, -2);
}

void *lk_handle_new(lua_State *L, const struct lk_class *class)
{
    luaL_checkstack(L, LUA_MINSTACK / 2, NULL);
    push_late_handles(L);
    struct lk_resource *resource = lua_newuserdata(L, sizeof *resource);
    *resource = (struct lk_resource){.release = class->release};
    if (lk_may_be_finalizing(L)) {
        lua_pushvalue(L, -1);
        lua_pushboolean(L, true);
        lua_rawset(L, -4);
    }
    lua_remove(L, -2);
    lk_push_metatable(L, class);
    lua_setmetatable(L, -2);
    lua_newtable(L);
    lua_setuservalue(L, -2);
    lk_use(L, -1);
    return &resource->pointer;
}

void *lk_handle_if_open(lua_State *L, int index)
{
    const struct lk_resource *resource = lua_touserdata(L, index);
    lk_use(L, index);
    return resource->closed ? NULL : resource->pointer;
}

void *lk_handle_check(lua_State *L, int index, const struct lk_class *class)
{
    luaL_checkudata(L, index, class->name);
    void *pointer = lk_handle_if_open(L, index);
    if (!pointer)
        lk_fail(L, CKPT_INVALID, "attempt to use a closed %s", class->name);
    return pointer;
}

void *lk_scratch(lua_State *L, void (*release)(void *))
{
    struct lk_resource *resource = lua_newuserdata(L, sizeof *resource);
    *resource = (struct lk_resource){.release = release, .closed = true};
    lk_use(L, -1);
    lua_pop(L, 1);
    return &resource->pointer;
}

void *lk_scratch_array(lua_State *L, size_t count, size_t size)
{
    if (count > SIZE_MAX / size)
        lk_fail(L, CKPT_NO_MEMORY, "out of memory");
    void *array = memset(lua_newuserdata(L, count * size), 0, count * size);
    lk_hold(L, -1);
    lua_pop(L, 1);
    return array;
}
