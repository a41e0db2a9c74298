/* The training state in another tool's checkpoint: whether it is whole, and stripping Trainer's. */
#include "checkpoint/foreign_training.h"

#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "format/foreign/file_names.h"

/*
 * It is there while a strip is under way, since half of the ranks' files could pass for all. It is
 * an empty folder because a new file would change the checkpoint's time.
 */
#define STRIP_MARK ".ckpt-stripping"

static ckpt_status check_whole(const struct examination *exam, ckpt_error *err)
{
    const ckpt_checkpoint *checkpoint = exam->checkpoint;
    if (checkpoint->training.mid_strip)
        return error_set(err, CKPT_NOT_FOUND, "%s is half stripped of its training state",
                         checkpoint->info.path);
    if (examination_has(exam, TRAINER_UNFINISHED))
        return error_set(err, CKPT_DAMAGED,
                         "%s has " TRAINER_UNFINISHED ", so its save has not ended",
                         checkpoint->info.path);
    return examination_check_each(exam, file_name_is_for_resuming, err);
}

/* An engine's copy of the weights may go only if the other copy is seen to be a real one. */
static bool may_strip(const struct examination *exam)
{
    const ckpt_checkpoint *checkpoint = exam->checkpoint;
    for (size_t i = 0; i < examination_count(exam); i++)
        if ((exam->weights_unproven || checkpoint->engine_advice) &&
            file_name_is_engine_weights(examination_name(exam, i)))
            return false;
    return checkpoint->info.layout == CKPT_LAYOUT_TRAINER;
}

static void take_stock(const struct examination *exam, struct foreign_training *training)
{
    const struct manifest *manifest = &exam->checkpoint->manifest;
    bool allowed = may_strip(exam),
         by_trainer = exam->checkpoint->info.layout == CKPT_LAYOUT_TRAINER;
    training->any = training->strippable = training->mid_strip && allowed;
    for (size_t i = 0; i < manifest->entry_count; i++) {
        const struct manifest_entry *entry = &manifest->entries[i];
        if (entry->role != CKPT_ITEM_TRAINING)
            continue;
        bool optimizer = file_name_suggests_optimizer(entry->name);
        bool known = file_name_is_for_resuming(entry->name);
        training->any |= optimizer || known || !by_trainer;
        training->resumable |= optimizer && training->condition == CKPT_OK;
        training->strippable |= known && allowed;
        training->strippable_bytes += known && allowed ? entry->files.at[0].size : 0;
    }
}

ckpt_status foreign_training_examine(const struct examination *exam, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint = exam->checkpoint;
    ckpt_error problem = ERROR_INIT;
    checkpoint->training.mid_strip = strings_contain(&exam->listing.folders, STRIP_MARK);
    checkpoint->training.condition = check_whole(exam, &problem);
    take_stock(exam, &checkpoint->training);
    if (checkpoint->training.condition == CKPT_OK)
        return CKPT_OK;
    if (checkpoint->training.condition != CKPT_NO_MEMORY)
        checkpoint->info.training_problem = mem_string(problem.message);
    return checkpoint->info.training_problem ? CKPT_OK : error_no_memory(err);
}

ckpt_status foreign_training_condition(const ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    if (checkpoint->training.condition == CKPT_OK || checkpoint->training.mid_strip)
        return CKPT_OK;
    return error_set(err, checkpoint->training.condition, "%s", checkpoint->info.training_problem);
}

static ckpt_status apply_to(const char *folder, const char *name,
                            ckpt_status (*call)(const char *, ckpt_error *), ckpt_error *err)
{
    struct path path;
    TRY(path_join(&path, folder, name, err));
    return call(path.text, err);
}

/* Whether `subfolder` has nothing of the user's in it. */
static bool is_emptied(const struct listing *listing, const char *subfolder)
{
    const struct strings *lists[] = {&listing->files, &listing->others, &listing->folders};
    size_t length = strlen(subfolder);
    for (size_t l = 0; l < COUNT_OF(lists); l++) {
        for (size_t i = 0; i < lists[l]->count; i++) {
            const char *name = lists[l]->at[i];
            if (text_starts_with(name, subfolder) && name[length] == '/' &&
                (lists[l] != &listing->files || !file_name_is_for_resuming(name)))
                return false;
        }
    }
    return true;
}

static ckpt_status delete_state(const char *folder, struct listing *listing, ckpt_error *err)
{
    TRY(walk_list(listing, folder, err));
    for (size_t i = 0; i < listing->files.count; i++)
        if (file_name_is_for_resuming(listing->files.at[i]))
            TRY(apply_to(folder, listing->files.at[i], os_remove_file, err));
    /* Trainer takes such a folder, even an empty one, for the place of the weights. */
    for (size_t i = 0; i < listing->folders.count; i++) {
        const char *name = listing->folders.at[i];
        if (file_name_is_engine_folder(name))
            TRY(apply_to(folder, name,
                         is_emptied(listing, name) ? os_remove_empty_dir : os_sync_dir, err));
    }
    return os_sync_dir(folder, err);
}

ckpt_status foreign_training_strip(const ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    const char *folder = checkpoint->info.path;
    struct path mark;
    struct listing listing = {0};
    TRY(path_join(&mark, folder, STRIP_MARK, err));
    ckpt_status status = os_make_dir(mark.text, err);
    if (status != CKPT_EXISTS)
        TRY(status);
    TRY(os_sync_dir(folder, err));
    status = delete_state(folder, &listing, err);
    walk_clear(&listing);
    TRY(status);
    return os_remove_empty_dir(mark.text, err);
}
