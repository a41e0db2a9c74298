/* Strings, between Lua and libckpt, which spells U+0000 as C0 80. */
#pragma once

#include "call.h"

/* The string at `index` in libckpt's spelling, valid until the call ends. NULL if it is not a
 * string, or has a byte C0, which no UTF-8 has. libckpt checks the rest. */
const char *lk_to_text(lua_State *L, int index);

/* The same for an argument. Raises instead of giving NULL. */
const char *lk_check_text(lua_State *L, int index);

/* A string of any bytes but NUL, valid until the call ends. */
const char *lk_check_path(lua_State *L, int index);

/* Pushes a name or other text from libckpt, or nil for NULL. */
void lk_push_text(lua_State *L, const char *text);

/* A number of at most `digits` digits as "%g" prints it, but with a dot in every locale. */
struct lk_figure {
    char text[40];
};

struct lk_figure lk_figure(double number, int digits);
