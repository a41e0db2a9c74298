/* Making a checkpoint handle from a folder, and distinguishing damage to it from a race. */
#include "checkpoint/checkpoint.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "checkpoint/foreign.h"
#include "format/json/json.h"
#include "io/vacate.h"
#include "os/file.h"
#include "os/folder.h"
#include "state/state.h"

/* How often to read a folder that seems damaged in a new way each time. */
#define MAX_READS 16

int64_t checkpoint_number_of(const char *name, const char *prefix)
{
    if (!text_starts_with(name, prefix) || !name[strlen(prefix)])
        return -1;
    int64_t step = 0;
    for (const char *digit = name + strlen(prefix); *digit; digit++) {
        int value = *digit - '0';
        if (value < 0 || value > 9 || step > (INT64_MAX - value) / 10)
            return -1;
        step = step * 10 + value;
    }
    return step;
}

int64_t checkpoint_step_of(const char *name)
{
    int64_t step = checkpoint_number_of(name, CHECKPOINT_PREFIX);
    const char *digits = step < 0 ? "" : name + strlen(CHECKPOINT_PREFIX);
    return digits[0] == '0' && digits[1] ? -1 : step;
}

ckpt_status checkpoint_read_manifest_file(const char *file, struct manifest *manifest,
                                          ckpt_error *err)
{
    char *bytes = NULL;
    size_t length = 0;
    *manifest = (struct manifest){0};
    TRY(os_read_whole(file, JSON_MAX_BYTES, &bytes, &length, err));
    ckpt_status status = manifest_parse(bytes, length, file, manifest, err);
    mem_free(bytes);
    return status;
}

ckpt_status checkpoint_read_manifest(const char *path, struct manifest *manifest, ckpt_error *err)
{
    struct path file;
    *manifest = (struct manifest){0};
    TRY(path_join(&file, path, MANIFEST_NAME, err));
    return checkpoint_read_manifest_file(file.text, manifest, err);
}

static ckpt_status stat_inside(const char *folder, const char *name, struct os_info *info,
                               ckpt_error *err)
{
    struct path path;
    TRY(path_join(&path, folder, name, err));
    return os_stat(path.text, info, err);
}

/* A copy made with `cp -rs` is sound, and reads again once its original is back or mounted. */
static ckpt_status refuse_dangling(const char *folder, const char *name, ckpt_error *problem)
{
    struct path path, target;
    struct os_info info;
    TRY(path_join(&path, folder, name, problem));
    TRY(os_lstat(path.text, &info, problem));
    if (info.kind != OS_SYMLINK)
        return CKPT_OK;
    TRY(os_stat(path.text, &info, problem));
    if (info.kind != OS_ABSENT)
        return CKPT_OK;
    TRY(os_read_symlink(&target, path.text, problem));
    return error_set(problem, CKPT_IO,
                     "%s is a symlink to %s, which is not there; put that back, or remove %s",
                     path.text, target.text, folder);
}

static ckpt_status examine_without_manifest(ckpt_checkpoint *checkpoint, ckpt_error *problem)
{
    ckpt_checkpoint_info *info = &checkpoint->info;
    bool by_trainer = false;
    TRY(refuse_dangling(info->path, MANIFEST_NAME, problem));
    TRY(refuse_dangling(info->path, TRAINER_STATE_NAME, problem));
    TRY(foreign_is_trainer_checkpoint(info->path, &by_trainer, problem));
    checkpoint->unknown_writer = !by_trainer && !checkpoint_is_foreign(checkpoint);
    if (by_trainer)
        info->layout = CKPT_LAYOUT_TRAINER;
    if (checkpoint_is_foreign(checkpoint) && info->step >= 0)
        return foreign_examine(checkpoint, problem);
    return error_set(problem, CKPT_DAMAGED, "%s has no " MANIFEST_NAME, info->path);
}

static ckpt_status check_sizes(const char *path, const struct file_records *files, ckpt_error *err)
{
    for (size_t i = 0; i < files->count; i++) {
        const struct file_record *file = &files->at[i];
        struct os_info info;
        TRY(stat_inside(path, file->name, &info, err));
        if (info.kind != OS_FILE)
            return error_set(err, CKPT_DAMAGED, "%s/%s is missing", path, file->name);
        if (info.size != file->size)
            return error_set(err, CKPT_DAMAGED, "%s/%s has %" PRIu64 " bytes instead of %" PRIu64,
                             path, file->name, info.size, file->size);
    }
    return CKPT_OK;
}

