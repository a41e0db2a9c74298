/* Writing a stream of tensors as a tensor file, or with what goes along as a model folder. */
#include "export/model_folder.h"

#include <string.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "export/average_folder.h"
#include "export/destination.h"
#include "export/owner_files.h"
#include "export/placeholders.h"
#include "export/planned.h"
#include "export/to_store.h"
#include "format/foreign/model_files.h"
#include "format/safetensors/index.h"
#include "io/plain.h"
#include "read/entry.h"
#include "tensor/cast.h"
#include "transform/weights.h"

#define MODEL_CARD "README.md"

struct export_job {
    const struct export_request *request;
    const struct reader_origin *origin;
    const ckpt_checkpoint *checkpoint; /* NULL unless the tensors are exactly its `item` */
    const struct manifest_entry *item;
    struct destination destination;
    struct outbox outbox; /* for a URL */
    struct filling to;
    struct planned planned;
    struct side_files side;
    struct companions companions;
    struct average_folder averaged;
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

static ckpt_status report_means(struct export_job *job, ckpt_error *err)
{
    const struct average *average = job->request->average;
    return average ? average_report(average, job->to.shown, &job->to.warnings, err) : CKPT_OK;
}

static ckpt_status choose_ties(const struct export_request *request, struct ties *ties,
                               ckpt_error *err)
{
    const struct average *average = request->average;
    bool keeps = false;
    if (!request->renamed)
        TRY(ties_are_librarys(request->source, &keeps, err));
    if (keeps)
        *ties = average ? (struct ties){average->readers, average->count}
                        : (struct ties){&request->source, 1};
    return CKPT_OK;
}

static ckpt_status write_model(struct export_job *job, ckpt_error *err)
{
    bool is_ours = job->checkpoint && !checkpoint_is_foreign(job->checkpoint);
    struct weights weights = {.stem = job->side.stem.text,
                              .tensors = job->request->tensors,
                              .source = job->request->source,
                              .item = is_ours ? job->item : NULL};
    TRY(choose_ties(job->request, &weights.ties, err));
    if (job->request->dropped)
        planned_find_dropped(&job->planned, weights.tensors, job->request->dropped);
    TRY(planned_write(&job->planned, &weights, &job->to, err));
    return report_means(job, err);
}

static ckpt_status write_companions(struct export_job *job, ckpt_error *err)
{
    if (job->request->average)
        return average_folder_write(&job->averaged, &job->side, &job->to, err);
    for (size_t i = 0; i < job->companions.count; i++)
        TRY(companion_write(&job->companions.at[i], NULL, &job->side, &job->to, err));
    return CKPT_OK;
}

static ckpt_status write_marker(struct export_job *job, ckpt_error *err)
{
    struct path path;
    char *text;
    TRY(path_join(&path, job->to.folder, MARKER_NAME, err));
    TRY(marker_to_text(job->checkpoint ? &job->checkpoint->manifest : NULL,
                       job->item ? job->item->name : MODEL_STEM, &job->request->options,
                       &job->to.written, &text, err));
    ckpt_status status = plain_write(path.text, text, strlen(text), &job->to.io, NULL, err);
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
            TRY(owner_files_has(job->destination.path.text, exported, name, &job->to.io, &theirs,
                                err));
        if (theirs)
            side_files_leave_out(&job->side, i);
    }
    return CKPT_OK;
}

static ckpt_status list_side_files(struct export_job *job, ckpt_error *err)
{
    const struct export_request *request = job->request;
    const char *folder = job->destination.path.text;
    TRY(side_files_list(&job->side, job->origin, request->source, folder, err));
    TRY(side_files_exclude(&job->side, request->options.exclude, &job->to.io, err));
    struct marker earlier = {0};
    ckpt_status status = destination_read_marker(folder, &earlier, err);
    if (status == CKPT_OK && earlier.json)
        status = leave_to_owner(job, &earlier.files, err);
    marker_clear(&earlier);
    return status;
}

