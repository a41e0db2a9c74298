/* Seeded tensors, random ways to divide them among ranks, and a slow but plain way to cut them. */
#pragma once

#include "reading.h"
#include "tensor/dtype.h"

enum { MOST_AXES = 4, MOST_BLOCKS = 12 };

/* A box, counted in cells: elements, or along the last axis the fewest that fill whole bytes. */
struct area {
    uint64_t start[MOST_AXES];
    uint64_t shape[MOST_AXES];
};

struct sample {
    char name[8];
    ckpt_dtype dtype;
    uint32_t rank;
    struct area all;
    unsigned char *values;
};

static inline uint64_t below(uint64_t *seed, uint64_t limit)
{
    return (next_random(seed) >> 8) % limit;
}

static inline uint64_t cells_of(const struct sample *sample, const struct area *area)
{
    uint64_t cells = 1;
    for (uint32_t d = 0; d < sample->rank; d++)
        cells *= area->shape[d];
    return cells;
}

static inline void give_values(struct sample *sample, uint64_t seed)
{
    size_t bytes = cells_of(sample, &sample->all) * dtype_unit(sample->dtype);
    sample->values = malloc(bytes + 1);
    assert_non_null(sample->values);
    fill_random(sample->values, bytes, seed);
}

/* The row-major bytes of `area`, to be freed. */
static inline unsigned char *cut_out(const struct sample *sample, const struct area *area)
{
    size_t unit = dtype_unit(sample->dtype);
    unsigned char *bytes = malloc(cells_of(sample, area) * unit + 1);
    assert_non_null(bytes);
    for (uint64_t cell = 0; cell < cells_of(sample, area); cell++) {
        uint64_t from = 0, step = 1, rest = cell;
        for (uint32_t d = sample->rank; d-- > 0; rest /= area->shape[d]) {
            from += (area->start[d] + rest % area->shape[d]) * step;
            step *= sample->all.shape[d];
        }
        memcpy(bytes + cell * unit, sample->values + from * unit, unit);
    }
    return bytes;
}

static inline struct area in_elements(const struct sample *sample, struct area area)
{
    uint64_t per_cell = dtype_unit(sample->dtype) * 8 / ckpt_dtype_bits(sample->dtype);
    if (sample->rank) {
        area.start[sample->rank - 1] *= per_cell;
        area.shape[sample->rank - 1] *= per_cell;
    }
    return area;
}

/* Adds the block at `area`, or the whole if that is NULL. `tensor` says where its bytes are. */
static inline void add_area(ckpt_dict *dict, const struct sample *sample, const struct area *area,
                            ckpt_tensor tensor)
{
    struct area all = in_elements(sample, sample->all);
    struct area own = area ? in_elements(sample, *area) : all;
    tensor.size = sizeof tensor;
    tensor.name = sample->name;
    tensor.dtype = sample->dtype;
    tensor.rank = sample->rank;
    tensor.shape = own.shape;
    tensor.whole_shape = area ? all.shape : NULL;
    tensor.start = area ? own.start : NULL;
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
}

static inline void add_values(ckpt_dict *dict, const struct sample *sample, const struct area *area,
                              uint32_t flags)
{
    add_area(dict, sample, area, (ckpt_tensor){.flags = CKPT_TENSOR_OWNED | flags});
    const ckpt_tensor *added = ckpt_dict_find(dict, sample->name);
    unsigned char *bytes = cut_out(sample, area ? area : &sample->all);
    if (added->bytes)
        memcpy(added->data, bytes, added->bytes);
    free(bytes);
}

/* Moves all but the first `kept` indices of `area` along `axis` into `rest`. */
static inline void split_area(struct area *area, uint32_t axis, uint64_t kept, struct area *rest)
{
    *rest = *area;
    rest->start[axis] += kept;
    rest->shape[axis] -= kept;
    area->shape[axis] = kept;
}

/* Five blocks of the first two axes, four around one, that no straight cut separates. */
static inline size_t make_pinwheel(struct area *areas)
{
    uint64_t h = areas->shape[0], w = areas->shape[1];
    uint64_t top = h / 3, low = h - h / 3, left = w / 3, right = w - w / 3;
    const uint64_t corners[5][4] = {{0, 0, top, right},
                                    {0, right, low, w},
                                    {low, left, h, w},
                                    {top, 0, h, left},
                                    {top, left, low, right}};
    for (size_t i = 0; i < 5; i++) {
        areas[i] = areas[0];
        for (size_t d = 0; d < 2; d++) {
            areas[i].start[d] = corners[i][d];
            areas[i].shape[d] = corners[i][d + 2] - corners[i][d];
        }
    }
    return 5;
}

/* Cuts every block so far at one index of `axis`. */
static inline size_t cut_across(struct area *areas, size_t made, uint32_t axis, uint64_t *seed)
{
    uint64_t kept = below(seed, areas->shape[axis] + 1);
    for (size_t i = 0; i < made; i++)
        split_area(&areas[i], axis, kept, &areas[made + i]);
    return 2 * made;
}

/* Tiles a sample with `count` blocks in random order. Some may be empty. A scalar is in each. */
static inline void make_tiling(const struct sample *sample, struct area *areas, size_t count,
                               uint64_t *seed)
{
    enum { ROWS, COLUMNS, GRID, PINWHEEL, ANYHOW, STYLES };
    uint64_t style = below(seed, STYLES);
    size_t made = 1;
    areas[0] = sample->all;
    if (style == PINWHEEL && sample->rank >= 2 && count >= 5)
        made = make_pinwheel(areas);
    for (uint32_t d = 0; style == GRID && d < sample->rank && 2 * made <= count; d++)
        made = cut_across(areas, made, d, seed);
    for (; made < count; made++) {
        struct area *area = &areas[below(seed, made)];
        uint32_t axis = style == ROWS || !sample->rank ? 0
                        : style == COLUMNS             ? sample->rank - 1
                                                       : (uint32_t)below(seed, sample->rank);
        split_area(area, axis, below(seed, area->shape[axis] + 1), &areas[made]);
    }
    for (size_t i = count; i > 1; i--) {
        size_t other = below(seed, i);
        struct area last = areas[i - 1];
        areas[i - 1] = areas[other];
        areas[other] = last;
    }
}
