/* Strings, between Lua and libckpt, which spells U+0000 as C0 80. */
#include "text.h"

#include <stdio.h>
#include <string.h>

static const char spelt_nul[] = "\xc0\x80";

static void push_spelt(lua_State *L, const char *text, size_t length)
{
    luaL_Buffer spelt;
    luaL_buffinit(L, &spelt);
    for (size_t i = 0; i < length; i++) {
        if (text[i])
            luaL_addchar(&spelt, text[i]);
        else
            luaL_addstring(&spelt, spelt_nul);
    }
    luaL_pushresult(&spelt);
}

const char *lk_to_text(lua_State *L, int index)
{
    if (lua_type(L, index) != LUA_TSTRING)
        return NULL;
    size_t length = 0;
    const char *text = lua_tolstring(L, index, &length);
    if (memchr(text, spelt_nul[0], length))
        return NULL;
    if (strlen(text) == length)
        lua_pushvalue(L, index);
    else
        push_spelt(L, text, length);
    text = lua_tostring(L, -1);
    lk_hold(L, -1);
    lua_pop(L, 1);
    return text;
}

const char *lk_check_text(lua_State *L, int index)
{
    luaL_checktype(L, index, LUA_TSTRING);
    const char *text = lk_to_text(L, index);
    luaL_argcheck(L, text, index, "the string is not UTF-8");
    return text;
}

const char *lk_check_path(lua_State *L, int index)
{
    luaL_checktype(L, index, LUA_TSTRING);
    size_t length = 0;
    const char *path = lua_tolstring(L, index, &length);
    luaL_argcheck(L, strlen(path) == length, index, "a path cannot hold a zero byte");
    lk_hold(L, index);
    return path;
}

void lk_push_text(lua_State *L, const char *text)
{
    if (!text || !strstr(text, spelt_nul)) {
        lua_pushstring(L, text);
        return;
    }
    luaL_Buffer plain;
    luaL_buffinit(L, &plain);
    for (const char *nul = NULL; (nul = strstr(text, spelt_nul)); text = nul + strlen(spelt_nul)) {
        luaL_addlstring(&plain, text, (size_t)(nul - text));
        luaL_addchar(&plain, '\0');
    }
    luaL_addstring(&plain, text);
    luaL_pushresult(&plain);
}

struct lk_figure lk_figure(double number, int digits)
{
    struct lk_figure figure;
    snprintf(figure.text, sizeof figure.text, "%.*g", digits, number);
    char *point = figure.text + strspn(figure.text, "0123456789+-aefin");
    if (*point) {
        const char *fraction = point + strcspn(point, "0123456789");
        *point = '.';
        memmove(point + 1, fraction, strlen(fraction) + 1);
    }
    return figure;
}