/* Without a main model, the weights must be among the rest. */
static ckpt_status check_other_weights(const struct export_job *job, ckpt_error *err)
{
    bool any = job->companions.count;
    for (size_t i = 0; i < job->side.files.count; i++)
        any |= !model_file_is_text(job->side.files.at[i].name);
    if (!any)
        return error_set(err, CKPT_NOT_FOUND, "%s has no weights that an export would take",
                         job->side.folder);
    return CKPT_OK;
}

static ckpt_status gather(struct export_job *job, ckpt_error *err)
{
    const struct export_request *request = job->request;
    TRY(list_side_files(job, err));
    TRY(companions_open(&job->companions, &job->side, &job->to.io, err));
    if (!job->side.stem.text[0])
        TRY(check_other_weights(job, err));
    job->averaged = (struct average_folder){request->average, &job->companions, NULL};
    if (request->average)
        TRY(average_folder_open(&job->averaged, &job->side, request->options.exclude, &job->to,
                                err));
    for (size_t i = 0; i < job->side.files.count; i++)
        io_expect(&job->to.io, job->side.files.at[i].size);
    return side_files_report(&job->side, &job->to, err);
}

static ckpt_status write_folder(struct export_job *job, const char *folder, ckpt_error *err)
{
    const struct export_request *request = job->request;
    if (!job->origin->in_parts) {
        TRY(planned_open(&job->planned, request->source, request->tensors, request->renamed,
                         &job->to, err));
        TRY(placeholders_check(request->source, &job->to, err));
    }
    struct destination *destination = &job->destination;
    destination->replaces = request->replaces;
    TRY(destination_open(destination, folder, &job->to.io, err));
    job->to.folder = destination->work.path;
    TRY(gather(job, err));
    if (job->side.stem.text[0])
        TRY(write_model(job, err));
    TRY(write_companions(job, err));
    TRY(side_files_copy(&job->side, &job->to, err));
    TRY(filling_sync_subfolders(&job->to, err));
    TRY(write_marker(job, err));
    return destination_publish(destination, &job->to.io, err);
}

static ckpt_status write_folder_anywhere(struct export_job *job, ckpt_error *err)
{
    const struct export_request *request = job->request;
    if (!path_is_url(request->destination))
        return write_folder(job, request->destination, err);
    TRY(outbox_open(&job->outbox, request->destination, &job->to.io, err));
    TRY(to_store_check(&job->outbox, err));
    TRY(write_folder(job, job->outbox.local.text, err));
    return to_store_send(&job->outbox, err);
}

bool model_folder_is_named_as_file(const char *destination)
{
    return index_tensor_suffix(destination) || model_file_foreign_suffix(destination);
}

/* Whoever gives such a name expects a file in that format, and not a folder. */
static ckpt_status refuse_misleading_name(const struct export_request *request, ckpt_error *err)
{
    const char *destination = request->destination;
    const char *foreign = model_file_foreign_suffix(destination);
    if (request->as_folder)
        return error_set(err, CKPT_INVALID,
                         "cannot export to %s: an export is a folder; use convert for one file, or "
                         "end the name in a slash",
                         destination);
    struct lightning_state lightning;
    TRY(entry_recognise(request->tensors, &lightning, err));
    if (foreign && !(lightning.recognised && text_ends_with(destination, LIGHTNING_SUFFIX)))
        return error_set(
            err, CKPT_INVALID,
            "cannot write %s: libckpt writes no %s files; end the name in " TENSOR_SUFFIX
            " or " COMPRESSED_SUFFIX ", or in a slash for a folder",
            destination, foreign);
    return CKPT_OK;
}

