/* Reading whole tensors from one file: loads, targets, maps and streams. */
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "read/reader.h"
#include "reading.h"

#define PATH "m.safetensors"

/* Tensors of several chunks, of odd units, tiny and empty. "tail" is stored last. */
static ckpt_dict *save_mixture(const ckpt_options *options)
{
    ckpt_dict *dict = ckpt_dict_new();
    add_owned(dict, TENSOR("big", CKPT_F32, 1500, 1501), 1);
    add_owned(dict, TENSOR("empty", CKPT_F32, 0, 3), 2);
    add_owned(dict, TENSOR("middle", CKPT_F16, 40001), 3);
    add_owned(dict, TENSOR("nibbles", CKPT_F4, 6), 4);
    add_owned(dict, TENSOR("small", CKPT_U8, 3), 5);
    add_owned(dict, TENSOR("tail", CKPT_F4, 10), 6);
    add_owned(dict, TENSOR("sixes", CKPT_F6_E2M3, 6000000), 7);
    add_owned(dict, (ckpt_tensor){.size = sizeof(ckpt_tensor), .name = "seed", .dtype = CKPT_U64},
              8);
    assert_ok(ckpt_dict_set_metadata(dict, "note", "hello", &err));
    assert_ok(ckpt_dict_save(dict, PATH, options, &err));
    return dict;
}

/* "a" and "b", each U8[64]: the same memory if `tied`, and otherwise from seeds 1 and 2. */
static ckpt_dict *make_pair(bool tied)
{
    ckpt_dict *dict = ckpt_dict_new();
    void *a = add_owned(dict, TENSOR("a", CKPT_U8, 64), 1);
    if (tied)
        assert_ok(ckpt_dict_add(dict, "b", CKPT_U8, 1, DIMS(64), a, &err));
    else
        add_owned(dict, TENSOR("b", CKPT_U8, 64), 2);
    return dict;
}

static ckpt_reader *save_and_open(ckpt_dict *given_away, uint32_t flags)
{
    assert_ok(ckpt_dict_save(given_away, PATH, OPTIONS(.flags = flags), &err));
    ckpt_dict_free(given_away);
    return open_reader(PATH, NULL);
}

static void every_io_mode_and_thread_count_loads_the_same(void **state)
{
    (void)state;
    ckpt_dict *saved = save_mixture(NULL);
    for (int32_t mode = CKPT_IO_AUTO; mode <= CKPT_IO_BUFFERED; mode++)
        for (uint32_t threads = 1; threads <= 4; threads += 3)
            assert_holds(PATH, OPTIONS(.io_mode = mode, .threads = threads), saved);
    ckpt_dict_free(saved);
}

static int nothing_is_cached(void *address, size_t length, unsigned char *resident)
{
    (void)address;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    memset(resident, 0, (length + page - 1) / page);
    return 0;
}

static ssize_t every_read_would_wait(int fd, void *buffer, size_t length, off_t offset)
{
    (void)fd, (void)buffer, (void)length, (void)offset;
    errno = EAGAIN;
    return -1;
}

/* Without direct I/O, a cold file is read tensor by tensor, as a warm one is. */
static void assert_read_as_a_cold_file(void)
{
    if (LINUX_LAYER)
        assert_in_range(meter()->reads, 4, 12);
    else
        assert_true(meter()->reads > 12);
}

/* mincore hides what is cached of another user's file. */
static void cold_file_of_another_user_is_read_in_whole_chunks(void **state)
{
    (void)state;
    ckpt_dict *saved = save_mixture(OPTIONS(.io_mode = CKPT_IO_BUFFERED));
    reset_meter();
    assert_holds(PATH, OPTIONS(.io_mode = CKPT_IO_AUTO), saved);
    assert_true(meter()->reads > 12);
    os_calls.pread_cached = every_read_would_wait;
    reset_meter();
    assert_holds(PATH, OPTIONS(.io_mode = CKPT_IO_AUTO), saved);
    assert_read_as_a_cold_file();
    ckpt_dict_free(saved);
}

