/* Exporting one item of a checkpoint, and the files that go with it, as a model folder. */
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/crc32.h"
#include "base/sized.h"
#include "file/output.h"
#include "file/plain.h"
#include "file/reader.h"
#include "file/writer.h"
#include "format/index.h"
#include "format/json.h"
#include "format/marker.h"
#include "format/model_config.h"
#include "os/folder.h"
#include "run/checkpoint.h"
#include "run/destination.h"
#include "tensor/cast.h"
#include "tensor/dict.h"

#define MODEL_FILE MODEL_STEM TENSOR_SUFFIX

/* How often to choose again when a trainer keeps pruning the checkpoint that was chosen. */
#define MAX_CHOICES 8

struct job {
    const ckpt_checkpoint *checkpoint;
    ckpt_export_options options;
    struct io io;
    const struct manifest_entry *item;
    ckpt_reader *reader;
    ckpt_dict *tensors;      /* streams from `reader` */
    struct cast_view *casts; /* one for each tensor; NULL if the cast changes none */
    struct destination destination;
    struct file_records written;
    struct strings subfolders;
};

static bool is_exported_file(const struct manifest_entry *entry)
{
    return !entry->is_item && entry->role == CKPT_ITEM_WEIGHTS &&
           strcmp(entry->name, MARKER_NAME) != 0;
}

static bool is_model_name(const char *name)
{
    return strcmp(name, MODEL_FILE) == 0 || strcmp(name, MODEL_FILE INDEX_SUFFIX) == 0 ||
           index_is_shard_name(name, MODEL_STEM);
}

/* Announces the bytes of every file that holds no tensors. */
static ckpt_status survey_files(struct job *job, ckpt_error *err)
{
    const struct manifest *manifest = &job->checkpoint->manifest;
    for (size_t i = 0; i < manifest->entry_count; i++) {
        const struct manifest_entry *entry = &manifest->entries[i];
        if (is_exported_file(entry) && is_model_name(entry->name))
            return error_set(err, CKPT_INVALID,
                             "%s/%s is attached under a name that the exported model needs",
                             job->checkpoint->info.path, entry->name);
        if (!is_exported_file(entry) && entry != job->item)
            continue;
        for (size_t f = 0; f < entry->files.count; f++)
            io_expect(&job->io, entry->files.at[f].tensors ? 0 : entry->files.at[f].size);
    }
    return CKPT_OK;
}

static ckpt_status cast_tensor(struct job *job, const char *name, ckpt_error *err)
{
    size_t index = dict_index(job->tensors, name), count = ckpt_dict_count(job->tensors);
    ckpt_tensor *tensor = &dict_tensors(job->tensors)[index];
    if (tensor->dtype == job->options.dtype || !cast_supports(tensor->dtype))
        return CKPT_OK;
    if (!job->casts && !(job->casts = mem_zeroed(count, sizeof *job->casts)))
        return error_no_memory(err);
    *tensor = cast_view_init(&job->casts[index], tensor, job->options.dtype);
    return CKPT_OK;
}

/* A nested state also stores lists and scalars as tensors, and those must keep their dtype. */
static ckpt_status apply_cast(struct job *job, ckpt_error *err)
{
    if (!job->options.dtype)
        return CKPT_OK;
    ckpt_tree *tree;
    const ckpt_node *node;
    ckpt_status status = ckpt_dict_unflatten(ckpt_reader_contents(job->reader), &tree, err);
    for (uint64_t i = 0; status == CKPT_OK && (node = ckpt_tree_at(tree, i)); i++)
        if (node->kind == CKPT_NODE_TENSOR)
            status = cast_tensor(job, node->tensor->name, err);
    ckpt_tree_free(tree);
    return status;
}

static void warn_of_overflows(const struct job *job)
{
    for (size_t i = 0; job->casts && i < ckpt_dict_count(job->tensors); i++) {
        uint64_t overflows = job->casts[i].overflows;
        if (overflows)
            io_log(&job->io, CKPT_LOG_WARNING,
                   "%s: %" PRIu64 " of the values of \"%s\" became infinite as %s; export with a "
                   "dtype of wider range to keep them",
                   job->destination.path.text, overflows, ckpt_dict_at(job->tensors, i)->name,
                   ckpt_dtype_name(job->options.dtype));
    }
}

