/* Carrying out a plan: deleting and stripping checkpoints. */
#include "retention/prune.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "io/walk.h"
#include "os/process.h"
#include "policy/rules.h"
#include "retention/plan.h"
#include "run/amend.h"
#include "run/aside.h"
#include "run/damage.h"
#include "run/folder.h"
#include "run/history.h"
#include "run/job.h"
#include "run/notes.h"
#include "run/scan.h"

static ckpt_status drop(struct run_lock *lock, const ckpt_checkpoint *checkpoint,
                        const struct io *io, ckpt_error *err)
{
    TRY(history_append_synced(lock, &checkpoint->manifest, err));
    if (!checkpoint_is_foreign(checkpoint))
        TRY(aside_extras(lock, checkpoint, io, err));
    TRY(workdir_discard(&lock->workplace, checkpoint->info.path, err));
    if (checkpoint_is_foreign(checkpoint))
        note_forget(checkpoint);
    return CKPT_OK;
}

/* Before any of another tool's checkpoints is deleted, the others must not depend on it. */
static ckpt_status record_best_in_notes(struct run_lock *lock, const struct scan *scan,
                                        const struct io *io, ckpt_error *err)
{
    TRY(notes_check(scan, err));
    for (size_t i = 0; i < scan->count; i++)
        TRY(amend_record_best(lock, scan->at[i], io, err));
    return CKPT_OK;
}

static ckpt_status carry_out(struct run_lock *lock, const ckpt_verdict *verdict,
                             const struct io *io, ckpt_error *err)
{
    const ckpt_checkpoint *checkpoint = verdict->checkpoint;
    if (!checkpoint->recognised || checkpoint->info.condition != CKPT_OK)
        return CKPT_OK;
    if (verdict->action == CKPT_ACTION_KEEP)
        return amend_finish_strip(lock, checkpoint, io, err);
    if (!lock->may_delete)
        return error_set(err, CKPT_IO,
                         "%s is on a filesystem without locks, where deleting could race with "
                         "another process; nothing was deleted. If no other process writes there, "
                         "say so with single_writer, --single-writer or CKPT_SINGLE_WRITER=1",
                         lock->workplace.folder);

    bool whole = verdict->action == CKPT_ACTION_DROP;
    TRY(whole ? drop(lock, checkpoint, io, err) : amend_strip(lock, checkpoint, io, err));
    io_log(io, CKPT_LOG_INFO, "deleted %s%s (%s)", whole ? "" : "the training state of ",
           checkpoint->info.path, verdict->reason);
    return CKPT_OK;
}

/*
 * It goes on past a failure, so that one stuck checkpoint cannot fill the disk with the rest. What
 * fails for lack of space is tried again once the others have made some.
 */
static ckpt_status carry_out_all(struct run_lock *lock, const ckpt_plan *plan, const struct io *io,
                                 ckpt_error *err)
{
    ckpt_status first = CKPT_OK;
    size_t count = plan->scan.count;
    bool *deferred = NULL;
    for (size_t i = 0; i < count; i++) {
        ckpt_status status = carry_out(lock, &plan->verdicts[i], io, first == CKPT_OK ? err : NULL);
        if (status == CKPT_NO_SPACE &&
            (deferred || (deferred = mem_zeroed(count, sizeof *deferred))))
            deferred[i] = true;
        else if (first == CKPT_OK)
            first = status;
    }
    for (size_t i = 0; deferred && i < count; i++) {
        if (!deferred[i])
            continue;
        workdir_reap(&lock->workplace, io);
        ckpt_status status = carry_out(lock, &plan->verdicts[i], io, first == CKPT_OK ? err : NULL);
        if (first == CKPT_OK)
            first = status;
    }
    mem_free(deferred);
    return first;
}

/* Any other save synced its files before it was visible, and this one has synced all the names. */
static ckpt_status sync_unsynced_survivors(const ckpt_plan *plan, ckpt_error *err)
{
    for (size_t i = 0; i < plan->scan.count; i++) {
        ckpt_checkpoint *checkpoint = plan->scan.at[i];
        if (!checkpoint->manifest.unsynced || checkpoint->synced_since ||
            checkpoint->info.condition != CKPT_OK || plan->verdicts[i].action == CKPT_ACTION_DROP)
            continue;
        TRY(walk_sync(checkpoint->info.path, err));
        checkpoint->synced_since = true;
    }
    return CKPT_OK;
}

