/* An open file, whose tensors are read when they are asked for. */
#pragma once

#include "call.h"

/* A place for a reader that lasts until the call ends. */
ckpt_reader **lk_scratch_reader(lua_State *L);

/* Pushes the value that `reader` holds. */
void lk_push_loaded(lua_State *L, const ckpt_reader *reader);

/* Pushes the names of the tensors in `dict`, in its order. */
void lk_push_names(lua_State *L, const ckpt_dict *dict);

/* ckpt.safe_open(path, options) */
int lk_safe_open(lua_State *L);
