/* Push and pull: copying what one tier lacks, and deleting nothing. */
#include <inttypes.h>

#include "io/watch.h"
#include "remote/backlog.h"
#include "remote/commit.h"
#include "remote/download.h"
#include "remote/presence.h"
#include "remote/reconcile.h"
#include "remote/score.h"
#include "remote/swap.h"
#include "remote/token.h"
#include "remote/uploader.h"
#include "remote/view.h"
#include "retention/plan.h"
#include "run/folder.h"
#include "run/job.h"

struct job {
    ckpt_run *run;
    struct remote *remote;
    struct io io;
    struct tiers tiers;
    struct scan scan;
    uint64_t copied;
    ckpt_error damage; /* the first that was passed over */
};

/* The rest is still worth copying. */
static void pass_over(struct job *job, const ckpt_checkpoint *checkpoint, const ckpt_error *why)
{
    const ckpt_checkpoint_info *info = &checkpoint->info;
    ckpt_error problem = why ? *why : ERROR_INIT;
    if (!why && info->condition != CKPT_OK)
        error_fill(&problem, info->condition, 0, "%s", info->problem);
    else if (!why)
        error_fill(&problem, CKPT_WRONG_FORMAT, 0,
                   "%s is another tool's checkpoint, without checksums", info->path);
    error_add(&problem, false, "; step %" PRId64 " was not copied", info->step);
    if (job->damage.status == CKPT_OK)
        job->damage = problem;
    else
        io_log(&job->io, CKPT_LOG_WARNING, "%s", problem.message);
}

static ckpt_status check_pushable(struct job *job, ckpt_error *err)
{
    const struct tiers *tiers = &job->tiers;
    if (!tiers->local.count)
        return error_set(err, CKPT_NOT_FOUND, "%s has no checkpoints", job->run->path);
    for (size_t i = 0; i < tiers->local.count; i++) {
        const ckpt_checkpoint *local = tiers->local.at[i];
        enum copy_standing standing = tiers_standing(tiers, local);
        if (standing == COPY_OTHER)
            pass_over(job, local, NULL);
        if (standing == COPY_OUT && !head_find_save(&tiers->head, &local->manifest))
            return error_set(err, CKPT_MISMATCH,
                             "another trainer has gone on in %s without %s, so nothing was copied; "
                             "to keep that, remove %s/" RECORD_PATH " and push to another URL, "
                             "which then gets only what this folder has",
                             job->remote->url, local->info.path, job->run->path);
    }
    return CKPT_OK;
}

static ckpt_status retire_lost(struct tiers *tiers, void *unused, ckpt_error *err)
{
    (void)unused;
    return commit_retire_damaged(tiers, false, err);
}

/* What has vanished from the store goes up again. */
static ckpt_status find_lost_copies(struct job *job, ckpt_error *err)
{
    struct tiers *tiers = &job->tiers;
    bool any = false;
    for (size_t i = 0; tiers->head.run.text[0] && i < tiers->local.count; i++) {
        const ckpt_checkpoint *local = tiers->local.at[i];
        bool present = true;
        if (tiers_standing(tiers, local) == COPY_LIVE)
            TRY(presence_check(job->remote, head_find_save(&tiers->head, &local->manifest),
                               &job->io, &present, err));
        any |= !present;
    }
    return any ? swap_head(tiers, job->remote, retire_lost, NULL, err) : CKPT_OK;
}

/* It displaces a trainer elsewhere only if it has something to commit. */
static ckpt_status push(struct job *job, ckpt_error *err)
{
    struct tiers *tiers = &job->tiers;
    TRY(run_folder_require(job->run->path, err));
    TRY(uploader_wait(job->remote->uploader, &job->io, err));
    TRY(tiers_read(tiers, job->remote, &job->remote->folder, err));
    TRY(check_pushable(job, err));
    TRY(find_lost_copies(job, err));
    const struct head_id *writer = &tiers->head.writer;
    if (writer->text[0] && head_same_id(writer, &tiers->record.token)) {
        token_hold(job->remote, ROLE_HEIR, writer);
    } else if (tiers_have_pending(tiers) || (!writer->text[0] && tiers->head.live.count)) {
        int64_t newest = tiers->local.at[tiers->local.count - 1]->info.step;
        TRY(commit_take_token(job->run, newest, false, &job->io, err));
    } else {
        return score_send_marks(tiers, job->remote, &job->io, err);
    }
    struct backlog backlog = {.only_copies = true};
    ckpt_status status = backlog_drain(&backlog, job->remote, &job->io, err);
    job->copied = backlog.uploaded;
    backlog_clear(&backlog);
    return status;
}

