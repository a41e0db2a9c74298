/*
 * Comparing an old tensor file with the bytes that encode_file would write. Tensors in plain memory
 * are compared where they lie. The header has their checksums, and so is compared last.
 */
#include "write/reuse.h"

#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/crc32.h"
#include "io/compare.h"
#include "io/pipeline.h"
#include "tensor/dtype.h"
#include "tensor/transfer.h"
#include "write/extents.h"

enum { SAMPLES = 16, SAMPLE_BYTES = 1024 };

/* Offsets count from the start of the data. */
struct reuse {
    struct extents data;
    char *old_header;
};

/* A part of one tensor, and what the old file has for it. */
struct stored_piece {
    const ckpt_tensor *tensor;
    uint64_t offset; /* in the tensor */
    size_t length;
    const char *stored;
    char *fetched; /* where its bytes are put, if the tensor is serial */
};

/* Where in a tensor the first element starts that is not before `offset` of the data. */
static uint64_t next_element(const struct reuse *reuse, size_t index, uint64_t offset)
{
    const ckpt_tensor *tensor = reuse->data.tensors[index];
    uint64_t inside = offset - min_u64(offset, reuse->data.starts[index]);
    uint64_t unit = dtype_unit(tensor->dtype);
    return min_u64((inside + unit - 1) / unit * unit, tensor->bytes);
}

static struct stored_piece piece_in(const struct reuse *reuse, size_t index,
                                    struct compared_part part)
{
    const ckpt_tensor *tensor = reuse->data.tensors[index];
    uint64_t from = next_element(reuse, index, part.offset);
    size_t at = reuse->data.starts[index] + from - part.offset;
    return (struct stored_piece){tensor, from, next_element(reuse, index, part.end) - from,
                                 part.stored + at,
                                 tensor_is_serial(tensor) ? part.fetched + at : NULL};
}

static ckpt_status fetch_serial(void *context, struct compared_part part, ckpt_error *err)
{
    const struct reuse *reuse = context;
    for (size_t i = extents_find(&reuse->data, part.offset); reuse->data.starts[i] < part.end;
         i++) {
        struct stored_piece piece = piece_in(reuse, i, part);
        if (piece.fetched)
            TRY(tensor_enqueue_get(piece.tensor, piece.offset, piece.fetched, piece.length, err));
    }
    return CKPT_OK;
}

/* Checksums the piece too. It is given `scratch` if its bytes are not in memory yet. */
static ckpt_status compare_strides(struct stored_piece piece, char *scratch, size_t stride,
                                   uint32_t *crc, bool *equal, ckpt_error *err)
{
    const ckpt_tensor *tensor = piece.tensor;
    for (size_t done = 0; *equal && done < piece.length; done += stride) {
        size_t length = min_u64(stride, piece.length - done);
        const char *ours = scratch;
        if (scratch)
            TRY(tensor_get(tensor, piece.offset + done, scratch, length, err));
        else
            ours = (piece.fetched ? piece.fetched : (char *)tensor->data + piece.offset) + done;
        *equal = memcmp(ours, piece.stored + done, length) == 0;
        *crc = crc32_update(*crc, piece.stored + done, length);
    }
    return CKPT_OK;
}

static ckpt_status compare_piece(struct stored_piece piece, uint32_t *crc, bool *equal,
                                 ckpt_error *err)
{
    bool in_memory = piece.fetched || tensor_is_plain(piece.tensor);
    /* A call of a source may cost far more than a miss of the cache. */
    size_t stride = dtype_round_down(
        piece.tensor->dtype, in_memory || piece.tensor->data ? PIPELINE_STRIDE : TRANSFER_MAX);
    char *scratch = NULL;
    if (!in_memory && !(scratch = mem_alloc(min_u64(stride, piece.length))))
        return error_no_memory(err);
    ckpt_status status = compare_strides(piece, scratch, stride, crc, equal, err);
    mem_free(scratch);
    return status;
}

