/* The items and files of a state: what is saved of each, and how a resume puts it back. */
#pragma once

#include "call.h"

/*
 * Calls a function of the user's, as lua_call does, and leaves its first result. If it reports a
 * failure as Lua functions do, by false or by nil and a message, the call ends with `status`.
 */
void lk_call_user(lua_State *L, int arguments, ckpt_status status, const char *where);

/* Pushes what errors call the item `name` of the table at `state`, and the item. Gives the first.
 */
const char *lk_push_item(lua_State *L, int state, const char *name);

/* Whether the item at `index` has a state_dict(). Raises if it has none, and is no table. */
bool lk_is_object(lua_State *L, int index, const char *where);

/* Pushes the item at `index`, or if that is an object, what its state_dict() gives. Says which. */
bool lk_push_item_value(lua_State *L, int index, const char *where);

/* Gives the value at `value` to load_state_dict() of the object at `object`. */
void lk_load_object(lua_State *L, int object, int value, const char *where);

/* An empty state that lasts until the call ends. */
ckpt_state *lk_scratch_state(lua_State *L);

/*
 * What to save of the table at `state`, with the `metrics`, `metadata` and `files` of `options`. It
 * lasts until the call ends. At `weights` is the set of items that are weights, or nil for the
 * default, and at `per_rank` the set of those that each rank has its own of.
 */
ckpt_state *lk_state_to_save(lua_State *L, int state, int options, int weights, int per_rank);

/* The role and the scope of the item `name`, as flags. */
uint32_t lk_item_flags(lua_State *L, int weights, int per_rank, const char *name);

/* The NULL-ended names of the items that are not training state. */
const char **lk_weight_names(lua_State *L, int state, int weights);

/*
 * What a resume loads for the table at `state`, given the `optional` of `options`. It touches
 * nothing, and pushes a record for lk_state_resumed.
 */
ckpt_state *lk_state_to_resume(lua_State *L, int state, int options, int per_rank);

/* Hands the items that a resume has loaded into `targets` to their owners. */
void lk_state_resumed(lua_State *L, int record, const ckpt_state *targets);
