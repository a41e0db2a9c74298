/* Telling whether a range of a file holds the expected bytes, in parallel. */
#include "io/compare.h"

#include "base/checked.h"
#include "io/pipeline.h"

struct range_check {
    struct os_file *file;
    const struct expectation *expected;
    bool direct;
    _Atomic bool differs;
};

static uint64_t chunk_start(const struct range_check *check, size_t chunk)
{
    return min_u64((uint64_t)chunk * PIPELINE_CHUNK, check->expected->length);
}

static uint64_t chunk_progress(void *context, size_t chunk)
{
    return chunk_start(context, chunk + 1) - chunk_start(context, chunk) - (chunk == 0);
}

static enum pipeline_serial chunk_serial(void *context, size_t chunk)
{
    const struct range_check *check = context;
    bool serial = check->expected->is_serial(check->expected->context, chunk_start(check, chunk),
                                             chunk_start(check, chunk + 1));
    return serial ? PIPELINE_SERIAL_DRAIN : PIPELINE_ANY_THREAD;
}

/* Only a failure stops a pipeline. */
static ckpt_status stop(struct range_check *check, ckpt_error *err)
{
    check->differs = true;
    return error_set(err, CKPT_MISMATCH, "%s differs", check->file->path);
}

static ckpt_status read_chunk(void *context, size_t chunk, void *buffer, ckpt_error *err)
{
    struct range_check *check = context;
    uint64_t offset = chunk_start(check, chunk);
    size_t length = min_u64(PIPELINE_CHUNK + COMPARE_OVERLAP, check->expected->length - offset);
    offset += check->expected->start;
    ckpt_status status = check->direct ? os_read_direct(check->file, buffer, length, offset, NULL)
                                       : os_read(check->file, buffer, length, offset, NULL);
    return status == CKPT_OK ? CKPT_OK : stop(check, err);
}

static ckpt_status check_chunk(void *context, size_t chunk, void *buffer, ckpt_error *err)
{
    struct range_check *check = context;
    bool equal = true;
    TRY(check->expected->check(check->expected->context, chunk_start(check, chunk),
                               chunk_start(check, chunk + 1), buffer, &equal, err));
    return equal ? CKPT_OK : stop(check, err);
}

static bool should_be_direct(const struct os_file *file, const struct expectation *expected,
                             const struct io *io)
{
    if (io->options.io_mode != CKPT_IO_AUTO)
        return io->options.io_mode == CKPT_IO_DIRECT;
    return expected->length > PIPELINE_CHUNK &&
           !os_is_cached(file, expected->start, expected->length);
}

ckpt_status compare_range(struct os_file *file, const struct expectation *expected, struct io *io,
                          bool *equal, ckpt_error *err)
{
    struct range_check check = {
        .file = file,
        .expected = expected,
        .direct = should_be_direct(file, expected, io) && os_enable_direct(file, false),
    };
    struct pipeline pipeline = {
        .chunks = pipeline_chunks(expected->length),
        .context = &check,
        .fill = read_chunk,
        .drain = check_chunk,
        .bytes = chunk_progress,
        .serial = expected->is_serial ? chunk_serial : NULL,
    };
    ckpt_error failure = ERROR_INIT;
    ckpt_status status = pipeline_run(&pipeline, io, &failure);
    *equal = status == CKPT_OK;
    if (status == CKPT_OK || (status == CKPT_MISMATCH && check.differs))
        return CKPT_OK;
    return error_copy(err, &failure);
}
