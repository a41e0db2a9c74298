/* Checking and combining retention rules. */
#include "policy/rules.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/sized.h"
#include "format/foreign/trainer_state.h"

/* A policy being put together, with borrowed strings. Its rankings are all in `rankings`. */
struct policy_draft {
    ckpt_policy rules;
    ckpt_ranking rankings[RULES_MAX_RANKINGS]; /* the first is what "best" means; it may be blank */
    size_t count;
};

ckpt_ranking rules_rankings(const ckpt_policy *policy)
{
    return (ckpt_ranking){sizeof(ckpt_ranking), policy->mode, policy->metric, policy->keep_best,
                          policy->also};
}

bool rules_select(const ckpt_policy *policy)
{
    return policy->keep_best > 0 || policy->keep_last > 0 || policy->keep_every > 0 ||
           policy->keep_hours > 0 || policy->also;
}

bool rules_can_delete(const ckpt_policy *policy)
{
    return rules_select(policy) || policy->keep_training > 0 || policy->max_bytes > 0;
}

/* The position of the ranking by `metric`, or draft->count. */
static size_t find_ranking(const struct policy_draft *draft, const char *metric)
{
    for (size_t i = 0; i < draft->count; i++)
        if (draft->rankings[i].metric && strcmp(draft->rankings[i].metric, metric) == 0)
            return i;
    return draft->count;
}

static ckpt_status check_unranked(const struct policy_draft *draft, const char *metric,
                                  ckpt_error *err)
{
    if (metric && find_ranking(draft, metric) < draft->count)
        return error_set(err, CKPT_INVALID, "the metric \"%s\" is ranked twice; name it once",
                         metric);
    return CKPT_OK;
}

static ckpt_status add_ranking(struct policy_draft *draft, const ckpt_ranking *ranking,
                               ckpt_error *err)
{
    /* This also ends a list that leads back into itself. */
    TRY(check_unranked(draft, ranking->metric, err));
    if (draft->count == RULES_MAX_RANKINGS)
        return error_set(err, CKPT_LIMIT, "a policy can rank by at most %d metrics",
                         RULES_MAX_RANKINGS);
    draft->rankings[draft->count++] = *ranking;
    return CKPT_OK;
}

static ckpt_status read_draft(struct policy_draft *draft, const ckpt_policy *policy,
                              ckpt_error *err)
{
    TRY(SIZED_READ(ckpt_policy, &draft->rules, policy, err));
    TRY(sized_check_flags(draft->rules.reserved, 0, "ckpt_policy.reserved", err));
    ckpt_ranking ranking = rules_rankings(&draft->rules);
    draft->rankings[0] = ranking;
    draft->count = 1;
    while (ranking.next) {
        const ckpt_ranking *next = ranking.next;
        TRY(SIZED_READ(ckpt_ranking, &ranking, next, err));
        if (!ranking.metric || !ranking.keep_best)
            return error_set(err, CKPT_INVALID,
                             "each ranking in \"also\" needs a metric and keep_best");
        TRY(add_ranking(draft, &ranking, err));
    }
    return CKPT_OK;
}

/* Makes the ranking at `position` the one that "best" means. The others stay in force. */
static void promote(struct policy_draft *draft, size_t position)
{
    ckpt_ranking first = draft->rankings[0];
    draft->rankings[0] = draft->rankings[position];
    draft->rankings[position] = first;
}

static void override_count(int64_t *rule, int64_t override)
{
    if (override)
        *rule = override;
    if (*rule == CKPT_RULE_OFF)
        *rule = 0;
}

static void override_rules(ckpt_policy *rules, const ckpt_policy *overrides)
{
    override_count(&rules->keep_last, overrides->keep_last);
    override_count(&rules->keep_every, overrides->keep_every);
    override_count(&rules->keep_training, overrides->keep_training);
    override_count(&rules->max_bytes, overrides->max_bytes);
    if (overrides->unscored)
        rules->unscored = overrides->unscored;
    if (rules->unscored == CKPT_RULE_OFF)
        rules->unscored = 0;
    if (overrides->keep_hours != 0)
        rules->keep_hours = overrides->keep_hours;
    if (rules->keep_hours == CKPT_RULE_OFF)
        rules->keep_hours = 0;
}

/* A metric takes its direction from the same metric in `base`, and never from another. */
static void inherit_modes(struct policy_draft *overrides, const struct policy_draft *base)
{
    for (size_t i = 0; i < overrides->count; i++) {
        ckpt_ranking *ranking = &overrides->rankings[i];
        size_t same = ranking->metric ? find_ranking(base, ranking->metric) : base->count;
        if (!ranking->mode && same < base->count)
            ranking->mode = base->rankings[same].mode;
    }
}

static ckpt_status override_rankings(struct policy_draft *draft,
                                     const struct policy_draft *overrides, ckpt_error *err)
{
    const ckpt_ranking *wanted = &overrides->rankings[0];
    ckpt_ranking *first = &draft->rankings[0];
    if (wanted->metric) {
        size_t same = find_ranking(draft, wanted->metric);
        if (same < draft->count)
            promote(draft, same);
        first->metric = wanted->metric;
    }
    if (wanted->metric || wanted->mode)
        first->mode = wanted->mode;
    override_count(&first->keep_best, wanted->keep_best);

    if (overrides->count > 1)
        draft->count = 1;
    for (size_t i = 1; i < overrides->count; i++)
        TRY(add_ranking(draft, &overrides->rankings[i], err));
    return CKPT_OK;
}

static void drop_unused_rankings(struct policy_draft *draft)
{
    size_t kept = 1;
    for (size_t i = 1; i < draft->count; i++)
        if (draft->rankings[i].keep_best && draft->rankings[i].keep_best != CKPT_RULE_OFF)
            draft->rankings[kept++] = draft->rankings[i];
    draft->count = kept;
}

