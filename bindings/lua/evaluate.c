/* Scoring the checkpoints that lack a score, beside a trainer that may be deleting them. */
#include "evaluate.h"

#include <string.h>

#include "arguments.h"
#include "callbacks.h"
#include "checkpoint.h"
#include "integer.h"
#include "options.h"
#include "text.h"

/* The arguments, and what follows them on the stack. */
enum { FUNCTION = 2, OPTIONS, PLAN, RESULTS, SCORES, MESSAGE };

/* Whether `checkpoint` has been deleted or saved anew since it was listed. */
static bool has_gone(lua_State *L, ckpt_run *run, const ckpt_checkpoint *checkpoint)
{
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(checkpoint);
    ckpt_checkpoint **now = lk_scratch(L, lk_found_class.release);
    ckpt_status status = ckpt_run_find(run, info->step, now, NULL);
    return status == CKPT_NOT_FOUND ||
           (status == CKPT_OK && strcmp(info->id, ckpt_checkpoint_describe(*now)->id) != 0);
}

/* Makes a table of what the function returned. */
static void check_scores(lua_State *L, const char *metric)
{
    if (lua_istable(L, SCORES))
        return;
    if (!lua_toboolean(L, SCORES) && lua_isstring(L, MESSAGE))
        lk_fail(L, CKPT_CANCELLED, "the function given to evaluate failed: %s",
                lua_tostring(L, MESSAGE));
    if (lua_type(L, SCORES) != LUA_TNUMBER)
        lk_fail(L, CKPT_INVALID,
                "the function given to evaluate must return a number or a table of them, not a %s",
                luaL_typename(L, SCORES));
    if (!metric)
        lk_fail(L, CKPT_INVALID, "the run has no metric; give evaluate the option \"metric\"");
    lua_newtable(L);
    lk_push_text(L, metric);
    lua_pushvalue(L, SCORES);
    lua_rawset(L, -3);
    lua_replace(L, SCORES);
}

/* The metric goes last: once it is recorded, the checkpoint counts as done. */
static ckpt_status record(lua_State *L, const ckpt_checkpoint *checkpoint, const char *metric)
{
    const struct lk_score *last = NULL;
    for (const struct lk_score *each = lk_check_scores(L, SCORES); each->name; each++) {
        if (metric && strcmp(each->name, metric) == 0) {
            last = each;
            continue;
        }
        ckpt_status status =
            ckpt_checkpoint_score(checkpoint, each->name, each->value, lk_error(L));
        if (status != CKPT_OK)
            return status;
    }
    if (last)
        return ckpt_checkpoint_score(checkpoint, last->name, last->value, lk_error(L));
    if (metric)
        lk_on_log(NULL, CKPT_LOG_WARNING,
                  lua_pushfstring(L, "%s got no \"%s\", and will be evaluated again",
                                  ckpt_checkpoint_describe(checkpoint)->path, metric));
    return CKPT_OK;
}

/* Leaves the recorded scores at SCORES, or gives false if the checkpoint went away meanwhile. */
static bool score(lua_State *L, ckpt_run *run, const ckpt_checkpoint *checkpoint,
                  const char *metric)
{
    lua_pushvalue(L, FUNCTION);
    lk_push_listed(L, checkpoint, PLAN, &lk_plan_class);
    bool raised = lua_pcall(L, 1, 2, 0) != LUA_OK;
    if (has_gone(L, run, checkpoint))
        return false;
    if (raised)
        lua_error(L);
    check_scores(L, metric);
    ckpt_status status = record(L, checkpoint, metric);
    if (status != CKPT_OK && has_gone(L, run, checkpoint))
        return false;
    lk_check(L, status);
    return true;
}

int lk_evaluate(lua_State *L, ckpt_run *run)
{
    lua_settop(L, OPTIONS);
    luaL_checktype(L, FUNCTION, LUA_TFUNCTION);
    lk_options_check(L, OPTIONS, (const char *[]){"metric", NULL});
    const char *metric = lk_option_text(L, OPTIONS, "metric");
    ckpt_plan **plan = lk_handle_new(L, &lk_plan_class);
    lk_check(L, ckpt_run_select(run, CKPT_SELECT_UNSCORED, 0, metric, plan, lk_error(L)));
    metric = metric ? metric : ckpt_plan_policy(*plan)->metric;
    lua_newtable(L);
    const ckpt_verdict *verdict;
    for (uint64_t i = 0; (verdict = ckpt_plan_at(*plan, i)); i++) {
        const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(verdict->checkpoint);
        if (!has_gone(L, run, verdict->checkpoint) && score(L, run, verdict->checkpoint, metric)) {
            lk_push_int64(L, info->step);
            lua_pushvalue(L, SCORES);
            lua_rawset(L, RESULTS);
        } else {
            lk_on_log(NULL, CKPT_LOG_INFO,
                      lua_pushfstring(L, "%s has been pruned or saved anew, and is passed over",
                                      info->path));
        }
        lua_settop(L, RESULTS);
    }
    return 1;
}
