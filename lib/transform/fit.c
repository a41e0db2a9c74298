/* The way from a stored tensor to its target: a remap, then a resize, then a cast. */
#include "transform/fit.h"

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

struct adapter {
    ckpt_tensor sink; /* takes the stored dtype and shape, but for the rows of a remap */
    uint64_t *shape;  /* of the remapped rows; or of a resized block's overlap, and its start */
    struct resize_view resize;
    struct cast_view cast;
};

static ckpt_status check_dtype(const struct fit *fit, uint32_t flags, ckpt_error *err)
{
    ckpt_dtype from = fit->place->tensor->dtype;
    ckpt_dtype to = fit->target->dtype;
    bool castable = cast_supports(from) && cast_supports(to);
    if (from == to || (castable && !(flags & CKPT_RESTORE_NO_CAST)))
        return CKPT_OK;
    return error_set(err, CKPT_MISMATCH, "\"%s\" is %s in the file and %s in the model; %s",
                     fit->target->name, ckpt_dtype_name(from), ckpt_dtype_name(to),
                     castable ? "allow cast, or add it to skip"
                              : "only F64, F32, F16 and BF16 are cast, so add it to skip");
}

/* What to do about the shapes, or NULL if they are allowed. */
static const char *shape_advice(const struct fit *fit, uint32_t flags)
{
    const ckpt_tensor *stored = fit->place->tensor;
    ckpt_tensor whole = tensor_whole(fit->target);
    if (stored->rank != whole.rank)
        return "a resize keeps the rank, so add it to skip";
    bool differs = false;
    bool shrinks = false;
    for (uint32_t i = fit->remap.pattern ? 1 : 0; i < stored->rank; i++) {
        differs |= stored->shape[i] != whole.shape[i];
        shrinks |= stored->shape[i] > whole.shape[i];
    }
    if (differs && !fit->may_resize)
        return "add it to resize or skip";
    if (shrinks && !(flags & CKPT_RESTORE_SHRINK))
        return "a resize would drop stored values, so allow shrink or add it to skip";
    return NULL;
}

/* Gives `arriving`, a copy of the stored tensor, the number of rows that the remap has. */
static ckpt_status reshape_by_remap(struct fit *fit, ckpt_tensor *arriving, ckpt_error *err)
{
    TRY(remap_check(&fit->remap, arriving, fit->target, err));
    uint64_t *shape = mem_copy(arriving->shape, arriving->rank * sizeof *shape);
    if (!shape)
        return error_no_memory(err);
    shape[0] = fit->remap.count;
    arriving->shape = fit->adapter->shape = shape;
    const char *problem = shape_bytes(arriving->dtype, arriving->rank, shape, &arriving->bytes);
    if (problem)
        return error_set(err, CKPT_MISMATCH, "\"%s\" cannot be remapped: %s", fit->target->name,
                         problem);
    return CKPT_OK;
}

static ckpt_status splits_bytes(const struct fit *fit, ckpt_error *err)
{
    return error_set(err, CKPT_MISMATCH,
                     "resizing \"%s\" would split the bytes of its packed dtype; add it to skip",
                     fit->target->name);
}

/* Makes `arriving`, a copy of the stored tensor, the block of it that the target overlaps. */
static ckpt_status narrow_to_block(struct fit *fit, ckpt_tensor *arriving, ckpt_error *err)
{
    const ckpt_tensor *target = fit->target;
    uint64_t *shape = fit->adapter->shape = mem_zeroed(target->rank, 2 * sizeof *shape);
    if (!shape)
        return error_no_memory(err);
    uint64_t *start = shape + target->rank;
    for (uint32_t i = 0; i < target->rank; i++) {
        start[i] = min_u64(target->start[i], arriving->shape[i]);
        shape[i] = min_u64(target->shape[i], arriving->shape[i] - start[i]);
    }
    arriving->whole_shape = arriving->shape;
    arriving->shape = shape;
    arriving->start = start;
    bool sound = !shape_bytes(arriving->dtype, arriving->rank, shape, &arriving->bytes) &&
                 block_check(arriving, NULL) == CKPT_OK;
    return sound ? CKPT_OK : splits_bytes(fit, err);
}

