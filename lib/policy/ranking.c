/* Putting candidates in the order of their scores. */
#include "policy/ranking.h"

#include <math.h>
#include <stdlib.h>

/* How many metrics a message lists. */
#define NAMED_METRICS 16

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

size_t retention_newest_scored(const struct candidate *candidates, size_t count, const char *metric)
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
    if (retention_newest_scored(candidates, count, metric) != RETENTION_NONE) {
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
