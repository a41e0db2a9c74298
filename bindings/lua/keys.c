/* The keys of a table that is stored as a dict, and the paths that they make. */
#include "keys.h"

#include <stdlib.h>
#include <string.h>

#include "handle.h"
#include "integer.h"
#include "memo.h"
#include "text.h"

static void push_path(lua_State *L, const struct lk_place *place)
{
    if (!place->parent) {
        lua_pushstring(L, place->key);
        return;
    }
    push_path(L, place->parent);
    if (place->key)
        lua_pushfstring(L, place->key_kind == CKPT_NODE_TEXT ? "[\"%s\"]" : "[%s]", place->key);
    else
        lua_pushfstring(L, "[%d]", place->index);
    lua_concat(L, 2);
}

void lk_fail_at(lua_State *L, const struct lk_place *place, ckpt_status status, const char *reason)
{
    push_path(L, place);
    lk_fail(L, status, "%s: %s", lua_tostring(L, -1), reason);
}

static int compare_digits(const char *a, const char *b)
{
    if ((*a == '-') != (*b == '-'))
        return *a == '-' ? -1 : 1;
    const size_t a_length = strlen(a);
    const size_t b_length = strlen(b);
    const int by_magnitude = a_length == b_length ? strcmp(a, b) : a_length < b_length ? -1 : 1;
    return *a == '-' ? -by_magnitude : by_magnitude;
}

static int compare_places(const void *first, const void *second)
{
    const struct lk_place *a = first;
    const struct lk_place *b = second;
    if (a->order != b->order)
        return a->order && (!b->order || a->order < b->order) ? -1 : 1;
    if (a->key_kind != b->key_kind)
        return a->key_kind == CKPT_NODE_INTEGER ? -1 : 1;
    return a->key_kind == CKPT_NODE_TEXT ? strcmp(a->key, b->key) : compare_digits(a->key, b->key);
}

/* Spells the key on top of the stack. */
static void spell_key(lua_State *L, struct lk_place *place)
{
    place->key_kind = CKPT_NODE_TEXT;
    if ((place->key = lk_to_text(L, -1)))
        return;
    place->key_kind = CKPT_NODE_INTEGER;
    if (!(place->key = lk_to_digits(L, -1)))
        lk_fail_at(L, place->parent, CKPT_INVALID,
                   lua_pushfstring(L, "a key must be UTF-8 text or an exact integer, not this %s",
                                   luaL_typename(L, -1)));
    lk_hold(L, -1);
    lua_pop(L, 1);
}

struct lk_place *lk_keys(lua_State *L, int table, size_t count, const struct lk_place *parent)
{
    struct lk_place *places = lk_scratch_array(L, count, sizeof *places);
    lua_createtable(L, (int)count, 0);
    const int keys = lua_gettop(L);
    lk_memo_push(L, table, LK_MEMO_ORDER);
    lua_pushnil(L);
    for (size_t i = 0; i < count; i++) {
        if (!lua_next(L, table))
            lk_fail_at(L, parent, CKPT_INVALID, "the table changed while it was being read");
        lua_pop(L, 1);
        places[i] = (struct lk_place){.parent = parent, .index = (int)i + 1};
        places[i].order = lk_memo_lookup(L, keys + 1, -1);
        spell_key(L, &places[i]);
        lua_pushvalue(L, -1);
        lua_rawseti(L, keys, places[i].index);
    }
    lua_settop(L, keys);
    qsort(places, count, sizeof *places, compare_places);
    return places;
}