static void cold_file_is_read_in_whole_chunks(void **state)
{
    (void)state;
    ckpt_dict *saved = save_mixture(NULL);
    os_calls.mincore = nothing_is_cached;
    reset_meter();
    assert_holds(PATH, OPTIONS(.io_mode = CKPT_IO_AUTO), saved);
    assert_read_as_a_cold_file();
    ckpt_dict_free(saved);
}

static void loaded_dict_is_aligned_and_has_the_metadata(void **state)
{
    (void)state;
    ckpt_reader *reader = save_and_open(save_mixture(NULL), 0);
    ckpt_dict *loaded = NULL;
    assert_true(ckpt_reader_has_checksums(reader));
    assert_null(ckpt_dict_find(ckpt_reader_contents(reader), "big")->data);
    assert_ok(ckpt_reader_load(reader, &loaded, &err));
    ckpt_reader_free(reader);
    for (uint64_t i = 0; i < ckpt_dict_count(loaded); i++)
        assert_int_equal((uintptr_t)ckpt_dict_at(loaded, i)->data % 64, 0);
    assert_string_equal(ckpt_dict_metadata(loaded, "note"), "hello");
    ckpt_dict_free(loaded);
}

static void flipped_bit_fails_the_load_naming_file_and_tensor(void **state)
{
    (void)state;
    ckpt_dict *dict = save_mixture(NULL);
    flip_bit(PATH, 5000000);
    for (int32_t mode = CKPT_IO_AUTO; mode <= CKPT_IO_BUFFERED; mode++) {
        const char *words = PATH ": tensor \"big\" fails its checksum";
        ckpt_reader *reader = open_reader(PATH, OPTIONS(.io_mode = mode));
        ckpt_dict *made = NULL;
        assert_fails(ckpt_reader_read(reader, dict, &err), CKPT_DAMAGED, words);
        assert_fails(ckpt_reader_load(reader, &made, &err), CKPT_DAMAGED, words);
        assert_null(made);
        assert_fails(ckpt_reader_map(reader, &made, &err), CKPT_DAMAGED, words);
        assert_null(made);
        ckpt_reader_free(reader);
    }
    ckpt_dict_free(dict);
}

static void no_verify_loads_damage_but_verify_still_finds_it(void **state)
{
    (void)state;
    ckpt_dict *dict = save_mixture(NULL);
    flip_bit(PATH, -1);
    ckpt_options options;
    assert_ok(io_resolve(&options, OPTIONS(.flags = CKPT_NO_VERIFY), &err));
    struct io io = io_start(&options);
    ckpt_reader *reader = open_reader(PATH, &options);
    assert_ok(ckpt_reader_read(reader, dict, &err));
    assert_fails(reader_verify(reader, &io, &err), CKPT_DAMAGED, "\"tail\"");
    ckpt_reader_free(reader);
    ckpt_dict_free(dict);
}

static void file_cut_after_opening_is_damaged(void **state)
{
    (void)state;
    ckpt_dict *dict = save_mixture(NULL);
    ckpt_reader *reader = open_reader(PATH, NULL);
    assert_int_equal(truncate(PATH, 6000000), 0);
    assert_fails(ckpt_reader_read(reader, dict, &err), CKPT_DAMAGED, "cut short");
    ckpt_reader_free(reader);
    ckpt_dict_free(dict);
}

struct collector {
    unsigned char *bytes;
    uint64_t next;
    unsigned unit;
    pthread_t thread;
    bool disorderly;
};

static ckpt_status collect(void *context, uint64_t offset, void *buffer, uint64_t length,
                           ckpt_error *error)
{
    (void)error;
    struct collector *to = context;
    to->disorderly |= offset != to->next || length % to->unit || length > (4u << 20) ||
                      !pthread_equal(to->thread, pthread_self());
    memcpy(to->bytes + offset, buffer, length);
    to->next = offset + length;
    return CKPT_OK;
}

