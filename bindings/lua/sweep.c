/* Keeping the best checkpoints of many runs, and the leaderboard that says which. */
#include "sweep.h"

#include <stdio.h>

#include "arguments.h"
#include "checkpoint.h"
#include "escape.h"
#include "fields.h"
#include "integer.h"
#include "options.h"
#include "text.h"

enum { ROOT = 1, OPTIONS, OWNER };

static const char *const standings[] = {[CKPT_TRIAL_RANKED] = "ranked",
                                        [CKPT_TRIAL_DIVERGED] = "diverged",
                                        [CKPT_TRIAL_LIVE] = "live",
                                        [CKPT_TRIAL_UNSCORED] = "unscored",
                                        [CKPT_TRIAL_FAILED] = "failed"};

static void release_leaderboard(void *leaderboard)
{
    ckpt_leaderboard_free(leaderboard);
}

/* The handle that the checkpoints of a leaderboard belong to. Lua code never sees one. */
static const struct lk_class owner_class = {.name = "ckpt.swept", .release = release_leaderboard};

static const struct lk_class leaderboard_class;

static int leaderboard_index(lua_State *L)
{
    return lk_index_fields(L, &leaderboard_class);
}

static int leaderboard_tostring(lua_State *L)
{
    luaL_checkudata(L, 1, leaderboard_class.name);
    lk_push_field(L, 1, "_lines");
    return 1;
}

static const struct lk_class leaderboard_class = {
    .name = "ckpt.Leaderboard",
    .metamethods = (const luaL_Reg[]){{"__index", leaderboard_index},
                                      {"__tostring", leaderboard_tostring},
                                      {0}},
};

static void push_trial(lua_State *L, const ckpt_trial *trial)
{
    lua_newtable(L);
    lua_pushstring(L, trial->name);
    lua_setfield(L, -2, "name");
    lua_pushstring(L, standings[trial->standing]);
    lua_setfield(L, -2, "standing");
    lk_push_text(L, trial->reason);
    lua_setfield(L, -2, "reason");
    lua_pushnumber(L, trial->score);
    lua_setfield(L, -2, "score");
    if (trial->step >= 0) {
        lk_push_int64(L, trial->step);
        lua_setfield(L, -2, "step");
    }
    lk_push_text(L, trial->parameters);
    lua_setfield(L, -2, "parameters");
    lk_push_verdicts(L, trial->plan, OWNER, &owner_class);
    lua_setfield(L, -2, "verdicts");
}

static void push_lines(lua_State *L, const ckpt_leaderboard *board)
{
    luaL_Buffer lines;
    luaL_buffinit(L, &lines);
    char figures[64];
    for (uint64_t i = 0; i < board->count; i++) {
        const ckpt_trial *trial = board->trials[i];
        snprintf(figures, sizeof figures, "%-8s %12s", standings[trial->standing],
                 lk_figure(trial->score, 6).text);
        lua_pushfstring(L, "%s  %s: %s", figures, trial->name, trial->reason);
        lk_escape(L);
        luaL_addvalue(&lines);
        luaL_addchar(&lines, '\n');
    }
    snprintf(figures, sizeof figures, "frees %llu bytes", (unsigned long long)board->bytes_freed);
    luaL_addstring(&lines, figures);
    luaL_pushresult(&lines);
}

static void push_leaderboard(lua_State *L, const ckpt_leaderboard *board)
{
    static const char *const outcomes[] = {[CKPT_EXPORT_NONE] = NULL,
                                           [CKPT_EXPORT_WRITTEN] = "written",
                                           [CKPT_EXPORT_UNCHANGED] = "unchanged",
                                           [CKPT_EXPORT_BETTER] = "better"};

    lk_object_new(L, &leaderboard_class, 0);
    lua_newtable(L);
    for (uint64_t i = 0; i < board->count; i++) {
        push_trial(L, board->trials[i]);
        lua_rawseti(L, -2, (int)i + 1);
    }
    lk_set_field(L, -2, "trials");
    if (board->winner) {
        lk_push_listed(L, board->winner->checkpoint, OWNER, &owner_class);
        lk_set_field(L, -2, "winner");
    }
    lk_push_uint64(L, board->bytes_freed);
    lk_set_field(L, -2, "bytes_freed");
    lua_pushstring(L, outcomes[board->export_outcome]);
    lk_set_field(L, -2, "exported");
    lk_push_text(L, board->metric);
    lk_set_field(L, -2, "metric");
    lua_pushstring(L, board->mode ? lk_modes[board->mode - 1] : NULL);
    lk_set_field(L, -2, "mode");
    push_lines(L, board);
    lk_set_field(L, -2, "_lines");
}

/* Whether the option is 0. That means none, although C would take it for the default. */
static bool is_off(lua_State *L, const char *key)
{
    double value = lk_option_number(L, OPTIONS, key, 1);
    if (!(value >= 0))
        lk_fail(L, CKPT_INVALID, "%s must be 0 or more", key);
    return value == 0;
}

static int sweep(lua_State *L)
{
    lua_settop(L, OPTIONS);
    const char *root = lk_check_path(L, ROOT);
    lk_options_check(L, OPTIONS,
                     (const char *[]){"metric", "mode", "keep_best", "per_run", "export",
                                      "skip_last", "min_age", "final", "dry_run", "single_writer",
                                      LK_EXPORT_KEYS, NULL});
    ckpt_export_options export_options = lk_export_options(L, OPTIONS);
    ckpt_options io = lk_io_options(L, OPTIONS);
    ckpt_sweep_options options = {
        .size = sizeof options,
        .metric = lk_option_text(L, OPTIONS, "metric"),
        .mode = lk_option_choice(L, OPTIONS, "mode", lk_modes),
        .per_run = lk_option_count(L, OPTIONS, "per_run"),
        .keep_best = lk_option_count(L, OPTIONS, "keep_best"),
        .skip_last =
            is_off(L, "skip_last") ? CKPT_RULE_OFF : lk_option_count(L, OPTIONS, "skip_last"),
        .min_age = is_off(L, "min_age") ? CKPT_RULE_OFF : lk_option_duration(L, OPTIONS, "min_age"),
        .export_to = lk_option_path(L, OPTIONS, "export"),
        .export_options = &export_options,
        .io = &io,
    };
    options.flags |= lk_option_boolean(L, OPTIONS, "final", false) ? CKPT_SWEEP_FINAL : 0;
    options.flags |= lk_option_boolean(L, OPTIONS, "dry_run", false) ? CKPT_SWEEP_DRY_RUN : 0;
    ckpt_leaderboard **board = lk_handle_new(L, &owner_class);
    lk_check(L, ckpt_sweep(root, &options, board, lk_error(L)));
    push_leaderboard(L, *board);
    return 1;
}

const luaL_Reg lk_sweep_functions[] = {{"sweep", sweep}, {0}};
