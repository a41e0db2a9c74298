/* The ranks that share a run, and the Lua function that they talk through. */
#include "group.h"

#include <stdio.h>
#include <string.h>

#include "fields.h"
#include "options.h"

/* Its field "allgather" is the user's function. */
struct group {
    ckpt_group members;
    bool awaited; /* the other ranks expect a collective call of this one */
};

static const struct lk_class group_class = {.name = "ckpt.group"};

struct exchange {
    struct group *group;
    const char *mine;
    char *all;
    size_t length;
    ckpt_error *err;
    bool done;
};

static void explain(const struct exchange *exchange, const char *reason)
{
    if (exchange->err)
        snprintf(exchange->err->message, sizeof exchange->err->message, "allgather failed: %s",
                 reason);
}

static int call_allgather(lua_State *L)
{
    struct exchange *exchange = lua_touserdata(L, 1);
    const int ranks = (int)exchange->group->members.ranks;
    lk_push_current_group(L);
    lk_push_field(L, lua_gettop(L), "allgather");
    lua_pushlstring(L, exchange->mine, exchange->length);
    lua_call(L, 1, 2);
    if (!lua_toboolean(L, -2) && lua_isstring(L, -1)) {
        explain(exchange, lua_tostring(L, -1));
        return 0;
    }
    lua_pop(L, 1);
    const bool complete = lua_istable(L, -1) && lua_rawlen(L, -1) == (size_t)ranks;
    for (int rank = 0; rank < ranks; rank++) {
        if (complete)
            lua_rawgeti(L, -1, rank + 1);
        if (!complete || lua_type(L, -1) != LUA_TSTRING || lua_rawlen(L, -1) != exchange->length)
            return luaL_error(L, "allgather must give a list of the strings of all %d ranks",
                              ranks);
        memcpy(exchange->all + rank * exchange->length, lua_tostring(L, -1), exchange->length);
        lua_pop(L, 1);
    }
    exchange->done = true;
    return 0;
}

static ckpt_status allgather(void *context, const void *mine, void *all, uint64_t length,
                             ckpt_error *err)
{
    struct exchange exchange = {context, mine, all, length, err, false};
    exchange.group->awaited = false;
    if (!lk_protect_anyway(call_allgather, &exchange))
        explain(&exchange, "it raised an error");
    return exchange.done ? CKPT_OK : CKPT_IO;
}

const ckpt_group *lk_push_group(lua_State *L, int options)
{
    if (!lk_option(L, options, "group", LUA_TTABLE)) {
        lua_pushnil(L);
        return NULL;
    }
    const int given = lua_gettop(L);
    lk_options_check(L, given, (const char *[]){"rank", "ranks", "allgather", NULL});
    const int64_t rank = lk_option_integer(L, given, "rank", -1);
    const int64_t ranks = lk_option_integer(L, given, "ranks", 0);
    struct group *group = lk_object_new(L, &group_class, sizeof *group);
    if (rank < 0 || rank >= ranks || ranks > INT32_MAX ||
        !lk_option(L, given, "allgather", LUA_TFUNCTION))
        lk_fail(L, CKPT_INVALID, "a group needs ranks, a rank from 0 to ranks - 1, and allgather");
    lk_set_field(L, -2, "allgather");
    lua_remove(L, given);
    /* It has no background_context, since Lua runs on one thread. */
    *group = (struct group){.members = {.size = sizeof group->members,
                                        .rank = (uint32_t)rank,
                                        .ranks = (uint32_t)ranks,
                                        .allgather = allgather,
                                        .context = group}};
    return &group->members;
}

void lk_expect_collective(lua_State *L)
{
    lk_push_current_group(L);
    struct group *group = lua_touserdata(L, -1);
    if (group)
        group->awaited = true;
    lua_pop(L, 1);
}

int lk_collective(lua_State *L, ckpt_run *run, lua_CFunction method)
{
    lk_push_field(L, 1, "_group");
    struct group *group = lua_touserdata(L, -1);
    lk_set_current_group(L);
    if (!group || group->members.ranks == 1)
        return method(L);
    group->awaited = true;
    lua_pushcfunction(L, method);
    lua_insert(L, 1);
    if (lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0) == LUA_OK)
        return lua_gettop(L);
    /* A save without a state fails on every rank, whichever collective call the others are in. */
    if (group->awaited)
        (void)!ckpt_run_save(run, 0, NULL, 0, &(ckpt_error){.size = sizeof(ckpt_error)});
    return lua_error(L);
}
