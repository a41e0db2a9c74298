/* Making up a manifest for another tool's checkpoint folder, from what is in it. */
#include "checkpoint/foreign.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "checkpoint/foreign_training.h"
#include "checkpoint/trainer_weights.h"
#include "format/foreign/file_names.h"
#include "format/json/json.h"
#include "format/safetensors/index.h"
#include "os/file.h"
#include "read/locate.h"

ckpt_status foreign_is_trainer_checkpoint(const char *folder, bool *found, ckpt_error *err)
{
    static const char *const signs[] = {TRAINER_STATE_NAME, TRAINER_ARGUMENTS};
    *found = false;
    for (size_t i = 0; i < COUNT_OF(signs) && !*found; i++) {
        struct path path;
        struct os_info info;
        TRY(path_join(&path, folder, signs[i], err));
        TRY(os_lstat(path.text, &info, err));
        *found = info.kind != OS_ABSENT;
    }
    return CKPT_OK;
}

/* A plain folder need not hold a model that can be read here. */
static ckpt_status find_plain_weights(struct examination *exam, ckpt_error *err)
{
    struct path found;
    ckpt_status status = locate_model(exam->checkpoint->info.path, &found, err);
    if (status == CKPT_NOT_FOUND || status == CKPT_WRONG_FORMAT || status == CKPT_INVALID)
        return CKPT_OK;
    TRY(status);
    const char *name = path_name(found.text);
    /* Notes refer to ids, and libckpt 1.0 saw no model in a variant's shards. */
    exam->unsampled = index_is_variant_name(name);
    return file_name_suggests_training(name) ? CKPT_OK : examination_add_weights(exam, name, err);
}

static ckpt_status read_state(struct examination *exam, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint = exam->checkpoint;
    struct trainer_state state;
    struct path path;
    char *bytes;
    size_t length;
    TRY(path_join(&path, checkpoint->info.path, TRAINER_STATE_NAME, err));
    TRY(os_read_whole(path.text, JSON_MAX_BYTES, &bytes, &length, err));
    exam->state_crc = crc32_update(0, bytes, length);
    ckpt_status status =
        trainer_state_parse(bytes, length, path.text, &state, &checkpoint->manifest, err);
    mem_free(bytes);
    checkpoint->parameters = state.parameters;
    checkpoint->best = state.best;
    if (status == CKPT_OK && state.step >= 0 && state.step != checkpoint->info.step)
        return error_set(err, CKPT_DAMAGED, "%s is of step %" PRId64 ", not the one in its name",
                         path.text, state.step);
    return status;
}

static bool is_in_model(const struct manifest *manifest, const char *name)
{
    const struct manifest_entry *model = manifest->entries;
    return manifest->entry_count && model->is_item && file_records_contain(&model->files, name);
}

/* An adapter may well be named "optimal". */
static bool is_in_part(const struct examination *exam, const char *name)
{
    for (size_t i = 0; i < exam->parts.count; i++)
        if (text_starts_with(name, exam->parts.at[i]) && name[strlen(exam->parts.at[i])] == '/')
            return true;
    return false;
}

static uint32_t role_of(const struct examination *exam, const char *name)
{
    const ckpt_checkpoint *checkpoint = exam->checkpoint;
    if (checkpoint->info.layout == CKPT_LAYOUT_TRAINER && file_name_is_for_resuming(name) &&
        !checkpoint->engine_advice)
        return CKPT_ITEM_TRAINING;
    return file_name_suggests_training(name) && !is_in_part(exam, name) ? CKPT_ITEM_TRAINING
                                                                        : CKPT_ITEM_WEIGHTS;
}

static ckpt_status attach(struct examination *exam, char *name, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint = exam->checkpoint;
    struct manifest *manifest = &checkpoint->manifest;
    struct manifest_entry *entry;
    struct path path;
    struct os_info info;
    if (is_in_model(manifest, name) || manifest_check_name(name, "a file", NULL) != CKPT_OK)
        return CKPT_OK;
    TRY(path_join(&path, checkpoint->info.path, name, err));
    TRY(os_lstat(path.text, &info, err));
    TRY(manifest_add_entry(manifest, name, role_of(exam, name), false, &entry, err));
    return file_records_add(&entry->files, &(struct file_record){.name = name, .size = info.size},
                            err);
}

/* Not every file, so that the results that an evaluator leaves there do not change the id. */
static ckpt_status sample_largest(struct examination *exam, ckpt_error *err)
{
    const struct manifest *manifest = &exam->checkpoint->manifest;
    const struct file_record *largest = NULL;
    for (size_t i = 0; i < manifest->entry_count; i++) {
        const struct file_records *files = &manifest->entries[i].files;
        for (size_t f = 0; f < files->count; f++)
            if (!largest || files->at[f].size > largest->size)
                largest = &files->at[f];
    }
    exam->unsampled = false;
    return largest ? examination_sample(exam, largest->name, err) : CKPT_OK;
}

static ckpt_status examine(struct examination *exam, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint = exam->checkpoint;
    struct manifest *manifest = &checkpoint->manifest;
    bool by_trainer = checkpoint->info.layout == CKPT_LAYOUT_TRAINER;
    manifest->step = checkpoint->info.step;
    manifest->time = (double)exam->listing.modified_ns / 1e9;
    checkpoint->modified = fmax(checkpoint->modified, manifest->time);
    if (by_trainer)
        TRY(read_state(exam, err));
    TRY(by_trainer ? trainer_weights_find(exam, err) : find_plain_weights(exam, err));
    bool sampled = by_trainer || (manifest->entry_count && !exam->unsampled);
    for (size_t i = 0; i < exam->listing.files.count; i++)
        TRY(attach(exam, exam->listing.files.at[i], err));
    if (!sampled)
        TRY(sample_largest(exam, err));
    snprintf(manifest->id, sizeof manifest->id, "%08" PRIx32 "%08" PRIx32 "%08" PRIx32 "%08" PRIx32,
             exam->samples_crc, exam->sizes_crc, exam->state_crc, (uint32_t)manifest->step);
    return foreign_training_examine(exam, err);
}

/* Deleting such a folder would take a whole run with it, pins and all. */
static bool holds_run(const struct examination *exam)
{
    return examination_count_matches(exam, "*" CHECKPOINT_PREFIX "*/" MANIFEST_NAME) ||
           examination_count_matches(exam, "*" CHECKPOINT_PREFIX "*/" TRAINER_STATE_NAME);
}

ckpt_status foreign_examine(ckpt_checkpoint *checkpoint, ckpt_error *problem)
{
    const char *folder = checkpoint->info.path;
    struct examination exam = {.checkpoint = checkpoint};
    ckpt_status status = foreign_as_damage(walk_list(&exam.listing, folder, problem), problem);
    if (status == CKPT_OK && !exam.listing.files.count &&
        checkpoint->info.layout == CKPT_LAYOUT_PLAIN)
        status = error_set(problem, CKPT_NOT_FOUND, "%s holds no file", folder);
    else if (status == CKPT_OK && holds_run(&exam))
        status = error_set(problem, CKPT_WRONG_FORMAT,
                           "%s has checkpoints inside it, and so is not taken for one", folder);
    else if (status == CKPT_OK)
        status = foreign_as_damage(examine(&exam, problem), problem);
    walk_clear(&exam.listing);
    strings_clear(&exam.parts);
    checkpoint->recognised = status == CKPT_OK;
    if (status != CKPT_OK)
        manifest_clear(&checkpoint->manifest);
    if (status == CKPT_DAMAGED)
        return error_prepend(problem, status, "%s is incomplete: ", path_name(folder));
    return status;
}
