/* Changing a committed checkpoint by rewriting its manifest or its note: scores, pins and
 * stripping. */
#include "run/amend.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "checkpoint/foreign_training.h"
#include "io/plain.h"
#include "io/walk.h"
#include "run/folder.h"
#include "run/history.h"
#include "run/notes.h"

static ckpt_status write_manifest(struct run_lock *lock, const char *path,
                                  const struct manifest *manifest, const struct io *io,
                                  ckpt_error *err)
{
    char *text;
    TRY(run_lock_scratch(lock, err));
    TRY(manifest_to_text(manifest, &text, err));
    ckpt_status status = plain_replace(path, lock->scratch.path, text, strlen(text), io, err);
    mem_free(text);
    return status;
}

ckpt_status amend_rewrite(struct run_lock *lock, const char *folder,
                          const struct manifest *manifest, const struct io *io, ckpt_error *err)
{
    struct path path;
    TRY(path_join(&path, folder, MANIFEST_NAME, err));
    return write_manifest(lock, path.text, manifest, io, err);
}

/* It goes by what a walk finds, so no stored name can lead out of the folder or through a link. */
static ckpt_status delete_unlisted(const char *folder, const struct manifest *manifest,
                                   struct listing *listing, ckpt_error *err)
{
    TRY(walk_list(listing, folder, err));
    for (size_t i = 0; i < listing->files.count; i++) {
        if (!manifest_is_stripping(manifest, listing->files.at[i]))
            continue;
        struct path path;
        TRY(path_join(&path, folder, listing->files.at[i], err));
        TRY(os_remove_file(path.text, err));
    }
    TRY(walk_sync_folders(listing, folder, err));
    return os_sync_dir(folder, err);
}

static ckpt_status strip(struct run_lock *lock, const char *folder, bool starting,
                         const struct io *io, ckpt_error *err)
{
    struct manifest manifest = {0};
    struct listing listing = {0};
    ckpt_status status = checkpoint_read_manifest(folder, &manifest, err);
    if (status == CKPT_OK && starting)
        status = manifest_begin_strip(&manifest, err);
    /* The manifest that no longer lists the files must be durable first, whoever wrote it. */
    if (status == CKPT_OK)
        status =
            starting ? amend_rewrite(lock, folder, &manifest, io, err) : os_sync_dir(folder, err);
    if (status == CKPT_OK)
        status = delete_unlisted(folder, &manifest, &listing, err);
    if (status == CKPT_OK) {
        manifest_end_strip(&manifest);
        status = amend_rewrite(lock, folder, &manifest, io, err);
    }
    walk_clear(&listing);
    manifest_clear(&manifest);
    return status;
}

ckpt_status amend_strip(struct run_lock *lock, const ckpt_checkpoint *checkpoint,
                        const struct io *io, ckpt_error *err)
{
    if (checkpoint_is_foreign(checkpoint))
        return foreign_training_strip(checkpoint, err);
    return strip(lock, checkpoint->info.path, true, io, err);
}

ckpt_status amend_finish_strip(struct run_lock *lock, const ckpt_checkpoint *checkpoint,
                               const struct io *io, ckpt_error *err)
{
    if (!lock->may_delete || !manifest_is_mid_strip(&checkpoint->manifest))
        return CKPT_OK;
    return strip(lock, checkpoint->info.path, false, io, err);
}

ckpt_status amend_manifest(struct manifest *manifest, const struct amendment *change,
                           ckpt_error *err)
{
    for (size_t i = 0; i < change->count; i++)
        TRY(manifest_set_metric(manifest, change->metrics[i], change->values[i], err));
    if (change->count == 0)
        manifest->pinned = change->pinned;
    return CKPT_OK;
}

static ckpt_status saved_again(const char *folder, ckpt_error *err)
{
    return error_set(err, CKPT_MISMATCH,
                     "%s has been saved anew since it was opened, so nothing was recorded", folder);
}

/* Reads the manifest as it is now, if the folder still holds the save that the handle is of. */
static ckpt_status reread(const ckpt_checkpoint *checkpoint, struct path *folder,
                          struct manifest *manifest, ckpt_error *err)
{
    const ckpt_checkpoint_info *info = &checkpoint->info;
    struct os_info found;
    TRY(path_set(folder, info->path, err));
    TRY(os_stat(folder->text, &found, err));
    if (found.kind == OS_ABSENT) { /* it may have been pending when the handle was made */
        TRY(path_format(folder, err, "%s/" CHECKPOINT_PREFIX "%" PRId64, checkpoint->root,
                        info->step));
        TRY(os_lstat(folder->text, &found, err));
    }
    if (found.kind != OS_FOLDER)
        return error_set(err, CKPT_NOT_FOUND, "%s has been deleted or moved", info->path);
    TRY(checkpoint_read_manifest(folder->text, manifest, err));
    return strcmp(manifest->id, info->id) == 0 ? CKPT_OK : saved_again(folder->text, err);
}

static ckpt_status flag_for_store(struct manifest *manifest, const struct amendment *change,
                                  ckpt_error *err)
{
    for (size_t i = 0; i < change->count; i++)
        TRY(manifest_flag_unsent(manifest, change->metrics[i], err));
    return change->count ? CKPT_OK : manifest_flag_unsent(manifest, NULL, err);
}

static ckpt_status apply(struct run_lock *lock, const ckpt_checkpoint *checkpoint,
                         const struct amendment *change, struct manifest *manifest,
                         const struct io *io, ckpt_error *err)
{
    struct path folder;
    TRY(reread(checkpoint, &folder, manifest, err));
    TRY(amend_manifest(manifest, change, err));
    if (!change->is_in_store)
        TRY(flag_for_store(manifest, change, err));
    TRY(amend_rewrite(lock, folder.text, manifest, io, err));
    if (change->count)
        history_append(lock, manifest, io);
    return CKPT_OK;
}

