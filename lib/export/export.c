/* Exporting one item of a checkpoint, and the files that go with it, as a model folder. */
#include "export/export.h"

#include <inttypes.h>
#include <string.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/trainer_weights.h"
#include "read/locate.h"
#include "read/reader.h"
#include "store/location.h"

static bool is_in_files(const ckpt_checkpoint *checkpoint, const char *item)
{
    return (!item || strcmp(item, MODEL_STEM) == 0) && checkpoint_has_model_in_files(checkpoint);
}

/* Weights in another tool's format are copied as they are, unless they are to be changed. */
static bool must_import(const ckpt_checkpoint *checkpoint, const ckpt_export_options *options)
{
    return (options->dtype || options->max_shard_size) && !checkpoint_has_tensor_files(checkpoint);
}

ckpt_status export_choose_item(const ckpt_checkpoint *checkpoint,
                               const ckpt_export_options *options, const char **item,
                               ckpt_error *err)
{
    *item = MODEL_STEM;
    if (!is_in_files(checkpoint, options->item)) {
        const struct manifest_entry *entry;
        TRY(checkpoint_choose_item(checkpoint, options->item, &entry, err));
        *item = entry->name;
        return CKPT_OK;
    }
    TRY(checkpoint_condition(checkpoint, err));
    TRY(trainer_weights_check_portable(checkpoint, err));
    if (!must_import(checkpoint, options))
        return CKPT_OK;
    struct path found;
    ckpt_status status = locate_any_model(checkpoint->info.path, &found, err);
    if (!checkpoint_is_foreign(checkpoint) || status == CKPT_NOT_FOUND ||
        status == CKPT_WRONG_FORMAT || status == CKPT_INVALID)
        return error_set(err, CKPT_WRONG_FORMAT,
                         "the weights in %s are not one model that libckpt reads, so they can only "
                         "be copied; leave out the dtype and the shard size",
                         checkpoint->info.path);
    return status;
}

static ckpt_status export_item(const ckpt_checkpoint *checkpoint, const char *item,
                               struct export_request *request, ckpt_error *err)
{
    ckpt_reader *reader;
    TRY(ckpt_checkpoint_open_item(checkpoint, item, &reader, err));
    request->source = reader;
    ckpt_status status = reader_stream(reader, &request->tensors, err);
    if (status == CKPT_OK)
        status = model_folder_export(request, err);
    ckpt_dict_free(request->tensors);
    ckpt_reader_free(reader);
    return status;
}

static ckpt_status export_files(const ckpt_checkpoint *checkpoint, struct export_request *request,
                                ckpt_error *err)
{
    const char *item;
    TRY(export_choose_item(checkpoint, &request->options, &item, err));
    if (must_import(checkpoint, &request->options))
        return export_item(checkpoint, NULL, request, err);
    return model_folder_copy_weights(checkpoint, request, err);
}

ckpt_status export_checkpoint(const ckpt_checkpoint *checkpoint, struct export_request *request,
                              ckpt_error *err)
{
    request->verbatim = request->as_folder = true;
    TRY(is_in_files(checkpoint, request->options.item)
            ? export_files(checkpoint, request, err)
            : export_item(checkpoint, request->options.item, request, err));
    struct io io = io_start(request->io ? request->io : &checkpoint->options);
    io_log(&io, CKPT_LOG_INFO, "exported step %" PRId64 " to %s", checkpoint->info.step,
           request->destination);
    return CKPT_OK;
}

ckpt_status ckpt_checkpoint_export(const ckpt_checkpoint *checkpoint, const char *destination,
                                   const ckpt_export_options *options, ckpt_error *err)
{
    REQUIRE(checkpoint);
    REQUIRE_LOCATION(destination);
    struct export_request request = {.destination = destination};
    TRY(model_folder_read_options(&request.options, options, true, err));
    ckpt_checkpoint *copy;
    struct export_request again = request;
    ckpt_status status = export_checkpoint(checkpoint, &request, err);
    TRY(checkpoint_find_evicted(checkpoint, status, &copy, err));
    if (copy)
        status = export_checkpoint(copy, &again, err);
    ckpt_checkpoint_free(copy);
    return status;
}

bool export_has_vanished(const ckpt_checkpoint *checkpoint)
{
    return checkpoint_detect_race(checkpoint, CKPT_DAMAGED, NULL) == CKPT_NOT_FOUND;
}
