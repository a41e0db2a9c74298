/* Making up a manifest for another tool's checkpoint folder, from what is in it. */
#include "checkpoint/foreign.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "format/foreign/detect.h"
#include "format/json/json.h"
#include "format/safetensors/index.h"
#include "io/walk.h"
#include "os/file.h"
#include "read/locate.h"
#include "read/reader.h"

#define TRAINER_ARGUMENTS "training_args.bin"
#define TORCH_WEIGHTS "pytorch_model.bin"

/* An id takes in this many blocks of each file of weights, spread from its start to its end. */
#define SAMPLES 8

/* DeepSpeed keeps its optimizer in a folder global_stepN. */
static const char *const optimizer_files[] = {"optim*", "*/optim*", "*_optim*", "global_step*",
                                              "*.pdopt"};
static const char *const other_training_files[] = {"scheduler*", "scaler*", "rng_state*",
                                                   TRAINER_STATE_NAME, TRAINER_ARGUMENTS};

/* In the order in which transformers looks for them. */
static const char *const trainer_weights[] = {
    MODEL_FILE,    MODEL_FILE INDEX_SUFFIX,    ADAPTER_STEM TENSOR_SUFFIX,
    TORCH_WEIGHTS, TORCH_WEIGHTS INDEX_SUFFIX, ADAPTER_STEM ".bin"};

struct examination {
    ckpt_checkpoint *checkpoint;
    struct listing listing;
    uint32_t state_crc, sizes_crc, samples_crc; /* what its id is made of */
};

static bool matches_any(const char *name, const char *const *globs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(globs[i], name, 0) == 0)
            return true;
    return false;
}

static bool is_optimizer(const char *name)
{
    return matches_any(name, optimizer_files, COUNT_OF(optimizer_files));
}

static uint32_t role_of(const char *name)
{
    bool training = is_optimizer(name) ||
                    matches_any(name, other_training_files, COUNT_OF(other_training_files));
    return training ? CKPT_ITEM_TRAINING : CKPT_ITEM_WEIGHTS;
}

bool foreign_holds_optimizer(const ckpt_checkpoint *checkpoint)
{
    for (uint32_t i = 0; i < checkpoint->info.file_count; i++)
        if (is_optimizer(checkpoint->info.file_names[i]))
            return true;
    return false;
}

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

/* A file that is missing or in the wrong format was not written to its end, which is damage. */
static ckpt_status as_damage(ckpt_status status, ckpt_error *err)
{
    bool unfinished = status == CKPT_NOT_FOUND || status == CKPT_WRONG_FORMAT;
    return unfinished ? error_reclassify(err, CKPT_DAMAGED) : status;
}

/* torch.save writes a zip, whose end record comes last. Its older format shows no end. */
static ckpt_status check_archive_end(const struct os_file *file, ckpt_error *err)
{
    char bytes[OS_BLOCK];
    size_t length = min_u64(file->size, 4);
    TRY(os_read(file, bytes, length, 0, err));
    if (memcmp(bytes, "PK\3\4", length) != 0)
        return CKPT_OK;
    length = min_u64(file->size, sizeof bytes);
    TRY(os_read(file, bytes, length, file->size - length, err));
    return detect_zip_end(bytes, length)
               ? CKPT_OK
               : error_set(err, CKPT_DAMAGED, "%s is cut short", file->path);
}

static ckpt_status check_archive(const char *path, ckpt_error *err)
{
    struct os_file file = {0};
    TRY(os_open(&file, path, err));
    ckpt_status status = check_archive_end(&file, err);
    os_close(&file);
    return status;
}

/* Opening checks the headers, and the sizes against them. `records` is optional. */
static ckpt_status check_tensors(const char *path, struct file_records *records, ckpt_error *err)
{
    ckpt_options options = {.size = sizeof options, .threads = 1, .io_mode = CKPT_IO_BUFFERED};
    ckpt_reader *reader;
    TRY(ckpt_reader_open(path, &options, &reader, err));
    ckpt_status status = records ? reader_records(reader, records, err) : CKPT_OK;
    ckpt_reader_free(reader);
    return status;
}

