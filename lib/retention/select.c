/* Choosing several checkpoints of a run: the last, the best, or those without a score. */
#include <inttypes.h>

#include "base/alloc.h"
#include "retention/plan.h"
#include "run/job.h"
#include "run/scan.h"

struct selection {
    ckpt_run *run;
    int32_t kind;
    uint64_t limit;
    const char *metric;
    ckpt_plan *plan;
    struct candidate *candidates; /* one that has been taken is marked unusable */
};

static bool is_unscored(const struct candidate *candidate, const char *metric)
{
    return metric ? !retention_is_scored(candidate, metric) : !candidate->metric_count;
}

/* The position of the first in the selection's order that is not taken yet, or RETENTION_NONE. */
static size_t next(const struct selection *selection)
{
    const struct candidate *candidates = selection->candidates;
    size_t count = selection->plan->scan.count;
    if (selection->kind == CKPT_SELECT_BEST)
        return retention_best(candidates, count, selection->metric, selection->plan->policy->mode);
    bool last = selection->kind == CKPT_SELECT_LAST;
    for (size_t i = 0; i < count; i++) {
        size_t at = last ? count - 1 - i : i;
        if (!candidates[at].unusable && (last || is_unscored(&candidates[at], selection->metric)))
            return at;
    }
    return RETENTION_NONE;
}

/* Leaves only the selected verdicts in the plan. `all` is a copy of those that it had. */
static void narrow(struct selection *selection, const ckpt_verdict *all)
{
    ckpt_plan *plan = selection->plan;
    size_t best = plan->best;
    plan->best = RETENTION_NONE;
    for (plan->count = 0; plan->count < selection->limit; plan->count++) {
        size_t at = next(selection);
        if (at == RETENTION_NONE)
            return;
        if (at == best)
            plan->best = plan->count;
        plan->verdicts[plan->count] = all[at];
        selection->candidates[at].unusable = "taken";
    }
}

/* A selection that is shorter than it might have been says why. */
static ckpt_status warn_of_gaps(const struct selection *selection, ckpt_error *err)
{
    const struct scan *scan = &selection->plan->scan;
    struct io io = io_start(&selection->run->options);
    for (size_t i = 0; i < scan->count; i++) /* a store's failure is never a gap */
        if (!scan->at[i]->info.local && scan->at[i]->info.condition == CKPT_IO)
            return checkpoint_condition(scan->at[i], err);
    for (size_t i = 0; i < scan->count; i++)
        if (scan->at[i]->info.condition != CKPT_OK)
            io_log(&io, CKPT_LOG_WARNING, "%s; step %" PRId64 " is passed over",
                   scan->at[i]->info.problem, scan->at[i]->info.step);
    if (selection->kind != CKPT_SELECT_BEST || !scan->count ||
        selection->plan->best != RETENTION_NONE)
        return CKPT_OK;

    char *why;
    TRY(retention_explain_no_best(selection->candidates, scan->count, selection->metric,
                                  run_name(selection->run), &why, err));
    io_log(&io, CKPT_LOG_WARNING, "%s", why);
    mem_free(why);
    return CKPT_OK;
}

static ckpt_status choose(struct selection *selection, ckpt_error *err)
{
    ckpt_plan *plan = selection->plan;
    if (!selection->metric)
        selection->metric = plan->policy->metric;
    if (selection->kind == CKPT_SELECT_BEST && !selection->metric)
        return error_set(err, CKPT_INVALID, "%s has no metric to rank by; give a metric and a mode",
                         run_name(selection->run));
    selection->candidates = plan_candidates(&plan->scan);
    if (!selection->candidates)
        return error_no_memory(err);
    TRY(warn_of_gaps(selection, err));

    ckpt_verdict *all = mem_copy(plan->verdicts, plan->count * sizeof *all);
    if (!all)
        return error_no_memory(err);
    narrow(selection, all);
    mem_free(all);
    return CKPT_OK;
}

ckpt_status ckpt_run_select(ckpt_run *run, int32_t selection, uint64_t count, const char *metric,
                            ckpt_plan **plan, ckpt_error *err)
{
    REQUIRE(plan);
    *plan = NULL;
    REQUIRE(run);
    if (selection < CKPT_SELECT_LAST || selection > CKPT_SELECT_UNSCORED)
        return error_set(err, CKPT_INVALID, "%" PRId32 " is not a ckpt_selection", selection);
    if (metric && selection != CKPT_SELECT_UNSCORED)
        return error_set(
            err, CKPT_INVALID,
            "only CKPT_SELECT_UNSCORED takes a metric; to rank by \"%s\", open the run "
            "with it",
            metric);

    job_await_latest(run);
    struct selection job = {
        .run = run, .kind = selection, .limit = count ? count : UINT64_MAX, .metric = metric};
    TRY(plan_list(run, true, &job.plan, err));
    ckpt_status status = choose(&job, err);
    mem_free(job.candidates);
    if (status == CKPT_OK)
        *plan = job.plan;
    else
        ckpt_plan_free(job.plan);
    return status;
}
