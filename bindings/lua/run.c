/* A folder of checkpoints: saving, resuming, ranking and pruning. */
#include "run.h"

#include <stdlib.h>
#include <string.h>

#include "arguments.h"
#include "borrowing.h"
#include "callbacks.h"
#include "checkpoint.h"
#include "escape.h"
#include "evaluate.h"
#include "fallback.h"
#include "fields.h"
#include "group.h"
#include "integer.h"
#include "job.h"
#include "options.h"
#include "state.h"
#include "text.h"

#define RUN_KEYS                                                                                   \
    LK_POLICY_KEYS, "prefix", "weights", "save_every_steps", "save_every_seconds", "durable",      \
        "verify", "dedupe", "max_shard_size", "compress", "single_writer", "group", "per_rank",    \
        "export_best", "remote", "keep_local", "incremental"
#define SAVE_KEYS "metrics", "metadata", "files", "if_exists", "rewind", "progress"

static const struct lk_class run_class;

static ckpt_run *check_run(lua_State *L)
{
    return lk_handle_check(L, 1, &run_class);
}

/* Checks the options of a method, and starts to report its progress if they ask for that. */
static void check_options(lua_State *L, int index, const char *const *keys)
{
    lk_options_check(L, index, keys);
    lk_io_options(L, index);
}

static int resume(lua_State *L)
{
    ckpt_run *run = check_run(L);
    lua_settop(L, 3);
    check_options(L, 3, (const char *[]){"step", "optional", LK_FALLBACK_KEYS, "progress", NULL});
    lk_push_field(L, 1, "_weights");
    lk_push_field(L, 1, "_per_rank");
    const int per_rank = lua_gettop(L), weights = per_rank - 1;
    struct lk_fallback fallback = lk_check_fallback(L, 2, 3, weights, per_rank);
    int64_t step = lk_option_step_choice(L, 3, CKPT_LATEST);
    ckpt_state *state = lk_state_to_resume(L, 2, 3, per_rank);
    int record = lua_gettop(L);
    ckpt_checkpoint **found = lk_handle_new(L, &lk_found_class);
    lk_check(L, ckpt_run_resume(run, step, state, found, lk_error(L)));
    if (*found) {
        lk_state_resumed(L, record, state);
        lk_wrap_found(L, true);
        return 1;
    }
    /* A fresh start is true too, so that no test of the result can take a failure for one. */
    lua_newtable(L);
    lua_pushinteger(L, 0);
    lua_setfield(L, -2, "step");
    lua_pushboolean(L, false);
    lua_setfield(L, -2, "resumed");
    lk_fall_back(L, run, &fallback);
    return 1;
}

static int run_resume(lua_State *L)
{
    return lk_collective(L, check_run(L), resume);
}

/* The arguments of save and stage. */
enum { STEP = 2, STATE, OPTIONS };

struct save {
    ckpt_run *run;
    int64_t step;
    uint32_t flags;
    ckpt_state *state;
};

static struct save check_save(lua_State *L, const char *const *keys)
{
    static const char *const choices[] = {"error", "skip", "overwrite", NULL};
    static const uint32_t flags[] = {0, 0, CKPT_SAVE_SKIP, CKPT_SAVE_OVERWRITE};

    struct save save = {.run = check_run(L)};
    save.step = lk_check_step(L, STEP);
    check_options(L, OPTIONS, keys);
    save.flags = flags[lk_option_choice(L, OPTIONS, "if_exists", choices)];
    if (lk_option_boolean(L, OPTIONS, "rewind", false))
        save.flags |= CKPT_SAVE_REWIND;
    lk_push_field(L, 1, "_weights");
    lk_push_field(L, 1, "_per_rank");
    save.state = lk_state_to_save(L, STATE, OPTIONS, lua_gettop(L) - 1, lua_gettop(L));
    return save;
}

