/* One reader over the files of ranks, and blocks as the targets of any reader. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "base/checked.h"
#include "read/reader.h"
#include "tensor/tiling.h"
#include "tilings.h"
#include "write/writer.h"

static struct file_records files;

static ckpt_options resolve(const ckpt_options *options)
{
    ckpt_options resolved;
    assert_ok(io_resolve(&resolved, options, &err));
    return resolved;
}

/* Writes the next rank's file, and frees `dict`. */
static void write_rank(ckpt_dict *dict, uint32_t flags)
{
    ckpt_options options = resolve(OPTIONS(.flags = flags | CKPT_NO_SYNC));
    struct io io = io_start(&options);
    assert_ok(writer_write_rank(dict, (uint32_t)files.count, ".", "m", &io, &files, &err));
    ckpt_dict_free(dict);
}

static void remove_ranks(void)
{
    for (size_t i = 0; i < files.count; i++)
        (void)unlink(files.at[i].name);
    file_records_clear(&files);
    files = (struct file_records){0};
}

static int leave_ranks(void **state)
{
    remove_ranks();
    return leave_scratch(state);
}

#define RANKS_TEST(name) cmocka_unit_test_setup_teardown(name, enter_scratch, leave_ranks)

static void write_areas(const struct sample *sample, const struct area *areas, size_t count,
                        uint32_t flags)
{
    for (size_t i = 0; i < count; i++) {
        ckpt_dict *dict = ckpt_dict_new();
        add_values(dict, sample, &areas[i], 0);
        write_rank(dict, flags);
    }
}

static ckpt_status try_open(const ckpt_options *options, ckpt_reader **reader)
{
    ckpt_options resolved = resolve(options);
    return reader_open_recorded(".", &files, &resolved, reader, &err);
}

static ckpt_reader *open_ranks(const ckpt_options *options)
{
    ckpt_reader *reader;
    assert_ok(try_open(options, &reader));
    return reader;
}

static void assert_damaged(const char *words)
{
    ckpt_reader *reader;
    assert_fails(try_open(NULL, &reader), CKPT_DAMAGED, words);
    remove_ranks();
}

enum style { PLAIN, STRIDED, SERIAL, CONCURRENT, STYLES };

/* Memory behind a target, and whether a serial one was served as promised. */
struct store {
    unsigned char *bytes;
    bool serial;
    pthread_t thread;
    uint64_t next;
    bool disordered;
};

static ckpt_status put_in_store(void *context, uint64_t offset, void *buffer, uint64_t length,
                                ckpt_error *error)
{
    (void)error;
    struct store *store = context;
    if (store->serial) {
        store->disordered |= offset != store->next || !pthread_equal(store->thread, pthread_self());
        store->next = offset + length;
    }
    memcpy(store->bytes + offset, buffer, length);
    return CKPT_OK;
}

/* Reads one block, asserts that it is right if that succeeds, and that progress adds up. */
static ckpt_status read_area(const ckpt_reader *reader, const struct sample *sample,
                             const struct area *area, enum style style)
{
    size_t unit = dtype_unit(sample->dtype), cells = cells_of(sample, area);
    bool strided = style == STRIDED && ckpt_dtype_bits(sample->dtype) >= 8;
    struct store store = {calloc(cells + 1, 2 * unit), style == SERIAL, pthread_self(), 0, false};
    int64_t strides[MOST_AXES], stride = (int64_t)(2 * unit);
    for (uint32_t d = sample->rank; d-- > 0; stride *= (int64_t)area->shape[d])
        strides[d] = stride;
    ckpt_tensor target = {.data = store.bytes, .strides = strided ? strides : NULL};
    if (style >= SERIAL)
        target = (ckpt_tensor){.sink = put_in_store,
                               .context = &store,
                               .flags = style == CONCURRENT ? CKPT_TENSOR_CONCURRENT : 0};
    ckpt_dict *targets = ckpt_dict_new();
    add_area(targets, sample, area, target);

    uint64_t expected;
    struct io io = io_start(reader_options(reader));
    assert_ok(reader_measure(reader, targets, &expected, &err));
    ckpt_status status = reader_read(reader, targets, &io, &err);
    if (status == CKPT_OK) {
        for (size_t i = 0; strided && i < cells; i++)
            memmove(store.bytes + i * unit, store.bytes + 2 * i * unit, unit);
        unsigned char *wanted = cut_out(sample, area);
        assert_int_equal(memcmp(store.bytes, wanted, cells * unit), 0);
        assert_false(store.disordered);
        assert_int_equal(io.done, expected);
        free(wanted);
    }
    ckpt_dict_free(targets);
    free(store.bytes);
    return status;
}

