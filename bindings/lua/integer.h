/*
 * Exact integers. One is a Lua number if that holds it exactly, else on LuaJIT an int64_t or
 * uint64_t cdata, else a ckpt.integer. A float below 2^53 without a fraction is accepted as one.
 */
#pragma once

#include "call.h"

/* These give false unless the value at `index` is an exact integer in range. */
bool lk_to_int64(lua_State *L, int index, int64_t *value);
bool lk_to_uint64(lua_State *L, int index, uint64_t *value);

int64_t lk_check_int64(lua_State *L, int index);

/* Pushes the decimal form of the exact integer at `index`, or pushes nothing and gives NULL. */
const char *lk_to_digits(lua_State *L, int index);

void lk_push_int64(lua_State *L, int64_t value);
void lk_push_uint64(lua_State *L, uint64_t value);
void lk_push_digits(lua_State *L, const char *digits);

/* Pushes `value` as a string, and gives that. */
const char *lk_push_decimal(lua_State *L, uint64_t value);

/* ckpt.integer(digits) */
int lk_integer(lua_State *L);
