/*
 * One call from Lua into the module. It runs protected, so a function may raise or fail at any
 * depth, and what it held is let go however it ends:
 *
 *     ckpt_reader **reader = lk_scratch(L, release_reader);
 *     lk_check(L, ckpt_reader_open(path, &options, reader, lk_error(L)));
 */
#pragma once

#include "compat.h"

/* Pushes `function` in the form that runs as a call. All else here needs a call in progress. */
void lk_push_function(lua_State *L, lua_CFunction function);

/* Sets each of `functions`, in that form, in the table on top of the stack. */
void lk_set_functions(lua_State *L, const luaL_Reg *functions);

/* The error to pass to libckpt. */
ckpt_error *lk_error(lua_State *L);

/* Unless `status` is CKPT_OK, ends the call: CKPT_INVALID raises, and any other makes it return
 * `nil, message, code`. */
void lk_check(lua_State *L, ckpt_status status);

/* Ends the call in the same way, with a message as for lua_pushfstring. */
_Noreturn void lk_fail(lua_State *L, ckpt_status status, const char *format, ...);

/* Keeps the value at `index` alive until the call ends. */
void lk_hold(lua_State *L, int index);

/* A userdata that owns something of C's. It is released once it is closed and has no users. */
struct lk_resource {
    void *pointer;
    void (*release)(void *);
    size_t users;
    bool closed;
};

/* Holds the resource at `index`, and counts this call among its users. */
void lk_use(lua_State *L, int index);

/* Pushes the list of what this call holds. A light userdata in it is a resource that it uses. */
void lk_push_held(lua_State *L);

/* These need no call in progress, and never raise. The second takes away one user. */
void lk_resource_close(struct lk_resource *resource);
void lk_resource_leave(struct lk_resource *resource);

/* Whether this thread is in a call. A finalizer is not, nor is any thread of libckpt's. */
bool lk_in_call(void);

/*
 * Runs `function` from a callback of libckpt, with `data` as its one light userdata argument. If
 * it raises, later callbacks are skipped, and the call raises that error once it has ended. Returns
 * false if it raised or was skipped.
 */
bool lk_protect(lua_CFunction function, void *data);

/* The same, but it is never skipped: other processes wait for it. The first error is kept. */
bool lk_protect_anyway(lua_CFunction function, void *data);

/* Pops the group that this call talks to, or nil. */
void lk_set_current_group(lua_State *L);

/* Pushes that group, or false. */
void lk_push_current_group(lua_State *L);

/* Pops the function that is called with the progress of this call. */
void lk_set_progress(lua_State *L);

/* Pushes that function, or false. */
void lk_push_progress(lua_State *L);

/* Pushes a new list, which callbacks can reach although they have a stack of their own. */
void lk_push_results(lua_State *L);

/* Pops a value onto the end of that list. */
void lk_add_result(lua_State *L);
