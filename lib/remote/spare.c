/* What a prune of the folder must leave to the uploader, which knows the store as it is now. */
#include "remote/spare.h"

#include "base/alloc.h"
#include "os/monitor.h"
#include "policy/ranking.h"
#include "policy/rules.h"
#include "remote/marks.h"
#include "remote/tiers.h"
#include "remote/uploader.h"
#include "retention/plan.h"

struct sparing {
    ckpt_plan *plan;
    struct candidate *unsent; /* in which the uploaded ones are unusable */
    struct sort_entry *sorted;
    struct strings deferred;
};

/* One that is not noted stays until the next prune. */
static void defer(struct sparing *sparing, size_t position)
{
    ckpt_verdict *verdict = &sparing->plan->verdicts[position];
    if (verdict->action != CKPT_ACTION_DROP)
        return;
    plan_keep(verdict, "not uploaded yet");
    ckpt_status lost = strings_add(&sparing->deferred, verdict->checkpoint->info.id, NULL);
    (void)lost;
}

/*
 * An uploaded checkpoint may have been scored anew or lost since the folder last looked, and
 * whoever scored it in the store has not seen the rest. So it displaces none that is only here.
 */
static void defer_by_ranking(struct sparing *sparing, const ckpt_ranking *ranking, bool is_current)
{
    size_t count = sparing->plan->count;
    size_t ranked =
        retention_rank(sparing->unsent, count, ranking->metric, ranking->mode, sparing->sorted);
    for (size_t i = 0; !is_current && i < ranked && i < (uint64_t)ranking->keep_best; i++)
        defer(sparing, sparing->sorted[i].index);
    if (sparing->plan->policy->unscored == CKPT_UNSCORED_DROP)
        return;
    for (size_t i = count; i-- > 0 && !retention_is_scored(&sparing->unsent[i], ranking->metric);)
        if (!sparing->unsent[i].unusable)
            defer(sparing, i);
}

static void defer_unsent(struct sparing *sparing, struct remote *remote, bool is_current)
{
    ckpt_plan *plan = sparing->plan;
    os_monitor_enter();
    struct head_id run = remote->seen.run;
    os_monitor_leave();
    sparing->unsent = plan_candidates(&plan->scan);
    sparing->sorted = mem_zeroed(plan->count, sizeof *sparing->sorted);
    bool can_rank = sparing->unsent && sparing->sorted;
    for (size_t i = 0; i < plan->count; i++) {
        const ckpt_checkpoint *checkpoint = plan->scan.at[i];
        bool is_sent = !checkpoint->info.local || checkpoint->info.uploaded ||
                       marks_are_noted(&checkpoint->manifest, &run);
        if (can_rank && is_sent)
            sparing->unsent[i].unusable = "uploaded";
        else if (!can_rank && !is_sent)
            defer(sparing, i);
    }
    ckpt_ranking first = rules_rankings(plan->policy);
    for (const ckpt_ranking *ranking = &first; can_rank && ranking; ranking = ranking->next)
        if (ranking->keep_best)
            defer_by_ranking(sparing, ranking, is_current);
    mem_free(sparing->sorted);
    mem_free(sparing->unsent);
}

/* Without the local copy, the store would go on ranking it by the score that it had before. */
static void keep_unsent_marks(const struct remote *remote, ckpt_plan *plan)
{
    struct head record;
    bool is_known = tiers_read_record(remote->folder.path, &record, NULL) == CKPT_OK;
    for (size_t i = 0; i < plan->count; i++)
        if (plan->verdicts[i].action == CKPT_ACTION_DROP &&
            (!is_known || marks_are_unsent(&plan->scan.at[i]->manifest, &record)))
            plan_keep(&plan->verdicts[i], "its score or pin is not uploaded yet");
    head_clear(&record);
}

static void note_held(struct remote *remote, const ckpt_plan *plan)
{
    struct strings held = {0};
    bool noted = true;
    for (size_t i = 0; noted && i < plan->count; i++)
        if (plan->verdicts[i].action == CKPT_ACTION_KEEP &&
            plan->decisions.at[i].action == CKPT_ACTION_DROP)
            noted = strings_add(&held, plan->scan.at[i]->info.id, NULL) == CKPT_OK;
    remote_list_replace(&remote->held, held);
}

void spare_for_store(ckpt_run *run, ckpt_plan *plan, bool is_current)
{
    struct remote *remote = remote_of(run->tier);
    struct sparing sparing = {.plan = plan};
    note_held(remote, plan);
    if (!plan->scan.of_tiers && plan_deletes_anything(plan))
        keep_unsent_marks(remote, plan);
    if (remote->mode == REMOTE_GIVEN && plan_deletes_anything(plan))
        defer_unsent(&sparing, remote, is_current);
    for (size_t i = 0; i < plan->count; i++)
        if (plan->verdicts[i].action != CKPT_ACTION_KEEP &&
            uploader_is_sending(remote->uploader, plan->scan.at[i]->info.id))
            plan_keep(&plan->verdicts[i], "being uploaded");
    remote_list_replace(&remote->deferred, sparing.deferred);
}
