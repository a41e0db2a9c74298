/* A rank that resumes by the map of the blocks: its values, its files, and maps that are wrong. */
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "checkpoint/checkpoint.h"
#include "group_support.h"
#include "os/calls.h"
#include "resume/needed_files.h"
#include "tilings.h"

enum { SAMPLES = 4 };

static struct sample samples[SAMPLES];
static struct area stored[SAMPLES][MOST_BLOCKS], wanted[SAMPLES];
static uint32_t savers;
static struct os_calls real;
static unsigned opened; /* a bit for each rank's file */

static int watching_open(const char *path, int flags, mode_t mode)
{
    const char *rank_file = strstr(path, "model.rank-");
    if (rank_file)
        __atomic_fetch_or(&opened, 1U << strtoul(strchr(rank_file, '-') + 1, NULL, 10),
                          __ATOMIC_RELAXED);
    return real.open(path, flags, mode);
}

static ckpt_status save_job(struct rank *rank)
{
    return ckpt_run_save(rank->run, 1, rank->context, 0, &rank->err);
}

/* Of a scalar, which is in each area, the last rank saves the one copy. */
static bool is_replica(size_t sample, uint32_t rank)
{
    return samples[sample].rank == 0 && rank + 1 < savers;
}

static void save(const char *path, uint32_t flags)
{
    struct ranks *ranks = ranks_new(savers);
    ranks_open(ranks, path, &(ckpt_run_options){.io = OPTIONS(.flags = flags | CKPT_NO_SYNC)});
    for (uint32_t rank = 0; rank < savers; rank++) {
        ckpt_dict *dict = ckpt_dict_new();
        for (size_t s = 0; s < SAMPLES; s++)
            add_values(dict, &samples[s], &stored[s][rank],
                       is_replica(s, rank) ? CKPT_TENSOR_REPLICA : 0);
        ranks->at[rank].context = ckpt_state_new();
        assert_ok(ckpt_state_add(ranks->at[rank].context, "model", dict, 0, &err));
        ckpt_dict_free(dict);
    }
    assert_ok(ranks_run(ranks, save_job));
    for (uint32_t rank = 0; rank < savers; rank++)
        ckpt_state_free(ranks->at[rank].context);
    ranks_free(ranks);
}

static void free_samples(void)
{
    for (size_t s = 0; s < SAMPLES; s++) {
        free(samples[s].values);
        samples[s].values = NULL;
    }
}

static int leave_samples(void **state)
{
    free_samples();
    return leave_scratch(state);
}

#define SAMPLES_TEST(name) cmocka_unit_test_setup_teardown(name, enter_scratch, leave_samples)

static unsigned files_needed(void)
{
    unsigned needed = 1;
    for (size_t s = 0; s < SAMPLES; s++) {
        for (uint32_t rank = 0; rank < savers; rank++) {
            const struct area *a = &stored[s][rank], *b = &wanted[s];
            bool meet = !is_replica(s, rank);
            for (uint32_t d = 0; d < samples[s].rank; d++)
                meet &= max_u64(a->start[d], b->start[d]) <
                        min_u64(a->start[d] + a->shape[d], b->start[d] + b->shape[d]);
            needed |= (unsigned)meet << rank;
        }
    }
    return needed;
}

static ckpt_status choose_wanted(void *context, const ckpt_tensor *tensor, uint64_t *start,
                                 uint64_t *shape, ckpt_error *error)
{
    (void)context, (void)error;
    size_t s = (size_t)(tensor->name[0] - 'a');
    struct area area = in_elements(&samples[s], wanted[s]);
    for (uint32_t d = 0; d < min_u64(tensor->rank, MOST_AXES); d++) {
        start[d] = area.start[d];
        shape[d] = area.shape[d];
    }
    return CKPT_OK;
}

static const uint32_t ways[] = {0, CKPT_ITEM_OPTIONAL, CKPT_ITEM_GROW, CKPT_ITEM_ALLOCATE};

/* Resumes the wanted areas, and asserts that they are right if that succeeds. */
static ckpt_status resume(const char *path, uint32_t way)
{
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_state *state = ckpt_state_new();
    bool chooses = way & (CKPT_ITEM_GROW | CKPT_ITEM_ALLOCATE);
    for (size_t s = 0; s < (chooses ? SAMPLES / 2 : SAMPLES); s++)
        add_area(dict, &samples[s], &wanted[s], (ckpt_tensor){.flags = CKPT_TENSOR_OWNED});
    assert_ok(ckpt_state_add(state, "model", dict, way, &err));
    if (chooses)
        assert_ok(ckpt_state_choose_blocks(state, "model", choose_wanted, NULL, &err));
    ckpt_run *run = open_run(path, NULL);
    real = os_calls;
    os_calls.open = watching_open;
    opened = 0;
    ckpt_status status = ckpt_run_resume(run, 1, state, NULL, &err);
    os_calls = real;
    for (size_t s = 0; status == CKPT_OK && s < SAMPLES; s++) {
        const ckpt_tensor *tensor = ckpt_dict_find(dict, samples[s].name);
        size_t bytes = cells_of(&samples[s], &wanted[s]) * dtype_unit(samples[s].dtype);
        unsigned char *values = cut_out(&samples[s], &wanted[s]);
        assert_int_equal(tensor->dtype, samples[s].dtype);
        assert_int_equal(tensor->bytes, bytes);
        assert_true(bytes == 0 || memcmp(tensor->data, values, bytes) == 0);
        free(values);
    }
    ckpt_run_free(run);
    ckpt_state_free(state);
    ckpt_dict_free(dict);
    return status;
}

