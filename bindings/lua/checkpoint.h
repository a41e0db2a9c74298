/* One checkpoint: its facts, its contents, its scores and its export. */
#pragma once

#include "handle.h"

/* Handles of a ckpt_checkpoint, and of the ckpt_plan that owns many. Lua code never sees one. */
extern const struct lk_class lk_found_class, lk_plan_class;

/* Pushes `checkpoint`, which belongs to the handle of this `class` at `owner`. */
void lk_push_listed(lua_State *L, const ckpt_checkpoint *checkpoint, int owner,
                    const struct lk_class *class);

/* Pushes a list of the verdicts of `plan`, which belongs to such a handle. */
void lk_push_verdicts(lua_State *L, const ckpt_plan *plan, int owner, const struct lk_class *class);

/* Replaces the lk_found_class handle on top of the stack with its Checkpoint. */
void lk_wrap_found(lua_State *L, bool resumed);

/* Pushes the Checkpoint of `step`, unless it fails. */
ckpt_status lk_find(lua_State *L, ckpt_run *run, int64_t step);

/* Pushes the result of a save that succeeded, and gives 1. `run` is NULL if it has been closed. */
int lk_push_saved(lua_State *L, ckpt_run *run, int64_t step);

const ckpt_checkpoint *lk_checkpoint_check(lua_State *L, int index);

/* Whether there is a path or a Checkpoint at `source`. The second raises if not. */
bool lk_is_source(lua_State *L, int source);
void lk_check_source(lua_State *L, int source);

/* Opens that source, or the `item` of it that `options` name or else `otherwise`, until the call
 * ends. */
const ckpt_reader *lk_open_source(lua_State *L, int source, int options, const char *otherwise);

/* ckpt.Checkpoint(path), and the methods that a run passes on. */
int lk_checkpoint(lua_State *L);
int lk_checkpoint_score(lua_State *L);
int lk_checkpoint_pin(lua_State *L);
int lk_checkpoint_unpin(lua_State *L);
