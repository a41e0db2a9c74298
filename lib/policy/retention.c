/* Applies retention rules. Each rule adds its reason to those it keeps; the rest are dropped. */
#include "policy/retention.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "policy/budget.h"
#include "policy/divergence.h"
#include "policy/keep.h"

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

static ckpt_status warn_of_unstrippable(struct retention *retention, bool by_trainer,
                                        ckpt_error *err)
{
    const char *warning =
        by_trainer
            ? "keep_training strips nothing from a checkpoint whose training state has names "
              "that Trainer does not give, or may hold the only real copy of the weights"
            : "keep_training strips nothing from plain folders: they are kept or deleted "
              "whole";
    struct strings *warnings = &retention->decisions->warnings;
    return strings_contain(warnings, warning) ? CKPT_OK : strings_add(warnings, warning, err);
}

/* Only kept checkpoints fill the slots, so that the run is left with that many to resume from. */
static ckpt_status strip_older(struct retention *retention, ckpt_error *err)
{
    int64_t slots = retention->policy->keep_training, with_training = 0, with_item = 0;
    for (size_t i = retention->count; i-- > 0;) {
        const struct candidate *candidate = &retention->candidates[i];
        struct decision *decision = &retention->decisions->at[i];
        if (!candidate->unusable && candidate->foreign && !candidate->has_weights &&
            (candidate->has_training || !candidate->by_trainer))
            TRY(warn_of_unstrippable(retention, candidate->by_trainer, err));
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
    return CKPT_OK;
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
        TRY(strip_older(retention, err));
    if (policy->max_bytes)
        TRY(budget_apply(retention, err));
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