static ckpt_status apply_own_policy(ckpt_run *run, struct run_lock *lock, const struct io *io,
                                    ckpt_error *err)
{
    TRY(run_lock_scratch(lock, err));
    TRY(plan_store_policy(run, lock->scratch.path, io, err));
    if (!rules_can_delete(run->policy) || !io_is_durable(io))
        return CKPT_OK;
    ckpt_plan *earlier = atomic_exchange(&run->last_plan, NULL), *plan;
    ckpt_status status = plan_make_own(run, earlier, io, &plan, err);
    ckpt_plan_free(earlier);
    if (status == CKPT_OK && plan_deletes_anything(plan))
        status = sync_unsynced_survivors(plan, err);
    if (status == CKPT_OK)
        status = carry_out_all(lock, plan, io, err);
    ckpt_plan_free(atomic_exchange(&run->last_plan, plan));
    return status;
}

void prune_after_save(ckpt_run *run, struct run_lock *lock, const struct io *io)
{
    ckpt_error failure = ERROR_INIT;
    if (apply_own_policy(run, lock, io, &failure) != CKPT_OK)
        io_log(io, CKPT_LOG_WARNING, "the checkpoint is saved, but pruning failed: %s",
               failure.message);
}

/* `sound` is the id of the last checkpoint that passed, which is not read again. */
static ckpt_status verify_newest(ckpt_run *run, struct os_id *sound, struct io *io, ckpt_error *err)
{
    struct scan scan = {0};
    ckpt_status status = run_scan(run, &scan, err);
    for (size_t i = scan.count; status == CKPT_OK && i-- > 0;) {
        const ckpt_checkpoint *checkpoint = scan.at[i];
        if (checkpoint->info.condition != CKPT_OK)
            continue;
        if (strcmp(checkpoint->info.id, sound->text) == 0)
            break;
        ckpt_error failure = ERROR_INIT;
        io_expect(io, checkpoint->info.bytes);
        status = checkpoint_verify(checkpoint, io, &failure);
        if (status == CKPT_OK) {
            snprintf(sound->text, sizeof sound->text, "%s", checkpoint->info.id);
            break;
        }
        if (status == CKPT_DAMAGED) {
            io_log(io, CKPT_LOG_WARNING, "%s; it is kept, and fills no slot", failure.message);
            status = damage_record(run, checkpoint, err);
        } else {
            status = status == CKPT_NOT_FOUND ? CKPT_OK : error_copy(err, &failure);
        }
    }
    scan_clear(&scan);
    return status;
}

/* Each may be unsynced or copied in, and the best, like the newest, may displace another. */
ckpt_status prune_sync_survivors(const ckpt_run *run, const ckpt_plan *plan, ckpt_error *err)
{
    for (size_t i = 0; i < plan->scan.count; i++)
        if (plan->verdicts[i].action != CKPT_ACTION_DROP &&
            plan->scan.at[i]->info.condition == CKPT_OK)
            TRY(walk_sync(plan->scan.at[i]->info.path, err));
    return os_sync_dir(run->path, err);
}

static ckpt_status make_plan(ckpt_run *run, const ckpt_policy *overrides, struct os_id *sound,
                             struct io *io, ckpt_plan **plan, ckpt_error *err)
{
    ckpt_policy *policy;
    TRY(plan_policy(run, overrides, &policy, err));
    ckpt_status status = verify_newest(run, sound, io, err);
    if (status == CKPT_OK && plan)
        status = plan_make(run, policy, io, plan, err);
    if (status == CKPT_OK && plan)
        status = notes_check(&(*plan)->scan, err);
    ckpt_policy_free(policy);
    return status;
}

static ckpt_status prune(ckpt_run *run, const ckpt_policy *overrides, struct io *io,
                         ckpt_plan **plan, ckpt_error *err)
{
    /* A first pass does the long read before the lock, so that a trainer need not wait for it. */
    struct os_id sound = {0};
    TRY(make_plan(run, overrides, &sound, io, NULL, err));

    struct run_lock lock;
    ckpt_status status = run_lock(&lock, run->path, io, err);
    bool locked = status == CKPT_OK;
    if (status == CKPT_OK)
        status = make_plan(run, overrides, &sound, io, plan, err);
    if (status == CKPT_OK && plan_deletes_anything(*plan))
        status = prune_sync_survivors(run, *plan, err);
    if (status == CKPT_OK && plan_deletes_anything(*plan))
        status = record_best_in_notes(&lock, &(*plan)->scan, io, err);
    if (status == CKPT_OK)
        status = carry_out_all(&lock, *plan, io, err);
    run_unlock(&lock);
    if (locked)
        workdir_reap(&lock.workplace, io);
    return status;
}

