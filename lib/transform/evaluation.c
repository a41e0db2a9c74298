/* Making tensors of expressions, and seeing to it that all the bytes behind them are verified. */
#include "transform/evaluation.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "io/pipeline.h"
#include "tensor/dict.h"
#include "tensor/transfer.h"
#include "transform/join.h"
#include "transform/reorder.h"

/* Bytes of a tensor that are each read once; or, `at_random`, any of them any number of times. */
struct use {
    uint64_t begin, end;
    bool at_random;
};

struct source_use {
    size_t source;
    struct use use;
};

/* The making of one tensor of the result. */
struct making {
    struct evaluation *evaluation;
    const char *name;
    struct reorder_file *file; /* once a view needs it */
};

static ckpt_status make(struct making *making, const struct expression *expression, struct use use,
                        ckpt_tensor *tensor, ckpt_error *err);

static ckpt_status make_source(struct evaluation *evaluation, const char *name, struct use use,
                               ckpt_tensor *tensor, ckpt_error *err)
{
    size_t source = dict_index(evaluation->sources, name);
    *tensor = *ckpt_dict_at(evaluation->sources, source);
    if (!use.at_random && use.begin == use.end)
        return CKPT_OK;
    TRY(MEM_RESERVE(evaluation->uses, evaluation->use_capacity, evaluation->use_count + 1, err));
    evaluation->uses[evaluation->use_count++] = (struct source_use){source, use};
    return CKPT_OK;
}

static ckpt_status make_file(struct making *making, ckpt_error *err)
{
    struct evaluation *evaluation = making->evaluation;
    TRY(mem_reserve((void *)&evaluation->files, &evaluation->file_capacity,
                    evaluation->file_count + 1, sizeof(struct reorder_file *), err));
    making->file =
        reorder_file_new(&evaluation->arena, evaluation->scratch, evaluation->file_count);
    if (!making->file)
        return error_no_memory(err);
    evaluation->files[evaluation->file_count++] = making->file;
    return CKPT_OK;
}

static ckpt_status make_view(struct making *making, const struct expression *expression,
                             struct use use, ckpt_tensor *tensor, ckpt_error *err)
{
    struct arena *arena = &making->evaluation->arena;
    const size_t size = expression->rank * sizeof(uint64_t);
    ckpt_tensor *source = arena_zeroed(arena, 1, sizeof *source);
    struct view *view = arena_zeroed(arena, 1, sizeof *view);
    uint64_t *shape = arena_copy(arena, expression->shape, size);
    uint64_t *strides = arena_copy(arena, expression->strides, size);
    if (!source || !view || !shape || !strides)
        return error_no_memory(err);
    *view = (struct view){source, expression->offset, expression->rank, shape, strides};
    view_simplify(view);

    const uint64_t first = view->offset * dtype_unit(expression->dtype);
    struct use inner = {.at_random = true};
    if (view_is_range(view) && !use.at_random)
        inner = (struct use){.begin = first + use.begin, .end = first + use.end};
    making->evaluation->gathers |= !view_is_range(view);
    TRY(make(making, expression->parts, inner, source, err));
    tensor->source = view_read;
    tensor->context = view;
    if (!view_is_scattered(view))
        return CKPT_OK;
    if (!making->file)
        TRY(make_file(making, err));
    return reorder_view(view, making->file, arena, tensor, err);
}

/* A box in two dimensions: those of `part` before `dim`, and the rest, which start at `column`. */
static ckpt_status flatten(const struct expression *part, uint64_t dim, uint64_t column,
                           struct arena *arena, struct box *box, ckpt_error *err)
{
    uint64_t shape[] = {1, 1}, start[] = {0, column};
    for (uint32_t d = 0; d < part->rank; d++)
        shape[d >= dim] *= part->shape[d];
    *box = (struct box){.start = arena_copy(arena, start, sizeof start),
                        .shape = arena_copy(arena, shape, sizeof shape),
                        .rank = 2,
                        .bits = ckpt_dtype_bits(part->dtype)};
    return box->start && box->shape ? CKPT_OK : error_no_memory(err);
}

static ckpt_status make_join(struct making *making, const struct expression *expression,
                             struct use use, ckpt_tensor *tensor, ckpt_error *err)
{
    struct arena *arena = &making->evaluation->arena;
    struct join *join = arena_zeroed(arena, 1, sizeof *join);
    if (!join ||
        !(join->blocks = arena_zeroed(arena, expression->part_count, sizeof *join->blocks)))
        return error_no_memory(err);
    TRY(flatten(expression, expression->dim, 0, arena, &join->whole, err));
    uint64_t column = 0;
    for (size_t i = 0; i < expression->part_count; i++) {
        const struct expression *part = &expression->parts[i];
        if (!part->bytes)
            continue;
        struct join_block *block = &join->blocks[join->count++];
        TRY(flatten(part, expression->dim, column, arena, &block->box, err));
        column += block->box.shape[1];
        struct use inner = {box_before(&join->whole, &block->box, use.begin),
                            box_before(&join->whole, &block->box, use.end), use.at_random};
        TRY(make(making, part, inner, &block->tensor, err));
    }
    tensor->source = join_read;
    tensor->context = join;
    return CKPT_OK;
}