static void assert_sink_gets(const ckpt_reader *reader, ckpt_tensor target, unsigned unit,
                             const void *expected, size_t length)
{
    struct collector got = {.bytes = malloc(length), .unit = unit, .thread = pthread_self()};
    ckpt_dict *targets = ckpt_dict_new();
    target.sink = collect;
    target.context = &got;
    assert_ok(ckpt_dict_add_tensor(targets, &target, &err));
    assert_ok(ckpt_reader_read(reader, targets, &err));
    assert_false(got.disorderly);
    assert_int_equal(got.next, length);
    assert_true(memcmp(got.bytes, expected, length) == 0);
    ckpt_dict_free(targets);
    free(got.bytes);
}

static void misaligned_file_reaches_sinks_in_order_and_whole_elements(void **state)
{
    (void)state;
    enum { WIDE = 9600000, SIXES = 4500000 };
    unsigned char *data = malloc(3 + WIDE + SIXES);
    fill_random(data, 3 + WIDE + SIXES, 1);
    put_foreign(PATH,
                "{\"u\":{\"dtype\":\"U8\",\"shape\":[3],\"data_offsets\":[0,3]},"
                "\"w\":{\"dtype\":\"F64\",\"shape\":[1200000],\"data_offsets\":[3,9600003]},"
                "\"z\":{\"dtype\":\"F32\",\"shape\":[0],\"data_offsets\":[3,3]},"
                "\"s\":{\"dtype\":\"F6_E3M2\",\"shape\":[6000000],"
                "\"data_offsets\":[9600003,14100003]}}",
                data, 3 + WIDE + SIXES);
    for (int32_t mode = CKPT_IO_DIRECT; mode <= CKPT_IO_BUFFERED; mode++) {
        ckpt_reader *reader = open_reader(PATH, OPTIONS(.io_mode = mode, .threads = 4));
        ckpt_dict *mapped = NULL;
        assert_false(ckpt_reader_has_checksums(reader));
        assert_sink_gets(reader, TENSOR("w", CKPT_F64, 1200000), 8, data + 3, WIDE);
        assert_sink_gets(reader, TENSOR("s", CKPT_F6_E3M2, 6000000), 3, data + 3 + WIDE, SIXES);
        assert_ok(ckpt_reader_map(reader, &mapped, &err));
        assert_int_equal((uintptr_t)ckpt_dict_find(mapped, "w")->data % 8, 0);
        assert_true(memcmp(ckpt_dict_find(mapped, "w")->data, data + 3, WIDE) == 0);
        assert_holds(PATH, OPTIONS(.io_mode = mode), mapped);
        ckpt_dict_free(mapped);
        ckpt_reader_free(reader);
    }
    free(data);
}

static void transposed_target_gets_equal_values(void **state)
{
    (void)state;
    ckpt_dict *saved = save_mixture(NULL);
    const uint32_t *rows = ckpt_dict_find(saved, "big")->data;
    uint32_t *columns = calloc(1500 * 1501, 4);
    ckpt_tensor target = TENSOR("big", CKPT_F32, 1500, 1501);
    target.strides = (const int64_t[]){4, 4 * 1500};
    target.data = columns;
    ckpt_dict *targets = ckpt_dict_new();
    assert_ok(ckpt_dict_add_tensor(targets, &target, &err));
    ckpt_reader *reader = open_reader(PATH, NULL);
    assert_ok(ckpt_reader_read(reader, targets, &err));
    for (size_t i = 0; i < 1500 * 1501; i++)
        assert_int_equal(columns[i % 1501 * 1500 + i / 1501], rows[i]);
    ckpt_reader_free(reader);
    ckpt_dict_free(targets);
    ckpt_dict_free(saved);
    free(columns);
}

