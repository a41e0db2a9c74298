/* Lua values, flat or nested, to and from the dicts of C. Errors call the value `where`. */
#pragma once

#include "tensor.h"

/* The field of a dict handle's user value that maps names to the live tensors that it fills. */
#define LK_TARGETS "targets"

void lk_release_tree(void *tree);

/* A dict to save the value at `index` from. It borrows the tensors, and lasts until the call ends.
 * Without `origin`, a flat dict does not record which framework its tensors came from. */
ckpt_dict *lk_flatten(lua_State *L, int index, const char *where, bool origin);

/* Pushes the value in the loaded lk_dict_class handle at `dict`, whose tensors share its bytes. */
void lk_unflatten(lua_State *L, int dict);

/*
 * Pushes an lk_dict_class handle whose dict fills the tensors in the value at `index`, and gives
 * that dict. Resume it with CKPT_ITEM_GROW, or with CKPT_ITEM_ALLOCATE if it is empty.
 */
ckpt_dict *lk_targets(lua_State *L, int index, const char *where);

/*
 * Once those targets, at `dict`, have been resumed: updates the table at `index` and those inside
 * it in place. Dicts gain keys and keep the others; sequences become what was saved.
 */
void lk_update(lua_State *L, int index, int dict, const char *where);
