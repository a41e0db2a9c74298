/* Thinning what the other rules keep, until the run fits max_bytes. */
#include "policy/budget.h"

#include <inttypes.h>

#include "base/checked.h"

static uint64_t bytes_left(const struct retention *retention, size_t index)
{
    const struct candidate *candidate = &retention->candidates[index];
    int32_t action = retention->decisions->at[index].action;
    if (action == CKPT_ACTION_DROP)
        return 0;
    return candidate->bytes - (action == CKPT_ACTION_STRIP ? candidate->training_bytes : 0);
}

/* Of `bytes`, which count each name of a shared file, what the verdicts so far leave. */
static uint64_t without_surplus(const struct retention *retention, uint64_t bytes)
{
    struct shares *shares = retention->surroundings->shares;
    if (!shares)
        return bytes;
    for (size_t i = 0; i < shares->count; i++)
        if (shares->at[i].holder < retention->count)
            share_apply(&shares->at[i], retention->decisions->at[shares->at[i].holder].action);
    return bytes - min_u64(bytes, shares_surplus(shares));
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

ckpt_status budget_apply(struct retention *retention, ckpt_error *err)
{
    uint64_t budget = (uint64_t)retention->policy->max_bytes;
    uint64_t other = retention->surroundings->other_bytes, sizes = other;
    size_t loose = 0;
    hold_the_first(retention);
    for (size_t i = 0; i < retention->count; i++) {
        sizes += bytes_left(retention, i);
        if (retention->decisions->at[i].action != CKPT_ACTION_DROP &&
            retention->drafts[i].hold != HOLD_FIRM)
            retention->sorted[loose++] = (struct sort_entry){retention->drafts[i].hold, i};
    }
    uint64_t total = without_surplus(retention, sizes);
    if (loose && total > budget)
        TRY(warn_of_rewound(retention, err));
    retention_sort(retention->sorted, loose);
    for (size_t i = 0; i < loose && total > budget; i++) {
        size_t at = retention->sorted[i].index;
        uint64_t bytes = bytes_left(retention, at);
        sizes -= bytes;
        retention->decisions->at[at].action = CKPT_ACTION_DROP;
        text_clear(&retention->drafts[at].reason);
        text_add(&retention->drafts[at].reason, "over max_bytes");
        /* A drop frees at most its size. Until that could be enough, the shares need no walk. */
        total -= min_u64(total, bytes);
        if (total <= budget || i + 1 == loose)
            total = without_surplus(retention, sizes);
    }
    if (total <= budget)
        return CKPT_OK;
    struct text text = {0};
    text_format(&text,
                "%s stays over max_bytes (%" PRIu64 "): %" PRIu64 " bytes are in checkpoints that "
                "a budget never takes, and %" PRIu64 " in other files; ckpt ls shows which",
                retention->surroundings->run, budget, total - min_u64(total, other), other);
    return notify(retention, NOTICE_OVER_BUDGET, 0, &text, err);
}
