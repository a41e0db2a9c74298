/*
 * Placements to and from text. After the dtype come runs: a block, and repeats of all that precedes
 * them in the run. "F32 0@0,0+2,8*4:1@2,0" is rows 0 to 7, two in each of the files 0 to 3.
 */
#include "format/run/placement.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/text.h"

/* One for each dimension of a mesh that cuts the tensor. */
enum { MOST_REPEATS = 4 };

/* Writing. */

struct repeat {
    size_t count;
    const struct placed_block *second; /* the step is from the run's first block to this */
};

struct run {
    const struct placed_block *first;
    uint32_t depth;
    struct repeat repeats[MOST_REPEATS];
};

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* Orders the steps from `a` to `a_next` and from `b` to `b_next`. One that goes back wraps. */
static int compare_steps(const struct placed_block *a, const struct placed_block *a_next,
                         const struct placed_block *b, const struct placed_block *b_next)
{
    int order = compare(a_next->file - a->file, b_next->file - b->file);
    for (uint32_t d = 0; !order && d < a->box.rank; d++)
        order =
            compare(a_next->box.start[d] - a->box.start[d], b_next->box.start[d] - b->box.start[d]);
    return order;
}

/* 0 if one run is the other, moved. */
static int compare_forms(const struct run *a, const struct run *b)
{
    int order = compare(a->depth, b->depth);
    for (uint32_t d = 0; !order && d < a->first->box.rank; d++)
        order = compare(b->first->box.shape[d], a->first->box.shape[d]);
    for (uint32_t i = 0; !order && i < a->depth; i++) {
        order = compare(a->repeats[i].count, b->repeats[i].count);
        if (!order)
            order = compare_steps(a->first, a->repeats[i].second, b->first, b->repeats[i].second);
    }
    return order;
}

static int by_form_and_file(const void *left, const void *right)
{
    const struct run *a = left, *b = right;
    int order = compare_forms(a, b);
    return order ? order : compare(a->first->file, b->first->file);
}

/* Makes one run of each series of like ones at equal steps, and gives how many there are then. */
static size_t fold(struct run *runs, size_t count)
{
    qsort(runs, count, sizeof *runs, by_form_and_file);
    size_t kept = 0;
    for (size_t i = 0, next; i < count; i = next) {
        struct run run = runs[i];
        for (next = i + 1; next < count; next++)
            if (compare_forms(&run, &runs[next]) ||
                compare_steps(run.first, runs[i + 1].first, runs[next - 1].first, runs[next].first))
                break;
        if (next > i + 1)
            run.repeats[run.depth++] = (struct repeat){next - i, runs[i + 1].first};
        runs[kept++] = run;
    }
    return kept;
}

/* Adds `values`, or their distances from `base` if that is given. */
static void add_list(struct text *text, const char *mark, const uint64_t *values,
                     const uint64_t *base, uint32_t count)
{
    text_add(text, mark);
    for (uint32_t d = 0; d < count; d++) {
        uint64_t from = base ? base[d] : 0;
        text_format(text, "%s%s%" PRIu64, d ? "," : "", values[d] < from ? "-" : "",
                    max_u64(values[d], from) - min_u64(values[d], from));
    }
}

static void add_run(struct text *text, const struct run *run)
{
    const struct box *box = &run->first->box;
    text_format(text, " %zu", run->first->file);
    add_list(text, "@", box->start, NULL, box->rank);
    add_list(text, "+", box->shape, NULL, box->rank);
    for (const struct repeat *at = run->repeats; at < run->repeats + run->depth; at++) {
        text_format(text, "*%zu:%zu", at->count, at->second->file - run->first->file);
        add_list(text, "@", at->second->box.start, box->start, box->rank);
    }
}

ckpt_status placement_to_text(ckpt_dtype dtype, const struct placed_block *blocks, size_t count,
                              char **text, ckpt_error *err)
{
    struct run *runs = mem_zeroed(count, sizeof *runs);
    if (!runs)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++)
        runs[i].first = &blocks[i];
    for (int pass = 0; pass < MOST_REPEATS; pass++)
        count = fold(runs, count);
    struct text made = {0};
    text_add(&made, ckpt_dtype_name(dtype));
    for (size_t i = 0; i < count; i++)
        add_run(&made, &runs[i]);
    mem_free(runs);
    return text_finish(&made, text, err);
}

