/* The way from a stored tensor to its target: a remap, then a resize, then a cast. */
#include "transform/assignment.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "read/route.h"
#include "tensor/block.h"
#include "tensor/cast.h"
#include "tensor/dtype.h"
#include "tensor/transfer.h"
#include "transform/remap.h"
#include "transform/resize.h"

struct conversion {
    ckpt_tensor sink; /* takes the stored dtype and shape, but for the rows of a remap */
    uint64_t *shape;  /* of the remapped rows; or of a resized block's overlap, and its start */
    struct resize_view resize;
    struct cast_view cast;
};

static ckpt_status check_dtype(const struct assignment *assignment, uint32_t flags, ckpt_error *err)
{
    ckpt_dtype from = assignment->location->tensor->dtype;
    ckpt_dtype to = assignment->target->dtype;
    bool castable = cast_supports(from) && cast_supports(to);
    if (from == to || (castable && !(flags & CKPT_RESTORE_NO_CAST)))
        return CKPT_OK;
    return error_set(err, CKPT_MISMATCH, "\"%s\" is %s in the file and %s in the model; %s",
                     assignment->target->name, ckpt_dtype_name(from), ckpt_dtype_name(to),
                     castable ? "allow cast, or add it to skip"
                              : "only F64, F32, F16 and BF16 are cast, so add it to skip");
}

/* What to do about the shapes, or NULL if they are allowed. */
static const char *shape_advice(const struct assignment *assignment, uint32_t flags)
{
    const ckpt_tensor *stored = assignment->location->tensor;
    ckpt_tensor whole = tensor_whole(assignment->target);
    if (stored->rank != whole.rank)
        return "a resize keeps the rank, so add it to skip";
    bool differs = false;
    bool shrinks = false;
    for (uint32_t i = assignment->remap.pattern ? 1 : 0; i < stored->rank; i++) {
        differs |= stored->shape[i] != whole.shape[i];
        shrinks |= stored->shape[i] > whole.shape[i];
    }
    if (differs && !assignment->may_resize)
        return "add it to resize or skip";
    if (shrinks && !(flags & CKPT_RESTORE_SHRINK))
        return "a resize would drop stored values, so allow shrink or add it to skip";
    return NULL;
}

/* Gives `incoming`, a copy of the stored tensor, the number of rows that the remap has. */
static ckpt_status reshape_by_remap(struct assignment *assignment, ckpt_tensor *incoming,
                                    ckpt_error *err)
{
    TRY(remap_check(&assignment->remap, incoming, assignment->target, err));
    uint64_t *shape = mem_copy(incoming->shape, incoming->rank * sizeof *shape);
    if (!shape)
        return error_no_memory(err);
    shape[0] = assignment->remap.count;
    incoming->shape = assignment->conversion->shape = shape;
    const char *problem = shape_bytes(incoming->dtype, incoming->rank, shape, &incoming->bytes);
    if (problem)
        return error_set(err, CKPT_MISMATCH, "\"%s\" cannot be remapped: %s",
                         assignment->target->name, problem);
    return CKPT_OK;
}

static ckpt_status splits_bytes(const struct assignment *assignment, ckpt_error *err)
{
    return error_set(err, CKPT_MISMATCH,
                     "resizing \"%s\" would split the bytes of its packed dtype; add it to skip",
                     assignment->target->name);
}

/* Makes `incoming`, a copy of the stored tensor, the block of it that the target overlaps. */
static ckpt_status narrow_to_block(struct assignment *assignment, ckpt_tensor *incoming,
                                   ckpt_error *err)
{
    const ckpt_tensor *target = assignment->target;
    uint64_t *shape = assignment->conversion->shape = mem_zeroed(target->rank, 2 * sizeof *shape);
    if (!shape)
        return error_no_memory(err);
    uint64_t *start = shape + target->rank;
    for (uint32_t i = 0; i < target->rank; i++) {
        start[i] = min_u64(target->start[i], incoming->shape[i]);
        shape[i] = min_u64(target->shape[i], incoming->shape[i] - start[i]);
    }
    incoming->whole_shape = incoming->shape;
    incoming->shape = shape;
    incoming->start = start;
    bool sound = !shape_bytes(incoming->dtype, incoming->rank, shape, &incoming->bytes) &&
                 block_check(incoming, NULL) == CKPT_OK;
    return sound ? CKPT_OK : splits_bytes(assignment, err);
}

