/* Log lines and progress, from libckpt to Lua functions. */
#pragma once

#include "call.h"

/* A ckpt_log_fn and a ckpt_progress_fn, for the call in progress. They need no context. */
void lk_on_log(void *context, int32_t level, const char *message);
int32_t lk_on_progress(void *context, uint64_t done, uint64_t total);

/* ckpt.set_logger(function(level, message) or nil) */
int lk_set_logger(lua_State *L);