static void wrong_names_are_listed_and_touch_nothing(void **state)
{
    (void)state;
    ckpt_reader *reader = save_and_open(make_pair(false), 0);
    ckpt_dict *targets = ckpt_dict_new();
    const unsigned char *a = add_owned(targets, TENSOR("a", CKPT_U8, 64), 0);
    assert_ok(reader_check(reader, targets, false, &err));
    add_owned(targets, TENSOR("c", CKPT_U8, 64), 0);
    assert_fails(reader_check(reader, targets, true, &err), CKPT_MISMATCH,
                 "lacks 1 tensor (\"c\") and holds 1 unexpected tensor (\"b\")");
    for (char name[] = "d"; name[0] < 'j'; name[0]++)
        add_owned(targets, TENSOR(name, CKPT_U8, 1), 0);
    assert_fails(ckpt_reader_read(reader, targets, &err), CKPT_NOT_FOUND,
                 "lacks 7 tensors (\"c\", \"d\", \"e\", \"f\", ...)");
    assert_memory_equal(a, (char[64]){0}, 64);
    ckpt_dict_free(targets);
    ckpt_reader_free(reader);
}

static void assert_misfit(const ckpt_reader *reader, ckpt_tensor misfit, const char *words)
{
    ckpt_dict *targets = ckpt_dict_new();
    const unsigned char *a = add_owned(targets, TENSOR("a", CKPT_U8, 64), 0);
    add_owned(targets, misfit, 0);
    assert_fails(ckpt_reader_read(reader, targets, &err), CKPT_MISMATCH, words);
    assert_memory_equal(a, (char[64]){0}, 64);
    ckpt_dict_free(targets);
}

static void wrong_shape_or_dtype_is_named_and_touches_nothing(void **state)
{
    (void)state;
    ckpt_dict *dict = make_pair(false);
    add_owned(dict, TENSOR("row", CKPT_F32, 1, 4), 3);
    add_owned(dict, TENSOR("w", CKPT_F32, 2, 3), 4);
    ckpt_reader *reader = save_and_open(dict, 0);
    assert_misfit(reader, TENSOR("row", CKPT_F32, 8, 4),
                  "\"row\" is [1, 4] in the file and [8, 4]");
    assert_misfit(reader, TENSOR("w", CKPT_F32, 3, 2), "\"w\" is [2, 3] in the file and [3, 2]");
    assert_misfit(reader, TENSOR("w", CKPT_I32, 2, 3), "\"w\" is F32 in the file and I32");
    ckpt_reader_free(reader);
}

static void tied_targets_need_equal_stored_values(void **state)
{
    (void)state;
    static const uint32_t flags[] = {0, CKPT_NO_CHECKSUM, CKPT_DEDUPE};
    for (size_t i = 0; i < 3; i++) {
        ckpt_dict *targets = make_pair(true);
        ckpt_dict *expected = make_pair(true);
        void *memory = ckpt_dict_at(targets, 0)->data;
        memset(memory, 0, 64);
        ckpt_reader *reader = save_and_open(make_pair(false), flags[i]);
        assert_fails(ckpt_reader_read(reader, targets, &err), CKPT_MISMATCH, "\"a\" and \"b\"");
        assert_memory_equal(memory, (char[64]){0}, 64);
        ckpt_reader_free(reader);

        reader = save_and_open(make_pair(true), flags[i]);
        assert_ok(ckpt_reader_read(reader, targets, &err));
        assert_true(same_tensors(targets, expected));
        ckpt_reader_free(reader);
        ckpt_dict_free(expected);
        ckpt_dict_free(targets);
    }
}

static void alias_is_read_once_for_all_its_names(void **state)
{
    (void)state;
    ckpt_reader *reader = save_and_open(make_pair(true), CKPT_DEDUPE);
    ckpt_dict *expected = make_pair(true);
    ckpt_dict *targets = zeros_like(expected);
    ckpt_dict *loaded = NULL;
    reset_meter();
    assert_ok(ckpt_reader_read(reader, targets, &err));
    assert_int_equal(meter()->bytes, 64);
    assert_int_equal(reader_bytes(reader), 64);
    assert_true(same_tensors(targets, expected));
    assert_ok(ckpt_reader_load(reader, &loaded, &err));
    assert_ptr_equal(ckpt_dict_find(loaded, "a")->data, ckpt_dict_find(loaded, "b")->data);
    ckpt_dict_free(loaded);
    ckpt_dict_free(targets);
    ckpt_dict_free(expected);
    ckpt_reader_free(reader);
}

