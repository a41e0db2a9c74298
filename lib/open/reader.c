/* Opening whatever holds weights: a tensor file, a model folder or a checkpoint. */
#include <string.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/identify.h"
#include "format/foreign/model_files.h"
#include "read/entry.h"
#include "read/parts.h"
#include "store/location.h"

static ckpt_status open_item(const char *path, const char *item, const ckpt_options *options,
                             ckpt_reader **reader, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint;
    TRY(ckpt_checkpoint_open(path, options, &checkpoint, err));
    ckpt_status status = ckpt_checkpoint_open_item(checkpoint, item, reader, err);
    ckpt_checkpoint_free(checkpoint);
    return status;
}

/* The items of a file are the entries of its nested state. On failure, the reader is freed. */
static ckpt_status open_entry(const char *path, const char *item, ckpt_reader **reader,
                              ckpt_error *err)
{
    int32_t nested = 0;
    ckpt_status status = ckpt_dict_structure(ckpt_reader_contents(*reader), &nested, NULL, err);
    if (status == CKPT_OK && (nested || strcmp(item, ENTRY_ALL) == 0))
        return entry_narrow(reader, item, err);
    ckpt_reader_free(*reader);
    *reader = NULL;
    if (status != CKPT_OK)
        return error_prepend(err, status, "%s: ", path);
    return error_set(err, CKPT_INVALID, "%s is not a checkpoint, so it has no item \"%s\"", path,
                     item);
}

/* A lone pickle of any name is less likely to be the model than the parts beside it. */
static bool is_a_guess(const ckpt_reader *reader)
{
    const char *path = reader_path(reader);
    return reader_is_imported(reader) && model_file_may_be_imported(path) &&
           !model_file_is_pickled_model(path);
}

/* `status` says whether the folder has opened as one model. */
static ckpt_status open_parts(const char *folder, enum path_kind kind, ckpt_status status,
                              const ckpt_options *options, ckpt_reader **reader, ckpt_error *err)
{
    bool found = false;
    ckpt_status looked = CKPT_OK;
    if (status == CKPT_NOT_FOUND || status == CKPT_WRONG_FORMAT || status == CKPT_INVALID ||
        (status == CKPT_OK && is_a_guess(*reader)))
        looked = parts_recognise(folder, kind == PATH_RUN, &found, err);
    if (looked == CKPT_OK && !found)
        return status;
    ckpt_reader_free(*reader);
    *reader = NULL;
    return looked == CKPT_OK ? parts_open(folder, options, reader, err) : looked;
}

static ckpt_status open_any(const char *path, const char *item, const ckpt_options *options,
                            ckpt_reader **reader, ckpt_error *err)
{
    enum path_kind kind = PATH_ABSENT;
    TRY(identify_path(path, &kind, err));
    bool any_model = item && strcmp(item, ITEM_ANY_MODEL) == 0;
    if (any_model && kind != PATH_CHECKPOINT)
        item = NULL;
    if (kind == PATH_CHECKPOINT ||
        (item && kind == PATH_MODEL && checkpoint_step_of(path_name(path)) >= 0))
        return open_item(path, item, options, reader, err);

    /* The Hugging Face Trainer leaves its final model beside its checkpoints. */
    ckpt_status status = reader_open_any(path, item, options, reader, err);
    if (status == CKPT_MISMATCH && item && kind == PATH_FOLDER &&
        checkpoint_step_of(path_name(path)) >= 0 && strcmp(item, MODEL_STEM) == 0)
        status = reader_open_any(path, NULL, options, reader, err);
    if (any_model && (kind == PATH_FOLDER || kind == PATH_RUN))
        status = open_parts(path, kind, status, options, reader, err);
    if (status == CKPT_NOT_FOUND && kind == PATH_RUN)
        return error_set(
            err, CKPT_INVALID,
            "%s is a run, not one model; name one of its " CHECKPOINT_PREFIX
            "STEP folders (`ckpt ls` lists them), or ask the run for its best or latest",
            path);
    return status == CKPT_OK && item && !reader_is_imported(*reader)
               ? open_entry(path, item, reader, err)
               : status;
}

ckpt_status ckpt_reader_open_item(const char *path, const char *item, const ckpt_options *options,
                                  ckpt_reader **reader, ckpt_error *err)
{
    REQUIRE(reader);
    *reader = NULL;
    REQUIRE(path);
    struct reading reading;
    TRY(reading_begin(&reading, path, options, err));
    ckpt_status status = open_any(reading.path.text, item, &reading.io.options, reader, err);
    reading_end(&reading);
    return status;
}
