/* The keys of a table that is stored as a dict, and the paths that they make. */
#pragma once

#include "call.h"

/* Where a value is in a state. The root has no parent, and its name as `key`. */
struct lk_place {
    const struct lk_place *parent;
    const char *key;   /* text or digits; NULL in a sequence */
    int32_t key_kind;  /* CKPT_NODE_TEXT or CKPT_NODE_INTEGER */
    int index;         /* in a sequence; or of the key in the table that lk_keys pushes */
    int order;         /* in the dict that was loaded; 0 for a key that is new */
    const void *table; /* the value, if it is a table that has been entered */
};

/* Ends the call as lk_fail does, with the path of `place` before the `reason`. */
_Noreturn void lk_fail_at(lua_State *L, const struct lk_place *place, ckpt_status status,
                          const char *reason);

/*
 * Pushes a sequence of the `count` keys of the table at `table`, and gives their places under
 * `parent` in the order that they are stored: as they were loaded, then integers, then text.
 */
struct lk_place *lk_keys(lua_State *L, int table, size_t count, const struct lk_place *parent);