static int save_state(lua_State *L)
{
    lua_settop(L, OPTIONS);
    struct save save = check_save(L, (const char *[]){SAVE_KEYS, "wait", "copy", NULL});
    const uint32_t borrow = lk_option_boolean(L, OPTIONS, "copy", true) ? 0 : CKPT_SAVE_NO_COPY;
    if (!lk_option_boolean(L, OPTIONS, "wait", true)) {
        lk_start_job(L, 1, save.step, save.state, save.flags | borrow);
        return 1;
    }
    if (borrow)
        lk_fail(L, CKPT_INVALID, "copy = false is for background saves; add wait = false");
    lk_end_borrowing(L, 1);
    lk_check(L, ckpt_run_save(save.run, save.step, save.state, save.flags, lk_error(L)));
    return lk_push_saved(L, save.run, save.step);
}

static int run_save(lua_State *L)
{
    return lk_collective(L, check_run(L), save_state);
}

static int run_wait(lua_State *L)
{
    ckpt_run *run = check_run(L);
    check_options(L, 2, (const char *[]){"progress", NULL});
    lk_end_borrowing(L, 1);
    lk_check(L, ckpt_run_wait(run, lk_error(L)));
    lua_pushboolean(L, true);
    return 1;
}

static int transfer(lua_State *L, ckpt_status (*copy)(ckpt_run *, uint64_t *, ckpt_error *))
{
    ckpt_run *run = check_run(L);
    check_options(L, 2, (const char *[]){"progress", NULL});
    uint64_t copied = 0;
    lk_check(L, copy(run, &copied, lk_error(L)));
    lk_push_uint64(L, copied);
    return 1;
}

static int run_push(lua_State *L)
{
    return transfer(L, ckpt_run_push);
}

static int run_pull(lua_State *L)
{
    return transfer(L, ckpt_run_pull);
}

/* Closes the run, and gives any failure that nobody has been told of. */
static ckpt_status wait_and_close(lua_State *L)
{
    struct lk_resource *resource = luaL_checkudata(L, 1, run_class.name);
    ckpt_run *run = lk_handle_if_open(L, 1);
    lk_resource_close(resource);
    lk_end_borrowing(L, 1);
    return run ? ckpt_run_wait(run, lk_error(L)) : CKPT_OK;
}

static int run_close(lua_State *L)
{
    lk_check(L, wait_and_close(L));
    lua_pushboolean(L, true);
    return 1;
}

/* Lua drops what __close returns, and an error here would hide the one that ends the scope. */
static int run_leave_scope(lua_State *L)
{
    if (wait_and_close(L) != CKPT_OK)
        lk_on_log(NULL, CKPT_LOG_WARNING, lk_error(L)->message);
    return 0;
}

static void release_staging(void *staging)
{
    ckpt_staging_free(staging);
}

/* Moves the function, which is the last argument, to just after the options. */
static void spread_stage_arguments(lua_State *L)
{
    int last = lua_gettop(L);
    luaL_argcheck(L, last <= OPTIONS + 1, OPTIONS + 2, "too many arguments");
    luaL_checktype(L, last < STATE ? STATE : last, LUA_TFUNCTION);
    while (lua_gettop(L) <= OPTIONS) {
        lua_pushnil(L);
        lua_insert(L, -2);
    }
    if (lua_isnil(L, STATE)) {
        lua_newtable(L);
        lua_replace(L, STATE);
    }
}

static int stage(lua_State *L)
{
    spread_stage_arguments(L);
    struct save save = check_save(L, (const char *[]){SAVE_KEYS, NULL});
    ckpt_staging **staging = lk_scratch(L, release_staging);
    lk_check(L, ckpt_run_begin(save.run, save.step, save.flags, staging, lk_error(L)));
    lk_expect_collective(L);
    lua_pushvalue(L, OPTIONS + 1);
    lua_pushstring(L, ckpt_staging_path(*staging));
    lk_call_user(L, 1, CKPT_CANCELLED, "the function given to stage cancelled the save");
    lk_check(L, ckpt_staging_commit(*staging, save.state, lk_error(L)));
    return lk_push_saved(L, save.run, save.step);
}

static int run_stage(lua_State *L)
{
    return lk_collective(L, check_run(L), stage);
}

static int should_save(lua_State *L)
{
    ckpt_run *run = check_run(L);
    lua_pushboolean(L, ckpt_run_should_save(run, lk_check_step(L, 2)));
    return 1;
}

