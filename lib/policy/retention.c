/* Applies retention rules. Each rule adds its reason to those it keeps; the rest are dropped. */
#include "policy/retention.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "format/foreign/trainer_state.h"
#include "policy/divergence.h"

/*
 * How firmly a candidate is held. A budget takes the weakest holds first, and never a firm one. A
 * ranking holds its Nth best at HOLD_FIRM - (N - 1).
 */
enum { HOLD_BY_AGE, HOLD_UNRANKED, HOLD_FIRM = INT32_MAX };

/* A verdict while the rules are applied. */
struct draft {
    struct text reason; /* empty while nothing keeps it */
    int32_t hold;
    bool whole; /* it must not be stripped */
};

struct retention {
    const ckpt_policy *policy;
    const struct candidate *candidates;
    size_t count;
    const struct surroundings *surroundings;
    struct draft *drafts;      /* one for each candidate */
    struct sort_entry *sorted; /* room to sort the candidates in */
    bool metric_missing;       /* perhaps misspelt, so nothing at all is deleted */
    struct decisions *decisions;
};

/* Where to write one more reason for keeping a candidate. */
static struct text *keep(struct retention *retention, size_t index, int32_t hold)
{
    struct draft *draft = &retention->drafts[index];
    if (hold > draft->hold)
        draft->hold = hold;
    if (draft->reason.length)
        text_add(&draft->reason, ", ");
    return &draft->reason;
}

/* The same, for a reason that only so many candidates can have. */
static struct text *give_slot(struct retention *retention, size_t index, int32_t hold)
{
    retention->decisions->at[index].displaces = true;
    return keep(retention, index, hold);
}

/* Makes `text` the notice of its kind, unless there is one. */
static ckpt_status notify(struct retention *retention, enum notice_kind kind, int64_t step,
                          struct text *text, ckpt_error *err)
{
    struct notice *notice = &retention->decisions->notices[kind];
    if (notice->message) {
        text_clear(text);
        return CKPT_OK;
    }
    notice->step = step;
    return text_finish(text, &notice->message, err);
}

static void keep_newest(struct retention *retention)
{
    int64_t last = retention->policy->keep_last, newer = 0;
    bool training_seen = false, item_seen = false;
    for (size_t i = retention->count; i-- > 0;) {
        const struct candidate *candidate = &retention->candidates[i];
        if (candidate->unusable)
            continue;
        bool resumes = (candidate->has_training && !training_seen) ||
                       (candidate->has_training_item && !item_seen);
        if (!newer)
            text_add(give_slot(retention, i, HOLD_FIRM), "newest");
        else if (newer < last)
            text_format(give_slot(retention, i, resumes ? HOLD_FIRM : HOLD_BY_AGE), "last %" PRId64,
                        last);
        else if (resumes)
            text_add(give_slot(retention, i, HOLD_FIRM), "newest with training state");
        newer++;
        training_seen |= candidate->has_training;
        item_seen |= candidate->has_training_item;
    }
}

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
        else if (!ranked || (i > scored && patient))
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

static void keep_by_rules(struct retention *retention)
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

/* Whatever the rules are. */
static void keep_singly(struct retention *retention)
{
    for (size_t i = 0; i < retention->count; i++) {
        const struct candidate *candidate = &retention->candidates[i];
        if (candidate->unusable)
            text_add(keep(retention, i, HOLD_FIRM), candidate->unusable);
        if (candidate->pinned || candidate->held) {
            text_add(keep(retention, i, HOLD_FIRM),
                     candidate->pinned ? "pinned" : "notes unreadable");
            retention->drafts[i].whole = true;
        }
    }
}

static void keep_good(struct retention *retention, size_t index, const char *metric)
{
    if (index == RETENTION_NONE || retention->drafts[index].whole)
        return;
    text_format(give_slot(retention, index, HOLD_FIRM), "last before %s diverged", metric);
    retention->drafts[index].whole = true;
}

