/* The items and files of a state: what is saved of each, and how a resume puts it back. */
#include "state.h"

#include <string.h>

#include "arguments.h"
#include "nested.h"
#include "options.h"
#include "text.h"

void lk_call_user(lua_State *L, int arguments, ckpt_status status, const char *where)
{
    lua_call(L, arguments, 2);
    if (!lua_toboolean(L, -2) && (lua_isboolean(L, -2) || !lua_isnil(L, -1)))
        lk_fail(L, status, "%s: %s", where,
                lua_isstring(L, -1) ? lua_tostring(L, -1) : "it gave up without a message");
    lua_pop(L, 1);
}

static bool has_method(lua_State *L, int index, const char *name)
{
    int top = lua_gettop(L);
    bool has = false;
    if (lua_istable(L, index) || luaL_getmetafield(L, index, "__index")) {
        lua_getfield(L, index, name);
        has = lua_isfunction(L, -1);
    }
    lua_settop(L, top);
    return has;
}

bool lk_is_object(lua_State *L, int index, const char *where)
{
    if (!lk_tensor_test(L, index) && has_method(L, index, "state_dict")) {
        if (!has_method(L, index, "load_state_dict"))
            lk_fail(L, CKPT_INVALID, "%s could never be loaded; give it a load_state_dict()",
                    where);
        return true;
    }
    if (!lua_istable(L, index))
        lk_fail(L, CKPT_INVALID,
                "%s is a %s, not a table or an object with state_dict(); put tensors and numbers "
                "inside a table",
                where, luaL_typename(L, index));
    return false;
}

bool lk_push_item_value(lua_State *L, int index, const char *where)
{
    if (!lk_is_object(L, index, where)) {
        lua_pushvalue(L, index);
        return false;
    }
    lua_getfield(L, index, "state_dict");
    lua_pushvalue(L, index);
    lk_call_user(L, 1, CKPT_CANCELLED, where);
    if (!lua_istable(L, -1))
        lk_fail(L, CKPT_INVALID, "%s:state_dict() must give a table, not a %s", where,
                luaL_typename(L, -1));
    return true;
}

void lk_load_object(lua_State *L, int object, int value, const char *where)
{
    lua_getfield(L, object, "load_state_dict");
    lua_pushvalue(L, object);
    lua_pushvalue(L, value);
    lk_call_user(L, 2, CKPT_MISMATCH, where);
    lua_pop(L, 1);
}

static void release_state(void *state)
{
    ckpt_state_free(state);
}

ckpt_state *lk_scratch_state(lua_State *L)
{
    ckpt_state **state = lk_scratch(L, release_state);
    return *state = ckpt_state_new();
}

static const char **item_names(lua_State *L, int state)
{
    luaL_checktype(L, state, LUA_TTABLE);
    return lk_sorted_keys(L, state, "a state");
}

static const char *push_where(lua_State *L, const char *name)
{
    return lua_pushfstring(L, "state.%s", name);
}

const char *lk_push_item(lua_State *L, int state, const char *name)
{
    const char *where = push_where(L, name);
    lk_push_named(L, state, name);
    return where;
}

/* C would let a second file replace the first, which suits only a state that is reused. */
static void reserve_name(lua_State *L, int files, int reserved, const char *path)
{
    size_t end = strlen(path);
    while (end > 0 && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start > 0 && path[start - 1] != '/')
        start--;
    lua_pushlstring(L, path + start, end - start);
    const char *name = lua_tostring(L, -1);
    if (lk_has_name(L, reserved, name) || lk_has_name(L, files, name))
        lk_fail(L, CKPT_EXISTS, "two files would be \"%s\"; name them, as in {[name] = path}",
                name);
    lua_pushboolean(L, true);
    lua_rawset(L, reserved);
}

static bool is_path(lua_State *L, int index)
{
    return lua_type(L, index) == LUA_TSTRING &&
           strlen(lua_tostring(L, index)) == lua_rawlen(L, index);
}