static void tiny_tensors_share_reads(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    for (unsigned i = 0; i < 20000; i++) {
        char name[16];
        snprintf(name, sizeof name, "t%u", i);
        add_owned(dict, TENSOR(name, CKPT_F32, i % 9), i + 1);
    }
    assert_ok(ckpt_dict_save(dict, PATH, NULL, &err));
    for (int32_t mode = CKPT_IO_DIRECT; mode <= CKPT_IO_BUFFERED; mode++) {
        reset_meter();
        assert_holds(PATH, OPTIONS(.io_mode = mode), dict);
        assert_in_range(meter()->reads, 1, 6);
    }
    ckpt_dict_free(dict);
}

static void one_small_tensor_takes_one_read_and_nothing_else(void **state)
{
    (void)state;
    ckpt_reader *reader = save_and_open(save_mixture(NULL), 0);
    ckpt_dict *targets = ckpt_dict_new();
    add_owned(targets, TENSOR("middle", CKPT_F16, 40001), 0);
    reset_meter();
    os_calls = (struct os_calls){.pread = metered_pread, .close = os_calls.close};
    assert_ok(ckpt_reader_read(reader, targets, &err));
    assert_int_equal(meter()->reads, 1);
    assert_int_equal(meter()->bytes, 80002);
    ckpt_dict_free(targets);
    ckpt_reader_free(reader);
}

static void map_outlives_its_reader_and_its_file(void **state)
{
    (void)state;
    ckpt_dict *saved = save_mixture(NULL);
    ckpt_reader *reader = open_reader(PATH, NULL);
    ckpt_dict *mapped = NULL;
    assert_ok(ckpt_reader_map(reader, &mapped, &err));
    ckpt_reader_free(reader);

    unsigned char *small = ckpt_dict_find(mapped, "small")->data;
    small[0] ^= 1;
    assert_holds(PATH, NULL, saved);
    small[0] ^= 1;
    assert_ok(ckpt_dict_save(mapped, PATH, NULL, &err));
    assert_holds(PATH, NULL, saved);
    assert_int_equal(unlink(PATH), 0);
    assert_true(same_tensors(mapped, saved));
    ckpt_dict_free(mapped);
    ckpt_dict_free(saved);
}

static void map_of_memory_outlives_that_memory(void **state)
{
    (void)state;
    ckpt_dict *saved = save_mixture(NULL);
    size_t length = 0;
    char *bytes = get_file(PATH, &length);
    ckpt_reader *reader = NULL;
    ckpt_dict *mapped = NULL;
    assert_fails(ckpt_reader_open_memory(bytes, length - 1, NULL, NULL, &reader, &err),
                 CKPT_DAMAGED, "<memory>");
    assert_fails(ckpt_reader_open_memory(bytes, length - 1, "old.pt", NULL, &reader, &err),
                 CKPT_DAMAGED, "old.pt");
    assert_ok(ckpt_reader_open_memory(bytes, length, NULL, NULL, &reader, &err));
    assert_ok(ckpt_reader_map(reader, &mapped, &err));
    ckpt_reader_free(reader);
    free(bytes);
    assert_true(same_tensors(mapped, saved));
    ckpt_dict_free(mapped);
    ckpt_dict_free(saved);
}

struct sharer {
    const ckpt_reader *reader;
    ckpt_dict *targets;
    pthread_t thread;
    ckpt_status status;
};

static void *read_shared(void *context)
{
    struct sharer *sharer = context;
    sharer->status = ckpt_reader_read(sharer->reader, sharer->targets, NULL);
    return NULL;
}

