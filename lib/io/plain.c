/* Files that hold no tensors: written, copied and checked whole. */
#include "io/plain.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/crc32.h"
#include "io/output.h"
#include "io/pipeline.h"
#include "os/folder.h"
#include "os/process.h"

/* One pass over a file, which checksums it and may copy it. */
struct pass {
    const struct os_file *from;
    struct output *to; /* or NULL */
    _Atomic uint32_t crc;
};

static uint64_t chunk_bytes(void *context, size_t chunk)
{
    const struct pass *pass = context;
    return min_u64(PIPELINE_CHUNK, pass->from->size - (uint64_t)chunk * PIPELINE_CHUNK);
}

static ckpt_status read_chunk(void *context, size_t chunk, void *buffer, ckpt_error *err)
{
    struct pass *pass = context;
    uint64_t offset = (uint64_t)chunk * PIPELINE_CHUNK;
    size_t length = chunk_bytes(pass, chunk);
    TRY(os_read(pass->from, buffer, length, offset, err));
    pass->crc ^=
        crc32_contribution(crc32_update(0, buffer, length), pass->from->size - offset - length);
    return CKPT_OK;
}

static ckpt_status write_chunk(void *context, size_t chunk, void *buffer, ckpt_error *err)
{
    struct pass *pass = context;
    return output_write_chunk(pass->to, buffer, chunk_bytes(pass, chunk),
                              (uint64_t)chunk * PIPELINE_CHUNK, err);
}

static void describe(struct file_record *record, uint64_t size, uint32_t crc)
{
    if (record)
        *record = (struct file_record){.name = record->name, .size = size, .crc = crc};
}

static ckpt_status run_pass(struct pass *pass, struct io *io, struct file_record *record,
                            ckpt_error *err)
{
    struct pipeline pipeline = {
        .chunks = pipeline_chunks(pass->from->size),
        .context = pass,
        .fill = read_chunk,
        .drain = pass->to ? write_chunk : NULL,
        .bytes = chunk_bytes,
    };
    TRY(pipeline_run(&pipeline, io, err));
    describe(record, pass->from->size, pass->crc);
    return CKPT_OK;
}

ckpt_status plain_write(const char *path, const void *bytes, size_t length, const struct io *io,
                        struct file_record *record, ckpt_error *err)
{
    struct output output;
    TRY(output_create(&output, path, io, err));
    TRY(output_finish(&output, os_write(&output.file, bytes, length, 0, err), err));
    describe(record, length, crc32_update(0, bytes, length));
    return CKPT_OK;
}

static ckpt_status copy_contents(const struct os_file *from, struct output *to, struct io *io,
                                 struct file_record *record, ckpt_error *err)
{
    if (os_reflink(&to->file, from))
        return plain_measure(to->path, io, record, err);
    TRY(output_reserve(to, from->size, err));
    return run_pass(&(struct pass){.from = from, .to = to}, io, record, err);
}

ckpt_status plain_copy(const char *from, const char *to, struct io *io, struct file_record *record,
                       ckpt_error *err)
{
    struct os_file source = {0};
    struct output output;
    TRY(os_open(&source, from, err));
    ckpt_status status = output_create(&output, to, io, err);
    if (status == CKPT_OK)
        status = output_finish(&output, copy_contents(&source, &output, io, record, err), err);
    os_close(&source);
    return status;
}

ckpt_status plain_measure(const char *path, struct io *io, struct file_record *record,
                          ckpt_error *err)
{
    struct os_file file = {0};
    TRY(os_open(&file, path, err));
    ckpt_status status = run_pass(&(struct pass){.from = &file}, io, record, err);
    os_close(&file);
    return status;
}

ckpt_status plain_verify(const char *path, const struct file_record *expected, struct io *io,
                         ckpt_error *err)
{
    struct file_record found = {0};
    ckpt_status status = plain_measure(path, io, &found, err);
    if (status == CKPT_NOT_FOUND)
        return error_set(err, CKPT_DAMAGED, "%s is missing", path);
    TRY(status);
    if (found.size != expected->size)
        return error_set(err, CKPT_DAMAGED, "%s has %" PRIu64 " bytes, but was saved with %" PRIu64,
                         path, found.size, expected->size);
    if (found.crc != expected->crc)
        return error_set(err, CKPT_DAMAGED, "%s fails its checksum", path);
    return CKPT_OK;
}

ckpt_status plain_replace(const char *path, const char *scratch, const void *bytes, size_t length,
                          const struct io *io, ckpt_error *err)
{
    struct os_info old;
    struct os_id id;
    struct path folder;
    struct path staged;
    TRY(os_stat(path, &old, err));
    TRY(os_random_id(&id, err));
    TRY(path_parent(&folder, path, err));
    TRY(path_format(&staged, err, "%s/%s.tmp", scratch, id.text));

    struct io keeping = *io;
    keeping.keeps_mode = old.kind == OS_FILE;
    keeping.mode = old.mode;
    TRY(plain_write(staged.text, bytes, length, &keeping, NULL, err));
    ckpt_status status = os_rename(staged.text, path, err);
    if (status != CKPT_OK) {
        (void)os_remove_file(staged.text, NULL);
        return status;
    }
    return output_sync_published(folder.text, io, err);
}