/* Reading. */

struct steps {
    uint64_t count, file;
    uint64_t start[TENSOR_MAX_RANK];
};

struct walk {
    const char *at;
    const ckpt_tensor *whole;
    uint64_t files, visited;
    placement_visit_fn visit;
    void *context;

    /* The present run, moved to its present block. */
    uint64_t file;
    uint64_t start[TENSOR_MAX_RANK], shape[TENSOR_MAX_RANK];
    uint32_t depth;
    struct steps repeats[MOST_REPEATS];
};

static bool take(struct walk *walk, char mark)
{
    bool found = *walk->at == mark;
    walk->at += found;
    return found;
}

static bool take_number(struct walk *walk, uint64_t *number)
{
    const char *first = walk->at;
    for (*number = 0; *walk->at >= '0' && *walk->at <= '9'; walk->at++)
        if (!checked_multiply(*number, 10, number) ||
            !checked_add(*number, (uint64_t)(*walk->at - '0'), number))
            return false;
    return walk->at > first;
}

/* A negative number wraps, as adding it then does. Every block is checked before it is used. */
static bool take_list(struct walk *walk, char mark, uint64_t *values)
{
    bool sound = take(walk, mark);
    for (uint32_t d = 0; sound && d < walk->whole->rank; d++) {
        if (d && !take(walk, ','))
            return false;
        bool negative = take(walk, '-');
        sound = take_number(walk, &values[d]);
        values[d] = negative ? 0 - values[d] : values[d];
    }
    return sound;
}

static bool take_run(struct walk *walk)
{
    if (!take_number(walk, &walk->file) || !take_list(walk, '@', walk->start) ||
        !take_list(walk, '+', walk->shape))
        return false;
    for (walk->depth = 0; walk->depth < MOST_REPEATS && take(walk, '*'); walk->depth++) {
        struct steps *steps = &walk->repeats[walk->depth];
        if (!take_number(walk, &steps->count) || steps->count == 0 || !take(walk, ':') ||
            !take_number(walk, &steps->file) || !take_list(walk, '@', steps->start))
            return false;
    }
    return true;
}

static bool visit_block(struct walk *walk, uint32_t bits)
{
    const ckpt_tensor *whole = walk->whole;
    if (walk->file >= walk->files || walk->visited++ == walk->files)
        return false;
    for (uint32_t d = 0; d < whole->rank; d++)
        if (walk->shape[d] == 0 || walk->shape[d] > whole->shape[d] ||
            walk->start[d] > whole->shape[d] - walk->shape[d])
            return false;
    struct placed_block block = {(size_t)walk->file, {walk->start, walk->shape, whole->rank, bits}};
    return walk->visit(walk->context, &block);
}

static void move(struct walk *walk, const struct steps *steps, uint64_t times)
{
    walk->file += times * steps->file;
    for (uint32_t d = 0; d < walk->whole->rank; d++)
        walk->start[d] += times * steps->start[d];
}

/* Counts through the repeats like an odometer. */
static bool visit_run(struct walk *walk)
{
    uint64_t done[MOST_REPEATS] = {0};
    uint32_t bits = ckpt_dtype_bits(walk->whole->dtype);
    while (visit_block(walk, bits)) {
        uint32_t i = 0;
        for (; i < walk->depth && done[i] + 1 == walk->repeats[i].count; i++) {
            move(walk, &walk->repeats[i], 0 - done[i]);
            done[i] = 0;
        }
        if (i == walk->depth)
            return true;
        move(walk, &walk->repeats[i], 1);
        done[i]++;
    }
    return false;
}

ckpt_dtype placement_dtype(const char *text)
{
    return dtype_from_name(text, strcspn(text, " "));
}

bool placement_walk(const char *text, const ckpt_tensor *whole, size_t files,
                    placement_visit_fn visit, void *context)
{
    struct walk walk = {.at = text + strcspn(text, " "),
                        .whole = whole,
                        .files = files,
                        .visit = visit,
                        .context = context};
    while (take(&walk, ' '))
        if (!take_run(&walk) || !visit_run(&walk))
            return false;
    return !*walk.at && walk.visited > 0;
}
