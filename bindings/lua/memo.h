/*
 * What a tree says and a Lua table cannot: ckpt.none, and a memo that a weak table keeps beside
 * each loaded or marked table.
 */
#pragma once

#include "call.h"

/* The fields of a memo. */
enum lk_memo_field {
    LK_MEMO_KIND = 1,  /* the table's ckpt_node_kind */
    LK_MEMO_ORDER = 2, /* a table from each key of a dict to its place */
    LK_MEMO_HINTS = 3  /* a table from keys to the kinds of values that would pass for others */
};

/* Pushes a field of the memo of the table at `table`, or nil. */
void lk_memo_push(lua_State *L, int table, enum lk_memo_field field);

/* Pops a value into that field. */
void lk_memo_pop(lua_State *L, int table, enum lk_memo_field field);

/* The number that the table at `field` has for the key at `key`; 0 if either is missing. */
int lk_memo_lookup(lua_State *L, int field, int key);

/* How the table is stored: as a list if its keys are 1 to n, unless its memo says otherwise. */
int32_t lk_table_kind(lua_State *L, int table, size_t *count);

/* The kind that the number at `index` is stored as without a hint. */
int32_t lk_number_kind(lua_State *L, int index);

void lk_push_none(lua_State *L);
bool lk_is_none(lua_State *L, int index);

/* ckpt.mark(table, "dict" or "list" or "tuple") */
int lk_mark(lua_State *L);