static void threads_share_a_reader_whose_file_was_replaced(void **state)
{
    (void)state;
    ckpt_dict *saved = save_mixture(NULL);
    ckpt_reader *reader = open_reader(PATH, NULL);
    ckpt_reader_free(save_and_open(make_pair(false), 0));
    struct sharer sharers[3];
    for (size_t i = 0; i < 3; i++) {
        sharers[i] = (struct sharer){.reader = reader, .targets = zeros_like(saved)};
        assert_int_equal(pthread_create(&sharers[i].thread, NULL, read_shared, &sharers[i]), 0);
    }
    for (size_t i = 0; i < 3; i++) {
        pthread_join(sharers[i].thread, NULL);
        assert_int_equal(sharers[i].status, CKPT_OK);
        assert_true(same_tensors(sharers[i].targets, saved));
        ckpt_dict_free(sharers[i].targets);
    }
    ckpt_reader_free(reader);
    ckpt_dict_free(saved);
}

struct watcher {
    uint64_t done;
    uint64_t total;
    int32_t cancel;
};

static int32_t watch(void *context, uint64_t done, uint64_t total)
{
    struct watcher *watcher = context;
    watcher->done = done;
    watcher->total = total;
    return watcher->cancel;
}

static void progress_reaches_its_total_or_cancels(void **state)
{
    (void)state;
    ckpt_dict *dict = save_mixture(NULL);
    struct watcher watcher = {0};
    ckpt_reader *reader = open_reader(PATH, OPTIONS(.progress = watch, .context = &watcher));
    assert_ok(ckpt_reader_read(reader, dict, &err));
    assert_int_equal(watcher.done, reader_bytes(reader));
    assert_int_equal(watcher.total, reader_bytes(reader));
    watcher.cancel = 1;
    ckpt_dict *loaded = NULL;
    assert_fails(ckpt_reader_load(reader, &loaded, &err), CKPT_CANCELLED, "cancelled");
    assert_null(loaded);
    ckpt_reader_free(reader);
    ckpt_dict_free(dict);
}

static void stream_copies_a_file_and_refuses_damage(void **state)
{
    (void)state;
    ckpt_dict *saved = save_mixture(NULL);
    ckpt_reader *reader = open_reader(PATH, NULL);
    ckpt_dict *stream = NULL;
    assert_ok(reader_stream(reader, &stream, &err));
    assert_ok(ckpt_dict_save(stream, "copy.safetensors", NULL, &err));
    assert_holds("copy.safetensors", NULL, saved);
    ckpt_dict_free(stream);
    flip_bit(PATH, 5000000);
    assert_ok(reader_stream(reader, &stream, &err));
    assert_fails(ckpt_dict_save(stream, "bad.safetensors", NULL, &err), CKPT_DAMAGED,
                 "\"big\" fails its checksum");
    ckpt_dict_free(stream);
    ckpt_reader_free(reader);
    ckpt_dict_free(saved);
}

static void stream_verifies_each_name_of_an_alias(void **state)
{
    (void)state;
    ckpt_reader *reader = save_and_open(make_pair(true), CKPT_DEDUPE);
    ckpt_dict *stream = NULL;
    char half[32];
    flip_bit(PATH, -1);
    assert_ok(reader_stream(reader, &stream, &err));
    const ckpt_tensor *a = ckpt_dict_find(stream, "a");
    const ckpt_tensor *b = ckpt_dict_find(stream, "b");
    assert_ok(a->source(a->context, 32, half, 32, &err));
    assert_ok(b->source(b->context, 0, half, 32, &err));
    assert_fails(a->source(a->context, 0, half, 32, &err), CKPT_DAMAGED, "checksum");
    assert_fails(b->source(b->context, 32, half, 32, &err), CKPT_DAMAGED, "checksum");
    ckpt_dict_free(stream);
    ckpt_reader_free(reader);
}

