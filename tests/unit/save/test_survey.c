/* The commit's check of the ranks' files: it agrees with a reader, and its map stays small. */
#include <stdio.h>
#include <unistd.h>

#include "read/reader.h"
#include "save/survey.h"
#include "tilings.h"
#include "write/writer.h"

static struct manifest manifest;
static struct manifest_entry *entry;

static ckpt_options unsynced(void)
{
    ckpt_options resolved;
    assert_ok(io_resolve(&resolved, OPTIONS(.flags = CKPT_NO_SYNC), &err));
    return resolved;
}

static void start_item(void)
{
    assert_ok(manifest_add_entry(&manifest, "m", CKPT_ITEM_WEIGHTS, true, &entry, &err));
}

/* Writes the next file as that of `rank`, which decides if it has whole tensors. Frees `dict`. */
static void write_file(ckpt_dict *dict, uint32_t rank)
{
    char stem[16];
    snprintf(stem, sizeof stem, "m%zu", entry->files.count);
    ckpt_options options = unsynced();
    struct io io = io_start(&options);
    assert_ok(writer_write_rank(dict, rank, ".", stem, &io, &entry->files, &err));
    ckpt_dict_free(dict);
}

static void remove_item(void)
{
    for (size_t i = 0; i < entry->files.count; i++)
        assert_int_equal(unlink(entry->files.at[i].name), 0);
    manifest_clear(&manifest);
}

enum flaw { NONE, MOVED, MISSING, OTHER_DTYPE, OTHER_SHAPE, WHOLE, FLAWS };

static void add_flawed(ckpt_dict *dict, struct sample sample, struct area area, enum flaw flaw)
{
    if (flaw == MOVED)
        area.start[0] = 0;
    if (flaw == OTHER_DTYPE)
        sample.dtype = CKPT_I32;
    if (flaw == OTHER_SHAPE)
        sample.all.shape[0]++;
    if (flaw != MISSING)
        add_area(dict, &sample, flaw == WHOLE ? NULL : &area,
                 (ckpt_tensor){.flags = CKPT_TENSOR_OWNED});
}

static void it_refuses_what_a_reader_would_and_in_the_same_words(void **state)
{
    (void)state;
    static const char *const causes[] = {"overlap", "leave a gap", "is in both", ", but "};
    bool seen[4] = {0};
    for (uint64_t round = 0, seed = 3; round < 240; round++) {
        size_t count = 1 + below(&seed, MOST_BLOCKS), victim = below(&seed, count);
        struct sample sample = {.dtype = CKPT_F32, .rank = 2, .all.shape = {9, 7}};
        struct area areas[MOST_BLOCKS];
        make_tiling(&sample, areas, count, &seed);
        start_item();
        for (size_t i = 0; i < count; i++) {
            /* The three share a chain until the flaw. */
            ckpt_dict *dict = ckpt_dict_new();
            for (sample.name[0] = 'a'; sample.name[0] <= 'c'; sample.name[0]++)
                add_flawed(dict, sample, areas[i],
                           i == victim && sample.name[0] == 'b' ? (enum flaw)(round % FLAWS)
                                                                : NONE);
            write_file(dict, 0);
        }
        ckpt_options options = unsynced();
        ckpt_error theirs = ERROR_INIT;
        ckpt_reader *reader;
        struct survey survey = {0};
        ckpt_status expected = reader_open_recorded(".", &entry->files, &options, &reader, &theirs);
        assert_int_equal(survey_files(&survey, ".", &entry->files, &err), expected);
        if (expected != CKPT_OK)
            assert_string_equal(err.message, theirs.message);
        for (size_t i = 0; i < 4; i++)
            seen[i] |= strstr(theirs.message, causes[i]) != NULL;
        survey_clear(&survey);
        ckpt_reader_free(reader);
        remove_item();
    }
    assert_true(seen[0] && seen[1] && seen[2] && seen[3]);
}

enum { RANKS = 120, TENSORS = 200 };

/* Each rank has one element of each tensor: the same one, or else one by chance. */
static void survey_elements(bool shuffled)
{
    static uint8_t owned[TENSORS][RANKS];
    uint64_t seed = 1;
    for (size_t t = 0; t < TENSORS; t++) {
        for (size_t i = 0; i < RANKS; i++) {
            size_t other = shuffled ? below(&seed, i + 1) : i;
            owned[t][i] = owned[t][other];
            owned[t][other] = (uint8_t)i;
        }
    }
    start_item();
    struct sample sample = {.dtype = CKPT_U8, .rank = 2, .all.shape = {RANKS, 1}};
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        ckpt_dict *dict = ckpt_dict_new();
        for (int t = 0; t < TENSORS; t++) {
            snprintf(sample.name, sizeof sample.name, "%d", t);
            add_flawed(dict, sample, (struct area){{owned[t][rank]}, {1, 1}}, NONE);
        }
        write_file(dict, rank);
    }
    struct survey survey = {0};
    assert_ok(survey_files(&survey, ".", &entry->files, &err));
    for (size_t t = 0; t < TENSORS; t++)
        assert_ok(manifest_set_shape(entry, ckpt_dict_at(survey.contents, t), &err));
    assert_ok(survey_record(&survey, entry, &err));
    survey_clear(&survey);
}

static void tensors_that_are_cut_alike_share_a_placement(void **state)
{
    (void)state;
    survey_elements(false);
    assert_int_equal(json_array_size(entry->blocks), TENSORS);
    assert_string_equal(json_string_value(json_array_get(entry->blocks, 0)),
                        "U8 0@0,0+1,1*120:1@1,0");
    for (size_t t = 1; t < TENSORS; t++)
        assert_true(json_is_integer(json_array_get(entry->blocks, t)));
    remove_item();
}

static void a_map_that_would_grow_as_ranks_times_tensors_is_left_out(void **state)
{
    (void)state;
    survey_elements(true);
    assert_null(entry->blocks);
    remove_item();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(it_refuses_what_a_reader_would_and_in_the_same_words),
        TEST(tensors_that_are_cut_alike_share_a_placement),
        TEST(a_map_that_would_grow_as_ranks_times_tensors_is_left_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
