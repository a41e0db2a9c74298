/* Reading through a checkpoint handle: finding, opening and verifying its items and files. */
#include <string.h>

#include "base/alloc.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/foreign_training.h"
#include "checkpoint/trainer_weights.h"
#include "format/foreign/file_names.h"
#include "format/run/default_item.h"
#include "format/safetensors/index.h"
#include "io/plain.h"
#include "read/formats/formats.h"
#include "read/parts.h"

ckpt_status checkpoint_find_item(const ckpt_checkpoint *checkpoint, const char *item,
                                 const struct manifest_entry **entry, ckpt_error *err)
{
    const ckpt_checkpoint_info *info = &checkpoint->info;
    *entry = manifest_find(&checkpoint->manifest, item, true);
    if (*entry)
        return CKPT_OK;
    if (manifest_was_stripped(&checkpoint->manifest, item))
        return error_set(err, CKPT_NOT_FOUND, "%s was stripped of its item \"%s\" by keep_training",
                         info->path, item);
    error_fill(err, CKPT_NOT_FOUND, 0, "%s has no item \"%s\" (found: ", info->path, item);
    for (uint32_t i = 0; i < info->item_count; i++)
        error_add(err, false, "%s%s", i ? ", " : "", info->item_names[i]);
    return error_append(err, CKPT_NOT_FOUND, "%s)", info->item_count ? "" : "none");
}

ckpt_status checkpoint_choose_item(const ckpt_checkpoint *checkpoint, const char *item,
                                   const struct manifest_entry **entry, ckpt_error *err)
{
    if (item)
        return checkpoint_find_item(checkpoint, item, entry, err);
    const char *name = default_item(&checkpoint->manifest);
    ckpt_status status = checkpoint_find_item(checkpoint, name ? name : MODEL_STEM, entry, err);
    return status == CKPT_OK ? status : error_append(err, status, "; name the item to use");
}

/* The intact parts of a damaged checkpoint can still be read, if its manifest is intact. */
static ckpt_status check_recognised(const ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    return checkpoint->recognised ? CKPT_OK : checkpoint_condition(checkpoint, err);
}

ckpt_status checkpoint_open_entry(const ckpt_checkpoint *checkpoint,
                                  const struct manifest_entry *entry, ckpt_reader **reader,
                                  ckpt_error *err)
{
    const char *path = checkpoint->info.path;
    TRY(reader_open_recorded(path, &entry->files, &checkpoint->options, reader, err));
    if (manifest_check_shapes(entry, ckpt_reader_contents(*reader), err) == CKPT_OK)
        return CKPT_OK;
    ckpt_reader_free(*reader);
    *reader = NULL;
    return error_prepend(err, CKPT_DAMAGED, "%s: ", path);
}

bool checkpoint_has_model_in_files(const ckpt_checkpoint *checkpoint)
{
    return checkpoint_is_foreign(checkpoint) ? !checkpoint->info.item_count
                                             : default_item_is_in_files(&checkpoint->manifest);
}

bool checkpoint_has_tensor_files(const ckpt_checkpoint *checkpoint)
{
    const ckpt_checkpoint_info *info = &checkpoint->info;
    for (uint32_t i = 0; i < info->file_count; i++)
        if (info->file_roles[i] == CKPT_ITEM_WEIGHTS && index_tensor_suffix(info->file_names[i]))
            return true;
    return false;
}

static ckpt_status open_parts(const ckpt_checkpoint *checkpoint, ckpt_reader **reader,
                              ckpt_error *err)
{
    TRY(trainer_weights_check_portable(checkpoint, err));
    TRY(parts_open(checkpoint->info.path, &checkpoint->options, reader, err));
    parts_set_checkpoint(*reader, checkpoint_retain(checkpoint), ckpt_checkpoint_free);
    return CKPT_OK;
}

/* Another tool's checkpoint has no item if its weights are not safetensors, or if it has none. */
static ckpt_status open_imported(const ckpt_checkpoint *checkpoint, const char *item,
                                 ckpt_reader **reader, ckpt_error *err)
{
    const char *path = checkpoint->info.path;
    TRY(trainer_weights_explain(checkpoint, err));
    ckpt_status status = reader_open_any(path, item, &checkpoint->options, reader, err);
    /* That is the item's name where the weights are safetensors. */
    if (status == CKPT_MISMATCH && item && strcmp(item, MODEL_STEM) == 0)
        status = reader_open_any(path, NULL, &checkpoint->options, reader, err);
    TRY(status);
    if (reader_is_imported(*reader))
        return CKPT_OK;
    ckpt_reader_free(*reader);
    *reader = NULL;
    return error_set(err, CKPT_NOT_FOUND, "%s has no model; open one of its files by its path",
                     path);
}