static void check_retiling(const ckpt_reader *reader, const struct sample *sample, size_t count,
                           uint64_t *seed)
{
    struct area areas[MOST_BLOCKS];
    make_tiling(sample, areas, count, seed);
    for (size_t i = 0; i < count; i++)
        assert_ok(read_area(reader, sample, &areas[i], (enum style)below(seed, STYLES)));
}

/* Loading, mapping and streaming into a file give `wholes`, and all of it verifies. */
static void check_wholes(const ckpt_reader *reader, const ckpt_dict *wholes)
{
    ckpt_dict *got;
    assert_ok(ckpt_reader_load(reader, &got, &err));
    assert_true(same_tensors(wholes, got));
    ckpt_dict_free(got);
    assert_ok(ckpt_reader_map(reader, &got, &err));
    assert_true(same_tensors(wholes, got));
    ckpt_dict_free(got);
    assert_ok(reader_stream(reader, &got, &err));
    assert_ok(ckpt_dict_save(got, "whole.safetensors", OPTIONS(.flags = CKPT_NO_SYNC), &err));
    ckpt_dict_free(got);
    assert_holds("whole.safetensors", NULL, wholes);
    struct io io = io_start(reader_options(reader));
    assert_ok(reader_verify(reader, &io, &err));
    assert_int_equal(io.done, reader_bytes(reader));
}

static struct sample random_sample(size_t number, uint64_t *seed)
{
    static const ckpt_dtype dtypes[] = {CKPT_U8,  CKPT_BF16, CKPT_F32,
                                        CKPT_I64, CKPT_F4,   CKPT_F6_E2M3};
    struct sample sample = {.name = {(char)('a' + number)},
                            .rank = (uint32_t)below(seed, MOST_AXES + 1)};
    sample.dtype = dtypes[below(seed, sample.rank ? COUNT_OF(dtypes) : 4)];
    for (uint32_t d = 0; d < sample.rank; d++)
        sample.all.shape[d] = below(seed, 30) ? 1 + below(seed, 9) : 0;
    give_values(&sample, next_random(seed));
    return sample;
}

/* Saves samples under one tiling, and reads them and their consolidated copy under others. */
static void round_trip(const struct sample *samples, size_t count, size_t ranks, uint32_t flags,
                       int32_t io_mode, uint64_t *seed)
{
    ckpt_dict *wholes = ckpt_dict_new(), *dicts[MOST_BLOCKS];
    for (size_t r = 0; r < ranks; r++)
        dicts[r] = ckpt_dict_new();
    for (const struct sample *sample = samples; sample < samples + count; sample++) {
        struct area areas[MOST_BLOCKS];
        make_tiling(sample, areas, ranks, seed);
        bool divided = sample == samples || below(seed, 5);
        size_t owner = below(seed, ranks);
        for (size_t r = 0; r < ranks; r++)
            add_values(dicts[r], sample, divided ? &areas[r] : NULL,
                       divided && !sample->rank && r != owner ? CKPT_TENSOR_REPLICA : 0);
        add_values(wholes, sample, NULL, 0);
    }
    for (size_t r = 0; r < ranks; r++)
        write_rank(dicts[r], flags);

    ckpt_reader *reader = open_ranks(OPTIONS(.io_mode = io_mode, .threads = 3));
    check_wholes(reader, wholes);
    ckpt_reader *copy = open_reader("whole.safetensors", OPTIONS(.io_mode = io_mode));
    for (size_t i = 0; i < count; i++) {
        check_retiling(reader, &samples[i], 2 + below(seed, ranks), seed);
        check_retiling(copy, &samples[i], 2 + below(seed, ranks), seed);
    }
    ckpt_reader_free(copy);
    ckpt_reader_free(reader);
    ckpt_dict_free(wholes);
    remove_ranks();
}

