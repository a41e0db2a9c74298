/* Calling a user's function on each checkpoint that lacks a score. */
#include "evaluate.h"

#include "arguments.h"
#include "checkpoint.h"
#include "integer.h"
#include "options.h"
#include "text.h"

/* The arguments, and what follows them on the stack. */
enum { FUNCTION = 2, OPTIONS, EVALUATION, RESULTS, SCORES, MESSAGE };

static void release_evaluation(void *evaluation)
{
    ckpt_evaluation_free(evaluation);
}

static const struct lk_class evaluation_class = {.name = "ckpt.evaluation",
                                                 .release = release_evaluation};

/* Ends the call for a function that gave no scores, unless its checkpoint has gone meanwhile. */
static void handle_failure(lua_State *L, ckpt_evaluation *evaluation, bool raised)
{
    if (ckpt_evaluation_record(evaluation, CKPT_IO, NULL, NULL, 0, NULL, lk_error(L)) == CKPT_OK)
        return;
    if (raised)
        lua_error(L);
    if (!lua_toboolean(L, SCORES) && lua_isstring(L, MESSAGE))
        lk_fail(L, CKPT_CANCELLED, "the function given to evaluate failed: %s",
                lua_tostring(L, MESSAGE));
    lk_fail(L, CKPT_INVALID,
            "the function given to evaluate must return a number or a table of them, not a %s",
            luaL_typename(L, SCORES));
}

/* Once the number at SCORES is recorded, a table takes its place. */
static bool record_number(lua_State *L, ckpt_evaluation *evaluation)
{
    const double value = lua_tonumber(L, SCORES);
    int32_t recorded;
    lk_check(L,
             ckpt_evaluation_record(evaluation, CKPT_OK, NULL, &value, 1, &recorded, lk_error(L)));
    lua_newtable(L);
    lk_push_text(L, ckpt_evaluation_metric(evaluation));
    lua_pushvalue(L, SCORES);
    lua_rawset(L, -3);
    lua_replace(L, SCORES);
    return recorded;
}

static bool record_table(lua_State *L, ckpt_evaluation *evaluation)
{
    const struct lk_scores scores = lk_check_scores(L, SCORES);
    int32_t recorded;
    lk_check(L, ckpt_evaluation_record(evaluation, CKPT_OK, scores.names, scores.values,
                                       scores.count, &recorded, lk_error(L)));
    return recorded;
}

/* Leaves the recorded scores at SCORES, or gives false if the checkpoint has gone meanwhile. */
static bool score(lua_State *L, ckpt_evaluation *evaluation, const ckpt_checkpoint *checkpoint)
{
    lua_pushvalue(L, FUNCTION);
    lk_push_listed(L, checkpoint, EVALUATION, &evaluation_class);
    const bool raised = lua_pcall(L, 1, 2, 0) != LUA_OK;
    if (!raised && lua_istable(L, SCORES))
        return record_table(L, evaluation);
    if (!raised && lua_type(L, SCORES) == LUA_TNUMBER)
        return record_number(L, evaluation);
    handle_failure(L, evaluation, raised);
    return false;
}

int lk_evaluate(lua_State *L, ckpt_run *run)
{
    lua_settop(L, OPTIONS);
    luaL_checktype(L, FUNCTION, LUA_TFUNCTION);
    lk_options_check(L, OPTIONS, (const char *[]){"metric", NULL});
    const char *metric = lk_option_text(L, OPTIONS, "metric");
    ckpt_evaluation **evaluation = lk_handle_new(L, &evaluation_class);
    lk_check(L, ckpt_run_evaluate(run, metric, evaluation, lk_error(L)));
    lua_newtable(L);
    for (const ckpt_checkpoint *checkpoint; (checkpoint = ckpt_evaluation_next(*evaluation));) {
        if (score(L, *evaluation, checkpoint)) {
            lk_push_int64(L, ckpt_checkpoint_describe(checkpoint)->step);
            lua_pushvalue(L, SCORES);
            lua_rawset(L, RESULTS);
        }
        lua_settop(L, RESULTS);
    }
    return 1;
}
