/* Writing one model's tensors, cast if need be, under the names that its loader looks for. */
#include "export/weights.h"

#include <string.h>

#include "base/alloc.h"
#include "export/casting.h"
#include "format/foreign/model_files.h"
#include "io/output.h"
#include "os/folder.h"
#include "read/reader.h"
#include "write/writer.h"

/* A thread that casts holds a second buffer, so half the usual number fit the bound on memory. */
#define MOST_CASTING_THREADS 5

/* Whether the item's one file already is what the folder should hold. */
static bool is_unchanged(const struct weights *weights, const struct io *io)
{
    const ckpt_reader *source = weights->source;
    uint64_t expanded = 0, limit = io->options.max_shard_size;
    for (size_t i = 0; i < ckpt_dict_count(weights->tensors); i++)
        expanded += ckpt_dict_at(weights->tensors, i)->bytes;
    return weights->item->files.count == 1 && !reader_is_compressed(source) &&
           !reader_joins_blocks(source) && ckpt_reader_has_checksums(source) &&
           expanded == reader_bytes(source) && (!limit || expanded <= limit);
}

/* Any failure leaves it to an ordinary copy, which will report it. */
static bool try_reflink(const char *from, const char *to, const struct io *io)
{
    struct os_file source = {0};
    struct output output;
    bool linked = os_open(&source, from, NULL) == CKPT_OK &&
                  output_create(&output, to, io, NULL) == CKPT_OK &&
                  output_finish(&output, os_reflink(&output.file, &source) ? CKPT_OK : CKPT_IO,
                                NULL) == CKPT_OK;
    os_close(&source);
    return linked;
}

/* The clone is read rather than its source, which could have been replaced in between. */
static ckpt_status verify_reflink(const struct weights *weights, char *name, struct filling *to,
                                  ckpt_error *err)
{
    struct file_record record = weights->item->files.at[0];
    record.name = name;
    ckpt_reader *clone = NULL;
    io_expect(&to->io, reader_bytes(weights->source));
    TRY(file_records_add(&to->written, &record, err));
    ckpt_status status =
        reader_open_recorded(to->folder, &(struct file_records){.at = &record, .count = 1},
                             &to->io.options, &clone, err);
    if (status == CKPT_OK)
        status = reader_verify(clone, &to->io, err);
    ckpt_reader_free(clone);
    if (status == CKPT_DAMAGED)
        return error_prepend(err, status,
                             "%s is damaged, as its copy shows: ", reader_path(weights->source));
    return status;
}

static ckpt_status clone_item(const struct weights *weights, struct filling *to, bool *cloned,
                              ckpt_error *err)
{
    struct path name, clone;
    TRY(path_format(&name, err, "%s" TENSOR_SUFFIX, weights->stem));
    TRY(filling_place(to, name.text, &clone, err));
    *cloned = try_reflink(reader_path(weights->source), clone.text, &to->io);
    /* A clone that could not be removed would pass for a destination that is taken. */
    return *cloned ? verify_reflink(weights, name.text, to, err) : os_remove_file(clone.text, err);
}

/* An item's index is not copied, but damage to it should not pass unnoticed. */
static ckpt_status verify_index(const struct weights *weights, struct io *io, ckpt_error *err)
{
    io_expect(io, file_records_bytes(&weights->item->files, false));
    return checkpoint_verify_plain(reader_origin(weights->source)->checkpoint, weights->item, io,
                                   err);
}

/* The writer knows of no variants. */
static ckpt_status rename_index(const char *stem, const char *made, struct path *name,
                                const struct filling *to, ckpt_error *err)
{
    struct path old, new;
    TRY(path_join(&old, to->folder, made, err));
    TRY(model_file_index_name(name, stem, writer_suffix(&to->io), err));
    TRY(path_join(&new, to->folder, name->text, err));
    return strcmp(old.text, new.text) == 0 ? CKPT_OK : os_rename_new(old.text, new.text, err);
}

