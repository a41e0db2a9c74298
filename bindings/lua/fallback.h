/* What a resume starts from when the run has no checkpoint. */
#pragma once

#include "rules.h"

#define LK_FALLBACK_KEYS "fallback", "item", LK_RULE_KEYS

struct lk_fallback {
    int state, options;   /* the stack indices of the arguments of the resume */
    int sources;          /* that of a list of them; 0 if there is no fallback */
    const char **weights; /* the items to fill, the model first */
    ckpt_restore_rules rules;
};

/* Checks the options without touching a source, so that every start finds a mistake. It may push a
 * value, which must stay. `weights` is as for lk_state_to_save. */
struct lk_fallback lk_check_fallback(lua_State *L, int state, int options, int weights);

/* Fills the weights from the first source that exists, and sets `path` and `report` in the table on
 * top of the stack. */
void lk_fall_back(lua_State *L, const struct lk_fallback *fallback);