ckpt_status foreign_check_file(const char *path, ckpt_error *err)
{
    if (text_ends_with(path, TENSOR_SUFFIX))
        return as_damage(check_tensors(path, NULL, err), err);
    bool archive = detect_by_name(path) ? !detect_is_tensorflow(path)
                                        : text_ends_with(path, "/" ADAPTER_STEM ".bin");
    return archive ? as_damage(check_archive(path, err), err) : CKPT_OK;
}

static ckpt_status sample_file(struct examination *exam, const struct os_file *file,
                               ckpt_error *err)
{
    char bytes[OS_BLOCK];
    size_t length = min_u64(file->size, sizeof bytes);
    uint64_t room = file->size - length;
    for (uint64_t i = 0; i < (room ? SAMPLES : 1); i++) {
        TRY(os_read(file, bytes, length, room * i / (SAMPLES - 1), err));
        exam->samples_crc = crc32_update(exam->samples_crc, bytes, length);
    }
    int digits = snprintf(bytes, sizeof bytes, "%" PRIu64 " ", file->size);
    exam->sizes_crc = crc32_update(exam->sizes_crc, bytes, (size_t)digits);
    return CKPT_OK;
}

static ckpt_status sample(struct examination *exam, const char *name, ckpt_error *err)
{
    struct path path;
    struct os_file file = {0};
    TRY(path_join(&path, exam->checkpoint->info.path, name, err));
    TRY(os_open(&file, path.text, err));
    ckpt_status status = sample_file(exam, &file, err);
    os_close(&file);
    return status;
}

/* `path` is a tensor file or an index. */
static ckpt_status add_model(struct examination *exam, const char *path, ckpt_error *err)
{
    struct manifest_entry *entry;
    exam->checkpoint->adapter = strcmp(path_name(path), ADAPTER_STEM TENSOR_SUFFIX) == 0;
    TRY(manifest_add_entry(&exam->checkpoint->manifest, MODEL_STEM, CKPT_ITEM_WEIGHTS, true, &entry,
                           err));
    TRY(check_tensors(path, &entry->files, err));
    for (size_t i = 0; i < entry->files.count; i++)
        TRY(sample(exam, entry->files.at[i].name, err));
    return CKPT_OK;
}

static ckpt_status check_pickle(struct examination *exam, const char *name, ckpt_error *err)
{
    struct path path;
    TRY(path_join(&path, exam->checkpoint->info.path, name, err));
    TRY(check_archive(path.text, err));
    return sample(exam, name, err);
}

static ckpt_status check_pickled_shards(struct examination *exam, const char *path, ckpt_error *err)
{
    char *bytes;
    size_t length;
    struct index index = {0};
    TRY(os_read_whole(path, JSON_MAX_BYTES, &bytes, &length, err));
    ckpt_status status = index_parse(bytes, length, path, &index, err);
    mem_free(bytes);
    if (status == CKPT_OK && !index.shards.count)
        status = error_set(err, CKPT_DAMAGED, "%s: names no shard", path);
    for (size_t i = 0; status == CKPT_OK && i < index.shards.count; i++)
        status = check_pickle(exam, index.shards.at[i].name, err);
    index_clear(&index);
    return status;
}

static ckpt_status find_trainer_weights(struct examination *exam, ckpt_error *err)
{
    const char *folder = exam->checkpoint->info.path;
    for (size_t i = 0; i < COUNT_OF(trainer_weights); i++) {
        const char *name = trainer_weights[i];
        if (!strings_contain(&exam->listing.files, name) &&
            !strings_contain(&exam->listing.others, name))
            continue;
        struct path path;
        TRY(path_join(&path, folder, name, err));
        if (strstr(name, TENSOR_SUFFIX))
            return add_model(exam, path.text, err);
        return text_ends_with(name, INDEX_SUFFIX) ? check_pickled_shards(exam, path.text, err)
                                                  : check_pickle(exam, name, err);
    }
    return error_set(err, CKPT_DAMAGED, "%s has no weights", folder);
}

