/* Userdata that keep Lua values by name, in the table that is their user value. */
#include "fields.h"

void *lk_object_new(lua_State *L, const struct lk_class *class, size_t size)
{
    void *object = lua_newuserdata(L, size);
    lua_newtable(L);
    lua_setuservalue(L, -2);
    lk_push_metatable(L, class);
    lua_setmetatable(L, -2);
    return object;
}

void lk_push_field(lua_State *L, int object, const char *key)
{
    lua_getuservalue(L, object);
    lua_getfield(L, -1, key);
    lua_remove(L, -2);
}

void lk_set_field(lua_State *L, int object, const char *key)
{
    lua_getuservalue(L, object);
    lua_insert(L, -2);
    lua_setfield(L, -2, key);
    lua_pop(L, 1);
}

int lk_index_fields(lua_State *L, const struct lk_class *class)
{
    luaL_checkudata(L, 1, class->name);
    if (lua_type(L, 2) != LUA_TSTRING || lua_tostring(L, 2)[0] == '_')
        return 0;
    lk_push_field(L, 1, lua_tostring(L, 2));
    return 1;
}