static int run_should_save(lua_State *L)
{
    return lk_collective(L, check_run(L), should_save);
}

static int run_request_save(lua_State *L)
{
    ckpt_run_request_save(check_run(L));
    return 0;
}

/* Pushes the usable checkpoints of the plan whose handle is on top of the stack. */
static int push_usable(lua_State *L, const ckpt_plan *plan)
{
    int owner = lua_gettop(L), usable = 0;
    lua_newtable(L);
    const ckpt_verdict *verdict;
    for (uint64_t i = 0; (verdict = ckpt_plan_at(plan, i)); i++) {
        const char *problem = ckpt_checkpoint_describe(verdict->checkpoint)->problem;
        if (problem) {
            lk_on_log(NULL, CKPT_LOG_WARNING, lua_pushfstring(L, "%s; it is passed over", problem));
            lua_pop(L, 1);
        } else {
            lk_push_listed(L, verdict->checkpoint, owner, &lk_plan_class);
            lua_rawseti(L, -2, ++usable);
        }
    }
    return 1;
}

static int run_checkpoints(lua_State *L)
{
    ckpt_run *run = check_run(L);
    ckpt_plan **plan = lk_handle_new(L, &lk_plan_class);
    lk_check(L, ckpt_run_list(run, plan, lk_error(L)));
    return push_usable(L, *plan);
}

static int push_selection(lua_State *L, int32_t selection)
{
    ckpt_run *run = check_run(L);
    int64_t count = lk_check_int64(L, 2);
    luaL_argcheck(L, count > 0, 2, "a count must be more than 0");
    ckpt_plan **plan = lk_handle_new(L, &lk_plan_class);
    lk_check(L, ckpt_run_select(run, selection, (uint64_t)count, NULL, plan, lk_error(L)));
    return push_usable(L, *plan);
}

static int run_top(lua_State *L)
{
    return push_selection(L, CKPT_SELECT_BEST);
}

static int run_last(lua_State *L)
{
    return push_selection(L, CKPT_SELECT_LAST);
}

static int run_evaluate(lua_State *L)
{
    return lk_evaluate(L, check_run(L));
}

/* There being none is no failure, so it gives false rather than nil. */
static int find_or_false(lua_State *L, int64_t step)
{
    ckpt_status status = lk_find(L, check_run(L), step);
    if (status == CKPT_NOT_FOUND)
        lua_pushboolean(L, false);
    else
        lk_check(L, status);
    return 1;
}

static int run_latest(lua_State *L)
{
    return find_or_false(L, CKPT_LATEST);
}

static int run_best(lua_State *L)
{
    return find_or_false(L, CKPT_BEST);
}

static int append_line(lua_State *L)
{
    const ckpt_score *line = lua_touserdata(L, 1);
    lua_newtable(L);
    lk_push_int64(L, line->step);
    lua_setfield(L, -2, "step");
    lk_push_text(L, line->metric);
    lua_setfield(L, -2, "metric");
    lua_pushnumber(L, line->value);
    lua_setfield(L, -2, "value");
    lua_pushnumber(L, line->time);
    lua_setfield(L, -2, "time");
    lk_add_result(L);
    return 0;
}

static void on_score(void *context, const ckpt_score *score)
{
    (void)context;
    lk_protect(append_line, (void *)score);
}

static int run_history(lua_State *L)
{
    ckpt_run *run = check_run(L);
    lk_push_results(L);
    lk_check(L, ckpt_run_history(run, on_score, NULL, lk_error(L)));
    return 1;
}

static int run_prune(lua_State *L)
{
    ckpt_run *run = check_run(L);
    check_options(L, 2, (const char *[]){LK_POLICY_KEYS, "dry_run", "rewound", "progress", NULL});
    ckpt_policy overrides = lk_policy(L, 2, true);
    uint32_t flags = lk_option_boolean(L, 2, "dry_run", false) ? CKPT_PRUNE_DRY_RUN : 0;
    flags |= lk_option_boolean(L, 2, "rewound", false) ? CKPT_PRUNE_REWOUND : 0;
    ckpt_plan **plan = lk_handle_new(L, &lk_plan_class);
    int owner = lua_gettop(L);
    lk_check(L, ckpt_run_prune(run, &overrides, flags, plan, lk_error(L)));
    lk_push_verdicts(L, *plan, owner, &lk_plan_class);
    return 1;
}

