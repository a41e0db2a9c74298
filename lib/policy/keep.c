/* The rules that keep checkpoints by their score, their time or their step. */
#include "policy/keep.h"

#include <inttypes.h>
#include <math.h>

#include "format/foreign/trainer_state.h"

/* Gives how many candidates rank. */
static size_t keep_best(struct retention *retention, const ckpt_ranking *ranking)
{
    size_t ranked = retention_rank(retention->candidates, retention->count, ranking->metric,
                                   ranking->mode, retention->sorted);
    for (size_t i = 0; i < ranked && i < (uint64_t)ranking->keep_best; i++)
        text_format(give_slot(retention, retention->sorted[i].index, HOLD_FIRM - (int32_t)i),
                    "best %zu of %" PRId64 " by %s", i + 1, ranking->keep_best, ranking->metric);
    return ranked;
}

/* No score will come for it, and wherever it stands in the run, it may be the second best. */
static void keep_unranked(struct retention *retention, size_t index, const ckpt_ranking *ranking)
{
    int32_t unscored = retention->policy->unscored;
    bool beaten = retention->candidates[index].beaten;
    if (unscored == CKPT_UNSCORED_KEEP ||
        (unscored != CKPT_UNSCORED_DROP && !(beaten && ranking->keep_best == 1)))
        text_format(keep(retention, index, beaten ? HOLD_UNRANKED : HOLD_FIRM),
                    "cannot be ranked by %s", ranking->metric);
}

/* One that waits may be the best, so no budget takes it. */
static void keep_unscored(struct retention *retention, const ckpt_ranking *ranking, size_t ranked)
{
    const char *metric = ranking->metric;
    int32_t unscored = retention->policy->unscored;
    bool patient = unscored != CKPT_UNSCORED_DROP;
    size_t scored = retention_newest_scored(retention->candidates, retention->count, metric);
    for (size_t i = 0; i < retention->count; i++) {
        if (retention->candidates[i].unusable || retention_score(&retention->candidates[i], metric))
            continue;
        if (ranked && retention->candidates[i].by_trainer &&
            strcmp(metric, TRAINER_BEST_METRIC) == 0)
            keep_unranked(retention, i, ranking);
        else if (!ranked || (patient && (i > scored || retention->candidates[scored].step <=
                                                           retention->candidates[i].unseen_until)))
            text_format(keep(retention, i, HOLD_FIRM), "waiting for %s", metric);
        else if (unscored == CKPT_UNSCORED_KEEP)
            text_format(keep(retention, i, HOLD_UNRANKED), "has no %s", metric);
        else if (patient && ranked < (uint64_t)ranking->keep_best)
            text_format(keep(retention, i, HOLD_UNRANKED), "has no %s, and a slot is free", metric);
    }
    if (scored != RETENTION_NONE)
        retention->decisions->at[scored].displaces = true; /* those before it wait no longer */
}

/*
 * Keeps the lowest step in each period of the clock. The periods are counted from 1970, not from
 * another checkpoint, so no deletion, later save or jump of the clock changes an earlier choice.
 */
static void keep_periodic(struct retention *retention)
{
    double hours = retention->policy->keep_hours, period = fmax(hours * 3600, 1e-6);
    size_t timed = 0;
    for (size_t i = 0; i < retention->count; i++) {
        const struct candidate *candidate = &retention->candidates[i];
        if (candidate->unusable)
            continue;
        if (candidate->time > 0)
            retention->sorted[timed++] = (struct sort_entry){floor(candidate->time / period), i};
        else
            text_add(keep(retention, i, HOLD_BY_AGE), "time unknown");
    }
    retention_sort(retention->sorted, timed);
    const struct sort_entry *first = NULL;
    for (size_t i = 0; i < timed; i++) {
        if (first && first->key == retention->sorted[i].key) {
            retention->decisions->at[first->index].displaces = true;
            continue;
        }
        first = &retention->sorted[i];
        text_format(keep(retention, first->index, HOLD_BY_AGE), "one per %s h",
                    text_figure(hours).text);
    }
}

static void keep_multiples(struct retention *retention)
{
    int64_t every = retention->policy->keep_every;
    for (size_t i = 0; i < retention->count; i++)
        if (!retention->candidates[i].unusable && retention->candidates[i].step % every == 0)
            text_format(keep(retention, i, HOLD_BY_AGE), "every %" PRId64 " steps", every);
}

void keep_by_rules(struct retention *retention)
{
    const ckpt_policy *policy = retention->policy;
    ckpt_ranking first = rules_rankings(policy);
    for (const ckpt_ranking *ranking = &first; ranking; ranking = ranking->next)
        if (ranking->keep_best)
            keep_unscored(retention, ranking, keep_best(retention, ranking));
    if (policy->keep_hours > 0)
        keep_periodic(retention);
    if (policy->keep_every)
        keep_multiples(retention);
}
