/* Placements: short for the layouts of real jobs, exact for any, and strict about bad text. */
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "format/run/placement.h"
#include "support.h"

enum { FILES = 1024 };

/* The block of each file of one matrix. A file without rows or columns has none. */
static struct {
    uint64_t start[2], shape[2];
    int visits;
} places[FILES];

static bool has_block(size_t file)
{
    return places[file].shape[0] && places[file].shape[1];
}

static bool compare_with_place(void *context, const struct placed_block *block)
{
    (void)context;
    assert_memory_equal(block->box.start, places[block->file].start, sizeof places->start);
    assert_memory_equal(block->box.shape, places[block->file].shape, sizeof places->shape);
    places[block->file].visits++;
    return true;
}

/* Asserts that the text of the places gives them back, and has at most `most` bytes. */
static void assert_round_trip(uint64_t rows, uint64_t columns, size_t most)
{
    static struct placed_block blocks[FILES];
    size_t count = 0;
    for (size_t i = 0; i < FILES; i++)
        if (has_block(i))
            blocks[count++] = (struct placed_block){i, {places[i].start, places[i].shape, 2, 16}};
    char *text;
    assert_ok(placement_to_text(CKPT_BF16, blocks, count, &text, &err));
    assert_in_range(strlen(text), 1, most);
    assert_int_equal(placement_dtype(text), CKPT_BF16);
    ckpt_tensor whole = {.dtype = CKPT_BF16, .rank = 2, .shape = (uint64_t[]){rows, columns}};
    assert_true(placement_walk(text, &whole, FILES, compare_with_place, NULL));
    for (size_t i = 0; i < FILES; i++)
        assert_int_equal(places[i].visits, has_block(i));
    mem_free(text);
    memset(places, 0, sizeof places);
}

static void give_all(size_t file, uint64_t rows, uint64_t columns)
{
    places[file].shape[0] = rows;
    places[file].shape[1] = columns;
}

/* Narrows a file's block as torch.chunk would: the last pieces are short, or empty. */
static void cut(size_t file, int axis, uint64_t piece, uint64_t pieces)
{
    uint64_t length = places[file].shape[axis], size = (length + pieces - 1) / pieces;
    uint64_t first = min_u64(piece * size, length);
    places[file].start[axis] += first;
    places[file].shape[axis] = min_u64(size, length - first);
}

static void rows_with_short_and_empty_last_shards_take_two_runs(void **state)
{
    (void)state;
    for (size_t i = 0; i < FILES; i++) {
        give_all(i, 50257, 768);
        cut(i, 0, i, FILES);
    }
    assert_round_trip(50257, 768, strlen("BF16 0@0,0+50,768*1005:1@50,0 1005@50250,0+7,768"));
}

static void meshes_take_a_few_runs_however_they_cut(void **state)
{
    (void)state;
    /* The second dimension of the mesh cuts the columns, or the rows before the first does. */
    for (int axis = 0; axis < 2; axis++) {
        for (size_t width = 2; width <= 8; width++) {
            for (size_t i = 0; i < FILES / width * width; i++) {
                give_all(i, 128256, 4099);
                cut(i, axis, i % width, width);
                cut(i, 0, i / width, FILES / width);
            }
            assert_round_trip(128256, 4099, 200);
        }
    }
}

static void replicas_between_the_blocks_and_a_reversed_order_cost_nothing(void **state)
{
    (void)state;
    for (size_t i = 0; i < FILES; i += 8) {
        give_all(i, 4096, 8);
        cut(i, 0, 127 - i / 8, 128);
    }
    assert_round_trip(4096, 8, strlen("BF16 0@4064,0+32,8*128:8@-32,0"));
}

static void a_flat_range_takes_its_two_ends_and_its_middle(void **state)
{
    (void)state;
    const uint64_t first = 123456, length = 700000, each = 1000;
    for (size_t i = first / each; i * each < first + length; i++) {
        places[i].start[1] = max_u64(i * each, first) - first;
        give_all(i, 1, min_u64((i + 1) * each - first, length) - places[i].start[1]);
    }
    assert_round_trip(1, length, 80);
}

static void any_blocks_come_back(void **state)
{
    (void)state;
    for (uint64_t round = 1, seed = 5; round <= 200; round++) {
        /* With so few different ones, many steps are equal by chance. */
        for (size_t i = 0; i < 3 * round; i++) {
            for (int d = 0; d < 2; d++) {
                places[i].start[d] = (next_random(&seed) >> 8) % (1 + round % 3);
                places[i].shape[d] = i ? (next_random(&seed) >> 8) % 3 : 1;
            }
        }
        assert_round_trip(4, 4, SIZE_MAX);
    }
}

static bool accept_any(void *context, const struct placed_block *block)
{
    (void)context, (void)block;
    return true;
}

static void bad_text_is_refused(void **state)
{
    (void)state;
    static const char *const texts[] = {"",
                                        "F32",
                                        "F32 ",
                                        "F32 0@0+8 ",
                                        "F32 0@0",
                                        "F32 0@0,0+8,1",
                                        "F32 4@0+8",
                                        "F32 0@1+8",
                                        "F32 0@0+0",
                                        "F32 0@-1+2",
                                        "F32 0@0+-1",
                                        "F32 18446744073709551616@0+8",
                                        "F32 0@0+2*0:1@2",
                                        "F32 0@0+2*4:2@2",
                                        "F32 0@0+2*4:1@3",
                                        "F32 0@0+2*4:1",
                                        "F32 0@0+2*18446744073709551615:0@0",
                                        "F32 0@0+2*1:1@2*1:1@2*1:1@2*1:1@2*1:1@2"};
    ckpt_tensor whole = {.dtype = CKPT_F32, .rank = 1, .shape = (uint64_t[]){8}};
    assert_true(placement_walk("F32 0@0+2*4:1@2", &whole, 4, accept_any, NULL));
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (placement_walk(texts[i], &whole, 4, accept_any, NULL))
            fail_msg("accepted \"%s\"", texts[i]);
    assert_int_equal(placement_dtype("F33 0@0+8"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_with_short_and_empty_last_shards_take_two_runs),
        cmocka_unit_test(meshes_take_a_few_runs_however_they_cut),
        cmocka_unit_test(replicas_between_the_blocks_and_a_reversed_order_cost_nothing),
        cmocka_unit_test(a_flat_range_takes_its_two_ends_and_its_middle),
        cmocka_unit_test(any_blocks_come_back),
        cmocka_unit_test(bad_text_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
