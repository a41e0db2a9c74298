/* Writing a stream of tensors, cast if need be, as a tensor file or as a model folder. */
#include "export/model_folder.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/sized.h"
#include "checkpoint/checkpoint.h"
#include "export/destination.h"
#include "export/owner_files.h"
#include "export/side_files.h"
#include "format/run/marker.h"
#include "io/output.h"
#include "io/plain.h"
#include "os/folder.h"
#include "read/reader.h"
#include "tensor/cast.h"
#include "tensor/dict.h"
#include "write/writer.h"

/* A thread that casts holds a second buffer, so half the usual number fit the bound on memory. */
#define MOST_CASTING_THREADS 5

#define MODEL_CARD "README.md"

struct export_job {
    const struct export_request *request;
    const struct reader_origin *origin;
    ckpt_dtype dtype;
    struct io io;
    const ckpt_checkpoint *checkpoint; /* NULL unless the tensors are exactly its `item` */
    const struct manifest_entry *item;
    struct cast_view *casts; /* one for each tensor; NULL if the cast changes none */
    struct destination destination;
    struct side_files side;
    struct file_records written;
};

ckpt_status model_folder_read_options(ckpt_export_options *ours, const ckpt_export_options *theirs,
                                      bool names_item, ckpt_error *err)
{
    TRY(SIZED_READ(ckpt_export_options, ours, theirs, err));
    if (ours->dtype && !cast_supports(ours->dtype))
        return error_set(err, CKPT_INVALID, "tensors can be cast only to F64, F32, F16 or BF16");
    if (ours->item && !names_item)
        return error_set(err, CKPT_INVALID,
                         "ckpt_export_options.item must be NULL; name the item when opening its "
                         "reader");
    for (size_t i = 0; ours->exclude && ours->exclude[i]; i++)
        TRY(manifest_check_name(ours->exclude[i], "pattern", err));
    return CKPT_OK;
}

static ckpt_status cast_tensor(struct export_job *job, size_t index, ckpt_error *err)
{
    ckpt_dict *tensors = job->request->tensors;
    ckpt_tensor *tensor = &dict_tensors(tensors)[index];
    if (tensor->dtype == job->dtype || !cast_supports(tensor->dtype))
        return CKPT_OK;
    if (!job->casts && !(job->casts = mem_zeroed(ckpt_dict_count(tensors), sizeof *job->casts)))
        return error_no_memory(err);
    *tensor = cast_view_init(&job->casts[index], tensor, job->dtype);
    return CKPT_OK;
}

/* A nested state also stores lists and scalars as tensors, and those must keep their dtype. */
static ckpt_status cast_nested(struct export_job *job, ckpt_error *err)
{
    ckpt_tree *tree;
    const ckpt_node *node;
    ckpt_status status =
        ckpt_dict_unflatten(ckpt_reader_contents(job->request->source), &tree, err);
    for (uint64_t i = 0; status == CKPT_OK && (node = ckpt_tree_at(tree, i)); i++)
        if (node->kind == CKPT_NODE_TENSOR)
            status = cast_tensor(job, dict_index(job->request->tensors, node->tensor->name), err);
    ckpt_tree_free(tree);
    return status;
}

static ckpt_status apply_cast(struct export_job *job, ckpt_error *err)
{
    if (dict_tree(job->request->tensors))
        return cast_nested(job, err);
    for (size_t i = 0; i < ckpt_dict_count(job->request->tensors); i++)
        TRY(cast_tensor(job, i, err));
    return CKPT_OK;
}

static void warn_of_overflows(const struct export_job *job)
{
    for (size_t i = 0; job->casts && i < ckpt_dict_count(job->request->tensors); i++) {
        uint64_t overflows = job->casts[i].overflows;
        if (overflows)
            io_log(&job->io, CKPT_LOG_WARNING,
                   "%s: %" PRIu64 " of the values of \"%s\" became infinite as %s; choose a "
                   "dtype of wider range to keep them",
                   job->request->destination, overflows,
                   ckpt_dict_at(job->request->tensors, i)->name, ckpt_dtype_name(job->dtype));
    }
}