/* Attaches the entry of `files` whose key and value are on top of the stack. */
static void attach(lua_State *L, ckpt_state *state, int files, int reserved)
{
    int source = lua_gettop(L);
    const char *name = is_path(L, source - 1) ? lua_tostring(L, source - 1) : NULL;
    if (is_path(L, source) && (name || lua_type(L, source - 1) == LUA_TNUMBER)) {
        if (!name)
            reserve_name(L, files, reserved, lua_tostring(L, source));
        lk_check(L, ckpt_state_attach(state, name, lua_tostring(L, source), 0, lk_error(L)));
    } else if (name && lua_istable(L, source) && lk_option(L, source, "bytes", LUA_TSTRING)) {
        lk_options_check(L, source, (const char *[]){"bytes", NULL});
        lk_check(L, ckpt_state_attach_bytes(state, name, lua_tostring(L, -1), lua_rawlen(L, -1), 0,
                                            lk_error(L)));
        lua_pop(L, 1);
    } else {
        lk_fail(L, CKPT_INVALID, "files must be as {path, [name] = path, [name] = {bytes = ...}}");
    }
}

static void add_files(lua_State *L, ckpt_state *state, int options)
{
    if (!lk_option(L, options, "files", LUA_TTABLE))
        return;
    int files = lua_gettop(L);
    lua_newtable(L);
    for (lua_pushnil(L); lua_next(L, files); lua_pop(L, 1))
        attach(L, state, files, files + 1);
    lua_pop(L, 2);
}

static void add_metrics(lua_State *L, ckpt_state *state, int options)
{
    if (!lk_option(L, options, "metrics", LUA_TTABLE))
        return;
    const struct lk_scores scores = lk_check_scores(L, lua_gettop(L));
    for (uint32_t i = 0; i < scores.count; i++)
        lk_check(L, ckpt_state_set_metric(state, scores.names[i], scores.values[i], lk_error(L)));
    lua_pop(L, 1);
}

static void add_metadata(lua_State *L, ckpt_state *state, int options)
{
    if (!lk_option(L, options, "metadata", LUA_TTABLE))
        return;
    const int metadata = lua_gettop(L);
    for (const char **key = lk_sorted_keys(L, metadata, "metadata"); *key; key++) {
        lk_push_named(L, metadata, *key);
        const char *value = lk_to_text(L, -1);
        if (!value)
            lk_fail(L, CKPT_INVALID, "the metadata \"%s\" must be a string in UTF-8", *key);
        lk_check(L, ckpt_state_set_metadata(state, *key, value, lk_error(L)));
        lua_pop(L, 1);
    }
    lua_pop(L, 1);
}

static uint32_t role(lua_State *L, int weights, const char *name)
{
    if (lua_isnil(L, weights))
        return ckpt_item_default_role(name);
    return lk_has_name(L, weights, name) ? CKPT_ITEM_WEIGHTS : CKPT_ITEM_TRAINING;
}

static uint32_t scope(lua_State *L, int per_rank, const char *name)
{
    return !lua_isnil(L, per_rank) && lk_has_name(L, per_rank, name) ? CKPT_ITEM_PER_RANK : 0;
}

uint32_t lk_item_flags(lua_State *L, int weights, int per_rank, const char *name)
{
    return role(L, weights, name) | scope(L, per_rank, name);
}

/* For the items that the function given to stage may write itself. */
static void declare_weights(lua_State *L, ckpt_state *contents, int state, int weights)
{
    if (lua_isnil(L, weights))
        return;
    for (const char **name = lk_sorted_keys(L, weights, "weights"); *name; name++)
        if (!lk_has_name(L, state, *name))
            lk_check(L, ckpt_state_attach(contents, *name, NULL, CKPT_ITEM_WEIGHTS, lk_error(L)));
}

ckpt_state *lk_state_to_save(lua_State *L, int state, int options, int weights, int per_rank)
{
    const char **names = item_names(L, state);
    int top = lua_gettop(L);
    ckpt_state *contents = lk_scratch_state(L);
    declare_weights(L, contents, state, weights);
    add_metrics(L, contents, options);
    add_metadata(L, contents, options);
    add_files(L, contents, options);
    for (const char **name = names; *name; name++) {
        const char *where = lk_push_item(L, state, *name);
        lk_push_item_value(L, top + 2, where);
        ckpt_dict *dict = lk_flatten(L, top + 3, where, true);
        const uint32_t flags = lk_item_flags(L, weights, per_rank, *name);
        lk_check(L, ckpt_state_add(contents, *name, dict, flags, lk_error(L)));
        lua_settop(L, top);
    }
    return contents;
}

