/* What can be told of another tool's files without checksums: whether they are whole, and an id. */
#include "checkpoint/foreign_files.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "format/foreign/detect.h"
#include "format/foreign/file_names.h"
#include "format/json/json.h"
#include "format/safetensors/index.h"
#include "os/file.h"
#include "read/reader.h"

/* An id takes in this many blocks of each file of weights, spread from its start to its end. */
#define SAMPLES 8

ckpt_status foreign_as_damage(ckpt_status status, ckpt_error *err)
{
    bool unfinished = status == CKPT_NOT_FOUND || status == CKPT_WRONG_FORMAT;
    return unfinished ? error_reclassify(err, CKPT_DAMAGED) : status;
}

static ckpt_status cut_short(const struct os_file *file, ckpt_error *err)
{
    return error_set(err, CKPT_DAMAGED, "%s is cut short", file->path);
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
    return detect_zip_end(bytes, length) ? CKPT_OK : cut_short(file, err);
}

/* It is a row of archives, and a rank with nothing to write leaves it empty. */
static ckpt_status check_dcp_data_end(const struct os_file *file, ckpt_error *err)
{
    return file->size ? check_archive_end(file, err) : CKPT_OK;
}

/* A pickle ends with an opcode that completes its object, and a full stop. */
static ckpt_status check_pickle_end(const struct os_file *file, ckpt_error *err)
{
    static const char completing[] = "abesu}]\x94";
    char first, last[2];
    if (!file->size)
        return cut_short(file, err);
    TRY(os_read(file, &first, 1, 0, err));
    if (first != '\x80')
        return CKPT_OK;
    if (file->size < sizeof last)
        return cut_short(file, err);
    TRY(os_read(file, last, sizeof last, file->size - sizeof last, err));
    return last[0] && strchr(completing, last[0]) && last[1] == '.' ? CKPT_OK
                                                                    : cut_short(file, err);
}

static ckpt_status check_end(const char *path,
                             ckpt_status (*check)(const struct os_file *, ckpt_error *),
                             ckpt_error *err)
{
    struct os_file file = {0};
    ckpt_status status = os_open(&file, path, err);
    if (status == CKPT_OK)
        status = check(&file, err);
    os_close(&file);
    return foreign_as_damage(status, err);
}

/* Opening checks the headers, and the sizes against them. */
static ckpt_status open_tensors(const char *path, ckpt_reader **reader, ckpt_error *err)
{
    ckpt_options options = {.size = sizeof options, .threads = 1, .io_mode = CKPT_IO_BUFFERED};
    return foreign_as_damage(reader_open_own(path, &options, reader, err), err);
}

ckpt_status foreign_check_file(const char *path, ckpt_error *err)
{
    if (text_ends_with(path, DCP_DATA_SUFFIX))
        return check_end(path, check_dcp_data_end, err);
    if (!text_ends_with(path, TENSOR_SUFFIX))
        return file_name_is_archive(path) ? check_end(path, check_archive_end, err) : CKPT_OK;
    ckpt_reader *reader;
    TRY(open_tensors(path, &reader, err));
    ckpt_reader_free(reader);
    return CKPT_OK;
}

bool examination_has(const struct examination *exam, const char *name)
{
    return strings_contain(&exam->listing.files, name) ||
           strings_contain(&exam->listing.others, name);
}

size_t examination_count(const struct examination *exam)
{
    return exam->listing.files.count + exam->listing.others.count;
}

const char *examination_name(const struct examination *exam, size_t index)
{
    const struct strings *files = &exam->listing.files;
    return index < files->count ? files->at[index] : exam->listing.others.at[index - files->count];
}

size_t examination_count_matches(const struct examination *exam, const char *glob)
{
    size_t count = 0;
    for (size_t i = 0; i < examination_count(exam); i++)
        count += fnmatch(glob, examination_name(exam, i), 0) == 0;
    return count;
}

/* `checked` is the last folder whose metadata was, so that its ranks need not repeat that. */
static ckpt_status check_dcp_metadata(const char *data, struct path *checked, ckpt_error *err)
{
    struct path path;
    TRY(path_parent(&path, data, err));
    if (strcmp(path.text, checked->text) == 0)
        return CKPT_OK;
    *checked = path;
    TRY(path_join(&path, checked->text, DCP_METADATA, err));
    return check_end(path.text, check_pickle_end, err);
}

