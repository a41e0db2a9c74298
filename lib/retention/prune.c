/* Carrying out a plan: deleting and stripping checkpoints. */
#include "retention/prune.h"

#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "io/walk.h"
#include "policy/rules.h"
#include "retention/displacers.h"
#include "retention/former.h"
#include "retention/plan.h"
#include "retention/rewound.h"
#include "retention/sharing.h"
#include "run/amend.h"
#include "run/aside.h"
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
    struct workplace home = {checkpoint->root, lock->workplace.prefix};
    TRY(replace_discard(&lock->workplace, &home, path_name(checkpoint->info.path), err));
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

ckpt_status prune_drop(struct run_lock *lock, const ckpt_checkpoint *checkpoint, const char *reason,
                       const struct io *io, ckpt_error *err)
{
    return carry_out(
        lock, &(ckpt_verdict){sizeof(ckpt_verdict), CKPT_ACTION_DROP, checkpoint, .reason = reason},
        io, err);
}

/* Keeps what is still to be exported, or uploaded. */
static void spare(ckpt_run *run, ckpt_plan *plan, bool after_save)
{
    follower_spare(run->follower, plan);
    if (run->tier)
        run->tier->calls->spare(run, plan, !after_save);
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

static ckpt_status carry_out_own(const ckpt_run *run, struct run_lock *lock, const ckpt_plan *plan,
                                 const ckpt_plan *earlier, const struct io *io, ckpt_error *err)
{
    if (!run->settings.remote) { /* else the store's plan, which sees the whole run, says these */
        plan_log_warnings(plan, earlier, io);
        plan_log_notice(plan, earlier, NOTICE_NO_SCORES, io);
        plan_log_notice(plan, earlier, NOTICE_FORMER_RULES, io);
    }
    plan_log_notice(plan, earlier, NOTICE_OVER_BUDGET, io);
    plan_log_notice(plan, earlier, NOTICE_REWOUND_IN_BUDGET, io);
    if (plan_deletes_anything(plan))
        TRY(sync_unsynced_survivors(plan, err));
    return carry_out_all(lock, plan, io, err);
}

static ckpt_status apply_own_policy(ckpt_run *run, struct run_lock *lock,
                                    const struct manifest *saved, const struct io *io,
                                    ckpt_error *err)
{
    TRY(run_lock_scratch(lock, err));
    TRY(plan_store_policy(run, saved->step, lock->scratch.path, io, err));
    bool prunes = rules_can_delete(run->policy) && io_is_durable(io);
    if (!prunes && manifest_scores_are_finite(saved))
        return CKPT_OK;
    ckpt_plan *earlier = atomic_exchange(&run->last_plan, NULL), *plan;
    ckpt_status status = plan_make_own(run, earlier, &plan, err);
    if (status == CKPT_OK)
        plan_log_notice(plan, earlier, NOTICE_DIVERGED, io);
    if (status == CKPT_OK && prunes) {
        spare(run, plan, true);
        status = carry_out_own(run, lock, plan, earlier, io, err);
    }
    ckpt_plan_free(earlier);
    ckpt_plan_free(atomic_exchange(&run->last_plan, plan));
    return status;
}

void prune_after_save(ckpt_run *run, struct run_lock *lock, const struct manifest *saved,
                      const struct io *io)
{
    ckpt_error failure = ERROR_INIT;
    if (apply_own_policy(run, lock, saved, io, &failure) != CKPT_OK)
        io_log(io, CKPT_LOG_WARNING, "the checkpoint is saved, but pruning failed: %s",
               failure.message);
}

void prune_spared(ckpt_run *run, int64_t step, const struct io *io)
{
    struct run_lock lock;
    /* If this fails, the next save prunes it. */
    bool locked = run_lock(&lock, run->path, io, NULL) == CKPT_OK;
    if (locked)
        prune_after_save(run, &lock, &(struct manifest){.step = step}, io);
    run_unlock(&lock);
    if (locked)
        workdir_reap(&lock.workplace, io);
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

/* One call of ckpt_run_prune. */
struct prune {
    ckpt_run *run;
    const ckpt_policy *overrides;
    uint32_t flags;
    struct io io;
    struct strings verified;
    bool has_former_rules;
    ckpt_plan *plan;
};

/* Former rules that cannot be read forbid deletion, as the stored policy does. */
static ckpt_status find_former_rules(struct prune *prune, ckpt_error *err)
{
    struct former former;
    TRY(former_load(prune->run, &(ckpt_policy){.size = sizeof(ckpt_policy)}, &former, err));
    prune->has_former_rules = former.count > 0;
    former_clear(&former);
    return CKPT_OK;
}

static ckpt_status make_verified_plan(struct prune *prune, ckpt_error *err)
{
    ckpt_policy *policy;
    ckpt_plan_free(prune->plan);
    prune->plan = NULL;
    TRY(find_former_rules(prune, err));
    bool after_save = prune->flags & CKPT_PRUNE_AFTER_SAVE;
    /* The saves of a run without rules of its own delete nothing, whatever is stored. */
    TRY(after_save && !rules_can_delete(prune->run->policy)
            ? rules_merge(prune->run->policy, prune->overrides, &policy, err)
            : plan_policy(prune->run, prune->overrides, &policy, err));
    ckpt_status status = plan_make(prune->run, policy, after_save, &prune->plan, err);
    ckpt_policy_free(policy);
    TRY(status);
    if (prune->flags & CKPT_PRUNE_REWOUND) {
        TRY(rewound_add_to_plan(prune->run, prune->plan, err));
        TRY(plan_decide_again(prune->plan, prune->run, err)); /* a budget has more room now */
    }
    TRY(displacers_verify(prune->run, prune->plan, &prune->verified, &prune->io, err));
    rewound_keep_if_needed(prune->plan);
    return CKPT_OK;
}

static ckpt_status make_final_plan(struct prune *prune, ckpt_error *err)
{
    TRY(make_verified_plan(prune, err));
    if (!prune->run->settings.remote)
        plan_log_warnings(prune->plan, NULL, &prune->io);
    plan_log_notice(prune->plan, NULL, NOTICE_OVER_BUDGET, &prune->io);
    if (prune->plan->decisions.notices[NOTICE_FORMER_RULES].message &&
        !atomic_exchange(&prune->run->warned_of_former_rules, true))
        plan_log_notice(prune->plan, NULL, NOTICE_FORMER_RULES, &prune->io);
    return notes_check(&prune->plan->scan, err);
}

/* The newest checkpoint is the first that was saved under these rules, if they are new. */
static ckpt_status store_policy(struct prune *prune, struct run_lock *lock, ckpt_error *err)
{
    const struct scan *scan = &prune->plan->scan;
    int64_t step = scan->count ? scan->at[scan->count - 1]->info.step : 0;
    TRY(run_lock_scratch(lock, err));
    return plan_store_policy(prune->run, step, lock->scratch.path, &prune->io, err);
}

/* If an override has spared what only they keep, they stay, or the next save would take it. */
static ckpt_status forget_former_rules(const struct prune *prune, ckpt_error *err)
{
    ckpt_plan *now;
    TRY(plan_list(prune->run, true, &now, err));
    bool needed = now->decisions.notices[NOTICE_FORMER_RULES].message;
    ckpt_plan_free(now);
    return needed ? CKPT_OK : former_forget(prune->run, err);
}

static ckpt_status delete_planned(struct prune *prune, struct run_lock *lock, ckpt_error *err)
{
    const ckpt_plan *plan = prune->plan;
    spare(prune->run, prune->plan, prune->flags & CKPT_PRUNE_AFTER_SAVE);
    TRY(sharing_correct_sizes(prune->run, prune->plan, err));
    if (plan_deletes_anything(plan) || (plan->rewound && plan_deletes_anything(plan->rewound)))
        TRY(prune_sync_survivors(prune->run, plan, err));
    if (plan_deletes_anything(plan))
        TRY(record_best_in_notes(lock, &plan->scan, &prune->io, err));
    if (plan->rewound) {
        ckpt_status status = carry_out_all(lock, plan->rewound, &prune->io, err);
        ckpt_status tidied = rewound_tidy(prune->run, status == CKPT_OK ? err : NULL);
        TRY(status);
        TRY(tidied);
    }
    TRY(carry_out_all(lock, plan, &prune->io, err));
    return prune->has_former_rules && !(prune->flags & CKPT_PRUNE_AFTER_SAVE)
               ? forget_former_rules(prune, err)
               : CKPT_OK;
}

static ckpt_status prune_under_lock(struct prune *prune, ckpt_error *err)
{
    /* A first pass does the long read before the lock, so that a trainer need not wait for it. */
    TRY(make_verified_plan(prune, err));
    follower_catch_up(prune->run->follower, RUN_TO_BE_PRUNED, -1, &prune->io);

    struct run_lock lock;
    ckpt_status status = run_lock(&lock, prune->run->path, &prune->io, err);
    bool locked = status == CKPT_OK;
    if (status == CKPT_OK && prune->flags & CKPT_PRUNE_AFTER_SAVE)
        status = store_policy(prune, &lock, err);
    if (status == CKPT_OK)
        status = make_final_plan(prune, err);
    if (status == CKPT_OK)
        status = delete_planned(prune, &lock, err);
    run_unlock(&lock);
    if (locked)
        workdir_reap(&lock.workplace, &prune->io);
    return status;
}

static ckpt_status prune_dry(struct prune *prune, ckpt_error *err)
{
    TRY(make_final_plan(prune, err));
    return sharing_correct_sizes(prune->run, prune->plan, err);
}

ckpt_status ckpt_run_prune(ckpt_run *run, const ckpt_policy *overrides, uint32_t flags,
                           ckpt_plan **plan, ckpt_error *err)
{
    if (plan)
        *plan = NULL;
    REQUIRE(run);
    TRY(sized_check_flags(flags, CKPT_PRUNE_DRY_RUN | CKPT_PRUNE_REWOUND | CKPT_PRUNE_AFTER_SAVE,
                          "ckpt_run_prune", err));
    if (flags & CKPT_PRUNE_AFTER_SAVE && flags & CKPT_PRUNE_DRY_RUN)
        return error_set(err, CKPT_INVALID,
                         "CKPT_PRUNE_AFTER_SAVE stores the rules, so it cannot be a dry run");
    job_await_latest(run);
    if (run->settings.remote && !(flags & CKPT_PRUNE_AFTER_SAVE))
        return run->tier->calls->prune(run, overrides, flags, plan, err);
    return prune_folder(run, overrides, flags, plan, err);
}

ckpt_status prune_folder(ckpt_run *run, const ckpt_policy *overrides, uint32_t flags,
                         ckpt_plan **plan, ckpt_error *err)
{
    TRY(run_folder_require(run->path, err));

    struct prune prune = {
        .run = run, .overrides = overrides, .flags = flags, .io = io_start(&run->options)};
    prune.io.options.flags &= ~(uint32_t)CKPT_NO_SYNC; /* deleting is never safe without syncs */
    ckpt_status status =
        flags & CKPT_PRUNE_DRY_RUN ? prune_dry(&prune, err) : prune_under_lock(&prune, err);
    strings_clear(&prune.verified);
    if (status == CKPT_OK && plan)
        *plan = prune.plan;
    else
        ckpt_plan_free(prune.plan);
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
