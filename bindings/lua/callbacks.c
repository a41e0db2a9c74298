/* Log lines and progress, from libckpt to Lua functions. */
#include "callbacks.h"

#include "integer.h"
#include "text.h"

static const char logger_key[] = "ckpt.logger";

struct line {
    int32_t level;
    const char *message;
};

struct progress {
    uint64_t done, total;
    bool cancelled;
};

static int call_logger(lua_State *L)
{
    const struct line *line = lua_touserdata(L, 1);
    lua_getfield(L, LUA_REGISTRYINDEX, logger_key);
    if (lua_isnil(L, -1)) {
        ckpt_log_stderr(NULL, line->level, line->message);
        return 0;
    }
    lua_pushstring(L, line->level >= CKPT_LOG_WARNING ? "warning" : "info");
    lk_push_text(L, line->message);
    lua_call(L, 2, 0);
    return 0;
}

void lk_on_log(void *context, int32_t level, const char *message)
{
    (void)context;
    struct line line = {level, message};
    if (!lk_protect(call_logger, &line))
        ckpt_log_stderr(NULL, level, message);
}

static int call_progress(lua_State *L)
{
    struct progress *progress = lua_touserdata(L, 1);
    lk_push_progress(L);
    if (!lua_isfunction(L, -1))
        return 0;
    lk_push_uint64(L, progress->done);
    lk_push_uint64(L, progress->total);
    lua_call(L, 2, 1);
    progress->cancelled = lua_isboolean(L, -1) && !lua_toboolean(L, -1);
    return 0;
}

int32_t lk_on_progress(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    /* Nobody is there to ask, and a run that is being collected must finish its uploads. */
    if (!lk_in_call())
        return 0;
    struct progress progress = {.done = done, .total = total};
    return !lk_protect(call_progress, &progress) || progress.cancelled;
}

int lk_set_logger(lua_State *L)
{
    lua_settop(L, 1);
    if (!lua_isnil(L, 1))
        luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_setfield(L, LUA_REGISTRYINDEX, logger_key);
    return 0;
}