/* A plain folder need not hold a model that can be read here. */
static ckpt_status find_plain_weights(struct examination *exam, ckpt_error *err)
{
    struct path found;
    ckpt_status status = locate_model(exam->checkpoint->info.path, &found, err);
    if (status == CKPT_NOT_FOUND || status == CKPT_WRONG_FORMAT || status == CKPT_INVALID)
        return CKPT_OK;
    TRY(status);
    return role_of(path_name(found.text)) == CKPT_ITEM_WEIGHTS ? add_model(exam, found.text, err)
                                                               : CKPT_OK;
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

static ckpt_status attach(ckpt_checkpoint *checkpoint, char *name, ckpt_error *err)
{
    struct manifest *manifest = &checkpoint->manifest;
    struct manifest_entry *entry;
    struct path path;
    struct os_info info;
    if (is_in_model(manifest, name) || manifest_check_name(name, "a file", NULL) != CKPT_OK)
        return CKPT_OK;
    TRY(path_join(&path, checkpoint->info.path, name, err));
    TRY(os_lstat(path.text, &info, err));
    TRY(manifest_add_entry(manifest, name, role_of(name), false, &entry, err));
    return file_records_add(&entry->files, &(struct file_record){.name = name, .size = info.size},
                            err);
}

/* Not every file, so that the results that an evaluator leaves there do not change the id. */
static ckpt_status sample_largest(struct examination *exam, ckpt_error *err)
{
    const struct manifest *manifest = &exam->checkpoint->manifest;
    const struct file_record *largest = NULL;
    for (size_t i = 0; i < manifest->entry_count; i++)
        if (!largest || manifest->entries[i].files.at[0].size > largest->size)
            largest = manifest->entries[i].files.at;
    return largest ? sample(exam, largest->name, err) : CKPT_OK;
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
    TRY(by_trainer ? find_trainer_weights(exam, err) : find_plain_weights(exam, err));
    bool sampled = by_trainer || manifest->entry_count;
    for (size_t i = 0; i < exam->listing.files.count; i++)
        TRY(attach(checkpoint, exam->listing.files.at[i], err));
    if (!sampled)
        TRY(sample_largest(exam, err));
    snprintf(manifest->id, sizeof manifest->id, "%08" PRIx32 "%08" PRIx32 "%08" PRIx32 "%08" PRIx32,
             exam->samples_crc, exam->sizes_crc, exam->state_crc, (uint32_t)manifest->step);
    return CKPT_OK;
}

/* Deleting such a folder would take a whole run with it, pins and all. */
static bool holds_run(const struct listing *listing)
{
    static const char *const signs[] = {"*" CHECKPOINT_PREFIX "*/" MANIFEST_NAME,
                                        "*" CHECKPOINT_PREFIX "*/" TRAINER_STATE_NAME};
    for (size_t i = 0; i < listing->files.count; i++)
        if (matches_any(listing->files.at[i], signs, COUNT_OF(signs)))
            return true;
    return false;
}

ckpt_status foreign_examine(ckpt_checkpoint *checkpoint, ckpt_error *problem)
{
    const char *folder = checkpoint->info.path;
    struct examination exam = {.checkpoint = checkpoint};
    ckpt_status status = as_damage(walk_list(&exam.listing, folder, problem), problem);
    if (status == CKPT_OK && !exam.listing.files.count &&
        checkpoint->info.layout == CKPT_LAYOUT_PLAIN)
        status = error_set(problem, CKPT_NOT_FOUND, "%s holds no file", folder);
    else if (status == CKPT_OK && holds_run(&exam.listing))
        status = error_set(problem, CKPT_WRONG_FORMAT,
                           "%s has checkpoints inside it, and so is not taken for one", folder);
    else if (status == CKPT_OK)
        status = as_damage(examine(&exam, problem), problem);
    walk_clear(&exam.listing);
    checkpoint->recognised = status == CKPT_OK;
    if (status != CKPT_OK)
        manifest_clear(&checkpoint->manifest);
    if (status == CKPT_DAMAGED)
        return error_prepend(problem, status, "%s is incomplete: ", path_name(folder));
    return status;
}
