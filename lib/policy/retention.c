/* Applies retention rules. Each rule adds its reason to those it keeps; the rest are dropped. */
#include "policy/retention.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "format/foreign/trainer_state.h"
#include "policy/rules.h"

/* How many metrics a message lists. */
#define NAMED_METRICS 16

struct retention {
    const ckpt_policy *policy;
    const struct candidate *candidates;
    size_t count;
    const char *run;
    struct text *reasons;      /* one for each candidate: empty while nothing keeps it */
    struct sort_entry *sorted; /* room to sort the candidates in */
    bool metric_missing;       /* perhaps misspelt, so nothing at all is deleted */
    struct decisions *decisions;
};

/* Where to write one more reason for keeping a candidate. */
static struct text *keep(struct retention *retention, size_t index)
{
    struct text *reason = &retention->reasons[index];
    if (reason->length)
        text_add(reason, ", ");
    return reason;
}

/* The same, for a reason that only so many candidates can have. */
static struct text *give_slot(struct retention *retention, size_t index)
{
    retention->decisions->at[index].displaces = true;
    return keep(retention, index);
}

static int compare_entries(const void *left, const void *right)
{
    const struct sort_entry *a = left, *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

void retention_sort(struct sort_entry *sorted, size_t count)
{
    qsort(sorted, count, sizeof *sorted, compare_entries);
}

const double *retention_score(const struct candidate *candidate, const char *metric)
{
    for (size_t i = 0; !candidate->unusable && i < candidate->metric_count; i++)
        if (strcmp(candidate->metric_names[i], metric) == 0)
            return &candidate->metric_values[i];
    return NULL;
}

bool retention_is_scored(const struct candidate *candidate, const char *metric)
{
    return retention_score(candidate, metric) != NULL;
}

/* Lower is better. NaN for a candidate that does not rank. */
static double rank_key(const struct candidate *candidate, const char *metric, int32_t mode)
{
    const double *score = retention_score(candidate, metric);
    if (!score)
        return NAN;
    return mode == CKPT_MAX ? -*score : *score;
}

bool retention_is_better(double score, double other, int32_t mode)
{
    return !isnan(score) && (isnan(other) || (mode == CKPT_MAX ? score > other : score < other));
}

size_t retention_rank(const struct candidate *candidates, size_t count, const char *metric,
                      int32_t mode, struct sort_entry *sorted)
{
    size_t ranked = 0;
    for (size_t i = 0; i < count; i++) {
        double key = rank_key(&candidates[i], metric, mode);
        if (!isnan(key))
            sorted[ranked++] = (struct sort_entry){key, i};
    }
    retention_sort(sorted, ranked);
    return ranked;
}

static size_t newest_scored(const struct candidate *candidates, size_t count, const char *metric)
{
    for (size_t i = count; i-- > 0;)
        if (retention_score(&candidates[i], metric))
            return i;
    return RETENTION_NONE;
}

size_t retention_best(const struct candidate *candidates, size_t count, const char *metric,
                      int32_t mode)
{
    struct sort_entry best = {.index = RETENTION_NONE};
    for (size_t i = 0; i < count; i++) {
        double key = rank_key(&candidates[i], metric, mode);
        if (!isnan(key) && (best.index == RETENTION_NONE || key < best.key))
            best = (struct sort_entry){key, i};
    }
    return best.index;
}

/* The first few different metrics of the usable candidates, and one more if there are more. */
struct metric_names {
    const char *at[NAMED_METRICS + 1];
    size_t count;
};

static void add_metric(struct metric_names *names, const char *name)
{
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->at[i], name) == 0)
            return;
    if (names->count <= NAMED_METRICS)
        names->at[names->count++] = name;
}

static struct metric_names metrics_of(const struct candidate *candidates, size_t count)
{
    struct metric_names names = {0};
    for (size_t i = 0; i < count; i++)
        for (size_t m = 0; !candidates[i].unusable && m < candidates[i].metric_count; m++)
            add_metric(&names, candidates[i].metric_names[m]);
    return names;
}

