/* The fallbacks of a resume, from its options. */
#pragma once

#include "rules.h"

#define LK_FALLBACK_KEYS "fallback", "item", LK_RULE_KEYS

struct lk_fallback {
    int state;                 /* the stack index of the state */
    const char **weights;      /* the names of its items that are not training state */
    uint32_t *flags;           /* for each of those */
    int sources;               /* the stack index of the list of sources */
    const ckpt_fallback *list; /* NULL if there is no fallback */
    int bad_entry;             /* where that list holds no source, as in {a, flag and b}; or 0 */
};

/* Checks the options without touching a source, so that every start finds a mistake. It may push
 * values, which must stay. `weights` and `per_rank` are as for lk_state_to_save. */
struct lk_fallback lk_check_fallback(lua_State *L, int state, int options, int weights,
                                     int per_rank);

/* Has C fill the weights, and sets `path` and `report` in the table on top of the stack if it has.
 */
void lk_fall_back(lua_State *L, ckpt_run *run, const struct lk_fallback *fallback);
