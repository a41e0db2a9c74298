/*
 * Lua's spellings of steps, scores, names and retention rules, as the values that C takes.
 * C reads 0 as "no rule" and negative numbers as stand-ins, so no such number may slip through.
 */
#include "arguments.h"

#include <stdlib.h>
#include <string.h>

#include "handle.h"
#include "integer.h"
#include "options.h"
#include "text.h"

const char *const lk_modes[] = {"min", "max", NULL};
const char *const lk_unscored[] = {"wait", "keep", "drop", NULL};

static bool is_word(lua_State *L, int index, const char *word)
{
    const char *text = lk_to_text(L, index);
    return text && strcmp(text, word) == 0;
}

static bool to_step(lua_State *L, int index, int64_t *step)
{
    return lk_to_int64(L, index, step) && *step >= 0;
}

int64_t lk_check_step(lua_State *L, int index)
{
    int64_t step;
    if (!to_step(L, index, &step))
        lk_fail(L, CKPT_INVALID, "a step must be an integer, 0 or more");
    return step;
}

int64_t lk_check_step_choice(lua_State *L, int index)
{
    int64_t step;
    if (to_step(L, index, &step))
        return step;
    if (is_word(L, index, "best"))
        return CKPT_BEST;
    if (is_word(L, index, "latest"))
        return CKPT_LATEST;
    lk_fail(L, CKPT_INVALID, "a step must be an integer, 0 or more, or \"best\" or \"latest\"");
}

int64_t lk_option_step_choice(lua_State *L, int index, int64_t otherwise)
{
    if (!lk_option(L, index, "step", LUA_TNONE))
        return otherwise;
    int64_t step = lk_check_step_choice(L, lua_gettop(L));
    lua_pop(L, 1);
    return step;
}

static void require_positive(lua_State *L, const char *key, bool positive)
{
    if (!positive)
        lk_fail(L, CKPT_INVALID, "%s must be more than 0, or be left out", key);
}

int64_t lk_option_count(lua_State *L, int index, const char *key)
{
    require_positive(L, key, lk_option_integer(L, index, key, 1) > 0);
    return lk_option_integer(L, index, key, 0);
}

double lk_option_duration(lua_State *L, int index, const char *key)
{
    require_positive(L, key, lk_option_number(L, index, key, 1) > 0);
    return lk_option_number(L, index, key, 0);
}

bool lk_option_names(lua_State *L, int index, const char *key)
{
    if (!lk_option(L, index, key, LUA_TNONE))
        return false;
    int given = lua_gettop(L);
    lua_newtable(L);
    if (lua_istable(L, given)) {
        for (lua_pushnil(L); lua_next(L, given); lua_rawset(L, given + 1)) {
            if (lua_type(L, -1) != LUA_TSTRING)
                lk_fail(L, CKPT_INVALID, "%s must list names, not a %s", key, luaL_typename(L, -1));
            lua_pushboolean(L, true);
        }
    } else {
        lk_push_text(L, lk_option_text(L, index, key));
        lua_pushboolean(L, true);
        lua_rawset(L, -3);
    }
    lua_remove(L, given);
    return true;
}

void lk_push_named(lua_State *L, int index, const char *name)
{
    index = lua_absindex(L, index);
    lk_push_text(L, name);
    lua_rawget(L, index);
}

bool lk_has_name(lua_State *L, int index, const char *name)
{
    lk_push_named(L, index, name);
    bool has = !lua_isnil(L, -1);
    lua_pop(L, 1);
    return has;
}

size_t lk_count_keys(lua_State *L, int index)
{
    index = lua_absindex(L, index);
    size_t count = 0;
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1))
        count++;
    return count;
}

static int compare_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void lk_sort(const char **names, size_t count)
{
    qsort(names, count, sizeof *names, compare_text);
}

void lk_push_list(lua_State *L, const char *const *names, size_t count)
{
    lua_newtable(L);
    for (size_t i = 0; i < count; i++) {
        lk_push_text(L, names[i]);
        lua_rawseti(L, -2, (int)i + 1);
    }
}

const char **lk_sorted_keys(lua_State *L, int index, const char *what)
{
    index = lua_absindex(L, index);
    size_t count = lk_count_keys(L, index), found = 0;
    const char **keys = lk_scratch_array(L, count + 1, sizeof *keys);
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
        const char *key = lk_to_text(L, -2);
        if (!key)
            lk_fail(L, CKPT_INVALID, "the keys of %s must be names in UTF-8", what);
        if (found < count) /* A finalizer may have added to the table since it was counted. */
            keys[found++] = key;
    }
    lk_sort(keys, found);
    return keys;
}

