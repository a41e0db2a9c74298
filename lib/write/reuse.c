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

enum { SAMPLES = 16, SAMPLE_BYTES = 1024 };

/* Offsets count from the start of the data. */
struct reuse {
    const ckpt_tensor *const *tensors; /* in stored order */
    size_t count;
    struct header_draft header;
    char *old_header;
    uint64_t *starts; /* of each tensor, and then the end of the last */
    uint32_t *crcs;
    bool has_serial;
    struct devices devices; /* of the serial tensors */
};

/* The first tensor that ends after `offset`. */
static size_t first_after(const struct reuse *reuse, uint64_t offset)
{
    size_t low = 0, high = reuse->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (reuse->starts[middle + 1] <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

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
    const ckpt_tensor *tensor = reuse->tensors[index];
    uint64_t inside = offset - min_u64(offset, reuse->starts[index]);
    uint64_t unit = dtype_unit(tensor->dtype);
    return min_u64((inside + unit - 1) / unit * unit, tensor->bytes);
}

static struct stored_piece piece_in(const struct reuse *reuse, size_t index,
                                    struct compared_part part)
{
    const ckpt_tensor *tensor = reuse->tensors[index];
    uint64_t from = next_element(reuse, index, part.offset);
    size_t at = reuse->starts[index] + from - part.offset;
    return (struct stored_piece){tensor, from, next_element(reuse, index, part.end) - from,
                                 part.stored + at,
                                 tensor_is_serial(tensor) ? part.fetched + at : NULL};
}

static ckpt_status fetch_serial(void *context, struct compared_part part, ckpt_error *err)
{
    const struct reuse *reuse = context;
    for (size_t i = first_after(reuse, part.offset); reuse->starts[i] < part.end; i++) {
        struct stored_piece piece = piece_in(reuse, i, part);
        if (piece.fetched)
            TRY(tensor_enqueue_get(piece.tensor, piece.offset, piece.fetched, piece.length, err));
    }
    return CKPT_OK;
}

/* Adds to the tensor's `crc`. It is given `scratch` if its bytes are not in memory yet. */
static ckpt_status compare_strides(struct stored_piece piece, char *scratch, size_t stride,
                                   uint32_t *crc, bool *equal, ckpt_error *err)
{
    const ckpt_tensor *tensor = piece.tensor;
    uint32_t own = 0;
    for (size_t done = 0; *equal && done < piece.length; done += stride) {
        size_t length = min_u64(stride, piece.length - done);
        const char *ours = scratch;
        if (scratch)
            TRY(tensor_get(tensor, piece.offset + done, scratch, length, err));
        else
            ours = (piece.fetched ? piece.fetched : (char *)tensor->data + piece.offset) + done;
        *equal = memcmp(ours, piece.stored + done, length) == 0;
        own = crc32_update(own, piece.stored + done, length);
    }
    uint64_t bytes_after = tensor->bytes - piece.offset - piece.length;
    __atomic_fetch_xor(crc, crc32_contribution(own, bytes_after), __ATOMIC_RELAXED);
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
    for (size_t i = first_after(reuse, part.offset); *equal && reuse->starts[i] < part.end; i++) {
        struct stored_piece piece = piece_in(reuse, i, part);
        if (piece.length)
            TRY(compare_piece(piece, &reuse->crcs[i], equal, err));
    }
    return CKPT_OK;
}

static ckpt_status compare_file(void *context, struct os_file *file, uint32_t crc, struct io *io,
                                bool *equal, ckpt_error *err)
{
    struct reuse *reuse = context;
    struct header_draft *header = &reuse->header;
    struct expectation data = {.start = header->data_start,
                               .length = reuse->starts[reuse->count],
                               .context = reuse,
                               .fetch = reuse->has_serial ? fetch_serial : NULL,
                               .devices = &reuse->devices,
                               .check = check_data};
    TRY(compare_range(file, &data, io, equal, err));
    *equal = *equal && header_seal(header, reuse->crcs) == crc &&
             os_read(file, reuse->old_header, header->data_start, 0, NULL) == CKPT_OK &&
             memcmp(reuse->old_header, header->bytes, header->data_start) == 0;
    return CKPT_OK;
}

/* Sources are left alone: they expect to be read in order. */
static bool sample_may_equal(const struct reuse *reuse, const struct os_file *file, size_t index)
{
    const ckpt_tensor *tensor = reuse->tensors[index];
    if (!tensor->data || !tensor->bytes || tensor->flags & CKPT_TENSOR_FROZEN)
        return true;
    char ours[SAMPLE_BYTES], theirs[SAMPLE_BYTES];
    size_t length = min_u64(tensor->bytes, dtype_round_down(tensor->dtype, SAMPLE_BYTES));
    uint64_t offset = reuse->header.data_start + reuse->starts[index];
    return tensor_get(tensor, 0, ours, length, NULL) == CKPT_OK &&
           os_read(file, theirs, length, offset, NULL) == CKPT_OK &&
           memcmp(ours, theirs, length) == 0;
}

/* Samples from all over the file, since the layers that are trained may well be its last. */
static bool may_equal(void *context, const struct os_file *file)
{
    struct reuse *reuse = context;
    if (os_read(file, reuse->old_header, reuse->header.data_start, 0, NULL) != CKPT_OK ||
        !header_draft_resembles(&reuse->header, reuse->old_header))
        return false;
    size_t samples = min_u64(SAMPLES, reuse->count);
    for (size_t i = samples; i > 0; i--)
        if (!sample_may_equal(reuse, file, reuse->count * i / samples - 1))
            return false;
    return true;
}

static ckpt_status prepare(struct reuse *reuse, ckpt_error *err)
{
    reuse->old_header = mem_alloc(reuse->header.data_start);
    reuse->starts = mem_zeroed(reuse->count + 1, sizeof *reuse->starts);
    reuse->crcs = mem_zeroed(reuse->count, sizeof *reuse->crcs);
    if (!reuse->old_header || !reuse->starts || !reuse->crcs)
        return error_no_memory(err);
    for (size_t i = 0; i < reuse->count; i++) {
        reuse->starts[i + 1] = reuse->starts[i] + reuse->tensors[i]->bytes;
        if (!tensor_is_serial(reuse->tensors[i]))
            continue;
        reuse->has_serial = true;
        TRY(devices_add(&reuse->devices, reuse->tensors[i], err));
    }
    return CKPT_OK;
}

ckpt_status reuse_file(struct old_file old, const struct header_request *request, const char *path,
                       struct io *io, struct file_record *record, enum share_outcome *outcome,
                       ckpt_error *err)
{
    struct reuse reuse = {.tensors = request->tensors, .count = request->count};
    TRY(header_draft(request, &reuse.header, err));
    struct new_contents contents = {.size = reuse.header.file_size,
                                    .progress = reuse.header.file_size - reuse.header.data_start,
                                    .context = &reuse,
                                    .may_equal = may_equal,
                                    .compare = compare_file};
    ckpt_status status = prepare(&reuse, err);
    if (status == CKPT_OK)
        status = share_contents(old, &contents, path, io, record, outcome, err);
    header_draft_clear(&reuse.header);
    mem_free(reuse.old_header);
    mem_free(reuse.starts);
    mem_free(reuse.crcs);
    devices_clear(&reuse.devices);
    return status;
}
