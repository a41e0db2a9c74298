/* The dtypes and shapes of views and joins, and the checks that make them safe to evaluate. */
#include "tensor/expression.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "tensor/dtype.h"

ckpt_tensor expression_tensor(const struct expression *expression)
{
    return (ckpt_tensor){.size = sizeof(ckpt_tensor),
                         .dtype = expression->dtype,
                         .rank = expression->rank,
                         .shape = expression->shape,
                         .bytes = expression->bytes};
}

static struct shape_text shape_of(const struct expression *expression)
{
    ckpt_tensor tensor = expression_tensor(expression);
    return shape_text(&tensor);
}

static ckpt_status copy_shape(struct expression *expression, uint32_t rank, const uint64_t *shape,
                              ckpt_error *err)
{
    expression->shape = mem_zeroed(rank, sizeof *shape);
    if (!expression->shape)
        return error_no_memory(err);
    for (expression->rank = 0; expression->rank < rank; expression->rank++)
        expression->shape[expression->rank] = shape[expression->rank];
    return CKPT_OK;
}

static ckpt_status measure(struct expression *expression, ckpt_error *err)
{
    const char *fault =
        shape_bytes(expression->dtype, expression->rank, expression->shape, &expression->bytes);
    if (fault)
        return error_set(err, CKPT_MISMATCH, "%s: %s", shape_of(expression).text, fault);
    return CKPT_OK;
}

static ckpt_status fit_source(struct expression *expression, const ckpt_dict *sources,
                              ckpt_error *err)
{
    const ckpt_tensor *source = ckpt_dict_find(sources, expression->source);
    if (!source)
        return error_set(err, CKPT_MISMATCH, "there is no tensor \"%s\"", expression->source);
    expression->dtype = source->dtype;
    expression->bytes = source->bytes;
    return copy_shape(expression, source->rank, source->shape, err);
}

static ckpt_status fit_view(struct expression *view, ckpt_error *err)
{
    TRY(measure(view, err));
    uint64_t last = view->offset, reach = 0;
    bool inside = true;
    for (uint32_t d = 0; view->bytes && d < view->rank; d++)
        inside = inside && checked_multiply(view->shape[d] - 1, view->strides[d], &reach) &&
                 checked_add(last, reach, &last);
    if (view->bytes && (!inside || last >= view->parts->bytes / dtype_unit(view->dtype)))
        return error_set(err, CKPT_MISMATCH,
                         "a view of shape %s at offset %" PRIu64 " reaches past the end of %s",
                         shape_of(view).text, view->offset, shape_of(view->parts).text);
    return CKPT_OK;
}

static bool can_join(const struct expression *a, const struct expression *b, uint64_t dim)
{
    if (a->dtype != b->dtype || a->rank != b->rank)
        return false;
    for (uint32_t d = 0; d < a->rank; d++)
        if (d != dim && a->shape[d] != b->shape[d])
            return false;
    return true;
}

static ckpt_status fit_join(struct expression *join, ckpt_error *err)
{
    const struct expression *first = join->parts;
    if (join->dim >= first->rank)
        return error_set(err, CKPT_MISMATCH, "%s has no dimension %" PRIu64 " to join along",
                         shape_of(first).text, join->dim);
    TRY(copy_shape(join, first->rank, first->shape, err));
    for (const struct expression *part = first + 1; part < first + join->part_count; part++)
        if (!can_join(first, part, join->dim) ||
            !checked_add(join->shape[join->dim], part->shape[join->dim], &join->shape[join->dim]))
            return error_set(err, CKPT_MISMATCH,
                             "%s %s and %s %s cannot be joined along dimension %" PRIu64,
                             ckpt_dtype_name(first->dtype), shape_of(first).text,
                             ckpt_dtype_name(part->dtype), shape_of(part).text, join->dim);
    return measure(join, err);
}

ckpt_status expression_fit(struct expression *expression, const ckpt_dict *sources, ckpt_error *err)
{
    if (expression->kind == EXPRESSION_SOURCE)
        return fit_source(expression, sources, err);
    for (size_t i = 0; i < expression->part_count; i++)
        TRY(expression_fit(&expression->parts[i], sources, err));
    expression->dtype = expression->parts->dtype;
    if (ckpt_dtype_bits(expression->dtype) % 8)
        return error_set(err, CKPT_MISMATCH,
                         "the elements of %s are not whole bytes, so such a tensor can be renamed, "
                         "but not cut or joined",
                         ckpt_dtype_name(expression->dtype));
    return expression->kind == EXPRESSION_VIEW ? fit_view(expression, err)
                                               : fit_join(expression, err);
}

void expression_clear(struct expression *expression)
{
    for (size_t i = 0; i < expression->part_count; i++)
        expression_clear(&expression->parts[i]);
    mem_free(expression->parts);
    mem_free(expression->strides);
    mem_free(expression->shape);
    *expression = (struct expression){0};
}