static void make_samples(uint64_t *seed)
{
    static const ckpt_dtype dtypes[] = {CKPT_F32, CKPT_U8, CKPT_BF16, CKPT_F4};
    free_samples();
    savers = 2 + (uint32_t)below(seed, MOST_BLOCKS - 1);
    for (size_t s = 0; s < SAMPLES; s++) {
        struct sample *sample = &samples[s];
        if (s > 0 && below(seed, 3) == 0) {
            *sample = sample[-1];
            memcpy(stored[s], stored[s - 1], sizeof *stored);
        } else {
            *sample = (struct sample){.rank = (uint32_t)below(seed, MOST_AXES + 1)};
            sample->dtype = dtypes[below(seed, sample->rank ? 4 : 3)];
            for (uint32_t d = 0; d < sample->rank; d++)
                sample->all.shape[d] = 1 + below(seed, 9);
            make_tiling(sample, stored[s], savers, seed);
        }
        sample->name[0] = (char)('a' + s);
        give_values(sample, next_random(seed));
    }
}

static void any_tiling_resumes_as_any_other_from_only_the_files_it_needs(void **state)
{
    (void)state;
    int spared = 0;
    for (uint64_t round = 0, seed = 11; round < 60; round++) {
        char path[16];
        snprintf(path, sizeof path, "run-%d", (int)round);
        make_samples(&seed);
        save(path, round % 4 ? 0 : CKPT_COMPRESS);
        struct area areas[SAMPLES][MOST_BLOCKS];
        size_t loaders = 1 + below(&seed, MOST_BLOCKS);
        for (size_t s = 0; s < SAMPLES; s++)
            make_tiling(&samples[s], areas[s], loaders, &seed);
        for (size_t rank = 0; rank < loaders; rank++) {
            for (size_t s = 0; s < SAMPLES; s++)
                wanted[s] = areas[s][rank];
            assert_ok(resume(path, ways[below(&seed, COUNT_OF(ways))]));
            assert_int_equal(opened, files_needed());
            assert_null(strstr(take_warnings(), "map"));
            spared += opened != (1U << savers) - 1;
        }
    }
    assert_in_range(spared, 100, 1000);
}

/* Four ranks have two rows each of every sample, and rows 3 and 4 are wanted. */
static void save_rows(void)
{
    savers = 4;
    for (size_t s = 0; s < SAMPLES; s++) {
        samples[s] = (struct sample){{(char)('a' + s)}, CKPT_F32, 2, .all.shape = {8, 3}};
        give_values(&samples[s], s + 1);
        for (uint64_t rank = 0; rank < savers; rank++)
            stored[s][rank] = (struct area){{2 * rank}, {2, 3}};
        wanted[s] = (struct area){{3}, {2, 3}};
    }
    save("run", 0);
}

static void replace_map(const char *json)
{
    char *text;
    struct manifest manifest;
    assert_ok(checkpoint_read_manifest("run/checkpoint-1", &manifest, &err));
    json_decref(manifest.entries->blocks);
    manifest.entries->blocks = json_loads(json, JSON_DECODE_ANY, NULL);
    assert_non_null(manifest.entries->blocks);
    assert_ok(manifest_to_text(&manifest, &text, &err));
    put_text("run/checkpoint-1/ckpt.json", text);
    mem_free(text);
    manifest_clear(&manifest);
}

#define ROWS "\"F32 0@0,0+2,3*4:1@2,0\""
#define WITH_LAST(placement) "[" ROWS ",0,0,\"" placement "\"]"