static ckpt_status keep_last_finite(struct retention *retention, ckpt_error *err)
{
    struct divergence_search search = {.candidates = retention->candidates,
                                       .count = retention->count};
    for (struct divergence found; divergence_next(&search, &found);) {
        if (found.good == RETENTION_NONE)
            continue;
        keep_good(retention, found.good, found.metric);
        keep_good(retention, found.resumable, found.metric);
        if (retention->drafts[found.evidence].hold != HOLD_FIRM)
            text_format(keep(retention, found.evidence, HOLD_FIRM), "shows that %s diverged",
                        found.metric);
        if (divergence_is_routine(&found))
            continue;
        struct text text = {0};
        divergence_describe(&text, &found, retention->candidates, retention->surroundings->run);
        TRY(notify(retention, NOTICE_DIVERGED, retention->candidates[found.good].step, &text, err));
    }
    return CKPT_OK;
}

static ckpt_status retention_start(struct retention *retention, struct decisions *decisions,
                                   ckpt_error *err)
{
    size_t count = retention->count;
    *decisions = (struct decisions){.at = mem_zeroed(count, sizeof *decisions->at), .count = count};
    retention->decisions = decisions;
    retention->drafts = mem_zeroed(count, sizeof *retention->drafts);
    retention->sorted = mem_zeroed(count, sizeof *retention->sorted);
    return decisions->at && retention->drafts && retention->sorted ? CKPT_OK : error_no_memory(err);
}

static void retention_end(struct retention *retention)
{
    for (size_t i = 0; retention->drafts && i < retention->count; i++)
        text_clear(&retention->drafts[i].reason);
    mem_free(retention->drafts);
    mem_free(retention->sorted);
}

/* Keeps what `former` has decided to keep. */
static ckpt_status adopt_former(struct retention *retention, struct retention *former,
                                ckpt_error *err)
{
    int64_t slots = former->policy->keep_last;
    for (size_t i = former->count; slots && i-- > 0;)
        if (!former->candidates[i].unusable && slots--)
            text_format(keep(former, i, HOLD_FIRM), "last %" PRId64, former->policy->keep_last);
    keep_by_rules(former);
    for (size_t i = 0; i < former->count; i++) {
        const struct text *reason = &former->drafts[i].reason;
        if (reason->failed)
            return error_no_memory(err);
        if (!reason->length)
            continue;
        retention->drafts[i].hold = HOLD_FIRM;
        retention->decisions->at[i].displaces |= former->decisions->at[i].displaces;
        if (retention->drafts[i].reason.length)
            continue;
        text_format(keep(retention, i, HOLD_FIRM), "until a prune, by a former rule: %.*s",
                    (int)reason->length, reason->bytes);
        struct text text = {0};
        text_format(&text,
                    "the rules of %s have changed, and only the former ones keep some checkpoints, "
                    "such as step %" PRId64 " (%.*s). Those stay until you prune the run",
                    retention->surroundings->run, retention->candidates[i].step,
                    (int)reason->length, reason->bytes);
        TRY(notify(retention, NOTICE_FORMER_RULES, 0, &text, err));
    }
    return CKPT_OK;
}

static ckpt_status keep_by_former(struct retention *retention, const struct former_rules *rules,
                                  ckpt_error *err)
{
    struct retention former = {.policy = rules->rules, .candidates = retention->candidates};
    while (former.count < retention->count && former.candidates[former.count].step < rules->before)
        former.count++;
    struct decisions decisions;
    ckpt_status status = retention_start(&former, &decisions, err);
    if (status == CKPT_OK)
        status = adopt_former(retention, &former, err);
    retention_end(&former);
    decisions_clear(&decisions);
    return status;
}