struct lk_scores lk_check_scores(lua_State *L, int index)
{
    luaL_checktype(L, index, LUA_TTABLE);
    const char **names = lk_sorted_keys(L, index, "metrics");
    uint32_t count = 0;
    while (names[count])
        count++;
    double *values = lk_scratch_array(L, count, sizeof *values);
    for (uint32_t i = 0; i < count; i++) {
        lk_push_named(L, index, names[i]);
        if (lua_type(L, -1) != LUA_TNUMBER)
            lk_fail(L, CKPT_INVALID, "the metric \"%s\" must be a number, not a %s", names[i],
                    luaL_typename(L, -1));
        values[i] = lua_tonumber(L, -1);
        lua_pop(L, 1);
    }
    return (struct lk_scores){names, values, count};
}

static _Noreturn void refuse_rankings(lua_State *L)
{
    lk_fail(L, CKPT_INVALID,
            "also must be a list such as {{metric = \"accuracy\", mode = \"max\", keep_best = 1}}");
}

static ckpt_ranking check_ranking(lua_State *L, int index)
{
    if (!lua_istable(L, index))
        refuse_rankings(L);
    lk_options_check(L, index, (const char *[]){"metric", "mode", "keep_best", NULL});
    ckpt_ranking ranking = {
        .size = sizeof ranking,
        .mode = lk_option_choice(L, index, "mode", lk_modes),
        .metric = lk_option_text(L, index, "metric"),
        .keep_best = lk_option_count(L, index, "keep_best"),
    };
    if (!ranking.mode || !ranking.metric || !ranking.keep_best)
        refuse_rankings(L);
    return ranking;
}

static const ckpt_ranking *option_rankings(lua_State *L, int index)
{
    if (!lk_option(L, index, "also", LUA_TTABLE))
        return NULL;
    int list = lua_gettop(L);
    const ckpt_ranking *first = NULL;
    for (int i = (int)lk_count_keys(L, list); i > 0; i--) {
        ckpt_ranking *ranking = lk_scratch_array(L, 1, sizeof *ranking);
        lua_rawgeti(L, list, i);
        *ranking = check_ranking(L, list + 1);
        ranking->next = first;
        first = ranking;
        lua_pop(L, 1);
    }
    lua_pop(L, 1);
    return first;
}

static bool is_off(lua_State *L, int index, const char *key)
{
    if (!lk_option(L, index, key, LUA_TNONE))
        return false;
    bool off = is_word(L, -1, "off");
    lua_pop(L, 1);
    return off;
}

static int64_t option_rule(lua_State *L, int index, const char *key, bool overriding)
{
    return overriding && is_off(L, index, key) ? CKPT_RULE_OFF : lk_option_count(L, index, key);
}

static int64_t option_budget(lua_State *L, int index, bool overriding)
{
    if (overriding && is_off(L, index, "max_bytes"))
        return CKPT_RULE_OFF;
    uint64_t bytes = lk_option_size(L, index, "max_bytes");
    return bytes > INT64_MAX ? INT64_MAX : (int64_t)bytes;
}

ckpt_policy lk_policy(lua_State *L, int index, bool overriding)
{
    bool hours_off = overriding && is_off(L, index, "keep_hours");
    return (ckpt_policy){
        .size = sizeof(ckpt_policy),
        .mode = lk_option_choice(L, index, "mode", lk_modes),
        .metric = lk_option_text(L, index, "metric"),
        .keep_best = option_rule(L, index, "keep_best", overriding),
        .keep_last = option_rule(L, index, "keep_last", overriding),
        .keep_every = option_rule(L, index, "keep_every", overriding),
        .keep_hours = hours_off ? CKPT_RULE_OFF : lk_option_duration(L, index, "keep_hours"),
        .keep_training = option_rule(L, index, "keep_training", overriding),
        .unscored = lk_option_choice(L, index, "unscored", lk_unscored),
        .also = option_rankings(L, index),
        .max_bytes = option_budget(L, index, overriding),
    };
}

static const char *const *option_exclude(lua_State *L, int index)
{
    if (!lk_option_names(L, index, "exclude"))
        return NULL;
    const char **patterns = lk_sorted_keys(L, -1, "exclude");
    lua_pop(L, 1);
    return patterns;
}

ckpt_export_options lk_export_options(lua_State *L, int index)
{
    return (ckpt_export_options){
        .size = sizeof(ckpt_export_options),
        .dtype = lk_option_dtype(L, index, "dtype"),
        .item = lk_option_text(L, index, "item"),
        .max_shard_size = lk_io_options(L, index).max_shard_size,
        .exclude = option_exclude(L, index),
    };
}
