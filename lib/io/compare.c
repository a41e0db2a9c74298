/* Telling whether a range of a file holds the expected bytes, in parallel. */
#include "io/compare.h"

#include "base/checked.h"
#include "io/pipeline.h"

struct range_check {
    struct os_file *file;
    const struct expectation *expected;
    uint32_t span; /* of a chunk */
    bool direct;
    _Atomic bool differs;
};

static uint64_t chunk_start(const struct range_check *check, size_t chunk)
{
    return min_u64((uint64_t)chunk * check->span, check->expected->length);
}

static uint64_t chunk_progress(void *context, size_t chunk)
{
    return chunk_start(context, chunk + 1) - chunk_start(context, chunk) - (chunk == 0);
}

static enum pipeline_serial always_serial(void *context, size_t chunk)
{
    (void)context, (void)chunk;
    return PIPELINE_SERIAL_FILL;
}

static struct compared_part part_in(const struct range_check *check, size_t chunk, char *buffer)
{
    return (struct compared_part){chunk_start(check, chunk), chunk_start(check, chunk + 1), buffer,
                                  check->expected->fetch ? buffer + PIPELINE_BUFFER / 2 : NULL};
}

static ckpt_status fetch_chunk(void *context, size_t chunk, void *buffer, ckpt_error *err)
{
    const struct expectation *expected = ((const struct range_check *)context)->expected;
    return expected->fetch(expected->context, part_in(context, chunk, buffer), err);
}

static ckpt_status check_chunk(void *context, size_t chunk, void *buffer, ckpt_error *err)
{
    struct range_check *check = context;
    struct compared_part part = part_in(check, chunk, buffer);
    size_t length = min_u64(check->span + COMPARE_OVERLAP, check->expected->length - part.offset);
    uint64_t offset = check->expected->start + part.offset;
    bool equal = (check->direct ? os_read_direct(check->file, buffer, length, offset, NULL)
                                : os_read(check->file, buffer, length, offset, NULL)) == CKPT_OK;
    if (equal)
        TRY(check->expected->check(check->expected->context, part, &equal, err));
    if (!equal)
        check->differs = true;
    return CKPT_OK;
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
        .span = expected->fetch ? PIPELINE_CHUNK / 2 : PIPELINE_CHUNK,
        .direct = should_be_direct(file, expected, io) && os_enable_direct(file, false),
    };
    struct pipeline pipeline = {
        .chunks = (expected->length + check.span - 1) / check.span,
        .context = &check,
        .fill = expected->fetch ? fetch_chunk : check_chunk,
        .drain = expected->fetch ? check_chunk : NULL,
        .bytes = chunk_progress,
        .serial = expected->fetch ? always_serial : NULL,
        .devices = expected->devices,
        .answered = &check.differs,
    };
    ckpt_status status = pipeline_run(&pipeline, io, err);
    *equal = status == CKPT_OK && !check.differs;
    return status;
}
