/* The fallbacks of a resume, from its options. */
#include "fallback.h"

#include "arguments.h"
#include "checkpoint.h"
#include "group.h"
#include "nested.h"
#include "options.h"
#include "report.h"
#include "restore.h"
#include "state.h"
#include "text.h"

/* Rules do not apply to the run's own checkpoints, and must not seem to. */
static void refuse_rules(lua_State *L, int options)
{
    for (const char **key = (const char *[]){LK_FALLBACK_KEYS, NULL}; *key; key++)
        if (lk_option(L, options, *key, LUA_TNONE))
            lk_fail(L, CKPT_INVALID, "option \"%s\" applies only to a fallback; give one", *key);
}

/* Links a fallback like `common` for each source in the list at `sources`. NULL if it is empty. */
static const ckpt_fallback *link_sources(lua_State *L, int sources, ckpt_fallback common)
{
    const int count = (int)lk_count_keys(L, sources);
    ckpt_fallback *list = lk_scratch_array(L, (size_t)count, sizeof *list);
    for (int i = 0; i < count; i++) {
        lua_rawgeti(L, sources, i + 1);
        const int source = lua_gettop(L);
        lk_check_source(L, source);
        lk_hold(L, source);
        list[i] = common;
        if (lua_type(L, source) == LUA_TSTRING)
            list[i].path = lk_check_path(L, source);
        else
            list[i].checkpoint = lk_checkpoint_check(L, source);
        list[i].next = i + 1 < count ? &list[i + 1] : NULL;
        lua_settop(L, source - 1);
    }
    return count ? list : NULL;
}

struct lk_fallback lk_check_fallback(lua_State *L, int state, int options, int weights)
{
    struct lk_fallback fallback = {.state = state};
    if (!lk_option(L, options, "fallback", LUA_TNONE)) {
        refuse_rules(L, options);
        return fallback;
    }
    if (!lua_istable(L, -1)) {
        lua_newtable(L);
        lua_insert(L, -2);
        lua_rawseti(L, -2, 1);
    }
    const int sources = lua_gettop(L);
    ckpt_restore_rules *rules = lk_scratch_array(L, 1, sizeof *rules);
    *rules = lk_rules(L, options);
    lk_check(L, ckpt_restore_rules_match(rules, NULL, NULL, NULL, NULL, lk_error(L)));
    fallback.weights = lk_weight_names(L, state, weights);
    if (!*fallback.weights)
        lk_fail(L, CKPT_INVALID,
                "a fallback needs an item to fill; name it \"model\", or list it in the run's "
                "weights");
    const char *item = lk_option_text(L, options, "item");
    fallback.list = link_sources(
        L, sources, (ckpt_fallback){sizeof(ckpt_fallback), .item = item, .rules = rules});
    return fallback;
}

/* Pushes a table from the name of each weights item to the value that holds its tensors. */
static ckpt_state *push_weights(lua_State *L, const struct lk_fallback *fallback)
{
    ckpt_state *weights = lk_scratch_state(L);
    lua_newtable(L);
    const int values = lua_gettop(L);
    for (const char **name = fallback->weights; *name; name++, lua_settop(L, values)) {
        const char *where = lk_push_item(L, fallback->state, *name);
        lk_push_item_value(L, values + 2, where);
        ckpt_dict *tensors = lk_flatten(L, values + 3, where, false);
        lk_check(L, ckpt_state_add(weights, *name, tensors, CKPT_ITEM_WEIGHTS, lk_error(L)));
        lk_push_text(L, *name);
        lua_pushvalue(L, values + 3);
        lua_rawset(L, values);
    }
    return weights;
}

static void finish_item(lua_State *L, int state, int values, const char *name)
{
    const int top = lua_gettop(L), item = top + 2, value = top + 3;
    const char *where = lk_push_item(L, state, name);
    lk_push_named(L, values, name);
    lk_require_tensors(L, value, where);
    if (lk_is_object(L, item, where)) /* Its state_dict() may have given copies. */
        lk_load_object(L, item, value, where);
    lua_settop(L, top);
}

void lk_fall_back(lua_State *L, ckpt_run *run, const struct lk_fallback *fallback)
{
    if (!fallback->list)
        return;
    const int start = lua_gettop(L), values = start + 1;
    lk_expect_collective(L);
    ckpt_state *weights = push_weights(L, fallback);
    ckpt_report **report = lk_scratch_report(L);
    const ckpt_fallback *used;
    lk_check(L, ckpt_run_fall_back(run, weights, fallback->list, &used, report, lk_error(L)));
    for (const char **name = fallback->weights; *name; name++)
        if (ckpt_state_was_loaded(weights, *name))
            finish_item(L, fallback->state, values, *name);
    if (used) {
        lk_push_report(L, *report);
        lua_setfield(L, start, "report");
        lua_pushstring(L,
                       used->path ? used->path : ckpt_checkpoint_describe(used->checkpoint)->path);
        lua_setfield(L, start, "path");
    }
    lua_settop(L, start);
}
