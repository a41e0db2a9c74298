/* Boxes in a tensor's index space, and where the bytes of one lie among those of another. */
#include "tensor/box.h"

#include "base/checked.h"

static const uint64_t origin[TENSOR_MAX_RANK];

struct box box_of(const ckpt_tensor *tensor)
{
    return (struct box){.start = tensor->whole_shape && tensor->rank ? tensor->start : origin,
                        .shape = tensor->shape,
                        .rank = tensor->rank,
                        .bits = ckpt_dtype_bits(tensor->dtype)};
}

static uint64_t end_of(const struct box *box, uint32_t axis)
{
    return box->start[axis] + box->shape[axis];
}

/* The size in bits of one step along the axis before `axis`. */
static uint64_t bits_from(const struct box *box, uint32_t axis)
{
    uint64_t bits = box->bits;
    for (uint32_t d = axis; d < box->rank; d++)
        bits *= box->shape[d];
    return bits;
}

uint64_t box_bytes(const struct box *box)
{
    return bits_from(box, 0) / 8;
}

bool box_equal(const struct box *a, const struct box *b)
{
    for (uint32_t d = 0; d < a->rank; d++)
        if (a->start[d] != b->start[d] || a->shape[d] != b->shape[d])
            return false;
    return true;
}

bool box_overlaps(const struct box *a, const struct box *b)
{
    for (uint32_t d = 0; d < a->rank; d++)
        if (max_u64(a->start[d], b->start[d]) >= min_u64(end_of(a, d), end_of(b, d)))
            return false;
    return true;
}

uint64_t box_common_bytes(const struct box *a, const struct box *b)
{
    if (!box_overlaps(a, b))
        return 0;
    uint64_t bits = a->bits;
    for (uint32_t d = 0; d < a->rank; d++)
        bits *= min_u64(end_of(a, d), end_of(b, d)) - max_u64(a->start[d], b->start[d]);
    return bits / 8;
}

/* The last axis along which `inner` is shorter than `outer`, or else 0. */
static uint32_t last_cut(const struct box *outer, const struct box *inner)
{
    for (uint32_t d = outer->rank; d-- > 0;)
        if (inner->shape[d] != outer->shape[d])
            return d;
    return 0;
}

uint64_t box_before(const struct box *outer, const struct box *inner, uint64_t offset)
{
    uint64_t index = offset * 8 / outer->bits;
    uint64_t before = 0;
    uint64_t step = inner->bits;
    for (uint32_t d = outer->rank; d-- > 0; index /= outer->shape[d]) {
        uint64_t at = outer->start[d] + index % outer->shape[d];
        if (at < inner->start[d])
            before = 0;
        else if (at >= end_of(inner, d))
            before = inner->shape[d] * step;
        else
            before += (at - inner->start[d]) * step;
        step *= inner->shape[d];
    }
    /* What is left of the index means that it was the end of `outer`. */
    return (index ? step : before) / 8;
}

uint64_t box_locate(const struct box *outer, const struct box *inner, uint64_t offset)
{
    uint64_t index = offset * 8 / inner->bits;
    uint64_t found = 0;
    uint64_t step = outer->bits;
    for (uint32_t d = inner->rank; d-- > 0; index /= inner->shape[d]) {
        found += (inner->start[d] - outer->start[d] + index % inner->shape[d]) * step;
        step *= outer->shape[d];
    }
    return found / 8;
}

uint64_t box_from_range(const struct box *whole, uint64_t offset, uint64_t length, uint64_t *shape)
{
    uint64_t index = offset * 8 / whole->bits, most = length * 8 / whole->bits, elements = 1;
    bool uncut = true;
    for (uint32_t d = whole->rank; d-- > 0; index /= whole->shape[d]) {
        shape[d] = uncut ? min_u64(whole->shape[d] - index % whole->shape[d], most / elements) : 1;
        elements *= shape[d];
        uncut = uncut && shape[d] == whole->shape[d];
    }
    return elements * whole->bits / 8;
}

void box_walk_start(struct box_walk *walk, const struct box *from, uint64_t offset, uint64_t length,
                    const struct box *to)
{
    for (uint32_t d = 0; d < from->rank; d++) {
        walk->start[d] = max_u64(from->start[d], to->start[d]);
        walk->shape[d] = min_u64(end_of(from, d), end_of(to, d)) - walk->start[d];
    }
    walk->from = *from;
    walk->to = *to;
    walk->common = (struct box){walk->start, walk->shape, from->rank, from->bits};
    uint32_t axis = (uint32_t)max_u64(last_cut(from, &walk->common), last_cut(to, &walk->common));
    walk->run = bits_from(&walk->common, axis) / 8;
    walk->next = box_before(from, &walk->common, offset);
    walk->end = box_before(from, &walk->common, offset + length);
}

bool box_walk_next(struct box_walk *walk, struct box_run *run)
{
    if (walk->next == walk->end)
        return false;
    run->from = box_locate(&walk->from, &walk->common, walk->next);
    run->to = box_locate(&walk->to, &walk->common, walk->next);
    run->length = min_u64(walk->run - walk->next % walk->run, walk->end - walk->next);
    walk->next += run->length;
    return true;
}