/* A file needs nothing else of its source, so no fault in the rest may stop it. */
static ckpt_status name_other_weights(struct export_job *job, ckpt_error *err)
{
    const struct export_request *request = job->request;
    struct side_files *side = &job->side;
    ckpt_status status =
        side_files_list(side, job->origin, request->source, request->destination, err);
    if (status != CKPT_OK)
        return status == CKPT_NO_MEMORY ? status : CKPT_OK;
    TRY(side_files_exclude(side, request->options.exclude, NULL, err));
    strings_clear(&side->left);
    for (size_t i = 0; i < side->files.count; i++)
        if (index_tensor_suffix(side->files.at[i].name))
            TRY(strings_add(&side->left, side->files.at[i].name, err));
    return side_files_report(side, &job->to, err);
}

static ckpt_status write_file(struct export_job *job, ckpt_error *err)
{
    const struct export_request *request = job->request;
    if (job->origin->in_parts)
        return error_set(err, CKPT_INVALID,
                         "%s has no one model to make %s of; name one of its files or subfolders, "
                         "or write to a folder",
                         reader_path(request->source), request->destination);
    if (!path_is_url(request->destination)) { /* which its save checks */
        TRY(destination_check_file(request->destination, err));
        TRY(entry_refuse_overwrite(request->source, request->destination, err));
    }
    TRY(name_other_weights(job, err));
    struct weights weights = {.tensors = request->tensors, .source = request->source};
    TRY(weights_write(&weights, &job->to, err));
    return report_means(job, err);
}

static ckpt_status write_out(struct export_job *job, ckpt_error *err)
{
    const struct export_request *request = job->request;
    if (!model_folder_is_named_as_file(request->destination))
        return write_folder_anywhere(job, err);
    struct os_info info;
    TRY(os_stat(request->destination, &info, err));
    if (info.kind == OS_FOLDER)
        return write_folder_anywhere(job, err);
    TRY(refuse_misleading_name(request, err));
    return write_file(job, err);
}

static ckpt_status run_job(struct export_job *job, const ckpt_options *options, ckpt_error *err)
{
    const struct export_request *request = job->request;
    struct filling *to = &job->to;
    *to = (struct filling){.shown = request->destination,
                           .dtype = request->options.dtype,
                           .io = io_start(request->io ? request->io : options)};
    to->io.options.flags &=
        ~(uint32_t)(CKPT_NO_CHECKSUM | CKPT_NO_VERIFY | CKPT_DEDUPE | CKPT_COMPRESS);
    to->io.options.max_shard_size = request->options.max_shard_size;
    job->side.plan = &job->planned.plan;

    ckpt_status status = write_out(job, err);
    for (size_t i = 0; (status == CKPT_OK || status == CKPT_NOT_DURABLE) && i < to->warnings.count;
         i++)
        io_log(&to->io, CKPT_LOG_WARNING, "%s", to->warnings.at[i]);
    destination_close(&job->destination);
    outbox_close(&job->outbox);
    average_folder_clear(&job->averaged);
    companions_clear(&job->companions);
    side_files_clear(&job->side);
    planned_clear(&job->planned);
    filling_clear(to);
    const ckpt_checkpoint *checkpoint = job->origin->checkpoint;
    return checkpoint ? checkpoint_detect_race(checkpoint, status, err) : status;
}

ckpt_status model_folder_export(const struct export_request *request, ckpt_error *err)
{
    const struct reader_origin *origin = reader_origin(request->source);
    struct export_job job = {.request = request, .origin = origin};
    entry_warn_of_passed_over(request->source, "written");
    if (origin->checkpoint && request->verbatim) {
        job.checkpoint = origin->checkpoint;
        if (origin->item)
            job.item = manifest_find(&job.checkpoint->manifest, origin->item, true);
    }
    return run_job(&job, reader_options(request->source), err);
}

ckpt_status model_folder_copy_weights(const ckpt_checkpoint *checkpoint,
                                      const struct export_request *request, ckpt_error *err)
{
    struct reader_origin origin = {.folder = (char *)checkpoint->info.path,
                                   .whole_folder = true,
                                   .in_parts = true,
                                   .checkpoint = (ckpt_checkpoint *)checkpoint};
    struct export_job job = {.request = request, .origin = &origin, .checkpoint = checkpoint};
    return run_job(&job, &checkpoint->options, err);
}