/* An evaluator may be behind, so a run without any score is told only once they pile up. */
static ckpt_status warn_of_missing_metric(struct retention *retention, const ckpt_ranking *ranking,
                                          ckpt_error *err)
{
    const ckpt_policy *policy = retention->policy;
    const char *run = retention->surroundings->run;
    int64_t usable = 0;
    bool any_score = false;
    for (size_t i = 0; i < retention->count; i++) {
        usable += !retention->candidates[i].unusable;
        any_score |= !retention->candidates[i].unusable && retention->candidates[i].metric_count;
    }
    if (!any_score) {
        if (usable <= 2 || usable <= ranking->keep_best || usable <= policy->keep_last)
            return CKPT_OK;
        struct text text = {0};
        text_format(&text,
                    "%s keeps the best by \"%s\", but no checkpoint has any score, so all are "
                    "kept; give the metric to each save, or score them",
                    run, ranking->metric);
        return notify(retention, NOTICE_NO_SCORES, 0, &text, err);
    }
    char *why;
    TRY(retention_explain_no_best(retention->candidates, retention->count, ranking->metric, run,
                                  &why, err));
    char *warning = mem_format("%s; nothing was deleted", why);
    ckpt_status status =
        warning ? strings_add(&retention->decisions->warnings, warning, err) : error_no_memory(err);
    mem_free(warning);
    mem_free(why);
    return status;
}

static ckpt_status check_metrics(struct retention *retention, ckpt_error *err)
{
    ckpt_ranking first = rules_rankings(retention->policy);
    for (const ckpt_ranking *ranking = &first; ranking; ranking = ranking->next) {
        if (!ranking->keep_best || retention_newest_scored(retention->candidates, retention->count,
                                                           ranking->metric) != RETENTION_NONE)
            continue;
        retention->metric_missing = true;
        TRY(warn_of_missing_metric(retention, ranking, err));
    }
    return CKPT_OK;
}

/* Only kept checkpoints fill the slots, so that the run is left with that many to resume from. */
static void strip_older(struct retention *retention)
{
    int64_t slots = retention->policy->keep_training, with_training = 0, with_item = 0;
    for (size_t i = retention->count; i-- > 0;) {
        const struct candidate *candidate = &retention->candidates[i];
        struct decision *decision = &retention->decisions->at[i];
        if (candidate->unusable || !candidate->has_training || decision->action == CKPT_ACTION_DROP)
            continue;
        bool recent = with_training < slots || (candidate->has_training_item && with_item < slots);
        decision->displaces |= recent;
        with_training++;
        with_item += candidate->has_training_item;
        if (!recent && !retention->drafts[i].whole && candidate->has_weights) {
            decision->action = CKPT_ACTION_STRIP;
            text_add(keep(retention, i, HOLD_BY_AGE), "weights only");
        }
    }
}

static ckpt_status warn_of_unstrippable(struct retention *retention, ckpt_error *err)
{
    for (size_t i = 0; i < retention->count; i++)
        if (retention->candidates[i].foreign && !retention->candidates[i].unusable)
            return strings_add(&retention->decisions->warnings,
                               "keep_training strips nothing from another tool's checkpoints: they "
                               "are kept or deleted whole",
                               err);
    return CKPT_OK;
}

static uint64_t bytes_left(const struct retention *retention, size_t index)
{
    const struct candidate *candidate = &retention->candidates[index];
    int32_t action = retention->decisions->at[index].action;
    if (action == CKPT_ACTION_DROP)
        return 0;
    return candidate->bytes - (action == CKPT_ACTION_STRIP ? candidate->training_bytes : 0);
}

/* The policy's metric may have no keep_best of its own. */
static void hold_the_first(struct retention *retention)
{
    const ckpt_policy *policy = retention->policy;
    size_t best = policy->metric ? retention_best(retention->candidates, retention->count,
                                                  policy->metric, policy->mode)
                                 : RETENTION_NONE;
    if (best == RETENTION_NONE)
        return;
    retention->drafts[best].hold = HOLD_FIRM;
    retention->decisions->at[best].displaces = true;
}

static ckpt_status warn_of_rewound(struct retention *retention, ckpt_error *err)
{
    const struct surroundings *surroundings = retention->surroundings;
    if (!surroundings->rewound_bytes)
        return CKPT_OK;
    struct text text = {0};
    text_format(&text,
                "max_bytes takes checkpoints of %s, while those that rewinds have moved aside hold "
                "%" PRIu64 " bytes of it; prune with rewound to delete them",
                surroundings->run, surroundings->rewound_bytes);
    return notify(retention, NOTICE_REWOUND_IN_BUDGET, 0, &text, err);
}

