/* What a tree says and a Lua table cannot. */
#include "memo.h"

#include <math.h>

#include "handle.h"
#include "integer.h"

static void make_memos(lua_State *L)
{
    lua_newtable(L);
    lua_newtable(L);
    lua_pushliteral(L, "k");
    lua_setfield(L, -2, "__mode");
    lua_setmetatable(L, -2);
}

/* Pushes the table of all memos, and then the memo of `table` or nil. */
static void push_memo(lua_State *L, int table)
{
    table = lua_absindex(L, table);
    lk_push_singleton(L, "ckpt.memos", make_memos);
    lua_pushvalue(L, table);
    lua_rawget(L, -2);
}

void lk_memo_push(lua_State *L, int table, enum lk_memo_field field)
{
    push_memo(L, table);
    lua_remove(L, -2);
    if (lua_isnil(L, -1))
        return;
    lua_rawgeti(L, -1, field);
    lua_remove(L, -2);
}

void lk_memo_pop(lua_State *L, int table, enum lk_memo_field field)
{
    table = lua_absindex(L, table);
    push_memo(L, table);
    if (lua_isnil(L, -1)) {
        lua_pop(L, 1);
        lua_createtable(L, LK_MEMO_HINTS, 0);
        lua_pushvalue(L, table);
        lua_pushvalue(L, -2);
        lua_rawset(L, -4);
    }
    lua_pushvalue(L, -3);
    lua_rawseti(L, -2, field);
    lua_pop(L, 3);
}

int lk_memo_lookup(lua_State *L, int field, int key)
{
    if (!lua_istable(L, field))
        return 0;
    lua_pushvalue(L, key);
    lua_rawget(L, field);
    const int number = (int)lua_tointeger(L, -1);
    lua_pop(L, 1);
    return number;
}

int32_t lk_table_kind(lua_State *L, int table, size_t *count)
{
    table = lua_absindex(L, table);
    const size_t length = lua_rawlen(L, table);
    bool sequence = true;
    *count = 0;
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        uint64_t key = 0;
        sequence = sequence && lua_type(L, -2) == LUA_TNUMBER && lk_to_uint64(L, -2, &key) &&
                   key >= 1 && key <= length;
        ++*count;
    }
    if (!sequence || *count != length)
        return CKPT_NODE_DICT;
    lk_memo_push(L, table, LK_MEMO_KIND);
    const int32_t marked = (int32_t)lua_tointeger(L, -1);
    lua_pop(L, 1);
    if (marked)
        return marked;
    return length ? CKPT_NODE_LIST : CKPT_NODE_DICT;
}

int32_t lk_number_kind(lua_State *L, int index)
{
#if LK_LUAJIT
    int64_t value = 0;
    bool integer = lk_to_int64(L, index, &value) && (value || !signbit(lua_tonumber(L, index)));
#else
    bool integer = lua_isinteger(L, index);
#endif
    return integer ? CKPT_NODE_INTEGER : CKPT_NODE_FLOAT;
}

static int none_tostring(lua_State *L)
{
    lua_pushliteral(L, "ckpt.none");
    return 1;
}

static const struct lk_class none_class = {
    .name = "ckpt.none",
    .metamethods = (const luaL_Reg[]){{"__tostring", none_tostring}, {0}},
};

static void make_none(lua_State *L)
{
    lua_newuserdata(L, 0);
    lk_push_metatable(L, &none_class);
    lua_setmetatable(L, -2);
}

void lk_push_none(lua_State *L)
{
    lk_push_singleton(L, "ckpt.the_none", make_none);
}

bool lk_is_none(lua_State *L, int index)
{
    return luaL_testudata(L, index, none_class.name) != NULL;
}

int lk_mark(lua_State *L)
{
    static const char *const words[] = {"dict", "list", "tuple", NULL};
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_pushinteger(L, CKPT_NODE_DICT + luaL_checkoption(L, 2, NULL, words));
    lk_memo_pop(L, 1, LK_MEMO_KIND);
    lua_settop(L, 1);
    return 1;
}
