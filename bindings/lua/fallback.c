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

/* Links a fallback like `common` for each source, up to the first entry that is none. */
static void link_sources(lua_State *L, struct lk_fallback *fallback, ckpt_fallback common)
{
    const int count = (int)lk_count_keys(L, fallback->sources), source = lua_gettop(L) + 1;
    ckpt_fallback *list = lk_scratch_array(L, (size_t)count, sizeof *list);
    const ckpt_fallback **link = &fallback->list;
    for (int i = 0; i < count && !fallback->bad_entry; i++, lua_settop(L, source - 1)) {
        lua_rawgeti(L, fallback->sources, i + 1);
        if (!lk_is_source(L, source)) {
            fallback->bad_entry = i + 1;
            continue;
        }
        lk_hold(L, source);
        list[i] = common;
        if (lua_type(L, source) == LUA_TSTRING)
            list[i].path = lk_check_path(L, source);
        else
            list[i].checkpoint = lk_checkpoint_check(L, source);
        *link = &list[i];
        link = &list[i].next;
    }
}

static void list_weights(lua_State *L, struct lk_fallback *fallback, int weights, int per_rank)
{
    const char **names = fallback->weights = lk_weight_names(L, fallback->state, weights);
    fallback->flags = lk_scratch_array(L, lk_count_keys(L, fallback->state), sizeof(uint32_t));
    uint32_t any = 0;
    for (size_t i = 0; names[i]; i++)
        any |= fallback->flags[i] = lk_item_flags(L, weights, per_rank, names[i]);
    if (!(any & CKPT_ITEM_WEIGHTS))
        lk_fail(L, CKPT_INVALID,
                "a fallback needs an item to fill; name it \"model\", or list it in the run's "
                "weights");
}

struct lk_fallback lk_check_fallback(lua_State *L, int state, int options, int weights,
                                     int per_rank)
{
    static const char *no_names[] = {NULL};
    struct lk_fallback fallback = {.state = state, .weights = no_names};
    if (!lk_option(L, options, "fallback", LUA_TNONE)) {
        refuse_rules(L, options);
        return fallback;
    }
    if (!lua_istable(L, -1)) {
        lua_newtable(L);
        lua_insert(L, -2);
        lua_rawseti(L, -2, 1);
    }
    fallback.sources = lua_gettop(L);
    ckpt_restore_rules *rules = lk_scratch_array(L, 1, sizeof *rules);
    *rules = lk_rules(L, options);
    lk_check(L, ckpt_restore_rules_match(rules, NULL, NULL, NULL, NULL, lk_error(L)));
    list_weights(L, &fallback, weights, per_rank);
    const char *item = lk_option_text(L, options, "item");
    link_sources(L, &fallback,
                 (ckpt_fallback){sizeof(ckpt_fallback), .item = item, .rules = rules});
    return fallback;
}

/*
 * Pushes a table from the name of each weights item to the value that holds its tensors. One that
 * holds anything else is given to C as empty, so that it is never touched.
 */
static ckpt_state *push_weights(lua_State *L, const struct lk_fallback *fallback)
{
    ckpt_state *weights = lk_scratch_state(L);
    lua_newtable(L);
    const int values = lua_gettop(L);
    for (const char **name = fallback->weights; *name; name++, lua_settop(L, values)) {
        const char *where = lk_push_item(L, fallback->state, *name);
        lk_push_item_value(L, values + 2, where);
        if (lk_holds_only_tensors(L, values + 3, where))
            lua_pushvalue(L, values + 3);
        else
            lua_newtable(L);
        ckpt_dict *tensors = lk_flatten(L, values + 4, where, false);
        const uint32_t flags = fallback->flags[name - fallback->weights];
        lk_check(L, ckpt_state_add(weights, *name, tensors, flags, lk_error(L)));
        lk_push_text(L, *name);
        lua_pushvalue(L, values + 3);
        lua_rawset(L, values);
    }
    return weights;
}

/* Explains the mismatch of a model that was given to C as empty. */
static void require_tensors_if_no_target(lua_State *L, const struct lk_fallback *fallback,
                                         int values, const ckpt_report *report)
{
    if (!report || ckpt_dict_count(ckpt_report_tensors(report, CKPT_OUTCOME_LOADED)) ||
        ckpt_dict_count(ckpt_report_tensors(report, CKPT_OUTCOME_MISSING)))
        return;
    for (const char **name = fallback->weights; *name; name++, lua_settop(L, values)) {
        const char *where = lk_push_item(L, fallback->state, *name);
        lk_push_named(L, values, *name);
        lk_require_tensors(L, lua_gettop(L), where);
    }
}

/* The state_dict() of an object may have given copies. */
static void load_if_object(lua_State *L, int state, int values, const char *name)
{
    const int top = lua_gettop(L), item = top + 2, value = top + 3;
    const char *where = lk_push_item(L, state, name);
    lk_push_named(L, values, name);
    if (lk_is_object(L, item, where))
        lk_load_object(L, item, value, where);
    lua_settop(L, top);
}

static const ckpt_fallback *fill(lua_State *L, ckpt_run *run, const struct lk_fallback *fallback,
                                 ckpt_report **report)
{
    lk_expect_collective(L);
    ckpt_state *weights = push_weights(L, fallback);
    const int values = lua_gettop(L);
    const ckpt_fallback *used;
    ckpt_status status =
        ckpt_run_fall_back(run, weights, fallback->list, &used, report, lk_error(L));
    if (status == CKPT_MISMATCH)
        require_tensors_if_no_target(L, fallback, values, *report);
    lk_check(L, status);
    for (const char **name = fallback->weights; *name; name++)
        if (ckpt_state_was_loaded(weights, *name))
            load_if_object(L, fallback->state, values, *name);
    return used;
}

void lk_fall_back(lua_State *L, ckpt_run *run, const struct lk_fallback *fallback)
{
    const int start = lua_gettop(L);
    ckpt_report **report = lk_scratch_report(L);
    /* C is asked even without a source, since another rank may have one. */
    const ckpt_fallback *used = fill(L, run, fallback, report);
    if (used) {
        lk_push_report(L, *report);
        lua_setfield(L, start, "report");
        lua_pushstring(L,
                       used->path ? used->path : ckpt_checkpoint_describe(used->checkpoint)->path);
        lua_setfield(L, start, "path");
    } else if (fallback->bad_entry) {
        lua_rawgeti(L, fallback->sources, fallback->bad_entry);
        lk_check_source(L, lua_gettop(L));
    }
    lua_settop(L, start);
}
