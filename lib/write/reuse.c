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

static bool has_serial_tensor(void *context, uint64_t offset, uint64_t end)
{
    const struct reuse *reuse = context;
    for (size_t i = first_after(reuse, offset); reuse->starts[i] < end; i++)
        if (tensor_is_serial(reuse->tensors[i]))
            return true;
    return false;
}

/* A part of one tensor, and what the old file has for it. */
struct stored_piece {
    size_t index;
    uint64_t offset, end; /* in the tensor */
    const char *stored;
};

/* `scratch` has room for a stride, unless the tensor is plain. */
static ckpt_status compare_strides(struct reuse *reuse, struct stored_piece piece, char *scratch,
                                   size_t stride, bool *equal, ckpt_error *err)
{
    const ckpt_tensor *tensor = reuse->tensors[piece.index];
    uint32_t crc = 0;
    for (uint64_t at = piece.offset; *equal && at < piece.end; at += stride) {
        size_t length = min_u64(stride, piece.end - at);
        const char *stored = piece.stored + (at - piece.offset);
        if (scratch)
            TRY(tensor_get(tensor, at, scratch, length, err));
        *equal = memcmp(scratch ? scratch : (const char *)tensor->data + at, stored, length) == 0;
        crc = crc32_update(crc, stored, length);
    }
    uint64_t bytes_after = tensor->bytes - piece.end;
    __atomic_fetch_xor(&reuse->crcs[piece.index],
                       bytes_after ? crc32_contribution(crc, bytes_after) : crc, __ATOMIC_RELAXED);
    return CKPT_OK;
}

static ckpt_status compare_piece(struct reuse *reuse, struct stored_piece piece, bool *equal,
                                 ckpt_error *err)
{
    const ckpt_tensor *tensor = reuse->tensors[piece.index];
    /* A call of a source may cost far more than a miss of the cache. */
    size_t stride = dtype_round_down(tensor->dtype, tensor->data ? PIPELINE_STRIDE : TRANSFER_MAX);
    char *scratch = NULL;
    if (!tensor_is_plain(tensor) &&
        !(scratch = mem_alloc(min_u64(stride, piece.end - piece.offset))))
        return error_no_memory(err);
    ckpt_status status = compare_strides(reuse, piece, scratch, stride, equal, err);
    mem_free(scratch);
    return status;
}

/* Where in a tensor the first element starts that is not before `offset` of the data. */
static uint64_t next_element(const struct reuse *reuse, size_t index, uint64_t offset)
{
    const ckpt_tensor *tensor = reuse->tensors[index];
    uint64_t inside = offset - min_u64(offset, reuse->starts[index]);
    uint64_t unit = dtype_unit(tensor->dtype);
    return min_u64((inside + unit - 1) / unit * unit, tensor->bytes);
}

static ckpt_status check_data(void *context, uint64_t offset, uint64_t end, const char *stored,
                              bool *equal, ckpt_error *err)
{
    struct reuse *reuse = context;
    for (size_t i = first_after(reuse, offset); *equal && reuse->starts[i] < end; i++) {
        uint64_t from = next_element(reuse, i, offset), to = next_element(reuse, i, end);
        struct stored_piece piece = {i, from, to, stored + (reuse->starts[i] + from - offset)};
        if (from < to)
            TRY(compare_piece(reuse, piece, equal, err));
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
                               .check = check_data,
                               .is_serial = has_serial_tensor};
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
    for (size_t i = 0; i < reuse->count; i++)
        reuse->starts[i + 1] = reuse->starts[i] + reuse->tensors[i]->bytes;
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
    return status;
}