/* Whether the item's one file already is what the folder should hold. */
static bool is_unchanged(const struct export_job *job)
{
    uint64_t expanded = 0, limit = job->io.options.max_shard_size;
    for (size_t i = 0; i < ckpt_dict_count(job->request->tensors); i++)
        expanded += ckpt_dict_at(job->request->tensors, i)->bytes;
    return !job->casts && job->item->files.count == 1 &&
           !reader_is_compressed(job->request->source) &&
           !reader_joins_blocks(job->request->source) &&
           ckpt_reader_has_checksums(job->request->source) &&
           expanded == reader_bytes(job->request->source) && (!limit || expanded <= limit);
}

/* Any failure leaves it to an ordinary copy, which will report it. */
static bool try_reflink(struct export_job *job)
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
static ckpt_status verify_reflink(struct export_job *job, ckpt_error *err)
{
    struct file_record record = job->item->files.at[0];
    record.name = MODEL_FILE;
    ckpt_reader *clone = NULL;
    io_expect(&job->io, reader_bytes(job->request->source));
    TRY(file_records_add(&job->written, &record, err));
    ckpt_status status = reader_open_recorded(job->destination.work.path, &job->written,
                                              &job->io.options, &clone, err);
    if (status == CKPT_OK)
        status = reader_verify(clone, &job->io, err);
    ckpt_reader_free(clone);
    if (status == CKPT_DAMAGED)
        return error_prepend(
            err, status, "%s is damaged, as its copy shows: ", reader_path(job->request->source));
    return status;
}

/* An item's index is not copied, but damage to it should not pass unnoticed. */
static ckpt_status verify_index(struct export_job *job, ckpt_error *err)
{
    io_expect(&job->io, file_records_bytes(&job->item->files, false));
    return checkpoint_verify_plain(job->checkpoint, job->item, &job->io, err);
}

static ckpt_status write_model(struct export_job *job, ckpt_error *err)
{
    uint64_t bytes;
    if (job->checkpoint && job->item && !checkpoint_is_foreign(job->checkpoint)) {
        TRY(verify_index(job, err));
        if (is_unchanged(job) && try_reflink(job))
            return verify_reflink(job, err);
        /* A clone that could not be removed would pass for a destination that is taken. */
        struct path clone;
        TRY(path_join(&clone, job->destination.work.path, MODEL_FILE, err));
        TRY(os_remove_file(clone.text, err));
    }
    TRY(writer_measure(job->request->tensors, &job->io, &bytes, err));
    io_expect(&job->io, bytes);
    bool adapter = job->origin->checkpoint && job->origin->checkpoint->adapter;
    return writer_write(job->request->tensors, job->destination.work.path,
                        adapter ? ADAPTER_STEM : MODEL_STEM, &job->io, &job->written, err);
}

static ckpt_status write_marker(struct export_job *job, ckpt_error *err)
{
    struct path path;
    char *text;
    TRY(path_join(&path, job->destination.work.path, MARKER_NAME, err));
    TRY(marker_to_text(job->checkpoint ? &job->checkpoint->manifest : NULL,
                       job->item ? job->item->name : MODEL_STEM, &job->request->options,
                       &job->written, &text, err));
    ckpt_status status = plain_write(path.text, text, strlen(text), &job->io, NULL, err);
    mem_free(text);
    return status;
}

/*
 * The owner's model card beats one that was generated. And what the owner added must not enter the
 * marker when an export is converted onto itself, or the next one would delete it.
 */
static ckpt_status leave_to_owner(struct export_job *job, const struct file_records *exported,
                                  ckpt_error *err)
{
    for (size_t i = job->side.files.count; i-- > 0;) {
        const char *name = job->side.files.at[i].name;
        bool theirs = job->side.in_place && !file_records_contain(exported, name);
        if (strcmp(name, MODEL_CARD) == 0)
            TRY(owner_files_has(job->destination.path.text, exported, name, &job->io, &theirs,
                                err));
        if (theirs)
            side_files_leave_out(&job->side, i);
    }
    return CKPT_OK;
}

static ckpt_status list_side_files(struct export_job *job, ckpt_error *err)
{
    const char *folder = job->destination.path.text;
    TRY(side_files_list(&job->side, job->origin, folder, job->request->options.exclude, &job->io,
                        err));
    struct marker earlier = {0};
    ckpt_status status = destination_read_marker(folder, &earlier, err);
    if (status == CKPT_OK && earlier.json)
        status = leave_to_owner(job, &earlier.files, err);
    marker_clear(&earlier);
    for (size_t i = 0; i < job->side.files.count; i++)
        io_expect(&job->io, job->side.files.at[i].size);
    return status;
}

