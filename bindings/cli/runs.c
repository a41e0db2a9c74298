/* From the RUN and STEP that a person typed to the library's handles. */
#include "runs.h"

#include <string.h>
#include <sys/stat.h>

static bool is_checkpoint(const char *path)
{
    ckpt_checkpoint *checkpoint = NULL;
    bool found = ckpt_checkpoint_open(path, NULL, &checkpoint, NULL) == CKPT_OK &&
                 *ckpt_checkpoint_describe(checkpoint)->id;
    ckpt_checkpoint_free(checkpoint);
    return found;
}

/* To a trainer, a missing folder is a run that has not begun. Here it is a typing mistake. */
static ckpt_status check_run_folder(const char *path, ckpt_error *err)
{
    struct stat facts;
    if (stat(path, &facts) != 0)
        return fail_system(err, path);
    if (!S_ISDIR(facts.st_mode))
        return fail(err, CKPT_WRONG_FORMAT, "%s is a file, not a run; see `ckpt inspect %s`", path,
                    path);
    if (is_checkpoint(path))
        return fail(err, CKPT_WRONG_FORMAT,
                    "%s is one checkpoint, not a run; name the folder that holds it", path);
    return CKPT_OK;
}

ckpt_status open_run(const struct call *call, const ckpt_policy *policy, ckpt_run **run,
                     ckpt_error *err)
{
    TRY(check_run_folder(call->operands[0], err));
    ckpt_run_options how = {.size = sizeof how, .policy = policy, .io = &call->settings.io};
    return ckpt_run_open(call->operands[0], &how, run, err);
}

ckpt_plan *peek_at_run(const char *path)
{
    ckpt_run *run = NULL;
    ckpt_plan *plan = NULL;
    bool listed = ckpt_run_open(path, NULL, &run, NULL) == CKPT_OK &&
                  ckpt_run_list(run, &plan, NULL) == CKPT_OK;
    ckpt_run_free(run);
    return listed ? plan : NULL;
}

uint64_t count_checkpoints(const char *path)
{
    ckpt_plan *plan = peek_at_run(path);
    uint64_t count = plan ? ckpt_plan_count(plan) : 0;
    ckpt_plan_free(plan);
    return count;
}

/* The direction in which `policy` ranks `metric`, or 0. */
static int32_t direction_of(const ckpt_policy *policy, const char *metric)
{
    if (strcmp(policy->metric, metric) == 0)
        return policy->mode;
    for (const ckpt_ranking *ranking = policy->also; ranking; ranking = ranking->next)
        if (strcmp(ranking->metric, metric) == 0)
            return ranking->mode;
    return 0;
}

ckpt_status open_ranked_run(const struct call *call, ckpt_run **run, ckpt_error *err)
{
    ckpt_policy ranking = call->settings.policy;
    bool half_given = !ranking.metric != !ranking.mode;
    ckpt_plan *plan = half_given ? peek_at_run(call->operands[0]) : NULL;
    const ckpt_policy *stored = plan ? ckpt_plan_policy(plan) : NULL;
    if (stored && stored->metric) {
        if (ranking.metric)
            ranking.mode = direction_of(stored, ranking.metric);
        else
            ranking.metric = stored->metric;
    }
    ckpt_status status = open_run(call, &ranking, run, err);
    ckpt_plan_free(plan);
    return status;
}

ckpt_status find_checkpoint(const struct call *call, int64_t step, const char *step_flag,
                            ckpt_checkpoint **checkpoint, ckpt_error *err)
{
    ckpt_run *run = NULL;
    TRY(open_ranked_run(call, &run, err));
    ckpt_status status = ckpt_run_find(run, step, checkpoint, err);
    ckpt_run_free(run);
    if (status == CKPT_INVALID && step == CKPT_BEST && !call->settings.policy.metric)
        return fail(err, status, "%s (--metric NAME --mode min|max, or %slatest)", err->message,
                    step_flag);
    return status;
}