/* Under ZeRO-3 each rank writes one file of either kind. */
static ckpt_status check_deepspeed_ranks(const struct examination *exam, ckpt_error *err)
{
    size_t optimizers = examination_count_matches(exam, DEEPSPEED_OPTIMIZER);
    size_t ranks = examination_count_matches(exam, "global_step*/zero_pp_rank_*model_states.pt");
    if (optimizers >= ranks && (!optimizers || examination_count_matches(exam, DEEPSPEED_MODEL)))
        return CKPT_OK;
    return error_set(err, CKPT_DAMAGED, "%s lacks some of DeepSpeed's files",
                     exam->checkpoint->info.path);
}

ckpt_status examination_check_each(const struct examination *exam, bool (*wanted)(const char *name),
                                   ckpt_error *err)
{
    struct path path, checked = {0};
    for (size_t i = 0; i < examination_count(exam); i++) {
        const char *name = examination_name(exam, i);
        if (!wanted(name))
            continue;
        TRY(path_join(&path, exam->checkpoint->info.path, name, err));
        TRY(foreign_check_file(path.text, err));
        if (text_ends_with(name, DCP_DATA_SUFFIX))
            TRY(check_dcp_metadata(path.text, &checked, err));
    }
    return check_deepspeed_ranks(exam, err);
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

static ckpt_status sample_in(struct examination *exam, const char *folder, const char *name,
                             ckpt_error *err)
{
    struct path path;
    struct os_file file = {0};
    if (exam->unsampled)
        return CKPT_OK;
    TRY(path_join(&path, folder, name, err));
    TRY(os_open(&file, path.text, err));
    ckpt_status status = sample_file(exam, &file, err);
    os_close(&file);
    return status;
}

ckpt_status examination_sample(struct examination *exam, const char *name, ckpt_error *err)
{
    return sample_in(exam, exam->checkpoint->info.path, name, err);
}

/* That is what a save under ZeRO-3 leaves if it has not gathered the weights. */
static bool looks_ungathered(const ckpt_dict *tensors)
{
    for (size_t i = 0; i < ckpt_dict_count(tensors); i++)
        if (!ckpt_dict_at(tensors, i)->bytes)
            return true;
    return !ckpt_dict_count(tensors);
}

static ckpt_status add_tensors(struct examination *exam, const char *folder, const char *path,
                               struct file_records *files, ckpt_error *err)
{
    ckpt_reader *reader;
    TRY(open_tensors(path, &reader, err));
    exam->weights_unproven |= looks_ungathered(ckpt_reader_contents(reader));
    ckpt_status status = reader_records(reader, files, err);
    ckpt_reader_free(reader);
    for (size_t i = 0; status == CKPT_OK && i < files->count; i++)
        status = sample_in(exam, folder, files->at[i].name, err);
    return status;
}

static ckpt_status add_pickle(struct examination *exam, const char *folder, const char *name,
                              ckpt_error *err)
{
    struct path path;
    exam->weights_unproven = true;
    TRY(path_join(&path, folder, name, err));
    TRY(check_end(path.text, check_archive_end, err));
    return sample_in(exam, folder, name, err);
}

static ckpt_status add_pickled_shards(struct examination *exam, const char *folder,
                                      const char *path, ckpt_error *err)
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
        status = add_pickle(exam, folder, index.shards.at[i].name, err);
    index_clear(&index);
    return status;
}

ckpt_status examination_add_weights(struct examination *exam, const char *name, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint = exam->checkpoint;
    struct path path, folder;
    TRY(path_join(&path, checkpoint->info.path, name, err));
    TRY(path_parent(&folder, path.text, err));
    if (text_ends_with(name, ".bin"))
        return add_pickle(exam, folder.text, path_name(name), err);
    if (text_ends_with(name, ".bin" INDEX_SUFFIX))
        return add_pickled_shards(exam, folder.text, path.text, err);
    if (strchr(name, '/')) {
        struct file_records files = {0};
        ckpt_status status = add_tensors(exam, folder.text, path.text, &files, err);
        file_records_clear(&files);
        return status;
    }
    struct manifest_entry *item;
    TRY(manifest_add_entry(&checkpoint->manifest, MODEL_STEM, CKPT_ITEM_WEIGHTS, true, &item, err));
    return add_tensors(exam, folder.text, path.text, &item->files, err);
}
