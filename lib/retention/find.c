/* Choosing one checkpoint of a run: a step, the latest or the best. */
#include <inttypes.h>

#include "base/alloc.h"
#include "retention/plan.h"
#include "run/job.h"
#include "run/notes.h"
#include "run/scan.h"

struct search {
    ckpt_run *run;
    struct scan scan;
    size_t found;
};

static ckpt_status find_step(struct search *search, int64_t step, ckpt_error *err)
{
    const struct scan *scan = &search->scan;
    for (search->found = 0; search->found < scan->count; search->found++) {
        const ckpt_checkpoint *checkpoint = scan->at[search->found];
        if (checkpoint->info.step == step)
            return checkpoint->info.condition == CKPT_MISMATCH
                       ? checkpoint_condition(checkpoint, err)
                       : CKPT_OK;
    }
    return error_set(
        err, CKPT_NOT_FOUND,
        "%s has no checkpoint at step %" PRId64 "; its steps go from %" PRId64 " to %" PRId64,
        run_name(search->run), step, scan->at[0]->info.step, scan->at[scan->count - 1]->info.step);
}

/* Only damage is passed over: one that is too new or unreadable may well be the one asked for. */
static ckpt_status pass_over(const struct search *search, const ckpt_checkpoint_info *info,
                             const char *wanted, ckpt_error *err)
{
    if (info->condition != CKPT_DAMAGED)
        return error_set(err, info->condition, "cannot tell which checkpoint is the %s: %s", wanted,
                         info->problem);
    struct io io = io_start(&search->run->options);
    io_log(&io, CKPT_LOG_WARNING, "%s; step %" PRId64 " is passed over", info->problem, info->step);
    return CKPT_OK;
}

/* The latest is what another tool is given to resume from, so its training state must be whole. */
static ckpt_checkpoint_info as_for_resuming(const ckpt_checkpoint *checkpoint)
{
    ckpt_checkpoint_info info = checkpoint->info;
    if (info.condition == CKPT_OK &&
        (checkpoint->training.condition == CKPT_DAMAGED || checkpoint->training.mid_strip)) {
        info.condition = CKPT_DAMAGED;
        info.problem = info.training_problem;
    }
    return info;
}

static ckpt_status find_latest(struct search *search, ckpt_error *err)
{
    const struct scan *scan = &search->scan;
    for (search->found = scan->count; search->found-- > 0;) {
        ckpt_checkpoint_info info = as_for_resuming(scan->at[search->found]);
        if (info.condition == CKPT_OK)
            return CKPT_OK;
        TRY(pass_over(search, &info, "latest", err));
    }
    return error_set(err, CKPT_DAMAGED, "every checkpoint in %s is damaged: %s",
                     run_name(search->run), as_for_resuming(scan->at[scan->count - 1]).problem);
}

static ckpt_status explain_no_best(const struct search *search, const struct candidate *candidates,
                                   const char *metric, ckpt_error *err)
{
    char *why;
    TRY(retention_explain_no_best(candidates, search->scan.count, metric, run_name(search->run),
                                  &why, err));
    error_fill(err, CKPT_NOT_FOUND, 0, "%s, so none is the best", why);
    mem_free(why);
    return CKPT_NOT_FOUND;
}

static ckpt_status find_best_by(struct search *search, const ckpt_policy *policy, ckpt_error *err)
{
    const struct scan *scan = &search->scan;
    if (!policy->metric)
        return error_set(err, CKPT_INVALID,
                         "%s has no metric to rank by; give a metric and a mode, or choose a step "
                         "or the latest",
                         run_name(search->run));
    TRY(notes_check(scan, err));
    for (size_t i = 0; i < scan->count; i++)
        if (scan->at[i]->info.condition != CKPT_OK)
            TRY(pass_over(search, &scan->at[i]->info, "best", err));

    struct candidate *candidates = plan_candidates(scan);
    if (!candidates)
        return error_no_memory(err);
    search->found = retention_best(candidates, scan->count, policy->metric, policy->mode);
    ckpt_status status = search->found == RETENTION_NONE
                             ? explain_no_best(search, candidates, policy->metric, err)
                             : CKPT_OK;
    mem_free(candidates);
    return status;
}

static ckpt_status find_best(struct search *search, ckpt_error *err)
{
    if (search->run->policy->metric)
        return find_best_by(search, search->run->policy, err);
    ckpt_policy *policy;
    TRY(plan_policy(search->run, NULL, &policy, err));
    ckpt_status status = find_best_by(search, policy, err);
    ckpt_policy_free(policy);
    return status;
}

static ckpt_status find(struct search *search, int64_t step, ckpt_error *err)
{
    TRY(run_scan_tiers(search->run, step == CKPT_BEST ? SCAN_ALL : step, &search->scan, err));
    if (!search->scan.count)
        return error_set(err, CKPT_NOT_FOUND, "%s has no checkpoints", run_name(search->run));
    if (step == CKPT_LATEST)
        return find_latest(search, err);
    return step == CKPT_BEST ? find_best(search, err) : find_step(search, step, err);
}

ckpt_status ckpt_run_find(ckpt_run *run, int64_t step, ckpt_checkpoint **checkpoint,
                          ckpt_error *err)
{
    REQUIRE(checkpoint);
    *checkpoint = NULL;
    REQUIRE(run);
    if (step < CKPT_BEST)
        return error_set(err, CKPT_INVALID, "step %" PRId64 " is negative; steps start at 0", step);
    job_await_latest(run);
    struct search search = {.run = run};
    ckpt_status status = find(&search, step, err);
    if (status == CKPT_OK)
        *checkpoint = checkpoint_retain(search.scan.at[search.found]);
    scan_clear(&search.scan);
    return status;
}
