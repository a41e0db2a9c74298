/* Names come from files, and must not send control characters to a terminal. */
#include "escape.h"

#include <stdbool.h>
#include <stdio.h>

void lk_push_escaped(lua_State *L, const char *text)
{
    luaL_Buffer out;
    luaL_buffinit(L, &out);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool two_bytes = at[0] == 0xC2 && at[1] >= 0x80 && at[1] <= 0x9F;
        at += two_bytes;
        char spelt[sizeof "\\x00"] = {(char)*at};
        if (two_bytes || *at < 0x20 || *at == 0x7F)
            snprintf(spelt, sizeof spelt, "\\x%02x", *at);
        luaL_addstring(&out, spelt);
    }
    luaL_pushresult(&out);
}

void lk_escape(lua_State *L)
{
    lk_push_escaped(L, lua_tostring(L, -1));
    lua_replace(L, -2);
}
