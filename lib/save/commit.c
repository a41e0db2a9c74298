/* Publishing a staging folder as a step: what may stand in the way, and what is done about it. */
#include "save/commit.h"

#include <inttypes.h>

#include "io/walk.h"
#include "io/watch.h"
#include "os/folder.h"
#include "remote/commit.h"
#include "remote/open.h"
#include "remote/reconcile.h"
#include "remote/token.h"
#include "remote/uploader.h"
#include "remote/view.h"
#include "retention/alerts.h"
#include "retention/prune.h"
#include "run/aside.h"
#include "run/damage.h"
#include "run/history.h"
#include "run/rewind.h"
#include "run/scan.h"
#include "save/scores.h"

/* What a save of one step finds in the run. */
struct conflicts {
    bool in_tiers; /* to be set first: it looks in the store too */
    struct path target;
    struct scan scan;
    const ckpt_checkpoint *existing; /* usable, at the step */
    bool skip;
    struct aside damaged;
    struct aside later; /* newest first, so that other tools never see a gap */
};

static void conflicts_clear(struct conflicts *conflicts)
{
    scan_clear(&conflicts->scan);
    aside_clear(&conflicts->damaged);
    aside_clear(&conflicts->later);
}

/* Whether a resume through this handle passed over it, or a prune caught it. */
static bool was_found_damaged(const ckpt_run *run, const ckpt_checkpoint *checkpoint)
{
    int64_t last_step = run->last_step;
    return (last_step >= 0 && checkpoint->info.step > last_step) ||
           damage_is_known(run, checkpoint);
}

static ckpt_status add_conflict(struct conflicts *conflicts, const ckpt_run *run, int64_t step,
                                const ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    const ckpt_checkpoint_info *info = &checkpoint->info;
    bool in_the_way = info->step >= step;
    if (checkpoint_is_foreign(checkpoint))
        return in_the_way ? error_set(err, CKPT_EXISTS,
                                      "cannot save step %" PRId64 ": %s is a checkpoint of the "
                                      "Hugging Face Trainer; move it away, or save elsewhere",
                                      step, info->path)
                          : CKPT_OK;
    if (info->condition == CKPT_DAMAGED && (in_the_way || was_found_damaged(run, checkpoint)))
        return info->local ? strings_add(&conflicts->damaged.names, path_name(info->path), err)
                           : CKPT_OK;
    if (!in_the_way || checkpoint == conflicts->existing)
        return CKPT_OK;
    if (info->condition != CKPT_OK)
        return error_set(err, info->condition,
                         "cannot save step %" PRId64 ": %s; move it away, or save elsewhere", step,
                         info->problem);
    struct path name;
    TRY(path_format(&name, err, CHECKPOINT_PREFIX "%" PRId64, info->step));
    return strings_add(&conflicts->later.names, name.text, err);
}

static ckpt_status check_allowed(const struct conflicts *conflicts, const ckpt_run *run,
                                 int64_t step, uint32_t flags, ckpt_error *err)
{
    const char *target = conflicts->target.text;
    const struct strings *later = &conflicts->later.names;
    bool needs_rewind = later->count > 0 && !(flags & CKPT_SAVE_REWIND);
    if (conflicts->existing && !(flags & CKPT_SAVE_OVERWRITE))
        return error_set(
            err, CKPT_EXISTS, "%s/%s exists; save a later step, or choose skip or overwrite%s",
            conflicts->existing->info.local ? run_name(run) : conflicts->existing->root,
            path_name(target), needs_rewind ? " (with rewind, since there are later ones)" : "");
    if (needs_rewind)
        return error_set(err, CKPT_EXISTS,
                         "cannot save step %" PRId64 " below %s/%s; resume from that, or choose "
                         "rewind to move the later checkpoints aside",
                         step, run_name(run), later->at[0]);
    struct os_info info;
    TRY(os_lstat(target, &info, err));
    if (info.kind != OS_ABSENT && info.kind != OS_FOLDER)
        return error_set(err, CKPT_EXISTS,
                         "%s is a symlink or a file, not a checkpoint; move it away", target);
    return CKPT_OK;
}

