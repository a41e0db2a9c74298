/* A map of blocks gives only blocks inside their tensors, and those survive being written again. */
#include <string.h>

#include "base/alloc.h"
#include "format/json/json.h"
#include "format/run/block_map.h"
#include "fuzz.h"

enum { FILES = 24 };

/* What a walk has put in each file. */
struct found {
    const ckpt_tensor *whole;
    size_t visits;
    bool twice;
    bool has[FILES];
    uint64_t start[FILES][TENSOR_MAX_RANK], shape[FILES][TENSOR_MAX_RANK];
};

static void seed_grid(uint64_t rows, uint64_t columns)
{
    uint64_t starts[FILES][2];
    const uint64_t shape[] = {3, 2};
    struct placed_block blocks[FILES];
    for (size_t i = 0; i < rows * columns; i++) {
        starts[i][0] = (rows - 1 - i / columns) * shape[0];
        starts[i][1] = i % columns * shape[1];
        blocks[i] = (struct placed_block){i, {starts[i], shape, 2, 32}};
    }
    char *text;
    CHECK_OK(placement_to_text(CKPT_F32, blocks, rows * columns, &text, &err));
    char *map = mem_format("{\"shapes\":{\"a\":[18,8],\"b\":[18,8],\"c\":[]},"
                           "\"blocks\":[\"%s\",0,\"I64 3@+\"]}",
                           text);
    seed(map);
    mem_free(map);
    mem_free(text);
}

void fuzz_start(void)
{
    seed_grid(1, 1);
    seed_grid(6, 1);
    seed_grid(6, 4);
}

static bool keep(void *context, const struct placed_block *block)
{
    struct found *found = context;
    CHECK(block->file < FILES && ++found->visits <= FILES);
    found->twice |= found->has[block->file];
    found->has[block->file] = true;
    for (uint32_t d = 0; d < found->whole->rank; d++) {
        uint64_t start = block->box.start[d], length = block->box.shape[d];
        CHECK(start < found->whole->shape[d] && length && length <= found->whole->shape[d] - start);
        found->start[block->file][d] = start;
        found->shape[block->file][d] = length;
    }
    return true;
}

static void check_placement(const char *text, const ckpt_tensor *whole)
{
    static struct found first, second;
    first = second = (struct found){.whole = whole};
    if (!placement_walk(text, whole, FILES, keep, &first) || first.twice)
        return;
    struct placed_block blocks[FILES];
    size_t count = 0;
    for (size_t i = 0; i < FILES; i++)
        if (first.has[i])
            blocks[count++] =
                (struct placed_block){i, {first.start[i], first.shape[i], whole->rank, 8}};
    char *again;
    CHECK_OK(placement_to_text(whole->dtype, blocks, count, &again, &err));
    CHECK(placement_dtype(again) == whole->dtype);
    CHECK(placement_walk(again, whole, FILES, keep, &second) && second.visits == count);
    CHECK(memcmp(first.start, second.start, sizeof first.start) == 0);
    CHECK(memcmp(first.shape, second.shape, sizeof first.shape) == 0);
    mem_free(again);
}

void fuzz_one(const char *bytes, size_t size)
{
    json_t *item = NULL;
    if (!accepted(json_parse_object(bytes, size, "fuzz", CKPT_DAMAGED, &item, &err)))
        return;
    struct manifest_entry entry = {.shapes = json_object_get(item, "shapes"),
                                   .blocks = json_object_get(item, "blocks")};
    struct block_map map = {0};
    if (accepted(block_map_parse(&entry, &map, &err)))
        for (size_t i = 0; i < ckpt_dict_count(map.tensors); i++)
            check_placement(map.placements[i], ckpt_dict_at(map.tensors, i));
    block_map_clear(&map);
    json_decref(item);
}
