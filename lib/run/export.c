/* Exporting one item of a checkpoint, and the files that go with it, as a model folder. */
#include <inttypes.h>

#include "file/reader.h"
#include "run/checkpoint.h"
#include "run/deliver.h"

/* How often to choose again when a trainer keeps pruning the checkpoint that was chosen. */
#define MAX_CHOICES 8

ckpt_status ckpt_checkpoint_export(const ckpt_checkpoint *checkpoint, const char *destination,
                                   const ckpt_export_options *options, ckpt_error *err)
{
    REQUIRE(checkpoint);
    REQUIRE(destination);
    ckpt_reader *reader;
    struct delivery delivery = {.destination = destination, .verbatim = true, .as_folder = true};
    TRY(deliver_read_options(&delivery.options, options, true, err));
    TRY(ckpt_checkpoint_open_item(checkpoint, delivery.options.item, &reader, err));
    delivery.source = reader;
    ckpt_status status = reader_stream(reader, &delivery.tensors, err);
    if (status == CKPT_OK)
        status = deliver(&delivery, err);
    ckpt_dict_free(delivery.tensors);
    ckpt_reader_free(reader);
    TRY(status);

    struct io io = io_start(&checkpoint->options);
    io_log(&io, CKPT_LOG_INFO, "exported step %" PRId64 " to %s", checkpoint->info.step,
           destination);
    return CKPT_OK;
}

/* Whether the checkpoint has been pruned or replaced since its handle was made. */
static bool has_vanished(const ckpt_checkpoint *checkpoint)
{
    return checkpoint_explain(checkpoint, CKPT_DAMAGED, NULL) == CKPT_NOT_FOUND;
}

ckpt_status ckpt_run_export(ckpt_run *run, int64_t step, const char *destination,
                            const ckpt_export_options *options, ckpt_error *err)
{
    REQUIRE(run);
    REQUIRE(destination);
    for (int choices = 1;; choices++) {
        ckpt_checkpoint *checkpoint;
        TRY(ckpt_run_find(run, step, &checkpoint, err));
        ckpt_status status = ckpt_checkpoint_export(checkpoint, destination, options, err);
        bool vanished = status == CKPT_NOT_FOUND && has_vanished(checkpoint);
        ckpt_checkpoint_free(checkpoint);
        if (!vanished || choices == MAX_CHOICES)
            return status;
    }
}
