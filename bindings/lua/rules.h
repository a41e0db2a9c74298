/* The rules of a restore, from an option table. */
#pragma once

#include "call.h"

/* The option keys that lk_rules reads: those about names, and all of them. */
#define LK_NAME_KEYS "skip", "only", "rename", "rules"
#define LK_RULE_KEYS LK_NAME_KEYS, "resize", "remap", "shrink", "cast", "strict"

/* Those of the file `rules`, if any, with the other options added. They last until the call ends.
 */
ckpt_restore_rules lk_rules(lua_State *L, int index);