static void any_tiling_reads_back_under_any_other(void **state)
{
    (void)state;
    static const uint32_t flags[] = {0, CKPT_COMPRESS, CKPT_NO_CHECKSUM};
    uint64_t seed = 1;
    for (size_t round = 0; round < 120; round++) {
        struct sample samples[5];
        for (size_t i = 0; i < COUNT_OF(samples); i++)
            samples[i] = random_sample(i, &seed);
        round_trip(samples, COUNT_OF(samples), 1 + below(&seed, MOST_BLOCKS - 1),
                   flags[round % COUNT_OF(flags)], CKPT_IO_BUFFERED, &seed);
        for (size_t i = 0; i < COUNT_OF(samples); i++)
            free(samples[i].values);
    }
}

static void blocks_longer_than_a_chunk_read_back(void **state)
{
    (void)state;
    uint64_t seed = 2;
    struct sample samples[] = {{"a", CKPT_I64, 2, {.shape = {1201, 1103}}, NULL},
                               {"b", CKPT_F6_E3M2, 2, {.shape = {3, 500009}}, NULL}};
    give_values(&samples[0], 1);
    give_values(&samples[1], 2);
    round_trip(samples, 2, 2, 0, CKPT_IO_DIRECT, &seed);
    round_trip(samples, 2, 5, 0, CKPT_IO_BUFFERED, &seed);
    round_trip(samples, 2, 3, CKPT_COMPRESS, CKPT_IO_AUTO, &seed);
    free(samples[0].values);
    free(samples[1].values);
}

static void slices_cross_blocks(void **state)
{
    (void)state;
    uint64_t seed = 3;
    struct sample sample = {"w", CKPT_U8, 2, {.shape = {23, 31}}, NULL};
    give_values(&sample, 1);
    for (size_t round = 0; round < 100; round++) {
        struct area areas[6], cut = {0};
        uint64_t steps[2];
        make_tiling(&sample, areas, 6, &seed);
        write_areas(&sample, areas, 6, round % 2 ? CKPT_COMPRESS : 0);
        for (size_t d = 0; d < 2; d++) {
            cut.start[d] = below(&seed, sample.all.shape[d]);
            steps[d] = 1 + below(&seed, 3);
            cut.shape[d] =
                1 + below(&seed, (sample.all.shape[d] - 1 - cut.start[d]) / steps[d] + 1);
        }
        unsigned char got[23 * 31];
        ckpt_tensor target = TENSOR("w", CKPT_U8, cut.shape[0], cut.shape[1]);
        target.data = got;
        ckpt_reader *reader = open_ranks(NULL);
        assert_ok(ckpt_reader_read_slice(reader, &target, cut.start, steps, &err));
        for (uint64_t i = 0; i < cells_of(&sample, &cut); i++)
            assert_int_equal(got[i],
                             sample.values[(cut.start[0] + i / cut.shape[1] * steps[0]) * 31 +
                                           cut.start[1] + i % cut.shape[1] * steps[1]]);
        ckpt_reader_free(reader);
        remove_ranks();
    }
    free(sample.values);
}

static bool any_two_overlap(const struct box *boxes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < i; j++)
            if (box_overlaps(&boxes[i], &boxes[j]))
                return true;
    return false;
}

