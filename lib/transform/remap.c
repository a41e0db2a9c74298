/* A remap through the pipeline: each chunk of the target is fetched from the rows that it names. */
#include "transform/remap.h"

#include <inttypes.h>

#include "base/checked.h"
#include "io/pipeline.h"
#include "read/by_tensor.h"
#include "tensor/dtype.h"
#include "tensor/transfer.h"
#include "transform/resize.h"

/* A whole number of elements of any dtype. */
#define CHUNK (PIPELINE_CHUNK - PIPELINE_CHUNK % 24)

struct remapping {
    const int64_t *rows;
    const struct location *location;
    const ckpt_tensor *target;
    uint64_t row_bytes;
};

ckpt_status remap_check(const ckpt_remap *remap, const ckpt_tensor *stored,
                        const ckpt_tensor *target, ckpt_error *err)
{
    if (!target->rank || remap->count != target->shape[0])
        return error_set(err, CKPT_MISMATCH,
                         "\"%s\" is %s in the model, but remap \"%s\" lists %" PRIu64
                         " rows; give one index for each row in the model",
                         target->name, shape_text(target).text, remap->pattern, remap->count);
    for (uint64_t i = 0; i < remap->count; i++)
        if (remap->rows[i] != -1 && (uint64_t)remap->rows[i] >= stored->shape[0])
            return error_set(err, CKPT_MISMATCH,
                             "\"%s\" is %s in the file, but remap \"%s\" takes row %" PRId64
                             " at index %" PRIu64 "; rows count from 0, and -1 leaves one as it is",
                             target->name, shape_text(stored).text, remap->pattern, remap->rows[i],
                             i);
    uint64_t row_bytes;
    if (!resize_run_bytes(stored, 1, &row_bytes))
        return error_set(err, CKPT_MISMATCH,
                         "the rows of \"%s\" are not whole bytes, so they cannot be remapped",
                         target->name);
    return CKPT_OK;
}

static uint64_t chunk_bytes(void *context, size_t chunk)
{
    const struct remapping *job = context;
    return min_u64(CHUNK, job->target->bytes - (uint64_t)chunk * CHUNK);
}

/* Where the rows that can move together with the one at `offset` end, up to `limit`. */
static uint64_t run_end(const struct remapping *job, uint64_t offset, uint64_t limit, bool fetching)
{
    uint64_t row = offset / job->row_bytes + 1;
    for (; row * job->row_bytes < limit; row++) {
        int64_t previous = job->rows[row - 1];
        int64_t next = job->rows[row];
        if (previous < 0 || next < 0 || (fetching && next - 1 != previous))
            break;
    }
    return min_u64(row * job->row_bytes, limit);
}

static ckpt_status move_chunk(struct remapping *job, size_t chunk, char *buffer, bool fetching,
                              ckpt_error *err)
{
    uint64_t begin = (uint64_t)chunk * CHUNK;
    uint64_t limit = begin + chunk_bytes(job, chunk);
    for (uint64_t at = begin, end = 0; at < limit; at = end) {
        end = run_end(job, at, limit, fetching);
        int64_t row = job->rows[at / job->row_bytes];
        if (row < 0)
            continue;
        uint64_t from = (uint64_t)row * job->row_bytes + at % job->row_bytes;
        char *bytes = buffer + (at - begin);
        TRY(fetching ? by_tensor_peek(job->location, from, bytes, end - at, err)
                     : tensor_put(job->target, at, bytes, end - at, err));
    }
    return CKPT_OK;
}

static ckpt_status fetch_rows(void *job, size_t chunk, void *buffer, ckpt_error *err)
{
    return move_chunk(job, chunk, buffer, true, err);
}

static ckpt_status put_rows(void *job, size_t chunk, void *buffer, ckpt_error *err)
{
    return move_chunk(job, chunk, buffer, false, err);
}

static enum pipeline_serial chunk_order(void *context, size_t chunk)
{
    (void)chunk;
    const struct remapping *job = context;
    return tensor_is_serial(job->target) ? PIPELINE_SERIAL_DRAIN : PIPELINE_ANY_THREAD;
}

ckpt_status remap_read(const ckpt_remap *remap, const struct location *location,
                       const ckpt_tensor *target, struct io *io, ckpt_error *err)
{
    if (!target->bytes)
        return CKPT_OK;
    struct remapping job = {remap->rows, location, target, target->bytes / remap->count};
    struct pipeline pipeline = {.chunks = (target->bytes - 1) / CHUNK + 1,
                                .context = &job,
                                .fill = fetch_rows,
                                .drain = put_rows,
                                .bytes = chunk_bytes,
                                .serial = chunk_order};
    return pipeline_run(&pipeline, io, err);
}
