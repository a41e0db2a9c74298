/* Copying files between a folder and a store. */
#include "store/transfer.h"

#include "base/crc32.h"
#include "base/path.h"
#include "io/pipeline.h"
#include "io/watch.h"
#include "os/file.h"
#include "store/objects.h"

struct sending {
    struct os_file file;
    const uint32_t *expected;
    uint32_t crc;
    uint64_t position; /* in this attempt */
    uint64_t counted;  /* as progress, which a further attempt does not add to */
    struct io *io;
};

/* The last bytes are given only if all are sound, so a damaged file never becomes an object. */
static ckpt_status give_bytes(void *context, uint64_t offset, void *buffer, uint64_t length,
                              ckpt_error *err)
{
    struct sending *sending = context;
    if (offset && offset != sending->position)
        return error_set(err, CKPT_INVALID, "a store must read %s in order", sending->file.path);
    TRY(os_read(&sending->file, buffer, length, offset, err));
    sending->crc = crc32_update(offset ? sending->crc : 0, buffer, length);
    sending->position = offset + length;
    if (sending->position == sending->file.size && sending->expected &&
        sending->crc != *sending->expected)
        return error_set(err, CKPT_DAMAGED, "%s fails its checksum", sending->file.path);
    if (watch_is_cancelled())
        return error_set(err, CKPT_CANCELLED, "cancelled by the progress callback");
    if (sending->position <= sending->counted)
        return CKPT_OK;
    uint64_t news = sending->position - sending->counted;
    sending->counted = sending->position;
    return io_advance(sending->io, news, err);
}

ckpt_status transfer_send(const char *path, const char *url, const uint32_t *crc, struct io *io,
                          ckpt_error *err)
{
    struct sending sending = {.expected = crc, .io = io};
    TRY(os_open(&sending.file, path, err));
    ckpt_store_request request = {sizeof request, .url = url, .length = sending.file.size,
                                  .source = give_bytes, .context = &sending};
    ckpt_status status = crc && *crc && !request.length
                             ? error_set(err, CKPT_DAMAGED, "%s is empty", path)
                             : ckpt_store_put(&request, err);
    if (status == CKPT_OK && sending.position != request.length)
        status = error_set(err, CKPT_IO, "%s: its store has not taken all of it", url);
    os_close(&sending.file);
    return status;
}

struct batch {
    const char *from, *to;
    const struct file_records *files;
    transfer_fn copy;
    ckpt_options quiet; /* for the threads of the small files */
};

static ckpt_status copy_one(const struct batch *batch, size_t index, struct io *io, ckpt_error *err)
{
    const struct file_record *record = &batch->files->at[index];
    struct path from, to;
    TRY(path_join(&from, batch->from, record->name, err));
    TRY(path_join(&to, batch->to, record->name, err));
    return batch->copy(from.text, to.text, record, io, err);
}

static uint64_t bytes_if_small(void *context, size_t index)
{
    uint64_t size = ((const struct batch *)context)->files->at[index].size;
    return size <= PIPELINE_CHUNK ? size : 0;
}

static ckpt_status copy_if_small(void *context, size_t index, void *buffer, ckpt_error *err)
{
    (void)buffer;
    const struct batch *batch = context;
    struct io io = io_start(&batch->quiet);
    return batch->files->at[index].size <= PIPELINE_CHUNK ? copy_one(batch, index, &io, err)
                                                          : CKPT_OK;
}

ckpt_status transfer_files(const char *from, const char *to, const struct file_records *files,
                           transfer_fn copy, struct io *io, ckpt_error *err)
{
    struct batch batch = {from, to, files, copy, io->options};
    batch.quiet.log = NULL;
    batch.quiet.progress = NULL;
    struct pipeline small = {
        .chunks = files->count, .context = &batch, .fill = copy_if_small, .bytes = bytes_if_small};
    io->options.threads = objects_threads(batch.quiet.threads);
    ckpt_status status = pipeline_run(&small, io, err);
    for (size_t i = 0; status == CKPT_OK && i < files->count; i++)
        if (files->at[i].size > PIPELINE_CHUNK)
            status = copy_one(&batch, i, io, err);
    io->options.threads = batch.quiet.threads;
    return status;
}
