/**
 * @file libckpt_lua.h
 * @brief For a C host that embeds Lua 5.3, Lua 5.4 or LuaJIT and links the `ckpt` module in.
 */
#ifndef LIBCKPT_LUA_H
#define LIBCKPT_LUA_H

#include <libckpt.h>

#ifdef __cplusplus
extern "C" {
#endif

#include <lua.h>

/** Pushes the module. Put it in `package.preload.ckpt`, and scripts can `require "ckpt"`. */
CKPT_API int luaopen_ckpt(lua_State *L);

/**
 * Pushes a Lua tensor that borrows the host's memory at ckpt_tensor::data, which must outlive it.
 * The name is ignored, and the shape and strides are copied. It raises a Lua error on failure.
 * A save with `copy = false` reads that memory later, unless it is ::CKPT_TENSOR_VOLATILE.
 */
CKPT_API void ckpt_lua_push_tensor(lua_State *L, const ckpt_tensor *tensor);

/**
 * The tensor at @p index of the stack, or NULL for any other value. It and its ckpt_tensor::data
 * stay where they are for as long as the Lua value is reachable. Mind its ckpt_tensor::strides and
 * ::CKPT_TENSOR_READ_ONLY, and do not write while a save with `copy = false` has yet to capture it.
 */
CKPT_API const ckpt_tensor *ckpt_lua_to_tensor(lua_State *L, int index);

#ifdef __cplusplus
}
#endif

#endif