/* Whether the item's one file already is what the export should hold. */
static bool is_unchanged(const struct job *job)
{
    uint64_t expanded = 0, limit = job->options.max_shard_size;
    for (size_t i = 0; i < ckpt_dict_count(job->tensors); i++)
        expanded += ckpt_dict_at(job->tensors, i)->bytes;
    return !job->casts && job->item->files.count == 1 &&
           text_ends_with(job->item->files.at[0].name, TENSOR_SUFFIX) &&
           ckpt_reader_has_checksums(job->reader) && expanded == reader_bytes(job->reader) &&
           (!limit || expanded <= limit);
}

/* Any failure leaves no file, and the way open for an ordinary copy, which will report it. */
static bool try_reflink(struct job *job)
{
    struct path from, to;
    struct os_file source = {0};
    struct output output;
    bool linked = path_join(&from, job->checkpoint->info.path, job->item->files.at[0].name, NULL) ==
                      CKPT_OK &&
                  path_join(&to, job->destination.work.path, MODEL_FILE, NULL) == CKPT_OK &&
                  os_open(&source, from.text, NULL) == CKPT_OK &&
                  output_create(&output, to.text, &job->io, NULL) == CKPT_OK &&
                  output_finish(&output, os_reflink(&output.file, &source) ? CKPT_OK : CKPT_IO,
                                NULL) == CKPT_OK;
    os_close(&source);
    return linked;
}

/* The clone is read rather than its source, which could have been replaced in between. */
static ckpt_status verify_reflink(struct job *job, ckpt_error *err)
{
    struct file_record record = job->item->files.at[0];
    record.name = MODEL_FILE;
    ckpt_reader *clone = NULL;
    io_expect(&job->io, reader_bytes(job->reader));
    TRY(file_records_add(&job->written, &record, err));
    ckpt_status status = reader_open_recorded(job->destination.work.path, &job->written,
                                              &job->io.options, &clone, err);
    if (status == CKPT_OK)
        status = reader_verify(clone, &job->io, err);
    ckpt_reader_free(clone);
    if (status == CKPT_DAMAGED)
        return error_prepend(err, status,
                             "%s is damaged, as its copy shows: ", reader_path(job->reader));
    return status;
}

static ckpt_status write_model(struct job *job, ckpt_error *err)
{
    uint64_t bytes;
    TRY(checkpoint_verify_plain(job->checkpoint, job->item, &job->io, err));
    if (is_unchanged(job) && try_reflink(job))
        return verify_reflink(job, err);
    TRY(writer_measure(job->tensors, &job->io, &bytes, err));
    io_expect(&job->io, bytes);
    return writer_write(job->tensors, job->destination.work.path, MODEL_STEM, &job->io,
                        &job->written, err);
}

static ckpt_status make_subfolders(struct job *job, struct path *file, ckpt_error *err)
{
    char *slash = file->text + strlen(job->destination.work.path);
    while ((slash = strchr(slash + 1, '/'))) {
        *slash = '\0';
        if (!strings_contain(&job->subfolders, file->text)) {
            TRY(os_make_dir(file->text, err));
            TRY(strings_add(&job->subfolders, file->text, err));
        }
        *slash = '/';
    }
    return CKPT_OK;
}

/* Like plain_copy, with the new dtype in the copy. `seen` describes what was read, and `made` the
 * copy. */
static ckpt_status copy_config(struct job *job, const char *from, const char *to,
                               struct file_record *seen, struct file_record *made, ckpt_error *err)
{
    char *bytes, *edited;
    size_t length;
    struct text text = {0};
    TRY(os_read_whole(from, JSON_MAX_BYTES, &bytes, &length, err));
    *seen = (struct file_record){.size = length, .crc = crc32_update(0, bytes, length)};
    model_config_set_dtype(bytes, length, job->options.dtype, &text);
    mem_free(bytes);

    length = text.length;
    TRY(text_finish(&text, &edited, err));
    ckpt_status status = plain_write(to, edited, length, &job->io, made, err);
    mem_free(edited);
    TRY(status);
    return io_advance(&job->io, seen->size, err);
}

static ckpt_status copy_file(struct job *job, const struct file_record *file, ckpt_error *err)
{
    struct path from, to;
    struct file_record seen = {0}, made = *file;
    TRY(path_join(&from, job->checkpoint->info.path, file->name, err));
    TRY(path_join(&to, job->destination.work.path, file->name, err));
    TRY(make_subfolders(job, &to, err));
    ckpt_status status = job->options.dtype && strcmp(file->name, MODEL_CONFIG_NAME) == 0
                             ? copy_config(job, from.text, to.text, &seen, &made, err)
                             : plain_copy(from.text, to.text, &job->io, &seen, err);
    if (status == CKPT_NOT_FOUND)
        return error_reclassify(err, CKPT_DAMAGED);
    TRY(status);
    if (seen.size != file->size || seen.crc != file->crc)
        return error_set(err, CKPT_DAMAGED, "%s fails its checksum", from.text);
    return file_records_add(&job->written, &made, err);
}