static void the_search_for_overlaps_agrees_with_comparing_all_pairs(void **state)
{
    (void)state;
    uint64_t seed = 4;
    size_t found = 0;
    for (size_t round = 0; round < 20000; round++) {
        struct sample sample = {.rank = 1 + round % MOST_AXES, .all.shape = {9, 9, 9, 9}};
        struct area areas[MOST_BLOCKS];
        struct box boxes[MOST_BLOCKS];
        struct tiling_entry entries[MOST_BLOCKS];
        make_tiling(&sample, areas, MOST_BLOCKS, &seed);
        areas[0].start[below(&seed, sample.rank)] += below(&seed, 3);
        size_t count = 0;
        for (size_t i = 0; i < MOST_BLOCKS; i++) {
            boxes[count] = (struct box){areas[i].start, areas[i].shape, sample.rank, 8};
            entries[count].box = &boxes[count];
            count += cells_of(&sample, &areas[i]) > 0;
        }
        bool overlap = tiling_find_overlap(entries, count);
        assert_int_equal(overlap, any_two_overlap(boxes, count));
        if (overlap)
            assert_true(entries[0].box != entries[1].box &&
                        box_overlaps(entries[0].box, entries[1].box));
        found += overlap;
    }
    assert_in_range(found, 1000, 19000);
}

/* Columns of a [4, 6] tensor. */
#define COLUMNS(first, count)                                                                      \
    {                                                                                              \
        {0, (first)},                                                                              \
        {                                                                                          \
            4, (count)                                                                             \
        }                                                                                          \
    }

static unsigned char small_values[4 * 8 * 4] =
    "Any bytes will do here, so long as they are not alike.";
static const struct sample small = {"w", CKPT_F32, 2, COLUMNS(0, 6), small_values};
static const struct area thirds[] = {COLUMNS(0, 2), COLUMNS(2, 2), COLUMNS(4, 2)};

static void gaps_and_overlaps_are_damage(void **state)
{
    (void)state;
    write_areas(&small, thirds, 1, 0);
    assert_damaged("the blocks of \"w\" leave a gap: they hold 32 of the 96 bytes of [4, 6]");
    write_areas(&small, (struct area[]){COLUMNS(0, 2), COLUMNS(3, 3)}, 2, 0);
    assert_damaged("leave a gap");
    /* These add up to the right size. */
    write_areas(&small, (struct area[]){COLUMNS(0, 2), COLUMNS(4, 2), COLUMNS(1, 2)}, 3, 0);
    assert_damaged("in m.rank-00000.safetensors and m.rank-00002.safetensors overlap");
    struct sample scalar = {.name = "s", .dtype = CKPT_F32, .values = small_values};
    write_areas(&scalar, thirds, 2, 0);
    assert_damaged("overlap");
}

static void ranks_that_disagree_on_a_tensor_are_damage(void **state)
{
    (void)state;
    struct sample other = small;
    other.dtype = CKPT_I32;
    write_areas(&small, thirds, 2, 0);
    write_areas(&other, &thirds[2], 1, 0);
    assert_damaged("is F32 [4, 6] in ./m.rank-00000.safetensors, but I32 [4, 6] in");
    other = small;
    other.all.shape[1] = 8;
    write_areas(&small, thirds, 2, 0);
    write_areas(&other, &thirds[2], 1, 0);
    assert_damaged("but F32 [4, 8] in");
}

static void a_missing_file_is_damage(void **state)
{
    (void)state;
    write_areas(&small, thirds, 3, 0);
    assert_int_equal(unlink(files.at[1].name), 0);
    assert_damaged("m.rank-00001.safetensors");
}