/* The run's folders may be the work of the user, of an unsynced save, or of a killed one. */
static ckpt_status sync_parents(ckpt_run *run, ckpt_error *err)
{
    if (run->parents_synced)
        return CKPT_OK;
    TRY(os_sync_dir(run->path, err));
    TRY(os_sync_parents(run->path, err));
    run->parents_synced = true;
    return CKPT_OK;
}

/* A skip promises durability too, and the step's writer may have died before its last sync. */
static ckpt_status sync_existing(ckpt_run *run, const ckpt_checkpoint *existing, ckpt_error *err)
{
    if (!existing->info.local)
        return CKPT_OK;
    TRY(sync_parents(run, err));
    if (existing->manifest.unsynced)
        TRY(walk_sync(existing->info.path, err));
    return os_sync_dir(run->path, err);
}

/* A folder that is opened without its store cannot take back what it has uploaded. */
static ckpt_status check_store_is_unaffected(const ckpt_run *run, int64_t step, ckpt_error *err)
{
    struct head record;
    TRY(tiers_read_record(run->path, &record, err));
    int64_t newest = record.live.count ? head_newest(&record)->facts.step : -1;
    ckpt_status status = CKPT_OK;
    if (newest >= step)
        status =
            error_set(err, CKPT_EXISTS,
                      "cannot save step %" PRId64 ": %s has step %" PRId64 " of this run; "
                      "give it as the remote, or to part them pull and then remove %s/" RECORD_PATH,
                      step, record.url, newest, run->path);
    head_clear(&record);
    return status;
}

static ckpt_status find_conflicts(struct conflicts *conflicts, ckpt_run *run, int64_t step,
                                  uint32_t flags, ckpt_error *err)
{
    TRY(path_format(&conflicts->target, err, "%s/" CHECKPOINT_PREFIX "%" PRId64, run->path, step));
    int64_t last_step = run->last_step; /* a resume may have passed over damage above it */
    int64_t first = last_step >= 0 && last_step < step ? last_step + 1 : step;
    TRY(conflicts->in_tiers ? view_scan_for_save(run, step, &conflicts->scan, err)
                            : run_scan_from(run, first, &conflicts->scan, err));
    const struct scan *scan = &conflicts->scan;
    for (size_t i = 0; i < scan->count; i++)
        if (scan->at[i]->info.step == step && scan->at[i]->info.condition == CKPT_OK &&
            !checkpoint_is_foreign(scan->at[i]))
            conflicts->existing = scan->at[i];
    conflicts->skip = conflicts->existing && (flags & CKPT_SAVE_SKIP);
    if (conflicts->skip)
        return run->options.flags & CKPT_NO_SYNC ? CKPT_OK
                                                 : sync_existing(run, conflicts->existing, err);
    for (size_t i = scan->count; i-- > 0;)
        TRY(add_conflict(conflicts, run, step, scan->at[i], err));
    TRY(check_allowed(conflicts, run, step, flags, err));
    return run->tier && !run->settings.remote ? check_store_is_unaffected(run, step, err) : CKPT_OK;
}

ckpt_status commit_check(ckpt_run *run, const struct manifest *manifest, uint32_t flags, bool *skip,
                         const struct io *io, ckpt_error *err)
{
    struct conflicts conflicts = {.in_tiers = run->settings.remote};
    struct io waiting = *io;
    struct watch watch;
    if (run->settings.remote)
        uploader_report(remote_of(run->tier)->uploader, io);
    watch_begin_io(&watch, &waiting);
    ckpt_error failure = ERROR_INIT;
    ckpt_status status = find_conflicts(&conflicts, run, manifest->step, flags, &failure);
    watch_end(&watch);
    if (status != CKPT_OK) {
        bool goes_on = run->tier && token_can_wait(remote_of(run->tier), manifest->step, &failure);
        status = goes_on ? CKPT_OK : error_copy(err, &failure);
    }
    if (status == CKPT_OK && conflicts.skip)
        scores_warn_of_skip(run, manifest, conflicts.existing, io);
    if (status == CKPT_OK && conflicts.skip && run->settings.remote)
        remote_take_up_backlog(run);
    *skip = conflicts.skip;
    conflicts_clear(&conflicts);
    return status;
}