static ckpt_status check_count(const char *rule, int64_t count, ckpt_error *err)
{
    if (count < 0)
        return error_set(err, CKPT_INVALID, "%s is %" PRId64 ", and cannot be negative", rule,
                         count);
    return CKPT_OK;
}

static ckpt_status check_ranking(const ckpt_ranking *ranking, ckpt_error *err)
{
    const char *metric = ranking->metric;
    TRY(check_count("keep_best", ranking->keep_best, err));
    if (!metric && ranking->keep_best)
        return error_set(err, CKPT_INVALID, "keep_best needs a metric to rank by");
    if (!metric)
        return CKPT_OK;
    TRY(manifest_check_name(metric, "a metric", err));
    if (ranking->mode != CKPT_MIN && ranking->mode != CKPT_MAX)
        return error_set(err, CKPT_INVALID,
                         "the metric \"%s\" needs a direction: set mode to min if lower is better, "
                         "or to max if higher is",
                         metric);
    return CKPT_OK;
}

static ckpt_status check_draft(const struct policy_draft *draft, ckpt_error *err)
{
    const ckpt_policy *rules = &draft->rules;
    TRY(check_count("keep_last", rules->keep_last, err));
    TRY(check_count("keep_every", rules->keep_every, err));
    TRY(check_count("keep_training", rules->keep_training, err));
    TRY(check_count("max_bytes", rules->max_bytes, err));
    if (!isfinite(rules->keep_hours) || rules->keep_hours < 0)
        return error_set(err, CKPT_INVALID, "keep_hours must be a finite number, and not negative");
    if (rules->unscored < 0 || rules->unscored > CKPT_UNSCORED_DROP)
        return error_set(err, CKPT_INVALID, "unscored must be wait, keep or drop");
    for (size_t i = 0; i < draft->count; i++)
        TRY(check_ranking(&draft->rankings[i], err));
    return CKPT_OK;
}

/* A finished policy is one block, with the metrics' names after its rankings. */
struct policy_block {
    ckpt_policy policy;
    ckpt_ranking rankings[];
};

static ckpt_status finish(struct policy_draft *draft, ckpt_policy **policy, ckpt_error *err)
{
    drop_unused_rankings(draft);
    if (draft->rankings[0].mode && !draft->rankings[0].metric) {
        TRY(check_unranked(draft, TRAINER_BEST_METRIC, err));
        draft->rankings[0].metric = TRAINER_BEST_METRIC;
    }
    TRY(check_draft(draft, err));

    size_t size = sizeof(struct policy_block) + draft->count * sizeof(ckpt_ranking);
    for (size_t i = 0; i < draft->count; i++)
        size += draft->rankings[i].metric ? strlen(draft->rankings[i].metric) + 1 : 0;
    struct policy_block *block = mem_alloc(size);
    if (!block)
        return error_no_memory(err);

    char *names = (char *)&block->rankings[draft->count];
    ckpt_ranking ranking = {0};
    const ckpt_ranking *next = NULL;
    for (size_t i = draft->count; i-- > 0; next = &block->rankings[i]) {
        ranking = draft->rankings[i];
        ranking.size = sizeof ranking;
        ranking.next = next;
        if (ranking.metric) {
            size_t length = strlen(ranking.metric) + 1;
            ranking.metric = memcpy(names, ranking.metric, length);
            names += length;
        }
        block->rankings[i] = ranking;
    }
    *policy = &block->policy;
    **policy = draft->rules;
    /* A program of 1.0 may hand back a copy of its own length, with this size still in it. */
    (*policy)->size =
        draft->rules.max_bytes ? sizeof(ckpt_policy) : offsetof(ckpt_policy, max_bytes);
    (*policy)->metric = ranking.metric;
    (*policy)->mode = ranking.mode;
    (*policy)->keep_best = ranking.keep_best;
    (*policy)->also = ranking.next;
    return CKPT_OK;
}

ckpt_status rules_merge(const ckpt_policy *base, const ckpt_policy *overrides, ckpt_policy **merged,
                        ckpt_error *err)
{
    struct policy_draft draft, changes;
    *merged = NULL;
    TRY(read_draft(&draft, base, err));
    TRY(read_draft(&changes, overrides, err));
    inherit_modes(&changes, &draft);
    override_rules(&draft.rules, &changes.rules);
    TRY(override_rankings(&draft, &changes, err));
    return finish(&draft, merged, err);
}

ckpt_status rules_rank_by(const ckpt_policy *base, const char *metric, int32_t mode,
                          ckpt_policy **ranked, ckpt_error *err)
{
    struct policy_draft draft;
    *ranked = NULL;
    TRY(read_draft(&draft, base, err));
    size_t position = find_ranking(&draft, metric);
    if (position == draft.count)
        TRY(add_ranking(&draft, &(ckpt_ranking){.metric = metric}, err));
    promote(&draft, position);

    ckpt_ranking *first = &draft.rankings[0];
    if (first->keep_best && first->mode != mode)
        return error_set(err, CKPT_INVALID,
                         "the best by \"%s\" are kept in the opposite direction; correct the mode, "
                         "or set keep_best to replace that rule",
                         metric);
    first->mode = mode;
    return finish(&draft, ranked, err);
}

ckpt_status rules_parse_budget(const char *text, const char *name, int64_t *bytes, ckpt_error *err)
{
    uint64_t size;
    if (ckpt_size_parse(text, &size, err) != CKPT_OK)
        return error_prepend(err, CKPT_INVALID, "%s: ", name);
    *bytes = (int64_t)min_u64(size, INT64_MAX);
    return CKPT_OK;
}

void ckpt_policy_free(ckpt_policy *policy)
{
    mem_free(policy);
}