static ckpt_status write_folder(struct export_job *job, ckpt_error *err)
{
    struct destination *to = &job->destination;
    to->replaces = job->request->replaces;
    TRY(destination_open(to, job->request->destination, &job->io, err));
    TRY(list_side_files(job, err));
    if (job->request->tensors)
        TRY(write_model(job, err));
    TRY(side_files_copy(&job->side, to->work.path, job->dtype, &job->io, &job->written, err));
    TRY(write_marker(job, err));
    return destination_publish(to, &job->io, err);
}

static const char *foreign_suffix(const char *destination)
{
    static const char *const suffixes[] = {".pt", ".pth", ".bin", ".ckpt", ".npz", ".gguf"};
    for (size_t i = 0; i < COUNT_OF(suffixes); i++)
        if (text_ends_with(destination, suffixes[i]))
            return suffixes[i];
    return NULL;
}

bool model_folder_is_named_as_file(const char *destination)
{
    return index_tensor_suffix(destination) || foreign_suffix(destination);
}

/* Whoever gives such a name expects a file in that format, and not a folder. */
static ckpt_status refuse_misleading_name(const struct export_request *request, ckpt_error *err)
{
    const char *destination = request->destination, *foreign = foreign_suffix(destination);
    if (request->as_folder && (foreign || index_tensor_suffix(destination)))
        return error_set(err, CKPT_INVALID,
                         "cannot export to %s: an export is a folder; use convert for one file, or "
                         "end the name in a slash",
                         destination);
    if (foreign)
        return error_set(
            err, CKPT_INVALID,
            "cannot write %s: libckpt writes no %s files; end the name in " TENSOR_SUFFIX
            " or " COMPRESSED_SUFFIX ", or in a slash for a folder",
            destination, foreign);
    return CKPT_OK;
}

static ckpt_status write_out(struct export_job *job, ckpt_error *err)
{
    const struct export_request *request = job->request;
    if (job->dtype)
        TRY(apply_cast(job, err));
    if (job->casts && job->io.options.threads > MOST_CASTING_THREADS)
        job->io.options.threads = MOST_CASTING_THREADS;
    if (!model_folder_is_named_as_file(request->destination))
        return write_folder(job, err);
    struct os_info info;
    TRY(os_stat(request->destination, &info, err));
    if (info.kind == OS_FOLDER)
        return write_folder(job, err);
    TRY(refuse_misleading_name(request, err));
    TRY(destination_check_file(request->destination, err));
    return ckpt_dict_save(request->tensors, request->destination, &job->io.options, err);
}

/* Ends a job whose result is `status`. */
static ckpt_status finish(struct export_job *job, ckpt_status status, ckpt_error *err)
{
    if (status == CKPT_OK || status == CKPT_NOT_DURABLE)
        warn_of_overflows(job);
    destination_close(&job->destination);
    side_files_clear(&job->side);
    file_records_clear(&job->written);
    mem_free(job->casts);
    const ckpt_checkpoint *checkpoint = job->origin->checkpoint;
    return checkpoint ? checkpoint_detect_race(checkpoint, status, err) : status;
}

ckpt_status model_folder_export(const struct export_request *request, ckpt_error *err)
{
    const struct reader_origin *origin = reader_origin(request->source);
    struct export_job job = {
        .request = request,
        .origin = origin,
        .dtype = request->options.dtype,
        .io = io_start(request->io ? request->io : reader_options(request->source))};
    job.io.options.flags &=
        ~(uint32_t)(CKPT_NO_CHECKSUM | CKPT_NO_VERIFY | CKPT_DEDUPE | CKPT_COMPRESS);
    job.io.options.max_shard_size = request->options.max_shard_size;
    if (origin->checkpoint && request->verbatim) {
        job.checkpoint = origin->checkpoint;
        job.item = manifest_find(&job.checkpoint->manifest, origin->item, true);
    }
    return finish(&job, write_out(&job, err), err);
}

ckpt_status model_folder_copy_weights(const ckpt_checkpoint *checkpoint,
                                      const struct export_request *request, ckpt_error *err)
{
    struct reader_origin origin = {.folder = (char *)checkpoint->info.path,
                                   .whole_folder = true,
                                   .checkpoint = (ckpt_checkpoint *)checkpoint};
    struct export_job job = {.request = request,
                             .origin = &origin,
                             .io = io_start(request->io ? request->io : &checkpoint->options),
                             .checkpoint = checkpoint};
    return finish(&job, write_folder(&job, err), err);
}
