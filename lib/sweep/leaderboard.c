/* The leaderboard of a sweep: each trial's best score, ever, and their order. */
#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "run/scan.h"
#include "sweep/trials.h"

struct best_score {
    struct trial *trial;
    int32_t mode;
    bool scored;
};

/* The ledger has every checkpoint, but one that is there and unusable does not rank. */
static void consider_score(void *context, const ckpt_score *score)
{
    struct best_score *best = context;
    ckpt_trial *result = &best->trial->result;
    const ckpt_checkpoint *present = scan_find(&best->trial->plan->scan, score->step);
    if (present && present->info.condition != CKPT_OK)
        return;
    best->scored = true;
    bool earlier_tie = score->value == result->score && score->step < result->step;
    if (earlier_tie || retention_is_better(score->value, result->score, best->mode)) {
        result->score = score->value;
        result->step = score->step;
    }
}

static ckpt_status mark_unscored(struct trial *trial, const char *metric, ckpt_error *err)
{
    const struct scan *scan = &trial->plan->scan;
    struct candidate *candidates = plan_candidates(scan);
    if (!candidates)
        return error_no_memory(err);
    char *reason;
    ckpt_status status = retention_explain_no_best(candidates, scan->count, metric,
                                                   trial->result.name, &reason, err);
    mem_free(candidates);
    TRY(status);
    return trial_set_standing(trial, CKPT_TRIAL_UNSCORED, reason, err);
}

static const char *fate_of(const ckpt_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->verdicts[i].action == CKPT_ACTION_KEEP)
            return "some of its checkpoints stay";
    return plan->count ? "its checkpoints go" : "its checkpoints are gone";
}

static ckpt_status describe(struct trial *trial, const ckpt_leaderboard *board,
                            const struct ledger *ledger, ckpt_error *err)
{
    ckpt_trial *result = &trial->result;
    char *parameters;
    TRY(ledger_parameters(ledger, result->name, &parameters, err));
    result->parameters = parameters;
    struct best_score best = {trial, board->mode, false};
    ledger_scores(ledger, result->name, board->metric, consider_score, &best);
    if (result->standing)
        return CKPT_OK;
    if (!best.scored)
        return mark_unscored(trial, board->metric, err);
    if (isnan(result->score))
        return trial_set_standing(trial, CKPT_TRIAL_DIVERGED,
                                  mem_format("every score is NaN; %s", fate_of(trial->plan)), err);
    return trial_set_standing(trial, CKPT_TRIAL_RANKED, mem_string(fate_of(trial->plan)), err);
}

static int compare_trials(const void *left, const void *right)
{
    const struct trial *a = *(const struct trial *const *)left;
    const struct trial *b = *(const struct trial *const *)right;
    if (a->result.standing != b->result.standing)
        return a->result.standing - b->result.standing;
    if (a->result.standing == CKPT_TRIAL_RANKED && a->result.score != b->result.score)
        return retention_is_better(a->result.score, b->result.score, a->plan->policy->mode) ? -1
                                                                                            : 1;
    return text_compare_naturally(a->result.name, b->result.name);
}

ckpt_status leaderboard_fill(struct trials *trials, const struct ledger *ledger, ckpt_error *err)
{
    ckpt_leaderboard *board = &trials->result;
    const ckpt_trial **order = (const ckpt_trial **)mem_zeroed(trials->count, sizeof(ckpt_trial *));
    board->trials = order;
    if (!order)
        return error_no_memory(err);
    for (size_t i = 0; i < trials->count; i++) {
        struct trial *trial = &trials->at[i];
        TRY(describe(trial, board, ledger, err));
        for (size_t v = 0; v < trial->plan->count; v++)
            board->bytes_freed += trial->plan->verdicts[v].bytes_freed;
        order[board->count++] = &trial->result;
    }
    qsort((void *)order, trials->count, sizeof(ckpt_trial *), compare_trials);
    return CKPT_OK;
}

void ckpt_leaderboard_free(ckpt_leaderboard *leaderboard)
{
    struct trials *trials = (struct trials *)leaderboard;
    if (!trials)
        return;
    for (size_t i = 0; i < trials->count; i++) {
        struct trial *trial = &trials->at[i];
        mem_free((void *)trial->result.name);
        mem_free((void *)trial->result.reason);
        mem_free((void *)trial->result.parameters);
        ckpt_policy_free(trial->stored);
        ckpt_plan_free(trial->plan);
        ckpt_run_free(trial->run);
    }
    mem_free((void *)leaderboard->trials);
    mem_free((void *)leaderboard->metric);
    mem_free(trials->at);
    mem_free(trials);
}
