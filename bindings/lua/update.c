/* Updating a live table from a saved one, so that whoever holds a part of it sees the change. */
#include <string.h>

#include "integer.h"
#include "memo.h"
#include "nested.h"

static void push_field(lua_State *L, int table, int key)
{
    lua_pushvalue(L, key);
    lua_rawget(L, table);
}

static bool are_equal_objects(lua_State *L, int a, int b)
{
    const int top = lua_gettop(L);
    const char *a_digits = lk_to_digits(L, a);
    const char *b_digits = lk_to_digits(L, b);
    const bool equal = a_digits && b_digits ? strcmp(a_digits, b_digits) == 0 : lua_equal(L, a, b);
    lua_settop(L, top);
    return equal;
}

/* Whether the saved values at `a` and `b` are alike. Two NaNs are. */
static bool are_alike(lua_State *L, int a, int b)
{
    if (lua_type(L, a) == LUA_TNUMBER && lua_type(L, b) == LUA_TNUMBER)
        return lua_rawequal(L, a, b) || (!lua_rawequal(L, a, a) && !lua_rawequal(L, b, b));
    if (!lua_istable(L, a) || !lua_istable(L, b))
        return lua_type(L, a) == lua_type(L, b) && are_equal_objects(L, a, b);
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    const int top = lua_gettop(L);
    size_t a_count = 0;
    size_t b_count = 0;
    bool alike =
        lk_table_kind(L, a, &a_count) == lk_table_kind(L, b, &b_count) && a_count == b_count;
    for (lua_pushnil(L); alike && lua_next(L, a); lua_pop(L, 2)) {
        push_field(L, b, top + 1);
        alike = are_alike(L, top + 2, top + 3);
    }
    lua_settop(L, top);
    return alike;
}

static bool is_dict(lua_State *L, int table)
{
    return lk_table_kind(L, table, &(size_t){0}) == CKPT_NODE_DICT;
}

static void remove_key(lua_State *L, int table, int key)
{
    lua_pushvalue(L, key);
    lua_pushnil(L);
    lua_rawset(L, table);
}

/* Whether the key at `key` is a large integer that `saved` has too, as another object. */
static bool has_twin(lua_State *L, int saved, int key)
{
    if (lua_isstring(L, key))
        return false;
    const int top = lua_gettop(L);
    bool found = false;
    for (lua_pushnil(L); !found && lua_next(L, saved); lua_pop(L, 1))
        found = are_alike(L, key, top + 1);
    lua_settop(L, top);
    return found;
}

/* Only a dict that stays one keeps the keys that were not saved. */
static void drop_unsaved(lua_State *L, int live, int saved)
{
    const bool keeps = is_dict(L, live) && is_dict(L, saved);
    const int key = lua_gettop(L) + 1;
    for (lua_pushnil(L); lua_next(L, live); lua_settop(L, key)) {
        push_field(L, saved, key);
        if (lua_isnil(L, -1) && (!keeps || has_twin(L, saved, key)))
            remove_key(L, live, key);
    }
}

/* Gives false if `live` cannot take `saved`: it is in two places, and has taken something else. */
static bool merge(lua_State *L, int live, int saved, int visited)
{
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    const int top = lua_gettop(L);
    push_field(L, visited, live);
    if (!lua_isnil(L, -1)) {
        const bool alike = are_alike(L, top + 1, saved);
        lua_settop(L, top);
        return alike;
    }
    lua_settop(L, top);
    lua_pushvalue(L, live);
    lua_pushvalue(L, saved);
    lua_rawset(L, visited);

    drop_unsaved(L, live, saved);
    const int key = top + 1, value = top + 2, old = top + 3;
    for (lua_pushnil(L); lua_next(L, saved); lua_settop(L, key)) {
        push_field(L, live, key);
        if (lua_istable(L, old) && lua_istable(L, value) && merge(L, old, value, visited))
            continue;
        lua_pushvalue(L, key);
        lua_pushvalue(L, value);
        lua_rawset(L, live);
    }
    for (enum lk_memo_field field = LK_MEMO_KIND; field <= LK_MEMO_HINTS; field++) {
        lk_memo_push(L, saved, field);
        lk_memo_pop(L, live, field);
    }
    return true;
}

void lk_update(lua_State *L, int index, int dict, const char *where)
{
    index = lua_absindex(L, index);
    lk_unflatten(L, dict);
    const int saved = lua_gettop(L);
    if (lua_istable(L, index) && lua_istable(L, saved)) {
        lua_newtable(L);
        merge(L, index, saved, saved + 1);
    } else if (!lua_rawequal(L, index, saved)) {
        lk_fail(L, CKPT_MISMATCH, "%s is a %s, but was saved as a %s", where,
                luaL_typename(L, index), luaL_typename(L, saved));
    }
    lua_settop(L, saved - 1);
}
