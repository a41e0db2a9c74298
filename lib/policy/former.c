/* The rules that a run was saved under before, and that its policy has since let go of. */
#include "policy/former.h"

#include <string.h>

/* How many `policy` keeps in the order of `wanted`. */
static int64_t count_kept(const ckpt_policy *policy, const ckpt_ranking *wanted)
{
    ckpt_ranking first = rules_rankings(policy);
    for (const ckpt_ranking *ranking = &first; ranking; ranking = ranking->next)
        if (ranking->keep_best && ranking->mode == wanted->mode &&
            strcmp(ranking->metric, wanted->metric) == 0)
            return ranking->keep_best;
    return 0;
}

/* Links the rankings that `now` lacks through `rankings`, which has room for all. */
static const ckpt_ranking *dropped_rankings(const ckpt_policy *earlier, const ckpt_policy *now,
                                            ckpt_ranking *rankings)
{
    bool kept_unscored =
        earlier->unscored == CKPT_UNSCORED_KEEP && now->unscored != CKPT_UNSCORED_KEEP;
    ckpt_ranking first = rules_rankings(earlier);
    size_t count = 0;
    for (const ckpt_ranking *ranking = &first; ranking; ranking = ranking->next) {
        int64_t still = ranking->keep_best ? count_kept(now, ranking) : 0;
        if (!ranking->keep_best || (still && !kept_unscored))
            continue;
        rankings[count] = *ranking;
        rankings[count].next = NULL;
        if (still && still < ranking->keep_best)
            rankings[count].keep_best = still;
        if (count)
            rankings[count - 1].next = &rankings[count];
        count++;
    }
    return count ? rankings : NULL;
}

ckpt_status former_rules_of(const ckpt_policy *earlier, const ckpt_policy *now,
                            ckpt_policy **dropped, ckpt_error *err)
{
    ckpt_ranking rankings[RULES_MAX_RANKINGS];
    ckpt_policy rules = {.size = sizeof rules, .unscored = earlier->unscored};
    const ckpt_ranking *first = dropped_rankings(earlier, now, rankings);
    if (first) {
        rules.metric = first->metric;
        rules.mode = first->mode;
        rules.keep_best = first->keep_best;
        rules.also = first->next;
    }
    if (!now->keep_last)
        rules.keep_last = earlier->keep_last;
    if (!now->keep_every || earlier->keep_every % now->keep_every != 0)
        rules.keep_every = earlier->keep_every;
    if (now->keep_hours != earlier->keep_hours)
        rules.keep_hours = earlier->keep_hours;
    *dropped = NULL;
    return rules_select(&rules) ? rules_merge(&rules, NULL, dropped, err) : CKPT_OK;
}