ckpt_status retention_explain_no_best(const struct candidate *candidates, size_t count,
                                      const char *metric, const char *run, char **why,
                                      ckpt_error *err)
{
    struct text text = {0};
    if (newest_scored(candidates, count, metric) != RETENTION_NONE) {
        text_format(&text, "every score for \"%s\" in %s is NaN", metric, run);
        return text_finish(&text, why, err);
    }
    struct metric_names names = metrics_of(candidates, count);
    text_format(&text, "no checkpoint in %s has the metric \"%s\" (found: ", run, metric);
    for (size_t i = 0; i < names.count; i++)
        text_format(&text, "%s%s", i ? ", " : "", i < NAMED_METRICS ? names.at[i] : "...");
    text_add(&text, names.count ? ")" : "none)");
    return text_finish(&text, why, err);
}

static ckpt_status warn_of_missing_metric(struct retention *retention, const char *metric,
                                          ckpt_error *err)
{
    /* Before the first score of any kind, there is no sign of a mistake. */
    if (!metrics_of(retention->candidates, retention->count).count)
        return CKPT_OK;
    char *why;
    TRY(retention_explain_no_best(retention->candidates, retention->count, metric, retention->run,
                                  &why, err));
    char *warning = mem_format("%s; nothing was deleted", why);
    ckpt_status status =
        warning ? strings_add(&retention->decisions->warnings, warning, err) : error_no_memory(err);
    mem_free(warning);
    mem_free(why);
    return status;
}

static void keep_newest(struct retention *retention)
{
    int64_t last = retention->policy->keep_last, newer = 0;
    bool training_seen = false, item_seen = false;
    for (size_t i = retention->count; i-- > 0;) {
        const struct candidate *candidate = &retention->candidates[i];
        if (candidate->unusable)
            continue;
        if (!newer)
            text_add(give_slot(retention, i), "newest");
        else if (newer < last)
            text_format(give_slot(retention, i), "last %" PRId64, last);
        else if ((candidate->has_training && !training_seen) ||
                 (candidate->has_training_item && !item_seen))
            text_add(give_slot(retention, i), "newest with training state");
        newer++;
        training_seen |= candidate->has_training;
        item_seen |= candidate->has_training_item;
    }
}

static void keep_best(struct retention *retention, const ckpt_ranking *ranking)
{
    size_t ranked = retention_rank(retention->candidates, retention->count, ranking->metric,
                                   ranking->mode, retention->sorted);
    for (size_t i = 0; i < ranked && i < (uint64_t)ranking->keep_best; i++)
        text_format(give_slot(retention, retention->sorted[i].index),
                    "best %zu of %" PRId64 " by %s", i + 1, ranking->keep_best, ranking->metric);
}

/* No score will come for it, and wherever it stands in the run, it may be the second best. */
static void keep_unranked(struct retention *retention, size_t index, const ckpt_ranking *ranking)
{
    int32_t unscored = retention->policy->unscored;
    bool beaten = retention->candidates[index].beaten && ranking->keep_best == 1;
    if (unscored == CKPT_UNSCORED_KEEP || (unscored != CKPT_UNSCORED_DROP && !beaten))
        text_format(keep(retention, index), "cannot be ranked by %s", ranking->metric);
}

static ckpt_status keep_unscored(struct retention *retention, const ckpt_ranking *ranking,
                                 ckpt_error *err)
{
    const char *metric = ranking->metric;
    int32_t unscored = retention->policy->unscored;
    size_t scored = newest_scored(retention->candidates, retention->count, metric);
    for (size_t i = 0; i < retention->count; i++) {
        if (retention->candidates[i].unusable || retention_score(&retention->candidates[i], metric))
            continue;
        if (scored != RETENTION_NONE && retention->candidates[i].by_trainer &&
            strcmp(metric, TRAINER_BEST_METRIC) == 0)
            keep_unranked(retention, i, ranking);
        else if (scored == RETENTION_NONE || (i > scored && unscored != CKPT_UNSCORED_DROP))
            text_format(keep(retention, i), "waiting for %s", metric);
        else if (unscored == CKPT_UNSCORED_KEEP)
            text_format(keep(retention, i), "has no %s", metric);
    }
    if (scored != RETENTION_NONE) {
        retention->decisions->at[scored].displaces = true; /* those before it wait no longer */
        return CKPT_OK;
    }
    retention->metric_missing = true;
    return warn_of_missing_metric(retention, metric, err);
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
            text_add(keep(retention, i), "time unknown");
    }
    retention_sort(retention->sorted, timed);
    const struct sort_entry *first = NULL;
    for (size_t i = 0; i < timed; i++) {
        if (first && first->key == retention->sorted[i].key) {
            retention->decisions->at[first->index].displaces = true;
            continue;
        }
        first = &retention->sorted[i];
        text_format(keep(retention, first->index), "one per %s h", text_figure(hours).text);
    }
}