ckpt_status ckpt_run_prune(ckpt_run *run, const ckpt_policy *overrides, uint32_t flags,
                           ckpt_plan **plan, ckpt_error *err)
{
    if (plan)
        *plan = NULL;
    REQUIRE(run);
    TRY(sized_check_flags(flags, CKPT_PRUNE_DRY_RUN, "ckpt_run_prune", err));
    job_await_latest(run);
    TRY(run_folder_require(run->path, err));

    struct io io = io_start(&run->options);
    io.options.flags &= ~(uint32_t)CKPT_NO_SYNC; /* deleting is never safe without syncs */
    ckpt_plan *made = NULL;
    ckpt_status status = flags & CKPT_PRUNE_DRY_RUN
                             ? make_plan(run, overrides, &(struct os_id){0}, &io, &made, err)
                             : prune(run, overrides, &io, &made, err);
    if (status == CKPT_OK && plan)
        *plan = made;
    else
        ckpt_plan_free(made);
    return status;
}

/* The scores are compared by their bits, so that NaN equals itself. */
static bool is_as_scanned(const ckpt_checkpoint *now, const struct scan *scan)
{
    const ckpt_checkpoint *then = scan_find(scan, now->info.step);
    size_t count = now->info.metric_count;
    return then && strcmp(then->info.id, now->info.id) == 0 && then->info.metric_count == count &&
           (!count || memcmp((const void *)then->info.metric_values,
                             (const void *)now->info.metric_values, count * sizeof(double)) == 0);
}

static ckpt_status drop_again(struct run_lock *lock, ckpt_verdict *verdict, const struct scan *now,
                              const struct io *io, ckpt_error *err)
{
    ckpt_verdict fresh = *verdict;
    fresh.checkpoint = scan_find(now, verdict->checkpoint->info.step);
    if (!fresh.checkpoint)
        return CKPT_OK;
    if (fresh.checkpoint->info.pinned)
        plan_keep(verdict, "pinned");
    else if (fresh.checkpoint->info.condition != CKPT_OK)
        plan_keep(verdict, "no longer usable");
    return verdict->action == CKPT_ACTION_DROP ? carry_out(lock, &fresh, io, err) : CKPT_OK;
}

static ckpt_status rescan(ckpt_run *run, const ckpt_plan *plan, struct scan *now, ckpt_error *err)
{
    TRY(run_scan(run, now, err));
    for (size_t i = 0; i < now->count; i++)
        if (!is_as_scanned(now->at[i], &plan->scan))
            return error_set(err, CKPT_MISMATCH, "%s has just been saved or scored",
                             now->at[i]->info.path);
    return CKPT_OK;
}

ckpt_status prune_as_planned(ckpt_run *run, ckpt_plan *plan, const struct io *io, ckpt_error *err)
{
    struct run_lock lock;
    struct scan now = {0};
    ckpt_status status = run_lock(&lock, run->path, io, err);
    bool locked = status == CKPT_OK;
    if (status == CKPT_OK)
        status = rescan(run, plan, &now, err);
    if (status == CKPT_OK)
        status = record_best_in_notes(&lock, &now, io, err);
    /* The best goes last: a run that is cut short without it might have no score left. */
    for (size_t turn = 0; turn < plan->count; turn++) {
        size_t after_best = plan->best == RETENTION_NONE ? 0 : plan->best + 1;
        ckpt_verdict *verdict = &plan->verdicts[(after_best + turn) % plan->count];
        if (status == CKPT_OK)
            status = drop_again(&lock, verdict, &now, io, err);
        if (status != CKPT_OK)
            plan_keep(verdict, "its run is left alone");
    }
    scan_clear(&now);
    run_unlock(&lock);
    if (locked)
        workdir_reap(&lock.workplace, io);
    return status;
}