static ckpt_status set_up_conversion(struct assignment *assignment, ckpt_error *err)
{
    struct conversion *conversion = assignment->conversion = mem_zeroed(1, sizeof *conversion);
    if (!conversion)
        return error_no_memory(err);
    ckpt_tensor incoming = *assignment->location->tensor;
    if (assignment->remap.pattern)
        TRY(reshape_by_remap(assignment, &incoming, err));
    else if (tensor_is_block(assignment->target))
        TRY(narrow_to_block(assignment, &incoming, err));
    conversion->sink = incoming.dtype == assignment->target->dtype
                           ? *assignment->target
                           : cast_view_init(&conversion->cast, assignment->target, incoming.dtype);
    if (!shape_equal(&incoming, assignment->target) &&
        !resize_view_init(&conversion->resize, &conversion->sink, &incoming))
        return splits_bytes(assignment, err);
    conversion->sink.whole_shape = incoming.whole_shape;
    conversion->sink.start = incoming.start;
    return CKPT_OK;
}

static ckpt_status prepare(struct assignment *assignment, uint32_t flags, ckpt_error *err)
{
    const ckpt_tensor *stored = assignment->location->tensor;
    const ckpt_tensor *target = assignment->target;
    ckpt_tensor whole = tensor_whole(target);
    if (assignment->remap.pattern && tensor_is_block(target))
        return error_set(err, CKPT_INVALID,
                         "remap \"%s\": \"%s\" is a block, and those are not remapped; restore it "
                         "whole, and divide it afterwards",
                         assignment->remap.pattern, target->name);
    TRY(check_dtype(assignment, flags, err));
    const char *advice = shape_advice(assignment, flags);
    if (advice)
        return error_set(err, CKPT_MISMATCH, "\"%s\" is %s in the file and %s in the model; %s",
                         target->name, shape_text(stored).text, shape_text(&whole).text, advice);
    TRY(tensor_check_target(target, err));
    bool as_stored = !assignment->remap.pattern && stored->dtype == target->dtype;
    return as_stored && shape_equal(stored, &whole) ? CKPT_OK : set_up_conversion(assignment, err);
}

ckpt_status assignment_prepare(struct assignment *assignment, uint32_t flags, ckpt_error *err)
{
    ckpt_status status = prepare(assignment, flags, err);
    return status == CKPT_MISMATCH
               ? error_prepend(err, status, "%s: ", assignment->location->file->path)
               : status;
}

void assignment_clear(struct assignment *assignment)
{
    if (assignment->conversion)
        mem_free(assignment->conversion->shape);
    mem_free(assignment->conversion);
}

/* Reads in stored order, which fills every target but the remapped, and verifies those. */
static ckpt_status read_in_stored_order(const struct assignment *assignments, size_t count,
                                        struct io *io, ckpt_error *err)
{
    struct read_request *requests = mem_zeroed(count, sizeof *requests);
    if (!requests)
        return error_no_memory(err);
    bool verify = catalog_verifies(&io->options);
    size_t wanted = 0;
    for (const struct assignment *assignment = assignments; assignment < assignments + count;
         assignment++) {
        if (!assignment->location)
            continue;
        const ckpt_tensor *sink =
            assignment->conversion ? &assignment->conversion->sink : assignment->target;
        if (assignment->remap.pattern)
            io_expect(io, sink->bytes);
        if (!assignment->remap.pattern || (verify && assignment->location->checksummed))
            requests[wanted++] =
                (struct read_request){.location = assignment->location->stored,
                                      .target = assignment->remap.pattern ? NULL : sink};
    }
    io_expect(io, route_sort(requests, wanted));
    ckpt_status status = route_read(requests, wanted, verify, io, err);
    mem_free(requests);
    return status;
}

ckpt_status assignment_fill(const struct assignment *assignments, size_t count, struct io *io,
                            ckpt_error *err)
{
    TRY(read_in_stored_order(assignments, count, io, err));
    for (const struct assignment *assignment = assignments; assignment < assignments + count;
         assignment++) {
        if (!assignment->conversion)
            continue;
        if (assignment->remap.pattern)
            TRY(remap_read(&assignment->remap, assignment->location->stored,
                           &assignment->conversion->sink, io, err));
        uint64_t overflows = assignment->conversion->cast.overflows;
        if (overflows)
            io_log(io, CKPT_LOG_WARNING,
                   "%s: casting \"%s\" to %s turned %" PRIu64 " finite value%s into infinity",
                   assignment->location->file->path, assignment->target->name,
                   ckpt_dtype_name(assignment->target->dtype), overflows,
                   overflows == 1 ? "" : "s");
    }
    return CKPT_OK;
}
