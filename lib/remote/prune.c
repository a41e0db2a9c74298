/* Pruning both tiers on demand. */
#include "remote/prune.h"

#include "io/watch.h"
#include "os/folder.h"
#include "remote/collect.h"
#include "remote/commit.h"
#include "remote/copies.h"
#include "remote/eviction.h"
#include "remote/reconcile.h"
#include "remote/spare.h"
#include "remote/swap.h"
#include "remote/token.h"
#include "remote/uploader.h"
#include "retention/plan.h"
#include "retention/prune.h"
#include "retention/rewound.h"

struct job {
    ckpt_run *run;
    struct remote *remote;
    const ckpt_policy *overrides;
    uint32_t flags;
    struct io io;
    struct head_rules rules; /* without former ones, which a prune on demand lets go of */
    struct tiers tiers;
    struct verdicts verdicts; /* on what the store holds */
    struct strings verified;
    struct scan rewound; /* what goes of those in the store */
    ckpt_plan *plan, *local;
};

static ckpt_status decide(struct job *job, const struct tiers *tiers, bool with_local,
                          ckpt_error *err)
{
    verdicts_clear(&job->verdicts);
    return verdicts_make(&job->verdicts, tiers, &job->rules, with_local, NULL, err);
}

static ckpt_status verify(struct job *job, const struct head_entry *entry, ckpt_error *err)
{
    ckpt_checkpoint *copy;
    ckpt_error problem = ERROR_INIT;
    TRY(strings_add(&job->verified, entry->facts.id, err));
    TRY(copy_open(job->remote, entry, &job->run->options, &copy, err));
    io_expect(&job->io, copy->info.bytes);
    ckpt_status status = checkpoint_verify(copy, &job->io, &problem);
    ckpt_checkpoint_free(copy);
    if (status != CKPT_DAMAGED) /* a trainer may have pruned it meanwhile */
        return status == CKPT_OK || status == CKPT_NOT_FOUND ? CKPT_OK : error_copy(err, &problem);
    io_log(&job->io, CKPT_LOG_WARNING, "%s; it is kept, and fills no slot", problem.message);
    return remote_list_add(&job->remote->damaged, entry->facts.id, err);
}

/* Reads the store's copies on whose account others would go. */
static ckpt_status verify_displacers(struct job *job, ckpt_error *err)
{
    TRY(tiers_merge_marks(&job->tiers, err));
    TRY(decide(job, &job->tiers, false, err));
    for (const struct head_entry *entry;
         (entry =
              verdicts_next_displacer(&job->verdicts, &job->tiers.head, false, &job->verified));) {
        TRY(verify(job, entry, err));
        TRY(decide(job, &job->tiers, false, err));
    }
    return CKPT_OK;
}

/* And those that keep_local would leave as the only ones. */
static ckpt_status verify_surplus(struct job *job, ckpt_error *err)
{
    const struct tiers *tiers = &job->tiers;
    for (size_t i = 0; job->remote->mode == REMOTE_GIVEN && i < tiers->local.count; i++) {
        const ckpt_checkpoint *local = tiers->local.at[i];
        if (eviction_is_surplus(tiers, local) && !strings_contain(&job->verified, local->info.id) &&
            verdicts_action(&job->verdicts, local->info.id) != CKPT_ACTION_DROP)
            TRY(verify(job, head_find_save(&tiers->head, &local->manifest), err));
    }
    return CKPT_OK;
}

static ckpt_status drop_rewound(struct job *job, struct head *head, ckpt_error *err)
{
    for (size_t i = 0; head->live.count && i < head->retired.count; i++) {
        struct head_entry *entry = &head->retired.at[i];
        if (entry->fate == HEAD_REWOUND && entry->bytes && !entry->facts.pinned)
            entry->flags |= HEAD_DELETING;
    }
    scan_clear(&job->rewound);
    for (size_t i = 0; i < head->retired.count; i++) {
        const struct head_entry *entry = &head->retired.at[i];
        ckpt_checkpoint *outline;
        if (entry->fate != HEAD_REWOUND || !entry->bytes)
            continue;
        TRY(copy_outline(job->remote, entry, &job->run->options, NULL, &outline, err));
        ckpt_status status = scan_add(&job->rewound, outline, err);
        ckpt_checkpoint_free(outline);
        TRY(status);
    }
    return CKPT_OK;
}

/* If an override has spared what only they keep, they stay, or the next save would take it. */
static ckpt_status forget_former_rules(struct tiers *tiers, ckpt_error *err)
{
    struct head_rules rules = {0};
    struct verdicts verdicts = {0};
    ckpt_status status = head_rules_read(&tiers->head, tiers->remote->url, &rules, err);
    if (status == CKPT_OK)
        status = verdicts_make(&verdicts, tiers, &rules, true, NULL, err);
    if (status == CKPT_OK && !verdicts.decisions.notices[NOTICE_FORMER_RULES].message) {
        json_decref(tiers->head.former);
        tiers->head.former = NULL;
    }
    verdicts_clear(&verdicts);
    head_rules_clear(&rules);
    return status;
}

static ckpt_status prune_head(struct tiers *tiers, void *context, ckpt_error *err)
{
    struct job *job = context;
    if (token_role(job->remote) == ROLE_TRAINER)
        TRY(token_check_may_save(tiers, err));
    TRY(tiers_merge_marks(tiers, err));
    TRY(commit_retire_damaged(tiers, false, err));
    if (job->flags & CKPT_PRUNE_REWOUND)
        TRY(drop_rewound(job, &tiers->head, err));
    TRY(decide(job, tiers, false, err));
    TRY(verdicts_apply(&job->verdicts, &tiers->head, err));
    return tiers->head.former ? forget_former_rules(tiers, err) : CKPT_OK;
}