static ckpt_status clear_the_way(struct conflicts *conflicts, const struct run_lock *lock,
                                 const struct io *io, ckpt_error *err)
{
    if (conflicts->existing) {
        TRY(history_append_synced(lock, &conflicts->existing->manifest, err));
        TRY(aside_extras(lock, conflicts->existing, io, err));
    }
    TRY(aside_move(&conflicts->damaged, lock, ASIDE_DAMAGED, err));
    for (size_t i = 0; i < conflicts->damaged.names.count; i++)
        io_log(io, CKPT_LOG_WARNING, "moved the damaged %s to %s", conflicts->damaged.names.at[i],
               conflicts->damaged.path);
    return CKPT_OK;
}

static ckpt_status seal(const struct conflicts *conflicts, struct stage *stage, const struct io *io,
                        ckpt_error *err)
{
    stage->manifest.pinned = conflicts->existing && conflicts->existing->info.pinned;
    stage->manifest.unsynced = !io_is_durable(io);
    if (conflicts->existing)
        TRY(scores_inherit(&stage->manifest, conflicts->existing, err));
    return stage_seal(stage, io, err);
}

static ckpt_status publish(struct conflicts *conflicts, ckpt_run *run, struct stage *stage,
                           const struct run_lock *lock, const struct io *io, ckpt_error *err)
{
    if (!stage->sealed)
        TRY(seal(conflicts, stage, io, err));
    TRY(clear_the_way(conflicts, lock, io, err));
    bool replacing = conflicts->existing != NULL;
    if (conflicts->later.names.count == 0)
        return replace_publish(&lock->workplace, &stage->work, path_name(conflicts->target.text),
                               replacing, io, err);
    int64_t best_step = alert_best_step(run);
    TRY(rewind_publish(lock, &stage->work, &stage->manifest, replacing, &conflicts->later, io,
                       err));
    alert_of_rewind(&conflicts->scan, stage->manifest.step, best_step, conflicts->later.path, io);
    return CKPT_OK;
}

static void tell_of_overwrite(const struct conflicts *conflicts, ckpt_run *run,
                              const struct stage *stage, const struct io *io)
{
    if (!conflicts->existing)
        return;
    scores_warn_of_overwrite(run, &stage->manifest, conflicts->existing, io);
    follower_overwritten(run->follower, conflicts->existing->info.id);
}

static ckpt_status commit(struct conflicts *conflicts, ckpt_run *run, struct stage *stage,
                          uint32_t flags, struct run_lock *lock, const struct io *io,
                          ckpt_error *err)
{
    TRY(find_conflicts(conflicts, run, stage->manifest.step, flags, err));
    if (conflicts->skip) {
        scores_warn_of_skip(run, &stage->manifest, conflicts->existing, io);
        return CKPT_OK;
    }
    if (io_is_durable(io))
        TRY(sync_parents(run, err));
    TRY(publish(conflicts, run, stage, lock, io, err));
    io_log(io, CKPT_LOG_INFO, "saved %s", conflicts->target.text);
    tell_of_overwrite(conflicts, run, stage, io);
    history_append(lock, &stage->manifest, io);
    prune_after_save(run, lock, &stage->manifest, io);
    return CKPT_OK;
}

static ckpt_status commit_in_folder(ckpt_run *run, struct stage *stage, uint32_t flags,
                                    const struct io *io, ckpt_error *err)
{
    struct run_lock lock;
    struct conflicts conflicts = {0};
    ckpt_status status = run_lock(&lock, run->path, io, err);
    if (status == CKPT_OK)
        status = commit(&conflicts, run, stage, flags, &lock, io, err);
    run_unlock(&lock);
    conflicts_clear(&conflicts);
    return status;
}

/* The store has committed it, so the folder's failure to follow loses nothing. */
static void follow_store(ckpt_run *run, struct stage *stage, const struct tiers *tiers,
                         const struct io *io)
{
    ckpt_error failure = ERROR_INIT;
    ckpt_status status = reconcile(tiers, (struct reconciling){.deletes = true}, io, &failure);
    remote_of(run->tier)->in_step = status == CKPT_OK;
    if (status == CKPT_OK)
        status = commit_in_folder(run, stage, 0, io, &failure);
    if (status != CKPT_OK)
        io_log(io, CKPT_LOG_WARNING,
               "step %" PRId64 " is saved in %s, but may have no local copy: %s",
               stage->manifest.step, run->settings.remote, failure.message);
}

