/* Warnings that a resume or a rewind leaves a good checkpoint behind. */
#include "retention/alerts.h"

#include <inttypes.h>
#include <math.h>

#include "base/alloc.h"
#include "policy/divergence.h"
#include "retention/plan.h"

/* Without a checkpoint to go back to, infinity is more likely to stand for "no score yet". */
static bool find_worst(const struct candidate *candidates, size_t count, struct divergence *worst)
{
    struct divergence_search search = {.candidates = candidates, .count = count};
    bool any = false;
    for (struct divergence found; divergence_next(&search, &found);) {
        if (divergence_is_routine(&found) ||
            (found.good == RETENTION_NONE && (any || !isnan(found.score))))
            continue;
        *worst = found;
        any = true;
        if (found.good != RETENTION_NONE)
            break;
    }
    return any;
}

static void warn_among(const ckpt_run *run, const ckpt_checkpoint *resumed, const struct scan *scan,
                       const struct io *io)
{
    struct candidate *candidates = mem_zeroed(scan->count + 1, sizeof *candidates);
    if (!candidates)
        return;
    size_t count = 0;
    for (; count < scan->count && scan->at[count]->info.step < resumed->info.step; count++)
        candidates[count] = plan_candidate(scan, count);
    ckpt_checkpoint *last = (ckpt_checkpoint *)resumed;
    candidates[count++] = plan_candidate(&(struct scan){.at = &last, .count = 1}, 0);

    struct divergence divergence;
    if (find_worst(candidates, count, &divergence)) {
        struct text text = {0};
        divergence_describe(&text, &divergence, candidates, run_name(run));
        if (!text.failed)
            io_log(io, CKPT_LOG_WARNING, "resumed a run that has diverged: %.*s", (int)text.length,
                   text.bytes);
        text_clear(&text);
    }
    mem_free(candidates);
}

void alert_if_diverged(ckpt_run *run, const ckpt_checkpoint *resumed, const struct scan *older,
                       const struct io *io)
{
    struct scan scan = {0};
    if (older)
        warn_among(run, resumed, older, io);
    else if (!manifest_scores_are_finite(&resumed->manifest) &&
             run_scan_tiers(run, SCAN_ALL, &scan, NULL) == CKPT_OK)
        warn_among(run, resumed, &scan, io);
    scan_clear(&scan);
}

int64_t alert_best_step(ckpt_run *run)
{
    ckpt_plan *plan = NULL;
    if (plan_list(run, true, &plan, NULL) != CKPT_OK)
        return -1;
    int64_t step = plan->best == RETENTION_NONE ? -1 : plan->scan.at[plan->best]->info.step;
    ckpt_plan_free(plan);
    return step;
}

void alert_of_rewind(const struct scan *scan, int64_t step, int64_t best_step, const char *folder,
                     const struct io *io)
{
    for (size_t i = scan->count; i-- > 0;) {
        const ckpt_checkpoint_info *info = &scan->at[i]->info;
        if (info->step <= step || info->condition != CKPT_OK)
            continue;
        if (info->pinned || info->step == best_step)
            io_log(io, CKPT_LOG_WARNING,
                   "the rewind has moved " CHECKPOINT_PREFIX "%" PRId64
                   ", which is %s, out of the run; it is now in %s",
                   info->step, info->pinned ? "pinned" : "the best", folder);
        else
            io_log(io, CKPT_LOG_INFO, "moved the later " CHECKPOINT_PREFIX "%" PRId64 " to %s",
                   info->step, folder);
    }
}
