/* Userdata that keep Lua values by name, in the table that is their user value. */
#pragma once

#include "handle.h"

/* Pushes `size` bytes of a class that is not one of handles, without any fields. */
void *lk_object_new(lua_State *L, const struct lk_class *class, size_t size);

void lk_push_field(lua_State *L, int object, const char *key);

/* Pops the value. */
void lk_set_field(lua_State *L, int object, const char *key);

/* An __index that gives the fields of a `class`, but not those whose names start with "_". */
int lk_index_fields(lua_State *L, const struct lk_class *class);
