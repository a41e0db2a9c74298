/* Option tables. */
#include "options.h"

#include <string.h>

#include "callbacks.h"
#include "integer.h"
#include "text.h"

static int position_of(const char *word, const char *const *words)
{
    for (int i = 0; word && words[i]; i++) {
        if (strcmp(word, words[i]) == 0)
            return i + 1;
    }
    return 0;
}

static const char *push_joined(lua_State *L, const char *const *words)
{
    luaL_Buffer joined;
    luaL_buffinit(L, &joined);
    for (int i = 0; words[i]; i++) {
        luaL_addstring(&joined, i ? ", " : "");
        luaL_addstring(&joined, words[i]);
    }
    luaL_pushresult(&joined);
    return lua_tostring(L, -1);
}

void lk_options_check(lua_State *L, int index, const char *const *keys)
{
    if (lua_isnoneornil(L, index))
        return;
    luaL_checktype(L, index, LUA_TTABLE);
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
        const char *key = lk_to_text(L, -2);
        if (!key)
            lk_fail(L, CKPT_INVALID, "options need names; use any of: %s", push_joined(L, keys));
        if (!position_of(key, keys))
            lk_fail(L, CKPT_INVALID, "unknown option \"%s\"; use any of: %s", key,
                    push_joined(L, keys));
    }
}

bool lk_option(lua_State *L, int index, const char *key, int type)
{
    if (!lua_istable(L, index))
        return false;
    lua_getfield(L, index, key);
    if (lua_isnil(L, -1)) {
        lua_pop(L, 1);
        return false;
    }
    if (type != LUA_TNONE && lua_type(L, -1) != type)
        lk_fail(L, CKPT_INVALID, "option \"%s\" must be a %s, not a %s", key, lua_typename(L, type),
                luaL_typename(L, -1));
    return true;
}

bool lk_option_boolean(lua_State *L, int index, const char *key, bool otherwise)
{
    if (!lk_option(L, index, key, LUA_TBOOLEAN))
        return otherwise;
    bool value = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return value;
}

int64_t lk_option_integer(lua_State *L, int index, const char *key, int64_t otherwise)
{
    if (!lk_option(L, index, key, LUA_TNONE))
        return otherwise;
    int64_t value = 0;
    if (!lk_to_int64(L, -1, &value))
        lk_fail(L, CKPT_INVALID, "option \"%s\" must be an integer", key);
    lua_pop(L, 1);
    return value;
}

double lk_option_number(lua_State *L, int index, const char *key, double otherwise)
{
    if (!lk_option(L, index, key, LUA_TNUMBER))
        return otherwise;
    double value = lua_tonumber(L, -1);
    lua_pop(L, 1);
    return value;
}

const char *lk_option_path(lua_State *L, int index, const char *key)
{
    if (!lk_option(L, index, key, LUA_TSTRING))
        return NULL;
    const char *path = lk_check_path(L, -1);
    lua_pop(L, 1);
    return path;
}

const char *lk_option_text(lua_State *L, int index, const char *key)
{
    if (!lk_option(L, index, key, LUA_TSTRING))
        return NULL;
    const char *text = lk_to_text(L, -1);
    if (!text)
        lk_fail(L, CKPT_INVALID, "option \"%s\" is not UTF-8", key);
    lua_pop(L, 1);
    return text;
}

int lk_option_choice(lua_State *L, int index, const char *key, const char *const *words)
{
    const char *word = lk_option_text(L, index, key);
    int position = position_of(word, words);
    if (word && !position)
        lk_fail(L, CKPT_INVALID, "option \"%s\" cannot be \"%s\"; use one of: %s", key, word,
                push_joined(L, words));
    return position;
}

/* A number of bytes, or a string such as "2GB"; 0 if it is not set. */
uint64_t lk_option_size(lua_State *L, int index, const char *key)
{
    if (!lk_option(L, index, key, LUA_TNONE))
        return 0;
    uint64_t bytes = 0;
    const char *text = lk_to_text(L, -1);
    if (text)
        lk_check(L, ckpt_size_parse(text, &bytes, lk_error(L)));
    if ((!text && !lk_to_uint64(L, -1, &bytes)) || bytes == 0)
        lk_fail(L, CKPT_INVALID, "option \"%s\" must be more than 0 bytes, such as \"2GB\"", key);
    lua_pop(L, 1);
    return bytes;
}

ckpt_dtype lk_option_dtype(lua_State *L, int index, const char *key)
{
    ckpt_dtype dtype = 0;
    const char *text = lk_option_text(L, index, key);
    if (text)
        lk_check(L, ckpt_dtype_parse(text, &dtype, lk_error(L)));
    return dtype;
}

ckpt_options lk_io_options(lua_State *L, int index)
{
    ckpt_options options = {.size = sizeof options, .log = lk_on_log, .progress = lk_on_progress};
    options.flags |= lk_option_boolean(L, index, "durable", true) ? 0 : CKPT_NO_SYNC;
    options.flags |= lk_option_boolean(L, index, "verify", true) ? 0 : CKPT_NO_VERIFY;
    options.flags |= lk_option_boolean(L, index, "dedupe", false) ? CKPT_DEDUPE : 0;
    options.flags |= lk_option_boolean(L, index, "compress", false) ? CKPT_COMPRESS : 0;
    options.flags |= lk_option_boolean(L, index, "single_writer", false) ? CKPT_SINGLE_WRITER : 0;
    options.max_shard_size = lk_option_size(L, index, "max_shard_size");
    if (lk_option(L, index, "progress", LUA_TFUNCTION))
        lk_set_progress(L);
    return options;
}