/* The head decides first, so that a crash before the folder follows leaves nothing in doubt. */
static ckpt_status commit_in_store(const struct conflicts *conflicts, ckpt_run *run,
                                   struct stage *stage, uint32_t flags, struct io *io,
                                   ckpt_error *err)
{
    struct tiers tiers = {0};
    int64_t best_step = conflicts->later.names.count ? alert_best_step(run) : -1;
    TRY(seal(conflicts, stage, io, err));
    ckpt_status status =
        commit_staged(remote_of(run->tier), stage->work.path, flags, &tiers, io, err);
    if (status == CKPT_OK) {
        tell_of_overwrite(conflicts, run, stage, io);
        alert_of_rewind(&conflicts->scan, stage->manifest.step, best_step, run->settings.remote,
                        io);
        follow_store(run, stage, &tiers, io);
    }
    tiers_clear(&tiers);
    return status;
}

/* An outage must not cost what has been trained since the resume. It replaces nothing. */
static ckpt_status commit_without_token(ckpt_run *run, struct stage *stage, uint32_t flags,
                                        const ckpt_error *outage, struct io *io, ckpt_error *err)
{
    struct remote *remote = remote_of(run->tier);
    int64_t step = stage->manifest.step;
    if (!token_can_wait(remote, step, outage))
        return error_copy(err, outage);
    ckpt_status status = commit_in_folder(run, stage, flags & CKPT_SAVE_SKIP, io, err);
    if (status == CKPT_EXISTS && flags & (CKPT_SAVE_OVERWRITE | CKPT_SAVE_REWIND))
        return error_copy(err, outage);
    if (status == CKPT_OK || status == CKPT_NOT_DURABLE) {
        token_owe(remote, step);
        io_log(io, CKPT_LOG_WARNING, "step %" PRId64 " is saved in %s, but not uploaded yet: %s",
               step, run->path, outage->message);
    }
    return status;
}

static ckpt_status commit_in_tiers(struct conflicts *conflicts, ckpt_run *run, struct stage *stage,
                                   uint32_t flags, struct io *io, ckpt_error *err)
{
    ckpt_error failure = ERROR_INIT;
    if (commit_take_token(run, stage->manifest.step, true, io, &failure) != CKPT_OK)
        return commit_without_token(run, stage, flags, &failure, io, err);
    TRY(find_conflicts(conflicts, run, stage->manifest.step, flags, err));
    if (conflicts->skip) {
        scores_warn_of_skip(run, &stage->manifest, conflicts->existing, io);
        return CKPT_OK;
    }
    if (run->is_cache || conflicts->existing || conflicts->later.names.count)
        return commit_in_store(conflicts, run, stage, flags, io, err);
    return commit_in_folder(run, stage, flags & CKPT_SAVE_SKIP, io, err);
}

static void warn_of_no_upload(ckpt_run *run, const struct io *io)
{
    struct remote *remote = remote_of(run->tier);
    if (remote && !atomic_exchange(&remote->warned_of_no_upload, true))
        io_log(
            io, CKPT_LOG_WARNING,
            "%s belongs to %s, but was opened without that remote, so its saves are not uploaded",
            run->path, remote->url);
}

ckpt_status commit_publish(ckpt_run *run, struct stage *stage, uint32_t flags, struct io *io,
                           ckpt_error *err)
{
    if (!run->settings.remote) {
        warn_of_no_upload(run, io);
        return commit_in_folder(run, stage, flags, io, err);
    }
    struct remote *remote = remote_of(run->tier);
    struct conflicts conflicts = {.in_tiers = true};
    struct watch watch;
    watch_begin_io(&watch, io);
    ckpt_status status = commit_in_tiers(&conflicts, run, stage, flags, io, err);
    watch_end(&watch);
    conflicts_clear(&conflicts);
    if ((status == CKPT_OK || status == CKPT_NOT_DURABLE) && !token_is_owed(remote, NULL))
        uploader_wake(remote->uploader);
    return status;
}