static ckpt_status keep_to_budget(struct retention *retention, ckpt_error *err)
{
    uint64_t budget = (uint64_t)retention->policy->max_bytes;
    uint64_t other = retention->surroundings->other_bytes, total = other;
    size_t loose = 0;
    hold_the_first(retention);
    for (size_t i = 0; i < retention->count; i++) {
        total += bytes_left(retention, i);
        if (retention->decisions->at[i].action != CKPT_ACTION_DROP &&
            retention->drafts[i].hold != HOLD_FIRM)
            retention->sorted[loose++] = (struct sort_entry){retention->drafts[i].hold, i};
    }
    if (loose && total > budget)
        TRY(warn_of_rewound(retention, err));
    retention_sort(retention->sorted, loose);
    for (size_t i = 0; i < loose && total > budget; i++) {
        size_t at = retention->sorted[i].index;
        total -= bytes_left(retention, at);
        retention->decisions->at[at].action = CKPT_ACTION_DROP;
        text_clear(&retention->drafts[at].reason);
        text_add(&retention->drafts[at].reason, "over max_bytes");
    }
    if (total <= budget)
        return CKPT_OK;
    struct text text = {0};
    text_format(&text,
                "%s stays over max_bytes (%" PRIu64 "): %" PRIu64 " bytes are in checkpoints that "
                "a budget never takes, and %" PRIu64 " in other files; ckpt ls shows which",
                retention->surroundings->run, budget, total - other, other);
    return notify(retention, NOTICE_OVER_BUDGET, 0, &text, err);
}

/* Gives each candidate that anything keeps its reasons. */
static ckpt_status find_reasons(struct retention *retention, ckpt_error *err)
{
    keep_newest(retention);
    keep_by_rules(retention);
    keep_singly(retention);
    TRY(keep_last_finite(retention, err));
    for (size_t i = 0; !rules_select(retention->policy) && i < retention->count; i++)
        if (!retention->drafts[i].reason.length)
            text_add(keep(retention, i, HOLD_BY_AGE),
                     retention->policy->max_bytes ? "within max_bytes" : "all are kept");
    for (size_t i = 0; i < retention->surroundings->former_count; i++)
        TRY(keep_by_former(retention, &retention->surroundings->former[i], err));
    return check_metrics(retention, err);
}

static ckpt_status decide(struct retention *retention, ckpt_error *err)
{
    const ckpt_policy *policy = retention->policy;
    struct decision *decisions = retention->decisions->at;
    TRY(find_reasons(retention, err));
    for (size_t i = 0; i < retention->count; i++) {
        struct text *reason = &retention->drafts[i].reason;
        if (reason->failed) /* a reason that was lost must not become a drop */
            return error_no_memory(err);
        decisions[i].action = reason->length ? CKPT_ACTION_KEEP : CKPT_ACTION_DROP;
        if (!reason->length)
            text_add(reason, "no rule keeps it");
    }
    if (policy->keep_training && !retention->metric_missing)
        strip_older(retention);
    if (policy->keep_training)
        TRY(warn_of_unstrippable(retention, err));
    if (policy->max_bytes)
        TRY(keep_to_budget(retention, err));
    for (size_t i = 0; i < retention->count; i++)
        TRY(text_finish(&retention->drafts[i].reason, &decisions[i].reason, err));
    return CKPT_OK;
}

ckpt_status retention_decide(const ckpt_policy *policy, const struct candidate *candidates,
                             size_t count, const struct surroundings *surroundings,
                             struct decisions *decisions, ckpt_error *err)
{
    struct retention retention = {
        .policy = policy, .candidates = candidates, .count = count, .surroundings = surroundings};
    ckpt_status status = retention_start(&retention, decisions, err);
    if (status == CKPT_OK)
        status = decide(&retention, err);
    retention_end(&retention);
    if (status != CKPT_OK)
        decisions_clear(decisions);
    return status;
}

void decisions_clear(struct decisions *decisions)
{
    for (size_t i = 0; decisions->at && i < decisions->count; i++)
        mem_free(decisions->at[i].reason);
    mem_free(decisions->at);
    strings_clear(&decisions->warnings);
    for (size_t i = 0; i < NOTICE_KINDS; i++)
        mem_free(decisions->notices[i].message);
    *decisions = (struct decisions){0};
}