/* Replaces the first two arguments, a run and a step, with the checkpoint that they choose. */
static void choose(lua_State *L)
{
    ckpt_run *run = check_run(L);
    lk_check(L, lk_find(L, run, lk_check_step_choice(L, 2)));
    lua_replace(L, 2);
    lua_remove(L, 1);
}

static int run_pin(lua_State *L)
{
    choose(L);
    return lk_checkpoint_pin(L);
}

static int run_unpin(lua_State *L)
{
    choose(L);
    return lk_checkpoint_unpin(L);
}

static int run_score(lua_State *L)
{
    luaL_checktype(L, 3, LUA_TTABLE);
    choose(L);
    return lk_checkpoint_score(L);
}

static int run_export(lua_State *L)
{
    ckpt_run *run = check_run(L);
    const char *destination = lk_check_path(L, 2);
    lk_options_check(L, 3, (const char *[]){"step", LK_EXPORT_KEYS, NULL});
    int64_t step = lk_option_step_choice(L, 3, CKPT_BEST);
    ckpt_export_options options = lk_export_options(L, 3);
    lk_check(L, ckpt_run_export(run, step, destination, &options, lk_error(L)));
    lua_pushvalue(L, 2);
    return 1;
}

static int run_index(lua_State *L)
{
    return lk_index_fields(L, &run_class);
}

static int run_tostring(lua_State *L)
{
    luaL_checkudata(L, 1, run_class.name);
    lk_push_field(L, 1, "_description");
    lk_escape(L);
    return 1;
}

static void release_run(void *run)
{
    ckpt_run_free(run);
}

static const struct lk_class run_class = {
    .name = "ckpt.Run",
    .release = release_run,
    .methods = (const luaL_Reg[]){{"best", run_best},
                                  {"checkpoints", run_checkpoints},
                                  {"close", run_close},
                                  {"evaluate", run_evaluate},
                                  {"export", run_export},
                                  {"history", run_history},
                                  {"last", run_last},
                                  {"latest", run_latest},
                                  {"pin", run_pin},
                                  {"prune", run_prune},
                                  {"pull", run_pull},
                                  {"push", run_push},
                                  {"request_save", run_request_save},
                                  {"resume", run_resume},
                                  {"save", run_save},
                                  {"score", run_score},
                                  {"should_save", run_should_save},
                                  {"stage", run_stage},
                                  {"top", run_top},
                                  {"unpin", run_unpin},
                                  {"wait", run_wait},
                                  {0}},
    .metamethods = (const luaL_Reg[]){{"__close", run_leave_scope},
                                      {"__index", run_index},
                                      {"__tostring", run_tostring},
                                      {0}},
};

/* These add a setting, unless it is unset, to the string on top of the stack. */
static void show_amount(lua_State *L, const char *key, double amount)
{
    if (amount == 0)
        return;
    lua_pushfstring(L, ", %s = %s", key, lk_figure(amount, 15).text);
    lua_concat(L, 2);
}

static void show_text(lua_State *L, const char *key, const char *text)
{
    if (!text)
        return;
    lua_pushfstring(L, ", %s = \"%s\"", key, text);
    lua_concat(L, 2);
}

static void show_ranking(lua_State *L, int64_t keep_best, const char *metric, int32_t mode)
{
    show_amount(L, "keep_best", (double)keep_best);
    show_text(L, "metric", metric);
    show_text(L, "mode", mode ? lk_modes[mode - 1] : NULL);
}