/* The reasons that depend on no other candidate. */
static void keep_singly(struct retention *retention)
{
    const ckpt_policy *policy = retention->policy;
    ckpt_policy selective = *policy;
    selective.keep_training = 0;
    for (size_t i = 0; i < retention->count; i++) {
        const struct candidate *candidate = &retention->candidates[i];
        if (candidate->unusable)
            text_add(keep(retention, i), candidate->unusable);
        else if (policy->keep_every && candidate->step % policy->keep_every == 0)
            text_format(keep(retention, i), "every %" PRId64 " steps", policy->keep_every);
        if (candidate->pinned)
            text_add(keep(retention, i), "pinned");
        else if (candidate->held)
            text_add(keep(retention, i), "notes unreadable");
        if (!retention->reasons[i].length && !rules_can_delete(&selective))
            text_add(keep(retention, i), "all are kept");
    }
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
        if (!recent && !candidate->pinned && !candidate->held && candidate->has_weights) {
            decision->action = CKPT_ACTION_STRIP;
            text_add(keep(retention, i), "weights only");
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

static ckpt_status decide(struct retention *retention, ckpt_error *err)
{
    const ckpt_policy *policy = retention->policy;
    struct decision *decisions = retention->decisions->at;

    keep_newest(retention);
    ckpt_ranking first = rules_rankings(policy);
    for (const ckpt_ranking *ranking = &first; ranking; ranking = ranking->next) {
        if (!ranking->keep_best)
            continue;
        keep_best(retention, ranking);
        TRY(keep_unscored(retention, ranking, err));
    }
    if (policy->keep_hours > 0)
        keep_periodic(retention);
    keep_singly(retention);

    /* A reason that was lost for lack of memory fails text_finish, so it cannot become a drop. */
    for (size_t i = 0; i < retention->count; i++)
        decisions[i].action = retention->reasons[i].length ? CKPT_ACTION_KEEP : CKPT_ACTION_DROP;
    if (policy->keep_training && !retention->metric_missing)
        strip_older(retention);
    if (policy->keep_training)
        TRY(warn_of_unstrippable(retention, err));
    for (size_t i = 0; i < retention->count; i++) {
        if (decisions[i].action == CKPT_ACTION_DROP)
            text_add(&retention->reasons[i], "no rule keeps it");
        TRY(text_finish(&retention->reasons[i], &decisions[i].reason, err));
    }
    return CKPT_OK;
}

ckpt_status retention_decide(const ckpt_policy *policy, const struct candidate *candidates,
                             size_t count, const char *run, struct decisions *decisions,
                             ckpt_error *err)
{
    *decisions = (struct decisions){mem_zeroed(count, sizeof(struct decision)), count, {0}};
    struct retention retention = {.policy = policy,
                                  .candidates = candidates,
                                  .count = count,
                                  .run = run,
                                  .reasons = mem_zeroed(count, sizeof(struct text)),
                                  .sorted = mem_zeroed(count, sizeof(struct sort_entry)),
                                  .decisions = decisions};
    ckpt_status status = decisions->at && retention.reasons && retention.sorted
                             ? decide(&retention, err)
                             : error_no_memory(err);
    for (size_t i = 0; retention.reasons && i < count; i++)
        text_clear(&retention.reasons[i]);
    mem_free(retention.reasons);
    mem_free(retention.sorted);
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
    *decisions = (struct decisions){0};
}