static ckpt_status copy_files(struct job *job, ckpt_error *err)
{
    const struct manifest *manifest = &job->checkpoint->manifest;
    for (size_t i = 0; i < manifest->entry_count; i++)
        if (is_exported_file(&manifest->entries[i]))
            TRY(copy_file(job, &manifest->entries[i].files.at[0], err));
    for (size_t i = 0; i < job->subfolders.count; i++)
        TRY(output_sync_folder(job->subfolders.at[i], &job->io, err));
    return CKPT_OK;
}

static ckpt_status write_marker(struct job *job, ckpt_error *err)
{
    struct path path;
    char *text;
    TRY(path_join(&path, job->destination.work.path, MARKER_NAME, err));
    TRY(marker_to_text(&job->checkpoint->manifest, job->item->name, job->options.dtype,
                       &job->written, &text, err));
    ckpt_status status = plain_write(path.text, text, strlen(text), &job->io, NULL, err);
    mem_free(text);
    return status;
}

static ckpt_status run_job(struct job *job, const char *destination, ckpt_error *err)
{
    const ckpt_checkpoint *checkpoint = job->checkpoint;
    /* Damage to other items, such as the optimizer, is no reason to withhold whole weights. */
    if (!checkpoint->recognised)
        return checkpoint_condition(checkpoint, err);
    TRY(checkpoint_choose_item(job->checkpoint, job->options.item, &job->item, err));
    TRY(survey_files(job, err));
    TRY(reader_open_recorded(checkpoint->info.path, &job->item->files, &job->io.options,
                             &job->reader, err));
    TRY(reader_stream(job->reader, &job->tensors, err));
    TRY(apply_cast(job, err));

    TRY(destination_open(&job->destination, destination, &job->io, err));
    TRY(write_model(job, err));
    TRY(copy_files(job, err));
    TRY(write_marker(job, err));
    warn_of_overflows(job);
    TRY(destination_publish(&job->destination, &job->io, err));
    io_log(&job->io, CKPT_LOG_INFO, "exported step %" PRId64 " to %s", checkpoint->info.step,
           job->destination.path.text);
    return CKPT_OK;
}

/* `vanished` says that it failed because the checkpoint was pruned or replaced meanwhile. */
static ckpt_status export_once(const ckpt_checkpoint *checkpoint, const char *destination,
                               const ckpt_export_options *options, bool *vanished, ckpt_error *err)
{
    struct job job = {.checkpoint = checkpoint, .io = io_start(&checkpoint->options)};
    TRY(SIZED_READ(ckpt_export_options, &job.options, options, err));
    if (job.options.dtype && !cast_supports(job.options.dtype))
        return error_set(err, CKPT_INVALID, "an export can cast only to F64, F32, F16 or BF16");
    job.io.options.flags &= ~(uint32_t)(CKPT_NO_CHECKSUM | CKPT_NO_VERIFY | CKPT_DEDUPE);
    job.io.options.max_shard_size = job.options.max_shard_size;

    ckpt_status status = run_job(&job, destination, err);
    destination_close(&job.destination);
    strings_clear(&job.subfolders);
    file_records_clear(&job.written);
    ckpt_dict_free(job.tensors);
    mem_free(job.casts);
    ckpt_reader_free(job.reader);

    ckpt_status explained = checkpoint_explain(checkpoint, status, err);
    *vanished = status == CKPT_DAMAGED && explained == CKPT_NOT_FOUND;
    return explained;
}

ckpt_status ckpt_checkpoint_export(const ckpt_checkpoint *checkpoint, const char *destination,
                                   const ckpt_export_options *options, ckpt_error *err)
{
    REQUIRE(checkpoint);
    REQUIRE(destination);
    bool vanished;
    return export_once(checkpoint, destination, options, &vanished, err);
}

ckpt_status ckpt_run_export(ckpt_run *run, int64_t step, const char *destination,
                            const ckpt_export_options *options, ckpt_error *err)
{
    REQUIRE(run);
    REQUIRE(destination);
    for (int choices = 1;; choices++) {
        ckpt_checkpoint *checkpoint;
        bool vanished = false;
        TRY(ckpt_run_find(run, step, &checkpoint, err));
        ckpt_status status = export_once(checkpoint, destination, options, &vanished, err);
        ckpt_checkpoint_free(checkpoint);
        if (!vanished || choices == MAX_CHOICES)
            return status;
    }
}