const char **lk_weight_names(lua_State *L, int state, int weights)
{
    const char **names = item_names(L, state), **end = names;
    for (const char **name = names; *name; name++)
        if (role(L, weights, *name) != CKPT_ITEM_TRAINING)
            *end++ = *name;
    *end = NULL;
    return names;
}

/* A record maps the name of each item to a list of these. */
enum { ITEM = 1, DICT, IS_OBJECT };

/* Pushes the entry for the item `name`, and gives the dict to load it into and how. */
static ckpt_dict *push_entry(lua_State *L, int state, const char *name, uint32_t *flags)
{
    lua_newtable(L);
    int entry = lua_gettop(L);
    const char *where = lk_push_item(L, state, name);
    bool object = lk_is_object(L, entry + 2, where);
    ckpt_dict *dict;
    if (object) {
        ckpt_dict **held = lk_handle_new(L, &lk_dict_class);
        dict = *held = ckpt_dict_new();
    } else {
        dict = lk_targets(L, entry + 2, where);
    }
    lua_rawseti(L, entry, DICT);
    lua_rawseti(L, entry, ITEM);
    lua_pushboolean(L, object);
    lua_rawseti(L, entry, IS_OBJECT);
    lua_settop(L, entry);
    *flags = ckpt_dict_count(dict) > 0 ? CKPT_ITEM_GROW : CKPT_ITEM_ALLOCATE;
    return dict;
}

ckpt_state *lk_state_to_resume(lua_State *L, int state, int options, int per_rank)
{
    const char **names = item_names(L, state);
    ckpt_state *targets = lk_scratch_state(L);
    lua_newtable(L);
    int record = lua_gettop(L), optional = record + 1;
    if (!lk_option_names(L, options, "optional"))
        lua_newtable(L);
    for (const char **name = lk_sorted_keys(L, optional, "optional"); *name; name++)
        if (!lk_has_name(L, state, *name))
            lk_fail(L, CKPT_INVALID, "optional names \"%s\", which the state lacks", *name);
    for (const char **name = names; *name; name++) {
        uint32_t flags;
        lk_push_text(L, *name);
        ckpt_dict *dict = push_entry(L, state, *name, &flags);
        lua_rawset(L, record);
        if (lk_has_name(L, optional, *name))
            flags |= CKPT_ITEM_OPTIONAL;
        flags |= scope(L, per_rank, *name);
        lk_check(L, ckpt_state_add(targets, *name, dict, flags, lk_error(L)));
    }
    lua_settop(L, record);
    return targets;
}

/* Completes the item `name`, if it is of the kind that `objects` says. */
static void finish(lua_State *L, int record, const char *name, bool objects)
{
    lk_push_named(L, record, name);
    int entry = lua_gettop(L);
    for (int part = ITEM; part <= IS_OBJECT; part++)
        lua_rawgeti(L, entry, part);
    bool object = lua_toboolean(L, entry + IS_OBJECT);
    const char *where = push_where(L, name);
    if (object && objects) {
        lk_unflatten(L, entry + DICT);
        lk_load_object(L, entry + ITEM, lua_gettop(L), where);
    } else if (!object && !objects) {
        lk_update(L, entry + ITEM, entry + DICT, where);
    }
    lua_settop(L, entry - 1);
}

void lk_state_resumed(lua_State *L, int record, const ckpt_state *targets)
{
    const char **names = lk_sorted_keys(L, record, "a state");
    /* Objects go first, since one may still refuse its state. */
    for (int objects = 1; objects >= 0; objects--)
        for (const char **name = names; *name; name++)
            if (ckpt_state_was_loaded(targets, *name))
                finish(L, record, *name, objects);
}