/* Reads the manifest into the handle, and gives the checkpoint's condition. */
static ckpt_status examine(ckpt_checkpoint *checkpoint, ckpt_error *problem)
{
    const char *path = checkpoint->info.path;
    struct manifest *manifest = &checkpoint->manifest;
    ckpt_status status = checkpoint_read_manifest(path, manifest, problem);
    if (status == CKPT_NOT_FOUND)
        return examine_without_manifest(checkpoint, problem);
    checkpoint->info.layout = CKPT_LAYOUT_LIBCKPT;
    if (status != CKPT_OK)
        return status == CKPT_WRONG_FORMAT ? error_reclassify(problem, CKPT_DAMAGED) : status;
    checkpoint->recognised = true;
    if (checkpoint->info.step < 0)
        checkpoint->info.step = manifest->step;
    if (checkpoint->info.step != manifest->step)
        return error_set(problem, CKPT_DAMAGED,
                         "%s holds step %" PRId64 ", not the one in its name", path,
                         manifest->step);
    for (size_t i = 0; i < manifest->entry_count; i++)
        TRY(check_sizes(path, &manifest->entries[i].files, problem));
    return CKPT_OK;
}

static uint32_t list_entries(const struct manifest *manifest, bool items, const char **names,
                             uint32_t *roles)
{
    uint32_t count = 0;
    for (size_t i = 0; i < manifest->entry_count; i++) {
        if (manifest->entries[i].is_item == items) {
            names[count] = manifest->entries[i].name;
            roles[count++] = manifest->entries[i].role;
        }
    }
    return count;
}

void checkpoint_describe_marks(ckpt_checkpoint *checkpoint)
{
    const struct manifest *manifest = &checkpoint->manifest;
    checkpoint->info.pinned = manifest->pinned;
    checkpoint->info.metric_count = (uint32_t)manifest->metric_count;
    checkpoint->info.metric_names = (const char *const *)manifest->metric_names;
    checkpoint->info.metric_values = manifest->metric_values;
}

ckpt_status checkpoint_set_metric(ckpt_checkpoint *checkpoint, const char *name, double value,
                                  ckpt_error *err)
{
    ckpt_status status = manifest_set_metric(&checkpoint->manifest, name, value, err);
    checkpoint_describe_marks(checkpoint);
    return status;
}

static ckpt_status describe(ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    const struct manifest *manifest = &checkpoint->manifest;
    ckpt_checkpoint_info *info = &checkpoint->info;
    /* The files follow the items in the same two arrays. */
    const char **names = (const char **)mem_zeroed(manifest->entry_count, sizeof(*names));
    uint32_t *roles = mem_zeroed(manifest->entry_count, sizeof(*roles));
    info->item_names = names;
    info->item_roles = roles;
    if (!names || !roles)
        return error_no_memory(err);
    info->item_count = list_entries(manifest, true, names, roles);
    info->file_names = names + info->item_count;
    info->file_roles = roles + info->item_count;
    info->file_count =
        list_entries(manifest, false, names + info->item_count, roles + info->item_count);
    info->id = manifest->id;
    info->time = manifest->time;
    info->bytes = manifest_bytes(manifest, ROLE_MASK);
    info->local = !path_is_url(info->path);
    info->uploaded = !info->local || json_object_get(manifest->original, MANIFEST_UPLOADED);
    info->ranks = manifest->ranks ? manifest->ranks : 1;
    info->metadata_count = manifest->metadata.keys.count;
    info->metadata_keys = (const char *const *)manifest->metadata.keys.at;
    info->metadata_values = (const char *const *)manifest->metadata.values.at;
    checkpoint_describe_marks(checkpoint);
    return CKPT_OK;
}

ckpt_status checkpoint_mark_unusable(ckpt_checkpoint *checkpoint, const ckpt_error *problem,
                                     ckpt_error *err)
{
    mem_free((void *)checkpoint->info.problem);
    checkpoint->info.condition = problem->status;
    checkpoint->info.problem = mem_string(problem->message);
    return checkpoint->info.problem ? CKPT_OK : error_no_memory(err);
}

