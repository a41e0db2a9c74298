/* Completing other tools' checkpoints with the run's notes, and with what the others say. */
#include "run/notes.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "os/folder.h"

ckpt_status note_path_in(struct path *path, const char *root, const ckpt_checkpoint *checkpoint,
                         ckpt_error *err)
{
    return path_format(path, err, "%s/" RUN_PRIVATE "/note-%s.json", root,
                       path_name(checkpoint->info.path));
}

ckpt_status note_path(struct path *path, const ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    return note_path_in(path, checkpoint->root, checkpoint, err);
}

ckpt_status note_read(const ckpt_checkpoint *checkpoint, struct manifest *note, ckpt_error *err)
{
    struct path path;
    *note = (struct manifest){0};
    TRY(note_path(&path, checkpoint, err));
    ckpt_status status = checkpoint_read_manifest_file(path.text, note, err);
    if (status != CKPT_OK && status != CKPT_NOT_FOUND)
        return status;
    /* Scores belong to one save of the step. A pin holds for any save of it, which is the safe
     * side. */
    if (strcmp(note->id, checkpoint->manifest.id) != 0)
        manifest_forget_metrics(note);
    memcpy(note->id, checkpoint->manifest.id, sizeof note->id);
    note->step = checkpoint->manifest.step;
    note->time = checkpoint->manifest.time;
    return CKPT_OK;
}

ckpt_status note_apply(ckpt_checkpoint *checkpoint, const struct manifest *note, ckpt_error *err)
{
    checkpoint->info.pinned = checkpoint->manifest.pinned = note->pinned;
    for (size_t i = 0; i < note->metric_count; i++) {
        TRY(checkpoint_set_metric(checkpoint, note->metric_names[i], note->metric_values[i], err));
        checkpoint->best_is_from_later &= strcmp(note->metric_names[i], TRAINER_BEST_METRIC) != 0;
    }
    return CKPT_OK;
}

void note_forget(const ckpt_checkpoint *checkpoint)
{
    struct path path;
    if (note_path(&path, checkpoint, NULL) == CKPT_OK)
        os_remove_file(path.text, NULL);
}

ckpt_status notes_check(const struct scan *scan, ckpt_error *err)
{
    if (!scan->notes_problem)
        return CKPT_OK;
    return error_set(err, scan->notes_status, "%s", scan->notes_problem);
}

static ckpt_status add_note(struct scan *scan, ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    ckpt_error problem = ERROR_INIT;
    struct manifest note;
    ckpt_status status = note_read(checkpoint, &note, &problem);
    if (status == CKPT_OK)
        status = note_apply(checkpoint, &note, &problem);
    manifest_clear(&note);
    if (status == CKPT_NO_MEMORY)
        return error_no_memory(err);
    if (status == CKPT_OK || scan->notes_problem)
        return CKPT_OK;
    bool damaged = status != CKPT_TOO_NEW && !problem.os_error;
    scan->notes_status = damaged ? CKPT_DAMAGED : status;
    scan->notes_problem =
        mem_format("%s; it may hold a pin, so nothing is deleted%s", problem.message,
                   damaged ? " until it is restored or removed" : "");
    return scan->notes_problem ? CKPT_OK : error_no_memory(err);
}

static bool is_complete_trainer_checkpoint(const ckpt_checkpoint *checkpoint)
{
    return checkpoint->recognised && checkpoint->info.layout == CKPT_LAYOUT_TRAINER;
}

static bool is_named_best(const struct trainer_best *best, const ckpt_checkpoint *checkpoint)
{
    return best->folder && strcmp(best->folder, path_name(checkpoint->info.path)) == 0;
}

/* After a better evaluation at a step that was not saved, the name stays but the number moves on.
 */
static bool is_scored_best(const struct trainer_best *best, const ckpt_checkpoint *checkpoint)
{
    return best->scored && is_named_best(best, checkpoint) &&
           (best->step < 0 || best->step == checkpoint->info.step);
}

/* Gives the checkpoint at `position` the last score that was said to be its own. */
static ckpt_status set_best_score(struct scan *scan, size_t position, ckpt_error *err)
{
    ckpt_checkpoint *winner = scan->at[position];
    for (size_t i = scan->count; i-- > position;) {
        const struct trainer_best *best = &scan->at[i]->best;
        if (!is_complete_trainer_checkpoint(scan->at[i]) || !is_scored_best(best, winner))
            continue;
        winner->best_is_from_later =
            !is_scored_best(&winner->best, winner) || winner->best.score != best->score;
        return checkpoint_set_metric(winner, TRAINER_BEST_METRIC, best->score, err);
    }
    return CKPT_OK;
}

/* The newest complete Trainer state says which checkpoint is the run's best. */
static ckpt_status find_trainer_best(struct scan *scan, ckpt_error *err)
{
    size_t count = scan->count;
    while (count && !is_complete_trainer_checkpoint(scan->at[count - 1]))
        count--;
    if (!count)
        return CKPT_OK;
    const struct trainer_best *best = &scan->at[count - 1]->best;
    /* Trainer starts from an infinity, which no NaN beats. */
    bool diverged = best->scored && !isfinite(best->score) && !best->folder;
    for (size_t i = 0; i < count; i++) {
        if (!is_complete_trainer_checkpoint(scan->at[i]))
            continue;
        if (diverged)
            TRY(checkpoint_set_metric(scan->at[i], TRAINER_BEST_METRIC, NAN, err));
        else if (is_named_best(best, scan->at[i]))
            TRY(set_best_score(scan, i, err));
        scan->best_is_certain |= is_scored_best(best, scan->at[i]) && !isnan(best->score);
    }
    return CKPT_OK;
}

ckpt_status notes_annotate(struct scan *scan, ckpt_error *err)
{
    TRY(find_trainer_best(scan, err));
    for (size_t i = 0; i < scan->count; i++)
        if (checkpoint_is_foreign(scan->at[i]) && scan->at[i]->recognised)
            TRY(add_note(scan, scan->at[i], err));
    return CKPT_OK;
}
