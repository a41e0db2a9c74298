/* Option tables. `index` is that of an argument, or another positive one, and may hold nothing. */
#pragma once

#include "call.h"

/* Raises unless there is nothing at `index`, or a table whose keys are all among the NULL-ended
 * `keys`. Call it before the others. */
void lk_options_check(lua_State *L, int index, const char *const *keys);

/* Pushes the option and gives true, if it is set. Raises unless it is of `type` (LUA_TNONE: any).
 */
bool lk_option(lua_State *L, int index, const char *key, int type);

bool lk_option_boolean(lua_State *L, int index, const char *key, bool otherwise);
int64_t lk_option_integer(lua_State *L, int index, const char *key, int64_t otherwise);
double lk_option_number(lua_State *L, int index, const char *key, double otherwise);

/* Text that is valid until the call ends, or NULL. */
const char *lk_option_text(lua_State *L, int index, const char *key);
const char *lk_option_path(lua_State *L, int index, const char *key);

/* The position of the option among the NULL-ended `words`, counted from 1; 0 if it is not set. */
int lk_option_choice(lua_State *L, int index, const char *key, const char *const *words);

/* Each is 0 if it is not set. */
uint64_t lk_option_size(lua_State *L, int index, const char *key);
ckpt_dtype lk_option_dtype(lua_State *L, int index, const char *key);

/*
 * Reads `durable`, `verify`, `dedupe`, `compress`, `single_writer`, `max_shard_size` and
 * `progress`. The callbacks serve whichever call is in progress, so a handle may keep the result;
 * `progress` applies to this call alone, also when that goes through a handle that was opened
 * earlier.
 */
ckpt_options lk_io_options(lua_State *L, int index);