static ckpt_status gone(const char *path, ckpt_error *err)
{
    return error_set(err, CKPT_NOT_FOUND, "%s has been deleted, stripped or saved anew", path);
}

/* Fills a handle that has only its path and step, by reading the folder once. */
static ckpt_status read_folder(ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    ckpt_error problem = ERROR_INIT;
    struct os_info folder = {0};
    ckpt_status condition = os_stat(checkpoint->info.path, &folder, &problem);
    if (condition == CKPT_OK && folder.kind != OS_FOLDER)
        return gone(checkpoint->info.path, err);
    checkpoint->inode = folder.inode;
    checkpoint->modified = (double)folder.modified_ns / 1e9;
    if (condition == CKPT_OK)
        condition = examine(checkpoint, &problem);
    if (condition == CKPT_NO_MEMORY || condition == CKPT_CANCELLED)
        return error_set(err, condition, "%s", problem.message);
    /* Half of another tool's checkpoint could look whole, and half of ours is not damage. */
    bool deleted = false;
    if (condition == CKPT_DAMAGED || (condition == CKPT_OK && checkpoint_is_foreign(checkpoint)))
        TRY(vacate_is_marked(checkpoint->info.path, &deleted, err));
    if (deleted)
        return gone(checkpoint->info.path, err);
    TRY(describe(checkpoint, err));
    return condition == CKPT_OK ? CKPT_OK : checkpoint_mark_unusable(checkpoint, &problem, err);
}

/* NULL without memory. */
static ckpt_checkpoint *new_handle(const char *root, const char *path, int64_t step, int64_t layout,
                                   const ckpt_options *resolved)
{
    ckpt_checkpoint *made = mem_zeroed(1, sizeof(*made));
    if (!made)
        return NULL;
    atomic_init(&made->references, 1);
    made->info = (ckpt_checkpoint_info){.size = sizeof(made->info),
                                        .path = mem_string(path),
                                        .step = step,
                                        .layout = (int32_t)layout};
    made->root = mem_string(root);
    made->options = *resolved;
    if (made->root && made->info.path)
        return made;
    ckpt_checkpoint_free(made);
    return NULL;
}

static ckpt_status hand_over(ckpt_checkpoint *made, ckpt_status status,
                             ckpt_checkpoint **checkpoint)
{
    if (status == CKPT_OK)
        *checkpoint = made;
    else
        ckpt_checkpoint_free(made);
    return status;
}

static ckpt_status read_once(const char *root, const char *path, int64_t step, int64_t assumed,
                             const ckpt_options *resolved, ckpt_checkpoint **checkpoint,
                             ckpt_error *err)
{
    ckpt_checkpoint *made = new_handle(root, path, step, assumed, resolved);
    return made ? hand_over(made, read_folder(made, err), checkpoint) : error_no_memory(err);
}

ckpt_status checkpoint_from_manifest(const char *root, const char *path, struct manifest *manifest,
                                     const ckpt_options *resolved, ckpt_checkpoint **checkpoint,
                                     ckpt_error *err)
{
    ckpt_checkpoint *made = new_handle(root, path, manifest->step, CKPT_LAYOUT_LIBCKPT, resolved);
    if (!made)
        return error_no_memory(err);
    made->manifest = *manifest;
    made->recognised = manifest->original != NULL;
    *manifest = (struct manifest){0};
    return hand_over(made, describe(made, err), checkpoint);
}

/* Whether both list the same files. A score or a pin does not change that; stripping does. */
static bool same_contents(const ckpt_checkpoint *a, const ckpt_checkpoint *b)
{
    return strcmp(a->info.id, b->info.id) == 0 &&
           a->manifest.entry_count == b->manifest.entry_count;
}

ckpt_status checkpoint_read_as(const char *root, const char *path, int64_t step, int64_t assumed,
                               const ckpt_options *resolved, ckpt_checkpoint **checkpoint,
                               ckpt_error *err)
{
    /* Without a lock, damage counts only once the same folder and manifest show it twice. */
    ckpt_checkpoint *before = NULL;
    *checkpoint = NULL;
    for (int reads = 0; reads < MAX_READS; reads++) {
        ckpt_checkpoint *now = NULL;
        ckpt_status status = read_once(root, path, step, assumed, resolved, &now, err);
        bool confirmed = !now || now->info.condition != CKPT_DAMAGED ||
                         (before && before->inode == now->inode && same_contents(before, now));
        ckpt_checkpoint_free(before);
        if (confirmed) {
            *checkpoint = now;
            return status;
        }
        before = now;
    }
    ckpt_checkpoint_free(before);
    return gone(path, err);
}