static void a_flipped_bit_fails_just_the_targets_that_overlap_its_block(void **state)
{
    (void)state;
    const char *words = "m.rank-00001.safetensors: tensor \"w\" fails its checksum";
    /* The first and the last byte of the block, of which `touching` wants neither. */
    for (int64_t at = -32; at < 0; at += 31) {
        write_areas(&small, thirds, 3, 0);
        flip_bit(files.at[1].name, at);
        ckpt_reader *reader = open_ranks(NULL);
        struct area touching = {{1, 1}, {2, 2}}, clear = {{1, 4}, {3, 1}};
        for (enum style style = PLAIN; style < STYLES; style++) {
            assert_fails(read_area(reader, &small, &touching, style), CKPT_DAMAGED, words);
            reset_meter();
            assert_ok(read_area(reader, &small, &clear, style));
            assert_int_equal(meter()->bytes, 32);
        }
        float got[4];
        ckpt_tensor slice = TENSOR("w", CKPT_F32, 2, 2);
        slice.data = got;
        assert_ok(ckpt_reader_read_slice(reader, &slice, DIMS(1, 0), NULL, &err));
        assert_fails(ckpt_reader_read_slice(reader, &slice, DIMS(1, 1), NULL, &err), CKPT_DAMAGED,
                     words);
        ckpt_dict *dict;
        assert_fails(ckpt_reader_load(reader, &dict, &err), CKPT_DAMAGED, words);
        assert_fails(ckpt_reader_map(reader, &dict, &err), CKPT_DAMAGED, words);
        assert_fails(ckpt_reader_convert(reader, "out.safetensors", NULL, NULL, NULL, &err),
                     CKPT_DAMAGED, words);
        assert_false(exists("out.safetensors"));
        ckpt_reader_free(reader);
        remove_ranks();
    }
}

static void tensors_are_tied_only_if_every_rank_tied_them(void **state)
{
    (void)state;
    struct sample tied = small;
    tied.name[0] = 'x';
    for (size_t tying = 0; tying <= 3; tying++) {
        for (size_t r = 0; r < 3; r++) {
            ckpt_dict *dict = ckpt_dict_new();
            add_values(dict, &small, &thirds[r], 0);
            add_area(dict, &tied, &thirds[r], (ckpt_tensor){.data = ckpt_dict_at(dict, 0)->data});
            write_rank(dict, r < tying ? CKPT_DEDUPE : 0);
        }
        ckpt_reader *reader = open_ranks(NULL);
        ckpt_dict *got;
        assert_ok(ckpt_reader_load(reader, &got, &err));
        assert_memory_equal(ckpt_dict_find(got, "w")->data, small_values, 96);
        assert_memory_equal(ckpt_dict_find(got, "x")->data, small_values, 96);
        assert_int_equal(ckpt_dict_at(got, 0)->data == ckpt_dict_at(got, 1)->data, tying == 3);
        ckpt_dict_free(got);
        ckpt_reader_free(reader);
        remove_ranks();
    }
}

static void a_rank_file_opens_alone_but_never_stands_for_its_folder(void **state)
{
    (void)state;
    write_areas(&small, thirds, 1, 0);
    ckpt_reader *reader = open_reader(files.at[0].name, NULL);
    assert_int_equal(ckpt_dict_find(ckpt_reader_contents(reader), "w")->shape[1], 2);
    ckpt_reader_free(reader);
    assert_fails(ckpt_reader_open(".", NULL, &reader, &err), CKPT_INVALID, "as a checkpoint");
    /* Nor is the one item that has no blocks taken for the model. */
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_save(dict, "scheduler.safetensors", NULL, &err));
    ckpt_dict_free(dict);
    assert_fails(ckpt_reader_open(".", NULL, &reader, &err), CKPT_INVALID, "as a checkpoint");
    remove_ranks();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RANKS_TEST(any_tiling_reads_back_under_any_other),
        RANKS_TEST(blocks_longer_than_a_chunk_read_back),
        RANKS_TEST(slices_cross_blocks),
        RANKS_TEST(the_search_for_overlaps_agrees_with_comparing_all_pairs),
        RANKS_TEST(gaps_and_overlaps_are_damage),
        RANKS_TEST(ranks_that_disagree_on_a_tensor_are_damage),
        RANKS_TEST(a_missing_file_is_damage),
        RANKS_TEST(a_flipped_bit_fails_just_the_targets_that_overlap_its_block),
        RANKS_TEST(tensors_are_tied_only_if_every_rank_tied_them),
        RANKS_TEST(a_rank_file_opens_alone_but_never_stands_for_its_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
