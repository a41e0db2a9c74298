/* What one process can do with a checkpoint that ranks saved in blocks. */
#include <errno.h>

#include "group_support.h"
#include "tilings.h"

enum { ROWS = 37, COLUMNS = 29, RANKS = 6 };

static float values[ROWS][COLUMNS];
static const struct sample weight = {
    "w", CKPT_F32, 2, {.shape = {ROWS, COLUMNS}}, (unsigned char *)values};
static int64_t saved_step;

static void set_values(float base)
{
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
            values[row][column] = base + (float)(row * COLUMNS + column);
}

static ckpt_status save_share(struct rank *rank)
{
    return ckpt_run_save(rank->run, saved_step, rank->context, 0, &rank->err);
}

/* Saves values that begin at `step`, under a tiling that depends on it. */
static void save_in_blocks(int64_t step, uint32_t count, uint32_t flags)
{
    uint64_t seed = (uint64_t)step;
    struct area areas[RANKS];
    make_tiling(&weight, areas, count, &seed);
    set_values((float)step);
    saved_step = step;
    struct ranks *ranks = ranks_new(count);
    ranks_open(ranks, "run", &(ckpt_run_options){.io = OPTIONS(.flags = flags)});
    for (uint32_t i = 0; i < count; i++) {
        ckpt_dict *dict = ckpt_dict_new();
        add_values(dict, &weight, &areas[i], 0);
        assert_ok(ckpt_dict_set_metadata(dict, "author", "ranks", &err));
        ranks->at[i].context = ckpt_state_new();
        assert_ok(ckpt_state_add(ranks->at[i].context, "model", dict, 0, &err));
        ckpt_dict_free(dict);
    }
    assert_ok(ranks_run(ranks, save_share));
    for (uint32_t i = 0; i < count; i++)
        ckpt_state_free(ranks->at[i].context);
    ranks_free(ranks);
}

static ckpt_status export_step(int64_t step, const char *destination)
{
    ckpt_run *run = open_run("run", NULL);
    ckpt_status status = ckpt_run_export(run, step, destination, NULL, &err);
    ckpt_run_free(run);
    return status;
}

static ckpt_reader *open_source(const char *path)
{
    ckpt_reader *reader;
    assert_ok(ckpt_reader_open_item(path, NULL, NULL, &reader, &err));
    return reader;
}

/* The file is, byte for byte, what one process saves of the values that begin at `base`. */
static void assert_consolidated(const char *path, float base)
{
    set_values(base);
    ckpt_dict *dict = ckpt_dict_new();
    add_values(dict, &weight, NULL, 0);
    assert_ok(ckpt_dict_set_metadata(dict, "author", "ranks", &err));
    assert_ok(ckpt_dict_save(dict, "plain.safetensors", NULL, &err));
    ckpt_dict_free(dict);
    size_t length;
    char *wanted = get_file("plain.safetensors", &length), *got = get_file(path, NULL);
    assert_int_equal(size_of(path), length);
    assert_memory_equal(got, wanted, length);
    free(wanted);
    free(got);
}

static int clones;

static int count_clone(int to, int from)
{
    (void)to, (void)from;
    clones++;
    errno = EOPNOTSUPP;
    return -1;
}

static void an_export_is_what_one_process_would_have_saved(void **state)
{
    (void)state;
    save_in_blocks(1, RANKS, 0);
    save_in_blocks(2, RANKS, CKPT_COMPRESS);
    save_in_blocks(3, 1, 0);
    os_calls.reflink = count_clone;
    for (int64_t step = 1; step <= 3; step++) {
        assert_ok(export_step(step, "release"));
        assert_consolidated("release/model.safetensors", (float)step);
    }
    assert_int_equal(clones, 0);
}

static void keep_difference(void *kept, const ckpt_difference *difference)
{
    *(ckpt_difference *)kept = *difference;
}

static void checkpoints_of_different_tilings_are_compared_averaged_and_converted(void **state)
{
    (void)state;
    save_in_blocks(2, RANKS, 0);
    save_in_blocks(4, 3, CKPT_COMPRESS);
    ckpt_reader *early = open_source("run/checkpoint-2"), *late = open_source("run/checkpoint-4");
    ckpt_difference difference = {0};
    assert_ok(ckpt_diff(early, late, keep_difference, &difference, &err));
    assert_int_equal(difference.differing, ROWS * COLUMNS);
    assert_true(difference.largest == 2);

    const ckpt_reader *both[] = {early, late};
    assert_ok(ckpt_average(both, NULL, 2, "mean.safetensors", NULL, &err));
    assert_consolidated("mean.safetensors", 3);
    assert_ok(ckpt_reader_convert(late, "converted/", NULL, NULL, NULL, &err));
    assert_consolidated("converted/model.safetensors", 4);
    ckpt_reader_free(early);
    ckpt_reader_free(late);
}

static void a_restore_remaps_and_casts_across_blocks(void **state)
{
    (void)state;
    save_in_blocks(1, RANKS, 0);
    const int64_t rows[] = {ROWS - 1, 0, 17, 18};
    ckpt_remap remap = {.size = sizeof remap, .pattern = "w", .count = 4, .rows = rows};
    ckpt_restore_rules rules = {.size = sizeof rules, .remap = &remap};
    double got[4][COLUMNS];
    ckpt_dict *targets = ckpt_dict_new();
    assert_ok(ckpt_dict_add(targets, "w", CKPT_F64, 2, DIMS(4, COLUMNS), got, &err));
    ckpt_reader *reader = open_source("run/checkpoint-1");
    assert_ok(ckpt_reader_restore(reader, targets, &rules, NULL, &err));
    for (size_t row = 0; row < 4; row++)
        for (size_t column = 0; column < COLUMNS; column++)
            assert_true(got[row][column] == values[rows[row]][column]);
    ckpt_reader_free(reader);
    ckpt_dict_free(targets);
}

static void damage_in_any_ranks_file_fails_verify_and_export(void **state)
{
    (void)state;
    save_in_blocks(1, RANKS, 0);
    assert_ok(ckpt_verify("run", NULL, NULL, NULL, &err));
    for (int rank = 0; rank < RANKS; rank++) {
        char path[] = "run/checkpoint-1/model.rank-0000R.safetensors";
        *strchr(path, 'R') = (char)('0' + rank);
        flip_bit(path, -1);
        assert_fails(ckpt_verify("run", NULL, NULL, NULL, &err), CKPT_DAMAGED, path);
        assert_fails(export_step(1, "release"), CKPT_DAMAGED, path);
        assert_false(exists("release"));
        flip_bit(path, -1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_export_is_what_one_process_would_have_saved),
        TEST(checkpoints_of_different_tilings_are_compared_averaged_and_converted),
        TEST(a_restore_remaps_and_casts_across_blocks),
        TEST(damage_in_any_ranks_file_fails_verify_and_export),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