static void push_description(lua_State *L, const ckpt_run *run)
{
    const ckpt_run_options *options = ckpt_run_describe(run);
    const ckpt_policy *policy = options->policy;
    lua_pushfstring(L, "ckpt.Run(\"%s\"", ckpt_run_path(run));
    show_text(L, "prefix", options->prefix);
    show_amount(L, "keep_last", (double)policy->keep_last);
    show_ranking(L, policy->keep_best, policy->metric, policy->mode);
    for (const ckpt_ranking *also = policy->also; also; also = also->next)
        show_ranking(L, also->keep_best, also->metric, also->mode);
    show_amount(L, "keep_every", (double)policy->keep_every);
    show_amount(L, "keep_hours", policy->keep_hours);
    show_amount(L, "keep_training", (double)policy->keep_training);
    show_amount(L, "max_bytes", (double)policy->max_bytes);
    show_amount(L, "save_every_steps", (double)options->save_every_steps);
    show_amount(L, "save_every_seconds", options->save_every_seconds);
    show_text(L, "export_best", options->export_best);
    if (options->remote && strcmp(options->remote, ckpt_run_path(run)) != 0)
        show_text(L, "remote", options->remote);
    show_amount(L, "keep_local", (double)options->keep_local);
    lua_pushstring(L, options->flags & CKPT_RUN_INCREMENTAL ? ", incremental = true)" : ")");
    lua_concat(L, 2);
}

static int open_run(lua_State *L, const char *path, int index, uint32_t flags)
{
    ckpt_policy policy = lk_policy(L, index, false);
    ckpt_options io = lk_io_options(L, index);
    flags |= lk_option_boolean(L, index, "incremental", false) ? CKPT_RUN_INCREMENTAL : 0;
    ckpt_run_options options = {
        .size = sizeof options,
        .flags = flags,
        .policy = &policy,
        .io = &io,
        .save_every_steps = lk_option_count(L, index, "save_every_steps"),
        .save_every_seconds = lk_option_duration(L, index, "save_every_seconds"),
        .prefix = lk_option_text(L, index, "prefix"),
        .export_best = lk_option_path(L, index, "export_best"),
        .remote = lk_option_path(L, index, "remote"),
        .keep_local = lk_option_count(L, index, "keep_local"),
    };
    options.group = lk_push_group(L, index);
    ckpt_run **run = lk_handle_new(L, &run_class);
    lua_pushvalue(L, -2);
    lk_set_field(L, -2, "_group");
    lk_check(L, ckpt_run_open(path, &options, run, lk_error(L)));
    if (lk_option_names(L, index, "weights"))
        lk_set_field(L, -2, "_weights");
    if (lk_option_names(L, index, "per_rank"))
        lk_set_field(L, -2, "_per_rank");
    lua_pushstring(L, ckpt_run_path(*run));
    lk_set_field(L, -2, "path");
    lua_pushstring(L, ckpt_run_describe(*run)->remote);
    lk_set_field(L, -2, "remote");
    lua_pushinteger(L, options.group ? options.group->rank : 0);
    lk_set_field(L, -2, "rank");
    lua_pushinteger(L, options.group ? options.group->ranks : 1);
    lk_set_field(L, -2, "ranks");
    push_description(L, *run);
    lk_set_field(L, -2, "_description");
    return 1;
}

/* The __call of ckpt.Run, which gets that table first. */
static int run_new(lua_State *L)
{
    lua_settop(L, 3);
    lua_remove(L, 1);
    const char *path = lk_check_path(L, 1);
    lk_options_check(L, 2, (const char *[]){RUN_KEYS, NULL});
    return open_run(L, path, 2, 0);
}

static int run_from_env(lua_State *L)
{
    lua_settop(L, 1);
    lk_options_check(L, 1, (const char *[]){"path", RUN_KEYS, NULL});
    const char *path = lk_option(L, 1, "path", LUA_TSTRING) ? lk_check_path(L, 2) : NULL;
    const char *chosen = getenv("CKPT_DIR");
    return open_run(L, chosen && *chosen ? NULL : path, 1, CKPT_RUN_FROM_ENV);
}

void lk_set_run_classes(lua_State *L)
{
    lua_newtable(L);
    lk_set_functions(L, (const luaL_Reg[]){{"from_env", run_from_env}, {0}});
    lua_newtable(L);
    lk_set_functions(L, (const luaL_Reg[]){{"__call", run_new}, {0}});
    lua_setmetatable(L, -2);
    lua_setfield(L, -2, "Run");
    lk_set_functions(L, (const luaL_Reg[]){{"Checkpoint", lk_checkpoint}, {0}});
}