static void recorded_file_that_changed_is_damaged(void **state)
{
    (void)state;
    ckpt_options options;
    struct file_records records = {0};
    assert_ok(io_resolve(&options, NULL, &err));
    ckpt_reader *reader = save_and_open(make_pair(false), 0);
    assert_ok(reader_records(reader, &records, &err));
    ckpt_reader_free(reader);
    assert_ok(reader_open_recorded(".", &records, &options, &reader, &err));
    assert_string_equal(reader_path(reader), "./" PATH);
    ckpt_reader_free(reader);

    for (int64_t offset = 0; offset < 400; offset++) {
        flip_bit(PATH, offset);
        assert_fails(reader_open_recorded(".", &records, &options, &reader, &err), CKPT_DAMAGED,
                     PATH);
        flip_bit(PATH, offset);
    }
    ckpt_reader_free(save_and_open(make_pair(true), 0));
    assert_fails(reader_open_recorded(".", &records, &options, &reader, &err), CKPT_DAMAGED,
                 "not the file that was saved");
    put_text(PATH, "<!DOCTYPE html><html></html>");
    assert_fails(reader_open_recorded(".", &records, &options, &reader, &err), CKPT_DAMAGED, PATH);
    assert_int_equal(unlink(PATH), 0);
    assert_fails(reader_open_recorded(".", &records, &options, &reader, &err), CKPT_DAMAGED, PATH);
    assert_null(reader);
    file_records_clear(&records);
}

static _Atomic long allocations_left;

static bool count_down(void)
{
    return allocations_left-- == 0;
}

static ckpt_status use_a_reader(const ckpt_dict *targets)
{
    ckpt_reader *reader = NULL;
    ckpt_dict *made[3] = {0};
    ckpt_status status = ckpt_reader_open(PATH, NULL, &reader, &err);
    if (status == CKPT_OK)
        status = ckpt_reader_read(reader, targets, &err);
    if (status == CKPT_OK)
        status = ckpt_reader_load(reader, &made[0], &err);
    if (status == CKPT_OK)
        status = ckpt_reader_map(reader, &made[1], &err);
    if (status == CKPT_OK)
        status = reader_stream(reader, &made[2], &err);
    for (size_t i = 0; i < 3; i++)
        ckpt_dict_free(made[i]);
    ckpt_reader_free(reader);
    return status;
}

static void every_allocation_may_fail(void **state)
{
    (void)state;
    ckpt_dict *dict = make_pair(false);
    assert_ok(ckpt_dict_save(dict, PATH, OPTIONS(.max_shard_size = 64), &err));
    ckpt_status status = CKPT_NO_MEMORY;
    for (long allowed = 0; status == CKPT_NO_MEMORY; allowed++) {
        allocations_left = allowed;
        mem_should_fail = count_down;
        status = use_a_reader(dict);
        mem_should_fail = NULL;
    }
    assert_ok(status);
    assert_true(allocations_left >= 0);
    ckpt_dict_free(dict);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_io_mode_and_thread_count_loads_the_same),
        TEST(cold_file_of_another_user_is_read_in_whole_chunks),
        TEST(cold_file_is_read_in_whole_chunks),
        TEST(loaded_dict_is_aligned_and_has_the_metadata),
        TEST(flipped_bit_fails_the_load_naming_file_and_tensor),
        TEST(no_verify_loads_damage_but_verify_still_finds_it),
        TEST(file_cut_after_opening_is_damaged),
        TEST(misaligned_file_reaches_sinks_in_order_and_whole_elements),
        TEST(transposed_target_gets_equal_values),
        TEST(wrong_names_are_listed_and_touch_nothing),
        TEST(wrong_shape_or_dtype_is_named_and_touches_nothing),
        TEST(tied_targets_need_equal_stored_values),
        TEST(alias_is_read_once_for_all_its_names),
        TEST(tiny_tensors_share_reads),
        TEST(one_small_tensor_takes_one_read_and_nothing_else),
        TEST(map_outlives_its_reader_and_its_file),
        TEST(map_of_memory_outlives_that_memory),
        TEST(threads_share_a_reader_whose_file_was_replaced),
        TEST(progress_reaches_its_total_or_cancels),
        TEST(stream_copies_a_file_and_refuses_damage),
        TEST(stream_verifies_each_name_of_an_alias),
        TEST(recorded_file_that_changed_is_damaged),
        TEST(every_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