static ckpt_status open_item(const ckpt_checkpoint *checkpoint, const char *item,
                             ckpt_reader **reader, ckpt_error *err)
{
    const struct manifest_entry *entry = NULL;
    TRY(check_recognised(checkpoint, err));
    if (item && strcmp(item, ITEM_ANY_MODEL) == 0) {
        if (checkpoint_has_model_in_files(checkpoint) && checkpoint_has_tensor_files(checkpoint))
            return open_parts(checkpoint, reader, err);
        item = NULL;
    }
    if (!checkpoint_is_foreign(checkpoint) || checkpoint->info.item_count)
        TRY(checkpoint_choose_item(checkpoint, item, &entry, err));
    struct reader_origin origin = {.whole_folder = checkpoint_is_foreign(checkpoint),
                                   .item = entry ? entry->name : NULL,
                                   .release = ckpt_checkpoint_free};
    if (origin.whole_folder && !(origin.folder = mem_string(checkpoint->info.path)))
        return error_no_memory(err);
    ckpt_status status = entry ? checkpoint_open_entry(checkpoint, entry, reader, err)
                               : open_imported(checkpoint, item, reader, err);
    if (status != CKPT_OK) {
        mem_free(origin.folder);
        return checkpoint_detect_race(checkpoint, status, err);
    }
    origin.checkpoint = checkpoint_retain(checkpoint);
    reader_set_origin(*reader, &origin);
    return CKPT_OK;
}

ckpt_status ckpt_checkpoint_open_item(const ckpt_checkpoint *checkpoint, const char *item,
                                      ckpt_reader **reader, ckpt_error *err)
{
    REQUIRE(reader);
    *reader = NULL;
    REQUIRE(checkpoint);
    ckpt_checkpoint *copy;
    ckpt_status status = open_item(checkpoint, item, reader, err);
    TRY(checkpoint_find_evicted(checkpoint, status, &copy, err));
    if (copy)
        status = open_item(copy, item, reader, err);
    ckpt_checkpoint_free(copy);
    return status;
}

static ckpt_status verify_unrecorded(const char *path, uint64_t size, struct io *io,
                                     ckpt_error *err)
{
    TRY(foreign_check_file(path, err));
    return file_name_is_archive(path) ? imported_verify_archive(path, io, err)
                                      : io_advance(io, size, err);
}

ckpt_status checkpoint_verify_plain(const ckpt_checkpoint *checkpoint,
                                    const struct manifest_entry *entry, struct io *io,
                                    ckpt_error *err)
{
    for (size_t i = 0; i < entry->files.count; i++) {
        const struct file_record *file = &entry->files.at[i];
        struct path path;
        TRY(path_join(&path, checkpoint->info.path, file->name, err));
        if (!file->tensors)
            TRY(checkpoint_is_foreign(checkpoint)
                    ? verify_unrecorded(path.text, file->size, io, err)
                    : plain_verify(path.text, file, io, err));
    }
    return CKPT_OK;
}

ckpt_status ckpt_checkpoint_verify_file(const ckpt_checkpoint *checkpoint, const char *name,
                                        ckpt_error *err)
{
    REQUIRE(checkpoint);
    REQUIRE(name);
    TRY(check_recognised(checkpoint, err));
    const struct manifest_entry *entry = manifest_find(&checkpoint->manifest, name, false);
    if (!entry)
        return error_set(err, CKPT_NOT_FOUND, "%s has no attached file \"%s\"",
                         checkpoint->info.path, name);
    struct io io = io_start(&checkpoint->options);
    io_expect(&io, entry->files.at[0].size);
    return checkpoint_detect_race(checkpoint, checkpoint_verify_plain(checkpoint, entry, &io, err),
                                  err);
}

static ckpt_status verify_tensors(const ckpt_checkpoint *checkpoint,
                                  const struct manifest_entry *entry, struct io *io,
                                  ckpt_error *err)
{
    ckpt_reader *reader = NULL;
    TRY(checkpoint_open_entry(checkpoint, entry, &reader, err));
    uint64_t file_bytes = file_records_bytes(&entry->files, true);
    /* Opening has checked the headers. */
    ckpt_status status = io_advance(io, file_bytes - reader_bytes(reader), err);
    if (status == CKPT_OK)
        status = reader_verify(reader, io, err);
    ckpt_reader_free(reader);
    return status;
}

ckpt_status checkpoint_verify(const ckpt_checkpoint *checkpoint, struct io *io, ckpt_error *err)
{
    TRY(checkpoint_condition(checkpoint, err));
    ckpt_status status = foreign_training_condition(checkpoint, err);
    for (size_t i = 0; status == CKPT_OK && i < checkpoint->manifest.entry_count; i++) {
        const struct manifest_entry *entry = &checkpoint->manifest.entries[i];
        status = checkpoint_verify_plain(checkpoint, entry, io, err);
        if (status == CKPT_OK && entry->is_item)
            status = verify_tensors(checkpoint, entry, io, err);
    }
    return checkpoint_detect_race(checkpoint, status, err);
}