/* The caller clears `note`. */
static ckpt_status change_note(struct run_lock *lock, const ckpt_checkpoint *checkpoint,
                               const struct amendment *change, struct manifest *note,
                               const struct io *io, ckpt_error *err)
{
    struct path path;
    TRY(note_path(&path, checkpoint, err));
    TRY(note_read(checkpoint, note, err));
    TRY(amend_manifest(note, change, err));
    return write_manifest(lock, path.text, note, io, err);
}

static ckpt_status apply_to_note(struct run_lock *lock, const ckpt_checkpoint *checkpoint,
                                 const struct amendment *change, struct manifest *note,
                                 const struct io *io, ckpt_error *err)
{
    ckpt_checkpoint *now;
    TRY(checkpoint_read_again(checkpoint, &now, err));
    ckpt_status status = checkpoint_condition(now, err);
    if (status == CKPT_OK && strcmp(now->info.id, checkpoint->info.id) != 0)
        status = saved_again(now->info.path, err);
    if (status == CKPT_OK)
        status = change_note(lock, now, change, note, io, err);
    if (status == CKPT_OK && change->count && note_apply(now, note, NULL) == CKPT_OK)
        history_append(lock, &now->manifest, io);
    ckpt_checkpoint_free(now);
    return status;
}

ckpt_status amend_record_best(struct run_lock *lock, const ckpt_checkpoint *checkpoint,
                              const struct io *io, ckpt_error *err)
{
    const ckpt_checkpoint_info *info = &checkpoint->info;
    struct manifest note = {0};
    ckpt_status status = CKPT_OK;
    for (uint32_t i = 0; checkpoint->best_is_from_later && i < info->metric_count; i++) {
        struct amendment change = {
            .metrics = &info->metric_names[i], .values = &info->metric_values[i], .count = 1};
        if (strcmp(info->metric_names[i], TRAINER_BEST_METRIC) == 0)
            status = change_note(lock, checkpoint, &change, &note, io, err);
    }
    manifest_clear(&note);
    return status;
}

ckpt_status amend_in_folder(const ckpt_checkpoint *checkpoint, const struct amendment *change,
                            const struct io *io, ckpt_error *err)
{
    TRY(run_folder_require(checkpoint->root, err));
    /* Unsynced, the new manifest could be empty after a power cut, and the checkpoint lost. */
    struct io durable = *io;
    durable.options.flags &= ~(uint32_t)CKPT_NO_SYNC;
    struct run_lock lock;
    struct manifest manifest = {0};
    ckpt_status status = run_lock(&lock, checkpoint->root, &durable, err);
    if (status == CKPT_OK)
        status = (checkpoint_is_foreign(checkpoint) ? apply_to_note : apply)(
            &lock, checkpoint, change, &manifest, &durable, err);
    run_unlock(&lock);
    manifest_clear(&manifest);
    return status;
}

static ckpt_status amend(const ckpt_checkpoint *checkpoint, const struct amendment *change,
                         ckpt_error *err)
{
    const ckpt_checkpoint_info *info = &checkpoint->info;
    bool foreign = checkpoint_is_foreign(checkpoint);
    if (foreign || info->condition == CKPT_TOO_NEW || (!info->local && info->condition == CKPT_IO))
        TRY(checkpoint_condition(checkpoint, err));
    if (!checkpoint->recognised)
        return error_set(err, info->condition != CKPT_OK ? info->condition : CKPT_WRONG_FORMAT,
                         "%s has no sound " MANIFEST_NAME " to record a score or a pin in",
                         info->path);
    struct io io = io_start(&checkpoint->options);
    io.options.flags &= ~(uint32_t)CKPT_NO_SYNC;
    TRY(checkpoint->tier && !foreign ? checkpoint->tier->calls->amend(checkpoint, change, err)
                                     : amend_in_folder(checkpoint, change, &io, err));
    if (change->count)
        follower_catch_up(checkpoint->follower, RUN_SCORED, info->step, &io);
    return CKPT_OK;
}

static ckpt_status check_names(const char *const *metrics, uint32_t count, ckpt_error *err)
{
    for (uint32_t i = 0; i < count; i++) {
        TRY(manifest_check_name(metrics[i] ? metrics[i] : "", "a metric", err));
        for (uint32_t earlier = 0; earlier < i; earlier++)
            if (strcmp(metrics[earlier], metrics[i]) == 0)
                return error_set(err, CKPT_INVALID, "the metric \"%s\" is given twice", metrics[i]);
    }
    return CKPT_OK;
}

ckpt_status ckpt_checkpoint_score_many(const ckpt_checkpoint *checkpoint,
                                       const char *const *metrics, const double *values,
                                       uint32_t count, ckpt_error *err)
{
    REQUIRE(checkpoint);
    if (count == 0)
        return CKPT_OK;
    REQUIRE(metrics);
    REQUIRE(values);
    TRY(check_names(metrics, count, err));
    return amend(checkpoint,
                 &(struct amendment){.metrics = metrics, .values = values, .count = count}, err);
}

ckpt_status ckpt_checkpoint_score(const ckpt_checkpoint *checkpoint, const char *metric,
                                  double value, ckpt_error *err)
{
    REQUIRE(checkpoint);
    REQUIRE(metric);
    return ckpt_checkpoint_score_many(checkpoint, &metric, &value, 1, err);
}

ckpt_status ckpt_checkpoint_pin(const ckpt_checkpoint *checkpoint, int32_t pinned, ckpt_error *err)
{
    REQUIRE(checkpoint);
    return amend(checkpoint, &(struct amendment){.pinned = pinned != 0}, err);
}