static ckpt_status make(struct making *making, const struct expression *expression, struct use use,
                        ckpt_tensor *tensor, ckpt_error *err)
{
    if (expression->kind == EXPRESSION_SOURCE)
        return make_source(making->evaluation, expression->source, use, tensor, err);
    *tensor = expression_tensor(expression);
    tensor->name = making->name;
    tensor->flags = CKPT_TENSOR_CONCURRENT;
    if (!expression->bytes)
        return CKPT_OK;
    return expression->kind == EXPRESSION_VIEW ? make_view(making, expression, use, tensor, err)
                                               : make_join(making, expression, use, tensor, err);
}

ckpt_status evaluation_add(struct evaluation *evaluation, const struct expression *expression,
                           const char *name, ckpt_dict *dict, ckpt_error *err)
{
    struct making making = {.evaluation = evaluation, .name = name};
    ckpt_tensor tensor;
    TRY(make(&making, expression, (struct use){.end = expression->bytes}, &tensor, err));
    tensor.name = name;
    if (making.file)
        reorder_file_close_after(making.file, &tensor);
    return dict_append(dict, &tensor, err);
}

/* A range of a source to read through. */
struct source_chunk {
    const ckpt_tensor *source;
    uint64_t offset;
    size_t length;
};

struct source_chunks {
    struct source_chunk *at;
    size_t count, capacity;
};

static int by_source_and_begin(const void *left, const void *right)
{
    const struct source_use *a = left, *b = right;
    if (a->source != b->source)
        return a->source < b->source ? -1 : 1;
    return (a->use.begin > b->use.begin) - (a->use.begin < b->use.begin);
}

static ckpt_status add_chunks(struct source_chunks *chunks, const ckpt_tensor *source,
                              ckpt_error *err)
{
    const size_t most = dtype_round_down(source->dtype, PIPELINE_CHUNK);
    for (uint64_t offset = 0; offset < source->bytes; offset += most) {
        TRY(MEM_RESERVE(chunks->at, chunks->capacity, chunks->count + 1, err));
        chunks->at[chunks->count++] =
            (struct source_chunk){source, offset, min_u64(most, source->bytes - offset)};
    }
    return CKPT_OK;
}

/* Lists the sources whose uses do not tile them. */
static ckpt_status list_chunks(struct evaluation *evaluation, struct source_chunks *chunks,
                               struct io *io, ckpt_error *err)
{
    struct source_use *uses = evaluation->uses;
    if (!uses)
        return CKPT_OK;
    qsort(uses, evaluation->use_count, sizeof *uses, by_source_and_begin);
    for (size_t i = 0; i < evaluation->use_count;) {
        const size_t index = uses[i].source;
        const ckpt_tensor *source = ckpt_dict_at(evaluation->sources, index);
        uint64_t reached = 0;
        bool tiled = true;
        for (; i < evaluation->use_count && uses[i].source == index; i++) {
            tiled = tiled && !uses[i].use.at_random && uses[i].use.begin == reached;
            reached = uses[i].use.end;
        }
        if (tiled && reached == source->bytes)
            continue;
        TRY(add_chunks(chunks, source, err));
        io_expect(io, source->bytes);
    }
    return CKPT_OK;
}

static ckpt_status read_chunk(void *chunks, size_t index, void *buffer, ckpt_error *err)
{
    const struct source_chunk *chunk = (struct source_chunk *)chunks + index;
    return tensor_get(chunk->source, chunk->offset, buffer, chunk->length, err);
}

static uint64_t chunk_bytes(void *chunks, size_t index)
{
    return ((struct source_chunk *)chunks)[index].length;
}

ckpt_status evaluation_verify(struct evaluation *evaluation, struct io *io, ckpt_error *err)
{
    struct source_chunks chunks = {0};
    ckpt_status status = list_chunks(evaluation, &chunks, io, err);
    struct pipeline pipeline = {
        .chunks = chunks.count, .context = chunks.at, .fill = read_chunk, .bytes = chunk_bytes};
    if (status == CKPT_OK && chunks.count)
        status = pipeline_run(&pipeline, io, err);
    mem_free(chunks.at);
    return status;
}

void evaluation_clear(struct evaluation *evaluation)
{
    for (size_t i = 0; i < evaluation->file_count; i++)
        reorder_file_close(evaluation->files[i]);
    mem_free((void *)evaluation->files);
    mem_free(evaluation->uses);
    arena_clear(&evaluation->arena);
}