ckpt_status checkpoint_read(const char *root, const char *path, int64_t step,
                            const ckpt_options *resolved, ckpt_checkpoint **checkpoint,
                            ckpt_error *err)
{
    return checkpoint_read_as(root, path, step, CKPT_LAYOUT_LIBCKPT, resolved, checkpoint, err);
}

ckpt_status checkpoint_read_again(const ckpt_checkpoint *checkpoint, ckpt_checkpoint **now,
                                  ckpt_error *err)
{
    const ckpt_checkpoint_info *info = &checkpoint->info;
    if (!info->local && checkpoint->tier)
        return checkpoint->tier->calls->find_copy(checkpoint, now, err);
    return checkpoint_read_as(checkpoint->root, info->path, info->step, info->layout,
                              &checkpoint->options, now, err);
}

ckpt_status checkpoint_find_evicted(const ckpt_checkpoint *checkpoint, ckpt_status status,
                                    ckpt_checkpoint **copy, ckpt_error *err)
{
    struct os_info info;
    ckpt_error failure = ERROR_INIT;
    *copy = NULL;
    if (status != CKPT_NOT_FOUND || !checkpoint->info.local || !checkpoint->tier)
        return CKPT_OK;
    TRY(os_lstat(checkpoint->info.path, &info, err));
    if (info.kind == OS_ABSENT)
        status = checkpoint->tier->calls->find_copy(checkpoint, copy, &failure);
    return status == CKPT_OK || status == CKPT_NOT_FOUND ? CKPT_OK : error_copy(err, &failure);
}

ckpt_checkpoint *checkpoint_retain(const ckpt_checkpoint *checkpoint)
{
    ckpt_checkpoint *shared = (ckpt_checkpoint *)checkpoint;
    atomic_fetch_add(&shared->references, 1);
    return shared;
}

void ckpt_checkpoint_free(ckpt_checkpoint *checkpoint)
{
    if (!checkpoint || atomic_fetch_sub(&checkpoint->references, 1) != 1)
        return;
    mem_free((void *)checkpoint->info.problem);
    mem_free((void *)checkpoint->info.training_problem);
    mem_free((void *)checkpoint->info.path);
    mem_free((void *)checkpoint->info.item_names);
    mem_free((void *)checkpoint->info.item_roles);
    follower_release(checkpoint->follower);
    tier_release(checkpoint->tier);
    mem_free(checkpoint->root);
    mem_free(checkpoint->parameters);
    mem_free(checkpoint->best.folder);
    manifest_clear(&checkpoint->manifest);
    mem_free(checkpoint);
}

const ckpt_checkpoint_info *ckpt_checkpoint_describe(const ckpt_checkpoint *checkpoint)
{
    return checkpoint ? &checkpoint->info : NULL;
}

ckpt_status checkpoint_condition(const ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    if (checkpoint->info.condition == CKPT_OK)
        return CKPT_OK;
    return error_set(err, checkpoint->info.condition, "%s", checkpoint->info.problem);
}

ckpt_status checkpoint_detect_race(const ckpt_checkpoint *checkpoint, ckpt_status status,
                                   ckpt_error *err)
{
    if (status != CKPT_DAMAGED)
        return status;
    ckpt_error failure = ERROR_INIT;
    ckpt_checkpoint *now = NULL;
    if (checkpoint_read_again(checkpoint, &now, &failure) != CKPT_OK) {
        /* Only a head can fail so, and that says nothing of this checkpoint. */
        if (failure.status == CKPT_DAMAGED)
            failure.status = CKPT_IO;
        return error_copy(err, &failure);
    }
    if (!now->recognised && now->info.condition != CKPT_DAMAGED)
        status = checkpoint_condition(now, err); /* unknown, so it does not count as damage */
    else if (now->recognised && !same_contents(checkpoint, now))
        status = gone(checkpoint->info.path, err);
    ckpt_checkpoint_free(now);
    return status;
}