static void a_wrong_map_gives_a_warning_and_the_right_values(void **state)
{
    (void)state;
    static const char *const maps[] = {
        "7",
        "[]",
        "[" ROWS ",0,0]",
        "[" ROWS ",0,0,3]",
        "[" ROWS ",0,0,-1]",
        "[" ROWS ",0,0,1]",
        WITH_LAST("F33 0@0,0+2,3*4:1@2,0"),
        WITH_LAST("I32 0@0,0+2,3*4:1@2,0"),
        WITH_LAST("F32 0@0,0+2,3*5:1@2,0"),
        WITH_LAST("F32 0@0,0+2,3*4:1@2,0 and so on"),
        WITH_LAST("F32 0@6,0+2,3*4:1@-2,0"),
        WITH_LAST("F32 0@0,0+8,3"),
        WITH_LAST("F32 1@2,0+2,3*3:1@2,0"),
        WITH_LAST("F32 0@0,0+2,3 1@4,0+2,3 2@2,0+2,3 3@6,0+2,3"),
    };
    save_rows();
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        replace_map(maps[i]);
        for (size_t way = 0; way < COUNT_OF(ways); way++) {
            assert_ok(resume("run", ways[way]));
            assert_int_equal(opened, 0xF);
            assert_contains(take_warnings(), "ignoring the map of the blocks of item \"model\"");
        }
    }
    assert_ok(ckpt_verify("run/checkpoint-1", NULL, NULL, NULL, &err));
}

static void a_map_that_hides_a_file_leaves_no_gap(void **state)
{
    (void)state;
    save_rows();
    replace_map("[\"F32 0@0,0+2,3*2:1@2,0 3@6,0+2,3\",0,0,0]");
    for (size_t way = 0; way < COUNT_OF(ways); way++) {
        assert_ok(resume("run", ways[way]));
        assert_int_equal(opened, 0xF);
    }
}

static void damage_to_the_map_or_to_a_needed_file_is_damage(void **state)
{
    (void)state;
    save_rows();
    flip_bit("run/checkpoint-1/model.rank-00002.safetensors", 40);
    assert_fails(resume("run", 0), CKPT_DAMAGED, "rank-00002");
    flip_bit("run/checkpoint-1/model.rank-00002.safetensors", 40);
    char *text = get_file("run/checkpoint-1/ckpt.json", NULL);
    flip_bit("run/checkpoint-1/ckpt.json", strstr(text, "*4:1") + 1 - text);
    free(text);
    assert_fails(resume("run", 0), CKPT_DAMAGED, "fails its checksum");
}

static void the_map_outlasts_a_score_and_a_pin_and_serves_from_a_store(void **state)
{
    (void)state;
    save_rows();
    char folder[512], url[600];
    assert_non_null(getcwd(folder, sizeof folder));
    snprintf(url, sizeof url, "file://%s/store", folder);
    ckpt_checkpoint *checkpoint;
    assert_ok(ckpt_checkpoint_open("run/checkpoint-1", NULL, &checkpoint, &err));
    assert_ok(ckpt_checkpoint_score(checkpoint, "loss", 0.5, &err));
    assert_ok(ckpt_checkpoint_pin(checkpoint, 1, &err));
    ckpt_checkpoint_free(checkpoint);
    assert_ok(resume("run", 0));
    assert_int_equal(opened, 0x7);

    save(url, 0);
    assert_ok(resume(url, 0));
    assert_int_equal(opened, 0x7);
}

static int allocations_left;

static bool fail_once(void)
{
    return __atomic_sub_fetch(&allocations_left, 1, __ATOMIC_RELAXED) == -1;
}

static void a_lack_of_memory_is_not_blamed_on_the_map(void **state)
{
    (void)state;
    save_rows();
    ckpt_checkpoint *checkpoint;
    assert_ok(ckpt_checkpoint_open("run/checkpoint-1", NULL, &checkpoint, &err));
    ckpt_dict *targets = ckpt_dict_new();
    add_area(targets, samples, wanted, (ckpt_tensor){.flags = CKPT_TENSOR_OWNED});
    ckpt_reader *reader = NULL;
    for (int nth = 0; !reader; nth++) {
        allocations_left = nth;
        mem_should_fail = fail_once;
        ckpt_status status = needed_files_open(checkpoint, checkpoint->manifest.entries, targets,
                                               NULL, &reader, &err);
        mem_should_fail = NULL;
        assert_int_equal(status, reader ? CKPT_OK : CKPT_NO_MEMORY);
        assert_int_equal(reader != NULL, allocations_left >= 0);
    }
    ckpt_reader_free(reader);
    ckpt_dict_free(targets);
    ckpt_checkpoint_free(checkpoint);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SAMPLES_TEST(any_tiling_resumes_as_any_other_from_only_the_files_it_needs),
        SAMPLES_TEST(a_wrong_map_gives_a_warning_and_the_right_values),
        SAMPLES_TEST(a_map_that_hides_a_file_leaves_no_gap),
        SAMPLES_TEST(damage_to_the_map_or_to_a_needed_file_is_damage),
        SAMPLES_TEST(the_map_outlasts_a_score_and_a_pin_and_serves_from_a_store),
        SAMPLES_TEST(a_lack_of_memory_is_not_blamed_on_the_map),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
