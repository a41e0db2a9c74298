/* The tensor userdata: one tensor of a ckpt_dict, whose handle it keeps alive. */
#pragma once

#include "handle.h"

/* The name in a layout, which only messages show. */
#define LK_UNNAMED "new"

#define LK_TENSOR_CLASS "ckpt.tensor"

struct lk_tensor {
    const ckpt_tensor *view;       /* its strides are in bytes, and NULL if it is row-major */
    char origin[CKPT_ORIGIN_SIZE]; /* what kind of array it was saved from, or "" */
    bool scalar;                   /* it was saved as a typed number */
    bool frozen;                   /* it is saved with CKPT_TENSOR_FROZEN */
};

/* Handles of a ckpt_dict. Lua code never sees one. */
extern const struct lk_class lk_dict_class;

/* The tensor at `index`, whose memory lasts until the call ends; NULL for any other value. */
struct lk_tensor *lk_tensor_test(lua_State *L, int index);

/* Pushes `view`, which was loaded into the dict handle at `dict`. That dict must not change again.
 * Where two names share their bytes, the later gets a copy. */
struct lk_tensor *lk_tensor_loaded(lua_State *L, int dict, const ckpt_tensor *view);

/* Pushes a tensor of zeros, whose `view` can be read into. */
struct lk_tensor *lk_tensor_new(lua_State *L, ckpt_dtype dtype, uint32_t rank,
                                const uint64_t *shape);

/* Pushes a tensor as `layout` describes it, which keeps the value at `owner` (0: none) alive. */
struct lk_tensor *lk_tensor_from(lua_State *L, const ckpt_tensor *layout, int owner);

/* A row-major layout without data, from the arguments `dtype, shape` at `index`. */
ckpt_tensor lk_check_layout(lua_State *L, int index);

/* Pushes the dimensions of `view` as a sequence. */
void lk_push_shape(lua_State *L, const ckpt_tensor *view);

/* ckpt.tensor(dtype, shape, data) and ckpt.wrap(pointer, dtype, shape, options) */
int lk_tensor(lua_State *L);
int lk_wrap(lua_State *L);

/* ckpt.block(tensor, whole_shape, start, options) */
int lk_block(lua_State *L);
