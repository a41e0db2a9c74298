/* Publishing a staging folder as a step: what may stand in the way, and what is done about it. */
#include "save/commit.h"

#include <inttypes.h>

#include "io/walk.h"
#include "os/folder.h"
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
        return strings_add(&conflicts->damaged.names, path_name(info->path), err);
    if (!in_the_way || checkpoint == conflicts->existing)
        return CKPT_OK;
    if (info->condition != CKPT_OK)
        return error_set(err, info->condition,
                         "cannot save step %" PRId64 ": %s; move it away, or save elsewhere", step,
                         info->problem);
    return strings_add(&conflicts->later.names, path_name(info->path), err);
}

static ckpt_status check_allowed(const struct conflicts *conflicts, const ckpt_run *run,
                                 int64_t step, uint32_t flags, ckpt_error *err)
{
    const char *target = conflicts->target.text;
    const struct strings *later = &conflicts->later.names;
    bool needs_rewind = later->count > 0 && !(flags & CKPT_SAVE_REWIND);
    if (conflicts->existing && !(flags & CKPT_SAVE_OVERWRITE))
        return error_set(err, CKPT_EXISTS,
                         "%s exists; save a later step, or choose skip or overwrite%s", target,
                         needs_rewind ? " (with rewind, since there are later ones)" : "");
    if (needs_rewind)
        return error_set(err, CKPT_EXISTS,
                         "cannot save step %" PRId64 " below %s/%s; resume from that, or choose "
                         "rewind to move the later checkpoints aside",
                         step, run->path, later->at[0]);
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
    TRY(sync_parents(run, err));
    if (existing->manifest.unsynced)
        TRY(walk_sync(existing->info.path, err));
    return os_sync_dir(run->path, err);
}

static ckpt_status find_conflicts(struct conflicts *conflicts, ckpt_run *run, int64_t step,
                                  uint32_t flags, ckpt_error *err)
{
    TRY(path_format(&conflicts->target, err, "%s/" CHECKPOINT_PREFIX "%" PRId64, run->path, step));
    int64_t last_step = run->last_step; /* a resume may have passed over damage above it */
    int64_t first = last_step >= 0 && last_step < step ? last_step + 1 : step;
    TRY(run_scan_from(run, first, &conflicts->scan, err));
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
    return check_allowed(conflicts, run, step, flags, err);
}

ckpt_status commit_check(ckpt_run *run, const struct manifest *manifest, uint32_t flags, bool *skip,
                         const struct io *io, ckpt_error *err)
{
    struct conflicts conflicts = {0};
    ckpt_status status = find_conflicts(&conflicts, run, manifest->step, flags, err);
    if (status == CKPT_OK && conflicts.skip)
        scores_warn_of_skip(run, manifest, conflicts.existing, io);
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

static ckpt_status publish(struct conflicts *conflicts, ckpt_run *run, struct stage *stage,
                           const struct run_lock *lock, const struct io *io, ckpt_error *err)
{
    stage->manifest.pinned = conflicts->existing && conflicts->existing->info.pinned;
    stage->manifest.unsynced = !io_is_durable(io);
    if (conflicts->existing)
        TRY(scores_inherit(&stage->manifest, conflicts->existing, err));
    TRY(stage_seal(stage, io, err));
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
    if (conflicts->existing) {
        scores_warn_of_overwrite(run, &stage->manifest, conflicts->existing, io);
        follower_overwritten(run->follower, conflicts->existing->info.id);
    }
    history_append(lock, &stage->manifest, io);
    prune_after_save(run, lock, &stage->manifest, io);
    return CKPT_OK;
}

ckpt_status commit_publish(ckpt_run *run, struct stage *stage, uint32_t flags, const struct io *io,
                           ckpt_error *err)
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
