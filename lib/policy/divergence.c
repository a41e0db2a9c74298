/*
 * Finding where a run's scores stopped being finite, and the checkpoint to go back to. Each metric
 * is judged alone: accuracy stays finite when the loss does not, and a metric that is always NaN
 * says nothing about the weights.
 */
#include "policy/divergence.h"

#include <inttypes.h>
#include <math.h>

static bool is_scored_later(const struct divergence_search *search, size_t at, const char *metric)
{
    while (++at < search->count)
        if (retention_score(&search->candidates[at], metric))
            return true;
    return false;
}

static bool is_finite(const struct candidate *candidate, const char *metric)
{
    const double *score = retention_score(candidate, metric);
    return score && isfinite(*score);
}

/* The last before `end` that is usable, finite by `metric` (optional), and `resumable` if asked. */
static size_t last_before(const struct candidate *candidates, size_t end, const char *metric,
                          bool resumable)
{
    for (size_t i = end; i-- > 0;)
        if (!candidates[i].unusable && (!metric || is_finite(&candidates[i], metric)) &&
            (!resumable || candidates[i].has_training_item))
            return i;
    return RETENTION_NONE;
}

static void find_good(const struct candidate *candidates, struct divergence *found)
{
    const char *metric = found->metric;
    found->evidence = found->newest;
    if (last_before(candidates, found->newest, metric, false) == RETENTION_NONE) {
        /* Scores may be rarer than saves, so that the finite ones have been pruned already. */
        for (found->evidence = 0; !retention_score(&candidates[found->evidence], metric);)
            found->evidence++;
        metric = NULL;
    }
    found->good = last_before(candidates, found->evidence, metric, false);
    found->resumable = last_before(candidates, found->evidence, metric, true);
}

bool divergence_next(struct divergence_search *search, struct divergence *found)
{
    for (; search->passed < search->count; search->passed++, search->metric = 0) {
        size_t at = search->count - 1 - search->passed;
        const struct candidate *candidate = &search->candidates[at];
        while (!candidate->unusable && search->metric < candidate->metric_count) {
            const char *metric = candidate->metric_names[search->metric];
            double score = candidate->metric_values[search->metric++];
            if (isfinite(score) || is_scored_later(search, at, metric))
                continue;
            *found = (struct divergence){.metric = metric, .score = score, .newest = at};
            find_good(search->candidates, found);
            return true;
        }
    }
    return false;
}

bool divergence_is_routine(const struct divergence *divergence)
{
    return strstr(divergence->metric, "grad") != NULL;
}

void divergence_describe(struct text *text, const struct divergence *divergence,
                         const struct candidate *candidates, const char *run)
{
    text_format(text, "\"%s\" is %s at step %" PRId64 " of %s", divergence->metric,
                isnan(divergence->score) ? "NaN" : "infinite", candidates[divergence->newest].step,
                run);
    if (divergence->good == RETENTION_NONE) {
        text_add(text, ", and finite in none of its checkpoints");
        return;
    }
    const struct candidate *good = &candidates[divergence->good];
    text_format(text, "; step %" PRId64 " is the last %s", good->step,
                is_finite(good, divergence->metric) ? "finite one" : "before that");
    if (divergence->resumable != RETENTION_NONE && divergence->resumable != divergence->good)
        text_format(text, ", and step %" PRId64 " the last such with training state",
                    candidates[divergence->resumable].step);
    text_add(text, ". To go back, resume that step, and save with rewind and overwrite");
}