static ckpt_status change_nothing(struct tiers *tiers, void *context, ckpt_error *err)
{
    (void)tiers;
    (void)context;
    (void)err;
    return CKPT_OK;
}

/* Each swap notes the deletions before it. */
static ckpt_status delete_data(struct job *job, ckpt_error *err)
{
    TRY(collect_abandoned(&job->tiers, err));
    for (bool any = true; any;) {
        TRY(swap_head(&job->tiers, job->remote, change_nothing, NULL, err));
        TRY(collect_retired(&job->tiers, &any, &job->io, err));
    }
    return CKPT_OK;
}

/* The store keeps a checkpoint until it also has those that displace it. */
static void keep_what_the_store_keeps(const struct job *job)
{
    for (size_t i = 0; i < job->plan->count; i++) {
        ckpt_verdict *verdict = &job->plan->verdicts[i];
        const struct head_entry *entry =
            head_find_save(&job->tiers.head, &verdict->checkpoint->manifest);
        if (entry && entry->fate == HEAD_LIVE &&
            (verdict->action == CKPT_ACTION_DROP || entry->flags & HEAD_TRAINING))
            plan_keep(verdict, "the store still needs it");
    }
}

static ckpt_status prune_store(struct job *job, ckpt_error *err)
{
    if (!job->tiers.head.run.text[0] && !job->tiers.head.live.count && !job->tiers.others.count)
        return CKPT_OK;
    if (job->flags & CKPT_PRUNE_DRY_RUN) {
        TRY(prune_head(&job->tiers, job, err));
        keep_what_the_store_keeps(job);
        return CKPT_OK;
    }
    TRY(swap_require_head(&job->tiers, err));
    TRY(swap_head(&job->tiers, job->remote, prune_head, job, err));
    verdicts_log(&job->verdicts, job->remote, &job->io);
    keep_what_the_store_keeps(job);
    return delete_data(job, err);
}

static ckpt_status prune_own_folder(struct job *job, ckpt_error *err)
{
    struct os_info info;
    TRY(os_stat(job->run->path, &info, err));
    if (info.kind != OS_FOLDER) {
        bool has_run = job->tiers.head.run.text[0] || job->plan->count;
        return has_run
                   ? CKPT_OK
                   : error_set(err, CKPT_NOT_FOUND, "%s: there is no such run", run_name(job->run));
    }
    if (!(job->flags & CKPT_PRUNE_DRY_RUN)) {
        TRY(decide(job, &job->tiers, true, err));
        TRY(reconcile(&job->tiers,
                      (struct reconciling){.deletes = true, .verdicts = &job->verdicts}, &job->io,
                      err));
    }
    if (job->remote->mode == REMOTE_CACHED)
        return CKPT_OK;
    return prune_folder(job->run, job->overrides, job->flags, &job->local, err);
}

static ckpt_status list_rewound(struct job *job, ckpt_error *err)
{
    const struct scan *local =
        job->local && job->local->rewound ? &job->local->rewound->scan : NULL;
    for (size_t i = 0; local && i < local->count; i++)
        TRY(scan_add(&job->rewound, local->at[i], err));
    TRY(rewound_plan_for(job->plan, &job->rewound, err));
    rewound_keep_if_needed(job->plan);
    return CKPT_OK;
}

static ckpt_status prune(struct job *job, ckpt_error *err)
{
    if (!(job->flags & CKPT_PRUNE_DRY_RUN)) {
        TRY(uploader_wait(job->remote->uploader, &job->io, err));
        follower_catch_up(job->run->follower, RUN_TO_BE_PRUNED, -1, &job->io);
    }
    TRY(plan_policy(job->run, job->overrides, &job->rules.policy, err));
    TRY(tiers_read(&job->tiers, job->remote, &job->remote->folder, err));
    TRY(verify_displacers(job, err));
    TRY(verify_surplus(job, err));
    TRY(plan_make_for_tiers(job->run, job->rules.policy, &job->plan, err));
    follower_spare(job->run->follower, job->plan);
    spare_for_store(job->run, job->plan, true);
    plan_log_warnings(job->plan, NULL, &job->io);
    TRY(prune_store(job, err));
    TRY(prune_own_folder(job, err));
    return job->flags & CKPT_PRUNE_REWOUND ? list_rewound(job, err) : CKPT_OK;
}

ckpt_status prune_tiers(ckpt_run *run, const ckpt_policy *overrides, uint32_t flags,
                        ckpt_plan **plan, ckpt_error *err)
{
    struct job job = {run, remote_of(run->tier), overrides, flags, .io = io_start(&run->options)};
    struct watch watch;
    watch_begin_io(&watch, &job.io);
    ckpt_status status = prune(&job, err);
    watch_end(&watch);
    if (status == CKPT_OK && plan)
        *plan = job.plan;
    else
        ckpt_plan_free(job.plan);
    ckpt_plan_free(job.local);
    scan_clear(&job.rewound);
    strings_clear(&job.verified);
    verdicts_clear(&job.verdicts);
    tiers_clear(&job.tiers);
    head_rules_clear(&job.rules);
    return status;
}
