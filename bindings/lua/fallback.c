/* What a resume starts from when the run has no checkpoint. */
#include "fallback.h"

#include <unistd.h>

#include "arguments.h"
#include "callbacks.h"
#include "checkpoint.h"
#include "options.h"
#include "reader.h"
#include "restore.h"
#include "state.h"
#include "text.h"

void lk_check_fallback(lua_State *L, int options)
{
    if (!lua_istable(L, options) || lk_has_name(L, options, "fallback"))
        return;
    for (const char **key = (const char *[]){LK_FALLBACK_KEYS, NULL}; *key; key++)
        if (lk_has_name(L, options, *key))
            lk_fail(L, CKPT_INVALID, "option \"%s\" applies only to a fallback; give one", *key);
}

static const char *source_path(lua_State *L, int source)
{
    if (lua_isuserdata(L, source))
        return ckpt_checkpoint_describe(lk_checkpoint_check(L, source))->path;
    return lk_check_path(L, source);
}

/* Gives NULL if there is nothing at the path. One that lacks an item or a file is a failure. */
static const ckpt_reader *open_if_present(lua_State *L, int source, int options)
{
    if (lua_type(L, source) != LUA_TSTRING)
        return lk_open_source(L, source, options);
    const char *path = lk_check_path(L, source);
    ckpt_reader **reader = lk_scratch_reader(L);
    ckpt_status status = lk_try_path(L, path, options, reader);
    if (status != CKPT_NOT_FOUND || access(path, F_OK) == 0)
        lk_check(L, status);
    return *reader;
}

/* Pushes the option as a list, if it is set. */
static bool push_sources(lua_State *L, int options)
{
    if (!lk_option(L, options, "fallback", LUA_TNONE))
        return false;
    if (!lua_istable(L, -1)) {
        lua_newtable(L);
        lua_insert(L, -2);
        lua_rawseti(L, -2, 1);
    }
    return true;
}

void lk_fall_back(lua_State *L, int state, int options, int weights)
{
    const int start = lua_gettop(L), sources = start + 1, source = start + 2;
    if (!push_sources(L, options))
        return;
    const int count = (int)lk_count_keys(L, sources);
    const ckpt_reader *reader = NULL;
    for (int i = 1; !reader && i <= count; i++) {
        lua_settop(L, sources);
        lua_rawgeti(L, sources, i);
        reader = open_if_present(L, source, options);
    }
    if (reader) {
        const char *where = lk_push_model(L, state, weights);
        lk_restore_from(L, lua_gettop(L), where, reader, options);
        lua_setfield(L, start, "report");
        lua_pushstring(L, source_path(L, source));
        lua_setfield(L, start, "path");
    } else if (count > 0) {
        lk_on_log(NULL, CKPT_LOG_WARNING, "no fallback exists; starting without saved weights");
    }
    lua_settop(L, start);
}
