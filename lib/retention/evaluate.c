/* Scoring the checkpoints that lack a score, beside a trainer that may be deleting them. */
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "checkpoint/checkpoint.h"

struct ckpt_evaluation {
    ckpt_plan *plan;
    char *metric; /* or NULL */
    uint64_t position;
    const ckpt_checkpoint *current; /* given out, and not recorded yet */
};

ckpt_status ckpt_run_evaluate(ckpt_run *run, const char *metric, ckpt_evaluation **evaluation,
                              ckpt_error *err)
{
    REQUIRE(evaluation);
    *evaluation = NULL;
    REQUIRE(run);
    if (metric)
        TRY(manifest_check_name(metric, "a metric", err));
    ckpt_evaluation *made = mem_zeroed(1, sizeof *made);
    if (!made)
        return error_no_memory(err);
    ckpt_status status = ckpt_run_select(run, CKPT_SELECT_UNSCORED, 0, metric, &made->plan, err);
    if (status == CKPT_OK && !metric)
        metric = ckpt_plan_policy(made->plan)->metric;
    if (status == CKPT_OK && metric && !(made->metric = mem_string(metric)))
        status = error_no_memory(err);
    if (status == CKPT_OK)
        *evaluation = made;
    else
        ckpt_evaluation_free(made);
    return status;
}

const char *ckpt_evaluation_metric(const ckpt_evaluation *evaluation)
{
    return evaluation ? evaluation->metric : NULL;
}

/* In doubt it is still there, so that a failure to read it is reported. */
static bool is_gone(const ckpt_checkpoint *checkpoint)
{
    ckpt_checkpoint *now;
    ckpt_status status = checkpoint_read_again(checkpoint, &now, NULL);
    if (status != CKPT_OK && checkpoint_find_evicted(checkpoint, status, &now, NULL) != CKPT_OK)
        return false;
    if (!now)
        return status == CKPT_NOT_FOUND;
    /* Damage to a manifest loses its id too. Other tools delete and rewrite a folder in place. */
    bool replaced = strcmp(now->info.id, checkpoint->info.id) != 0 &&
                    (now->recognised || checkpoint_is_foreign(checkpoint));
    ckpt_checkpoint_free(now);
    return replaced;
}

static bool pass_over_if_gone(const ckpt_checkpoint *checkpoint)
{
    if (!is_gone(checkpoint))
        return false;
    struct io io = io_start(&checkpoint->options);
    io_log(&io, CKPT_LOG_INFO, "%s has been pruned or saved anew, and is passed over",
           checkpoint->info.path);
    return true;
}

const ckpt_checkpoint *ckpt_evaluation_next(ckpt_evaluation *evaluation)
{
    if (!evaluation)
        return NULL;
    evaluation->current = NULL;
    while (!evaluation->current && evaluation->position < ckpt_plan_count(evaluation->plan)) {
        const ckpt_verdict *verdict = ckpt_plan_at(evaluation->plan, evaluation->position++);
        if (!pass_over_if_gone(verdict->checkpoint))
            evaluation->current = verdict->checkpoint;
    }
    return evaluation->current;
}

static ckpt_status record(const ckpt_checkpoint *checkpoint, const char *metric,
                          const char *const *names, const double *values, uint32_t count,
                          ckpt_error *err)
{
    TRY(ckpt_checkpoint_score_many(checkpoint, names, values, count, err));
    for (uint32_t i = 0; metric && i < count; i++)
        if (strcmp(names[i], metric) == 0)
            return CKPT_OK;
    struct io io = io_start(&checkpoint->options);
    if (metric)
        io_log(&io, CKPT_LOG_WARNING, "step %" PRId64 " got no \"%s\", and will be evaluated again",
               checkpoint->info.step, metric);
    return CKPT_OK;
}

static ckpt_status check_scores(const char *metric, const char *const *names, const double *values,
                                uint32_t count, ckpt_error *err)
{
    if (count && !values)
        return error_set(err, CKPT_INVALID, "ckpt_evaluation_record: values is NULL");
    if (!names && count > 1)
        return error_set(err, CKPT_INVALID, "ckpt_evaluation_record: several scores need names");
    if (!names && count && !metric)
        return error_set(err, CKPT_INVALID,
                         "the run has no metric; give evaluate a metric, or give the scores by "
                         "name, as in a dict or a table");
    return CKPT_OK;
}

ckpt_status ckpt_evaluation_record(ckpt_evaluation *evaluation, ckpt_status status,
                                   const char *const *names, const double *values, uint32_t count,
                                   int32_t *recorded, ckpt_error *err)
{
    if (recorded)
        *recorded = 0;
    REQUIRE(evaluation);
    const ckpt_checkpoint *checkpoint = evaluation->current;
    const char *metric = evaluation->metric;
    if (!checkpoint)
        return error_set(err, CKPT_INVALID, "%s: call ckpt_evaluation_next first", __func__);
    evaluation->current = NULL;
    if (status == CKPT_OK) {
        TRY(check_scores(metric, names, values, count, err));
        status = record(checkpoint, metric, names ? names : &metric, values, count, err);
    }
    if (recorded)
        *recorded = status == CKPT_OK;
    bool forgivable = status != CKPT_OK && status != CKPT_CANCELLED;
    return forgivable && pass_over_if_gone(checkpoint) ? CKPT_OK : status;
}

void ckpt_evaluation_free(ckpt_evaluation *evaluation)
{
    if (!evaluation)
        return;
    ckpt_plan_free(evaluation->plan);
    mem_free(evaluation->metric);
    mem_free(evaluation);
}