static ckpt_status check_data(void *context, struct compared_part part, bool *equal,
                              ckpt_error *err)
{
    struct reuse *reuse = context;
    for (size_t i = extents_find(&reuse->data, part.offset);
         *equal && reuse->data.starts[i] < part.end; i++) {
        struct stored_piece piece = piece_in(reuse, i, part);
        if (!piece.length)
            continue;
        uint32_t crc = 0;
        TRY(compare_piece(piece, &crc, equal, err));
        extents_add_crc(&reuse->data, i, piece.offset + piece.length, crc);
    }
    return CKPT_OK;
}

static bool has_serial(const struct extents *data)
{
    for (size_t i = 0; i < data->count; i++)
        if (tensor_is_serial(data->tensors[i]))
            return true;
    return false;
}

static ckpt_status compare_file(void *context, struct os_file *file, uint32_t crc, struct io *io,
                                bool *equal, ckpt_error *err)
{
    struct reuse *reuse = context;
    struct header_draft *header = &reuse->data.header;
    struct expectation data = {.start = header->data_start,
                               .length = extents_end(&reuse->data),
                               .context = reuse,
                               .fetch = has_serial(&reuse->data) ? fetch_serial : NULL,
                               .devices = &reuse->data.devices,
                               .check = check_data};
    TRY(compare_range(file, &data, io, equal, err));
    *equal = *equal && header_seal(header, reuse->data.crcs) == crc &&
             os_read(file, reuse->old_header, header->data_start, 0, NULL) == CKPT_OK &&
             memcmp(reuse->old_header, header->bytes, header->data_start) == 0;
    return CKPT_OK;
}

/* Sources are left alone: they expect to be read in order. */
static bool sample_may_equal(const struct reuse *reuse, const struct os_file *file, size_t index)
{
    const ckpt_tensor *tensor = reuse->data.tensors[index];
    if (!tensor->data || !tensor->bytes || tensor->flags & CKPT_TENSOR_FROZEN)
        return true;
    char ours[SAMPLE_BYTES], theirs[SAMPLE_BYTES];
    size_t length = min_u64(tensor->bytes, dtype_round_down(tensor->dtype, SAMPLE_BYTES));
    uint64_t offset = reuse->data.header.data_start + reuse->data.starts[index];
    return tensor_get(tensor, 0, ours, length, NULL) == CKPT_OK &&
           os_read(file, theirs, length, offset, NULL) == CKPT_OK &&
           memcmp(ours, theirs, length) == 0;
}

/* Samples from all over the file, since the layers that are trained may well be its last. */
static bool may_equal(void *context, const struct os_file *file)
{
    struct reuse *reuse = context;
    if (os_read(file, reuse->old_header, reuse->data.header.data_start, 0, NULL) != CKPT_OK ||
        !header_draft_resembles(&reuse->data.header, reuse->old_header))
        return false;
    size_t samples = min_u64(SAMPLES, reuse->data.count);
    for (size_t i = samples; i > 0; i--)
        if (!sample_may_equal(reuse, file, reuse->data.count * i / samples - 1))
            return false;
    return true;
}

ckpt_status reuse_file(struct old_file old, const struct header_request *request, const char *path,
                       struct io *io, struct file_record *record, enum share_outcome *outcome,
                       ckpt_error *err)
{
    struct reuse reuse = {0};
    const struct header_draft *header = &reuse.data.header;
    ckpt_status status = extents_init(&reuse.data, request, err);
    if (status == CKPT_OK && !(reuse.old_header = mem_alloc(header->data_start)))
        status = error_no_memory(err);
    struct new_contents contents = {.size = header->file_size,
                                    .progress = header->file_size - header->data_start,
                                    .context = &reuse,
                                    .may_equal = may_equal,
                                    .compare = compare_file};
    if (status == CKPT_OK)
        status = share_contents(old, &contents, path, io, record, outcome, err);
    mem_free(reuse.old_header);
    extents_clear(&reuse.data);
    return status;
}
