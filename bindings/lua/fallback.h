/* What a resume starts from when the run has no checkpoint. */
#pragma once

#include "rules.h"

#define LK_FALLBACK_KEYS "fallback", "item", LK_RULE_KEYS

/* Raises for rules without a `fallback`, since they do not apply to the run's own checkpoints. */
void lk_check_fallback(lua_State *L, int options);

/*
 * Restores the model of the table at `state` from the first `fallback` of `options` that exists,
 * and sets `path` and `report` in the table on top of the stack. `weights` is as for
 * lk_state_to_save.
 */
void lk_fall_back(lua_State *L, int state, int options, int weights);