static ckpt_status store_rules(struct job *job, struct run_lock *lock, struct head_rules *rules,
                               ckpt_error *err)
{
    ckpt_policy *own;
    TRY(plan_stored_policy(&job->remote->folder, &own, err));
    bool has_own = rules_can_delete(own) || own->metric;
    ckpt_policy_free(own);
    if (has_own)
        return CKPT_OK;
    TRY(head_rules_read(&job->tiers.head, job->remote->url, rules, err));
    TRY(run_lock_scratch(lock, err));
    ckpt_run folder = {.path = job->run->path, .policy = rules->policy};
    for (size_t i = 0; i < rules->former.count; i++)
        TRY(former_store(&folder, rules->former.at[i].rules, rules->policy,
                         rules->former.at[i].before, lock->scratch.path, &job->io, err));
    return plan_store_policy(&folder, 0, lock->scratch.path, &job->io, err);
}

/* So that the folder ranks and prunes as the store does, unless it has a policy of its own. */
static ckpt_status pull_rules(struct job *job, ckpt_error *err)
{
    struct run_lock lock;
    struct head_rules rules = {0};
    ckpt_status status = run_lock(&lock, job->run->path, &job->io, err);
    if (status == CKPT_OK)
        status = store_rules(job, &lock, &rules, err);
    run_unlock(&lock);
    head_rules_clear(&rules);
    return status;
}

static ckpt_status pull_one(struct job *job, const ckpt_checkpoint *copy, ckpt_error *err)
{
    ckpt_checkpoint *local;
    ckpt_error failure = ERROR_INIT;
    if (copy->info.condition != CKPT_OK || !copy->tier) {
        pass_over(job, copy, NULL);
        return CKPT_OK;
    }
    ckpt_status status = download(job->run, copy, &job->io, &local, &failure);
    ckpt_checkpoint_free(local);
    job->copied += status == CKPT_OK;
    if (status == CKPT_DAMAGED)
        pass_over(job, copy, &failure);
    /* A trainer may have pruned it meanwhile. */
    bool goes_on = status == CKPT_OK || status == CKPT_DAMAGED || status == CKPT_NOT_FOUND;
    return goes_on ? CKPT_OK : error_copy(err, &failure);
}

static ckpt_status pull(struct job *job, ckpt_error *err)
{
    TRY(tiers_read(&job->tiers, job->remote, &job->remote->folder, err));
    if (!job->tiers.head.live.count && !job->tiers.others.count)
        return error_set(err, CKPT_NOT_FOUND, "%s has no checkpoints", job->remote->url);
    TRY(reconcile(&job->tiers, (struct reconciling){0}, &job->io, err));
    TRY(pull_rules(job, err));
    TRY(view_scan(job->run, SCAN_ALL, &job->scan, err));
    for (size_t i = 0; i < job->scan.count; i++)
        io_expect(&job->io, job->scan.at[i]->info.local ? 0 : job->scan.at[i]->info.bytes);
    for (size_t i = job->scan.count; i-- > 0;)
        if (!job->scan.at[i]->info.local)
            TRY(pull_one(job, job->scan.at[i], err));
    return CKPT_OK;
}

static ckpt_status copy(ckpt_run *run, ckpt_status (*way)(struct job *, ckpt_error *),
                        uint64_t *copied, ckpt_error *err)
{
    if (copied)
        *copied = 0;
    REQUIRE(run);
    if (!run->settings.remote || remote_of(run->tier)->mode != REMOTE_GIVEN)
        return error_set(err, CKPT_INVALID,
                         "to push or pull, open the run with both a folder and a remote");
    job_await_latest(run);
    struct job job = {run, remote_of(run->tier), io_start(&run->options), .damage = ERROR_INIT};
    struct watch watch;
    job.io.options.flags &= ~(uint32_t)CKPT_NO_SYNC;
    watch_begin_io(&watch, &job.io);
    ckpt_status status = way(&job, err);
    watch_end(&watch);
    if (copied)
        *copied = job.copied;
    scan_clear(&job.scan);
    tiers_clear(&job.tiers);
    return status == CKPT_OK && job.damage.status != CKPT_OK ? error_copy(err, &job.damage)
                                                             : status;
}

ckpt_status ckpt_run_push(ckpt_run *run, uint64_t *copied, ckpt_error *err)
{
    return copy(run, push, copied, err);
}

ckpt_status ckpt_run_pull(ckpt_run *run, uint64_t *copied, ckpt_error *err)
{
    return copy(run, pull, copied, err);
}