static ckpt_status adapt(struct fit *fit, ckpt_error *err)
{
    struct adapter *adapter = fit->adapter = mem_zeroed(1, sizeof *adapter);
    if (!adapter)
        return error_no_memory(err);
    ckpt_tensor arriving = *fit->place->tensor;
    if (fit->remap.pattern)
        TRY(reshape_by_remap(fit, &arriving, err));
    else if (tensor_is_block(fit->target))
        TRY(narrow_to_block(fit, &arriving, err));
    adapter->sink = arriving.dtype == fit->target->dtype
                        ? *fit->target
                        : cast_view_init(&adapter->cast, fit->target, arriving.dtype);
    if (!shape_equal(&arriving, fit->target) &&
        !resize_view_init(&adapter->resize, &adapter->sink, &arriving))
        return splits_bytes(fit, err);
    adapter->sink.whole_shape = arriving.whole_shape;
    adapter->sink.start = arriving.start;
    return CKPT_OK;
}

static ckpt_status prepare(struct fit *fit, uint32_t flags, ckpt_error *err)
{
    const ckpt_tensor *stored = fit->place->tensor;
    const ckpt_tensor *target = fit->target;
    ckpt_tensor whole = tensor_whole(target);
    if (fit->remap.pattern && tensor_is_block(target))
        return error_set(err, CKPT_INVALID,
                         "remap \"%s\": \"%s\" is a block, and those are not remapped; restore it "
                         "whole, and divide it afterwards",
                         fit->remap.pattern, target->name);
    TRY(check_dtype(fit, flags, err));
    const char *advice = shape_advice(fit, flags);
    if (advice)
        return error_set(err, CKPT_MISMATCH, "\"%s\" is %s in the file and %s in the model; %s",
                         target->name, shape_text(stored).text, shape_text(&whole).text, advice);
    TRY(tensor_check_target(target, err));
    bool as_stored = !fit->remap.pattern && stored->dtype == target->dtype;
    return as_stored && shape_equal(stored, &whole) ? CKPT_OK : adapt(fit, err);
}

ckpt_status fit_prepare(struct fit *fit, uint32_t flags, ckpt_error *err)
{
    ckpt_status status = prepare(fit, flags, err);
    return status == CKPT_MISMATCH ? error_prepend(err, status, "%s: ", fit->place->file->path)
                                   : status;
}

void fit_clear(struct fit *fit)
{
    if (fit->adapter)
        mem_free(fit->adapter->shape);
    mem_free(fit->adapter);
}

/* Reads in stored order, which fills every target but the remapped, and verifies those. */
static ckpt_status gather_fits(const struct fit *fits, size_t count, struct io *io, ckpt_error *err)
{
    struct want *wants = mem_zeroed(count, sizeof *wants);
    if (!wants)
        return error_no_memory(err);
    bool verify = catalog_verifies(&io->options);
    size_t wanted = 0;
    for (const struct fit *fit = fits; fit < fits + count; fit++) {
        if (!fit->place)
            continue;
        const ckpt_tensor *sink = fit->adapter ? &fit->adapter->sink : fit->target;
        if (fit->remap.pattern)
            io_expect(io, sink->bytes);
        if (!fit->remap.pattern || (verify && fit->place->checksummed))
            wants[wanted++] = (struct want){.place = fit->place->stored,
                                            .target = fit->remap.pattern ? NULL : sink};
    }
    io_expect(io, gather_sort(wants, wanted));
    ckpt_status status = gather(wants, wanted, verify, io, err);
    mem_free(wants);
    return status;
}

ckpt_status fit_fill(const struct fit *fits, size_t count, struct io *io, ckpt_error *err)
{
    TRY(gather_fits(fits, count, io, err));
    for (const struct fit *fit = fits; fit < fits + count; fit++) {
        if (!fit->adapter)
            continue;
        if (fit->remap.pattern)
            TRY(remap_read(&fit->remap, fit->place->stored, &fit->adapter->sink, io, err));
        uint64_t overflows = fit->adapter->cast.overflows;
        if (overflows)
            io_log(io, CKPT_LOG_WARNING,
                   "%s: casting \"%s\" to %s turned %" PRIu64 " finite value%s into infinity",
                   fit->place->file->path, fit->target->name, ckpt_dtype_name(fit->target->dtype),
                   overflows, overflows == 1 ? "" : "s");
    }
    return CKPT_OK;
}
