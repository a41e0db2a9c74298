/* Names come from files, and must not send control characters to a terminal. */
#pragma once

#include "compat.h"

/* Pushes `text` with each control character spelt like \x1b. */
void lk_push_escaped(lua_State *L, const char *text);

/* The same for the string on top of the stack, which it replaces. */
void lk_escape(lua_State *L);