static ckpt_status record_files(const char *stem, const struct file_records *files,
                                struct filling *to, ckpt_error *err)
{
    for (size_t i = 0; i < files->count; i++) {
        struct path name;
        struct file_record record = files->at[i];
        TRY(path_format(&name, err, "%.*s%s", (int)(path_name(stem) - stem), stem, record.name));
        if (!record.tensors)
            TRY(rename_index(stem, name.text, &name, to, err));
        record.name = name.text;
        TRY(file_records_add(&to->written, &record, err));
    }
    return CKPT_OK;
}

static ckpt_status write_files(const char *stem, const ckpt_dict *tensors, struct filling *to,
                               ckpt_error *err)
{
    uint64_t bytes;
    struct path place, folder;
    TRY(filling_place(to, stem, &place, err));
    TRY(path_parent(&folder, place.text, err));
    TRY(writer_measure(tensors, &to->io, &bytes, err));
    io_expect(&to->io, bytes);
    struct file_records files = {0};
    ckpt_status status = writer_write(tensors, folder.text, path_name(stem), &to->io, &files, err);
    if (status == CKPT_OK)
        status = record_files(stem, &files, to, err);
    file_records_clear(&files);
    return status;
}

static ckpt_status choose_shard_size(const struct weights *weights, struct filling *to,
                                     ckpt_error *err)
{
    uint64_t bytes, limit = to->io.options.max_shard_size;
    if (!limit || !(weights->one_file || model_file_is_adapters(weights->stem)))
        return CKPT_OK;
    to->io.options.max_shard_size = 0;
    TRY(writer_measure(weights->tensors, &to->io, &bytes, err));
    if (bytes <= limit)
        return CKPT_OK;
    return filling_warn(to,
                        mem_format("%s/%s%s is over the shard size, since what loads it may not "
                                   "read shards",
                                   to->shown, weights->stem, writer_suffix(&to->io)),
                        err);
}

static ckpt_status write_into_folder(const struct weights *weights, bool is_cast,
                                     struct filling *to, ckpt_error *err)
{
    bool cloned = false;
    if (weights->item)
        TRY(verify_index(weights, &to->io, err));
    if (weights->write)
        return weights->write(weights->context, weights->tensors, to, err);
    TRY(choose_shard_size(weights, to, err));
    if (weights->item && !is_cast && is_unchanged(weights, &to->io))
        TRY(clone_item(weights, to, &cloned, err));
    if (cloned)
        return CKPT_OK;
    ckpt_dict *tied;
    ckpt_status status = ties_keep(&weights->ties, weights->tensors, &tied, err);
    if (status == CKPT_OK)
        status = write_files(weights->stem, tied ? tied : weights->tensors, to, err);
    ckpt_dict_free(tied);
    return status;
}

/* The stem of a model in a subfolder, or beside the main one, says which file a loss is in. */
static ckpt_status report_losses(const struct weights *weights, const struct casting *casting,
                                 struct filling *to, ckpt_error *err)
{
    struct path where;
    if (!weights->stem || strcmp(weights->stem, MODEL_STEM) == 0)
        return casting_report(casting, weights->tensors, to->shown, &to->warnings, err);
    TRY(path_join(&where, to->shown, weights->stem, err));
    return casting_report(casting, weights->tensors, where.text, &to->warnings, err);
}

static ckpt_status cast_and_write(const struct weights *weights, struct casting *casting,
                                  struct filling *to, ckpt_error *err)
{
    TRY(casting_start(casting, weights->tensors, ckpt_reader_contents(weights->source), to->dtype,
                      err));
    to->io.options.flags |= weights->flags;
    if (casting->views && to->io.options.threads > MOST_CASTING_THREADS)
        to->io.options.threads = MOST_CASTING_THREADS;
    ckpt_status status = weights->stem
                             ? write_into_folder(weights, casting->views != NULL, to, err)
                             : ckpt_dict_save(weights->tensors, to->shown, &to->io.options, err);
    if (status == CKPT_OK || status == CKPT_NOT_DURABLE)
        TRY(report_losses(weights, casting, to, err));
    return status;
}

ckpt_status weights_write(const struct weights *weights, struct filling *to, ckpt_error *err)
{
    struct casting casting = {0};
    ckpt_options options = to->io.options;
    ckpt_status status = cast_and_write(weights, &casting, to, err);
    to->io.options = options;
    casting_clear(&casting);
    return status;
}
