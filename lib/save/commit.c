/* Publishing a staging folder as a step: what may stand in the way, and what is done about it. */
#include "save/commit.h"

#include <inttypes.h>

#include "io/walk.h"
#include "os/folder.h"
#include "retention/prune.h"
#include "run/aside.h"
#include "run/damage.h"
#include "run/history.h"
#include "run/rewind.h"
#include "run/scan.h"

/* What a save of one step finds in the run. */
struct survey {
    struct path target;
    struct scan scan;
    const ckpt_checkpoint *existing; /* usable, at the step */
    bool skip;
    struct aside damaged;
    struct aside later; /* newest first, so that other tools never see a gap */
};

static void survey_clear(struct survey *survey)
{
    scan_clear(&survey->scan);
    aside_clear(&survey->damaged);
    aside_clear(&survey->later);
}

/* Whether a resume through this handle passed over it, or a prune caught it. */
static bool was_found_damaged(const ckpt_run *run, const ckpt_checkpoint *checkpoint)
{
    int64_t last_step = run->last_step;
    return (last_step >= 0 && checkpoint->info.step > last_step) ||
           damage_is_known(run, checkpoint);
}

static ckpt_status sort_out(struct survey *survey, const ckpt_run *run, int64_t step,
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
        return strings_add(&survey->damaged.names, path_name(info->path), err);
    if (!in_the_way || checkpoint == survey->existing)
        return CKPT_OK;
    if (info->condition != CKPT_OK)
        return error_set(err, info->condition,
                         "cannot save step %" PRId64 ": %s; move it away, or save elsewhere", step,
                         info->problem);
    return strings_add(&survey->later.names, path_name(info->path), err);
}

static ckpt_status check_allowed(const struct survey *survey, const ckpt_run *run, int64_t step,
                                 uint32_t flags, ckpt_error *err)
{
    const char *target = survey->target.text;
    const struct strings *later = &survey->later.names;
    bool needs_rewind = later->count > 0 && !(flags & CKPT_SAVE_REWIND);
    if (survey->existing && !(flags & CKPT_SAVE_OVERWRITE))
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
static ckpt_status anchor(ckpt_run *run, ckpt_error *err)
{
    if (run->parents_synced)
        return CKPT_OK;
    TRY(os_sync_dir(run->path, err));
    TRY(os_sync_parents(run->path, err));
    run->parents_synced = true;
    return CKPT_OK;
}

/* A skip promises durability too, and the step's writer may have died before its last sync. */
static ckpt_status secure(ckpt_run *run, const ckpt_checkpoint *existing, ckpt_error *err)
{
    TRY(anchor(run, err));
    if (existing->manifest.unsynced)
        TRY(walk_sync(existing->info.path, err));
    return os_sync_dir(run->path, err);
}

static ckpt_status survey_run(struct survey *survey, ckpt_run *run, int64_t step, uint32_t flags,
                              ckpt_error *err)
{
    TRY(path_format(&survey->target, err, "%s/" CHECKPOINT_PREFIX "%" PRId64, run->path, step));
    int64_t last_step = run->last_step; /* a resume may have passed over damage above it */
    int64_t first = last_step >= 0 && last_step < step ? last_step + 1 : step;
    TRY(run_scan_from(run, first, &survey->scan, err));
    const struct scan *scan = &survey->scan;
    for (size_t i = 0; i < scan->count; i++)
        if (scan->at[i]->info.step == step && scan->at[i]->info.condition == CKPT_OK &&
            !checkpoint_is_foreign(scan->at[i]))
            survey->existing = scan->at[i];
    survey->skip = survey->existing && (flags & CKPT_SAVE_SKIP);
    if (survey->skip)
        return run->options.flags & CKPT_NO_SYNC ? CKPT_OK : secure(run, survey->existing, err);
    for (size_t i = scan->count; i-- > 0;)
        TRY(sort_out(survey, run, step, scan->at[i], err));
    return check_allowed(survey, run, step, flags, err);
}

ckpt_status commit_check(ckpt_run *run, int64_t step, uint32_t flags, bool *skip, ckpt_error *err)
{
    struct survey survey = {0};
    ckpt_status status = survey_run(&survey, run, step, flags, err);
    *skip = survey.skip;
    survey_clear(&survey);
    return status;
}

static void report_moves(const struct aside *aside, int32_t level, const char *what,
                         const struct io *io)
{
    for (size_t i = 0; i < aside->names.count; i++)
        io_log(io, level, "moved the %s %s to %s", what, aside->names.at[i], aside->path);
}

static ckpt_status clear_the_way(struct survey *survey, const struct run_lock *lock,
                                 const struct io *io, ckpt_error *err)
{
    if (survey->existing) {
        TRY(history_append_synced(lock, &survey->existing->manifest, err));
        TRY(aside_extras(lock, survey->existing, io, err));
    }
    TRY(aside_move(&survey->damaged, lock, "damaged", err));
    report_moves(&survey->damaged, CKPT_LOG_WARNING, "damaged", io);
    return CKPT_OK;
}

static ckpt_status publish(struct survey *survey, struct stage *stage, const struct run_lock *lock,
                           const struct io *io, ckpt_error *err)
{
    stage->manifest.pinned = survey->existing && survey->existing->info.pinned;
    stage->manifest.unsynced = !io_is_durable(io);
    TRY(stage_seal(stage, io, err));
    TRY(clear_the_way(survey, lock, io, err));
    bool replacing = survey->existing != NULL;
    if (survey->later.names.count == 0)
        return replace_publish(&lock->place, &stage->work, path_name(survey->target.text),
                               replacing, io, err);
    TRY(rewind_publish(lock, &stage->work, &stage->manifest, replacing, &survey->later, io, err));
    report_moves(&survey->later, CKPT_LOG_INFO, "later", io);
    return CKPT_OK;
}

static ckpt_status commit(struct survey *survey, ckpt_run *run, struct stage *stage, uint32_t flags,
                          struct run_lock *lock, const struct io *io, ckpt_error *err)
{
    TRY(survey_run(survey, run, stage->manifest.step, flags, err));
    if (survey->skip)
        return CKPT_OK;
    if (io_is_durable(io))
        TRY(anchor(run, err));
    TRY(publish(survey, stage, lock, io, err));
    io_log(io, CKPT_LOG_INFO, "saved %s", survey->target.text);
    history_append(lock, &stage->manifest, io);
    prune_after_save(run, lock, io);
    return CKPT_OK;
}

ckpt_status commit_publish(ckpt_run *run, struct stage *stage, uint32_t flags, const struct io *io,
                           ckpt_error *err)
{
    struct run_lock lock;
    struct survey survey = {0};
    ckpt_status status = run_lock(&lock, run->path, io, err);
    if (status == CKPT_OK)
        status = commit(&survey, run, stage, flags, &lock, io, err);
    run_unlock(&lock);
    survey_clear(&survey);
    return status;
}
