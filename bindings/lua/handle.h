/* Userdata that own C resources. One that a call is using is not released before that call ends. */
#pragma once

#include "call.h"

struct lk_class {
    const char *name;            /* such as "ckpt.Run" */
    void (*release)(void *);     /* gets the pointer, unless that is NULL */
    const luaL_Reg *methods;     /* optional; each class also has close(), __gc and __close */
    const luaL_Reg *metamethods; /* optional; an __index here is asked for what is no method */
};

/* Pushes the registry's value at `key`, which `make` pushes the first time. */
void lk_push_singleton(lua_State *L, const char *key, void (*make)(lua_State *));

/* Pushes a new table whose keys are weak. */
void lk_push_weak_set(lua_State *L);

/* Whether this may be a finalizer, perhaps of lua_close, which would not finalize a new object. */
bool lk_may_be_finalizing(lua_State *L);

/* Pushes the metatable of `class`, which is made on first use. Without `release`, the class is
 * not one of handles, and gets only the functions that it lists. */
void lk_push_metatable(lua_State *L, const struct lk_class *class);

/* Pushes a handle with an empty table as its user value. Returns the address of its pointer, which
 * is NULL, for libckpt to fill. */
void *lk_handle_new(lua_State *L, const struct lk_class *class);

/* The pointer of the handle at `index`, valid until the call ends. Raises if it is closed. */
void *lk_handle_check(lua_State *L, int index, const struct lk_class *class);

/* The same for a value that is known to be a handle, but NULL if it is closed. */
void *lk_handle_if_open(lua_State *L, int index);

/* The address of a NULL pointer that is released when the call ends, the last made first. */
void *lk_scratch(lua_State *L, void (*release)(void *));

/* Zeroed memory that lasts until the call ends. */
void *lk_scratch_array(lua_State *L, size_t count, size_t size);
