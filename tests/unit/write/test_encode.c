/* The bytes that a dict becomes, however its tensors are held and however the bytes travel. */
#include "support.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/calls.h"

#define MIB ((uint64_t)1 << 20)
#define OPTIONS(...) (&(ckpt_options){.size = sizeof(ckpt_options), __VA_ARGS__})

enum { NOISE_BYTES = 16 << 20 };

static unsigned char *noise;
static struct os_calls real;

static void add(ckpt_dict *dict, ckpt_tensor tensor)
{
    tensor.size = sizeof tensor;
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
}

static void add_vector(ckpt_dict *dict, const char *name, ckpt_dtype dtype, uint64_t count,
                       void *data)
{
    assert_ok(ckpt_dict_add(dict, name, dtype, 1, &count, data, &err));
}

static ckpt_dict *load(const char *path)
{
    ckpt_reader *reader;
    ckpt_dict *dict;
    assert_ok(ckpt_reader_open(path, NULL, &reader, &err));
    assert_ok(ckpt_reader_load(reader, &dict, &err));
    ckpt_reader_free(reader);
    return dict;
}

static void assert_loads_as(const char *path, const ckpt_dict *wanted)
{
    ckpt_dict *loaded = load(path);
    assert_int_equal(ckpt_dict_count(loaded), ckpt_dict_count(wanted));
    for (uint64_t i = 0; i < ckpt_dict_count(wanted); i++) {
        const ckpt_tensor *saved = ckpt_dict_at(wanted, i);
        const ckpt_tensor *found = ckpt_dict_find(loaded, saved->name);
        assert_int_equal(found->dtype, saved->dtype);
        assert_int_equal(found->rank, saved->rank);
        assert_int_equal(found->bytes, saved->bytes);
        assert_true(!saved->bytes || memcmp(found->data, saved->data, saved->bytes) == 0);
    }
    ckpt_dict_free(loaded);
}

static void assert_serializes_as(const ckpt_dict *dict, const char *path)
{
    uint64_t length;
    assert_ok(ckpt_dict_serialize(dict, NULL, NULL, 0, &length, &err));
    assert_int_equal(length, size_of(path));
    char *file = get_file(path, NULL);
    char *bytes = malloc(length);
    assert_fails(ckpt_dict_serialize(dict, NULL, bytes, length - 1, &length, &err), CKPT_LIMIT,
                 "buffer");
    assert_ok(ckpt_dict_serialize(dict, NULL, bytes, length, &length, &err));
    assert_int_equal(memcmp(bytes, file, length), 0);
    free(bytes);
    free(file);
}

/* Every dtype, in sizes that put the ends of chunks in odd places. */
static ckpt_dict *every_dtype(void)
{
    ckpt_dict *dict = ckpt_dict_new();
    for (ckpt_dtype dtype = CKPT_BOOL; dtype <= CKPT_U64; dtype++)
        add_vector(dict, ckpt_dtype_name(dtype), dtype, 4 * (50021 + dtype), noise + dtype);
    assert_ok(ckpt_dict_add(dict, "scalar", CKPT_I64, 0, NULL, noise, &err));
    assert_ok(ckpt_dict_add(dict, "empty", CKPT_F32, 2, (uint64_t[]){3, 0}, NULL, &err));
    return dict;
}

static void every_mode_and_thread_count_gives_the_same_bytes(void **state)
{
    (void)state;
    ckpt_dict *dict = every_dtype();
    for (int32_t mode = CKPT_IO_AUTO; mode <= CKPT_IO_BUFFERED; mode++) {
        for (uint32_t threads = 1; threads <= 9; threads *= 3) {
            assert_ok(
                ckpt_dict_save(dict, "f", OPTIONS(.threads = threads, .io_mode = mode), &err));
            assert_serializes_as(dict, "f");
        }
    }
    assert_loads_as("f", dict);
    assert_ok(ckpt_dict_save(dict, "f.ckptz", NULL, &err));
    assert_loads_as("f.ckptz", dict);
    ckpt_dict_free(dict);
}

static _Atomic int direct_writes;

static ssize_t refuse_direct_write(int fd, const void *buffer, size_t length, off_t offset)
{
    if (!(fcntl(fd, F_GETFL) & O_APPEND))
        return real.pwrite(fd, buffer, length, offset);
    direct_writes++;
    errno = EINVAL;
    return -1;
}

/* Marks a direct descriptor with a flag that every filesystem takes. */
static int mark_direct_open(const char *path, int flags, mode_t mode)
{
    return real.open(path, flags & O_DIRECT ? (flags & ~O_DIRECT) | O_APPEND : flags, mode);
}

static int refuse_direct_open(const char *path, int flags, mode_t mode)
{
    errno = EINVAL;
    return flags & O_DIRECT ? -1 : real.open(path, flags, mode);
}

static void refused_direct_io_falls_back(void **state)
{
    (void)state;
    ckpt_dict *dict = every_dtype();
    os_calls.open = refuse_direct_open;
    assert_ok(ckpt_dict_save(dict, "f", OPTIONS(.io_mode = CKPT_IO_DIRECT), &err));
    assert_serializes_as(dict, "f");

    os_calls.open = mark_direct_open;
    os_calls.pwrite = refuse_direct_write;
    assert_ok(
        ckpt_dict_save(dict, "f", OPTIONS(.io_mode = CKPT_IO_AUTO, .flags = CKPT_NO_SYNC), &err));
    assert_int_equal(direct_writes, 0);
    assert_ok(ckpt_dict_save(dict, "f", OPTIONS(.io_mode = CKPT_IO_AUTO), &err));
    assert_int_equal(direct_writes > 0, LINUX_LAYER);
    assert_serializes_as(dict, "f");
    ckpt_dict_free(dict);
}

static void no_tensors_and_many_tiny_ones_load(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_save(dict, "f", NULL, &err));
    assert_loads_as("f", dict);
    for (int i = 0; i < 20000; i++) {
        char name[16];
        snprintf(name, sizeof name, "t%d", i);
        add_vector(dict, name, i % 2 ? CKPT_F32 : CKPT_U8, i % 301, noise + i);
    }
    assert_ok(ckpt_dict_save(dict, "f", NULL, &err));
    assert_loads_as("f", dict);
    ckpt_dict_free(dict);
}

static void a_transposed_and_reversed_view_is_stored_row_major(void **state)
{
    (void)state;
    enum { ROWS = 1201, COLUMNS = 1003 };
    uint32_t *values = (uint32_t *)noise;
    ckpt_dict *dict = ckpt_dict_new();
    add(dict, (ckpt_tensor){.name = "t",
                            .dtype = CKPT_U32,
                            .rank = 2,
                            .shape = (uint64_t[]){ROWS, COLUMNS},
                            .strides = (int64_t[]){-4, 4 * ROWS},
                            .data = values + ROWS - 1});
    assert_ok(ckpt_dict_save(dict, "f", NULL, &err));
    ckpt_dict *loaded = load("f");
    const uint32_t *found = ckpt_dict_at(loaded, 0)->data;
    for (size_t i = 0; i < ROWS * COLUMNS; i++)
        assert_int_equal(found[i], values[ROWS - 1 - i / COLUMNS + i % COLUMNS * ROWS]);
    ckpt_dict_free(loaded);
    ckpt_dict_free(dict);
}

static void each_tensor_is_aligned_and_order_does_not_matter(void **state)
{
    (void)state;
    const ckpt_dtype dtypes[] = {CKPT_U8, CKPT_F16, CKPT_F32, CKPT_F64};
    ckpt_dict *dicts[] = {ckpt_dict_new(), ckpt_dict_new()};
    char bytes[] = "11122444488888888";
    char *data[] = {bytes, bytes + 3, bytes + 5, bytes + 9};
    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < 16; i++) {
            int at = side ? 15 - i : i;
            char key[] = {(char)('a' + at), '\0'};
            assert_ok(ckpt_dict_set_metadata(dicts[side], key, key, &err));
            if (at < 4)
                add_vector(dicts[side], key, dtypes[at], at ? 1 : 3, data[at]);
        }
    }
    assert_ok(ckpt_dict_save(dicts[0], "f", NULL, &err));
    assert_serializes_as(dicts[1], "f");
    char *file = get_file("f", NULL);
    assert_string_equal(file + 4096, "88888888444422111");
    free(file);
    ckpt_dict_free(dicts[0]);
    ckpt_dict_free(dicts[1]);
}

struct stream {
    pthread_t caller;
    uint64_t next;
};

/* Gives F6 elements as a pipe would: once each, in order. */
static ckpt_status read_stream(void *context, uint64_t offset, void *buffer, uint64_t length,
                               ckpt_error *error)
{
    (void)error;
    struct stream *stream = context;
    if (!pthread_equal(pthread_self(), stream->caller) || offset != stream->next || length % 3 ||
        length > 4 * MIB)
        return CKPT_INVALID;
    stream->next += length;
    memcpy(buffer, noise + offset, length);
    return CKPT_OK;
}

static void a_source_is_asked_for_whole_elements_once_in_order_by_the_caller(void **state)
{
    (void)state;
    /* The last size ends the file within the stretch that completes an element. */
    const uint64_t sizes[] = {15 * MIB, 15 * MIB, 15 * MIB, 4 * MIB + 2};
    for (uint64_t round = 0; round < 8; round++) {
        uint64_t i = round % 4;
        const char *path = round < 4 ? "f" : "f.ckptz";
        struct stream stream = {.caller = pthread_self()};
        uint64_t count = sizes[i] / 3 * 4;
        ckpt_dict *dicts[] = {ckpt_dict_new(), ckpt_dict_new()};
        add(dicts[0], (ckpt_tensor){.name = "six",
                                    .dtype = CKPT_F6_E2M3,
                                    .rank = 1,
                                    .shape = &count,
                                    .source = read_stream,
                                    .context = &stream});
        add_vector(dicts[1], "six", CKPT_F6_E2M3, count, noise);
        add_vector(dicts[0], "shift", CKPT_U8, i, noise);
        add_vector(dicts[1], "shift", CKPT_U8, i, noise);
        assert_ok(ckpt_dict_save(dicts[0], path, OPTIONS(.threads = 4), &err));
        assert_loads_as(path, dicts[1]);
        ckpt_dict_free(dicts[0]);
        ckpt_dict_free(dicts[1]);
    }
}

#define HUGE_BYTES (4096 * MIB + 5)

static ckpt_status zeros_then_tail(void *context, uint64_t offset, void *buffer, uint64_t length,
                                   ckpt_error *error)
{
    (void)context;
    (void)error;
    memset(buffer, 0, length);
    if (offset + length == HUGE_BYTES)
        memcpy((char *)buffer + length - 5, "tail", 5);
    return CKPT_OK;
}

static ssize_t write_sparsely(int fd, const void *buffer, size_t length, off_t offset)
{
    if (length == 4 * MIB && memcmp(buffer, (const char *)buffer + 1, 4096) == 0)
        return (ssize_t)length;
    return real.pwrite(fd, buffer, length, offset);
}

static int cannot_reserve(int fd, off_t length)
{
    (void)fd;
    (void)length;
    errno = EOPNOTSUPP;
    return -1;
}

static void a_tensor_past_4_gib_streams(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    add(dict, (ckpt_tensor){.name = "huge",
                            .flags = CKPT_TENSOR_CONCURRENT,
                            .dtype = CKPT_U8,
                            .rank = 1,
                            .shape = (uint64_t[]){HUGE_BYTES},
                            .source = zeros_then_tail});
    os_calls.pwrite = write_sparsely;
    os_calls.fallocate = cannot_reserve;
    assert_ok(ckpt_dict_save(dict, "f", NULL, &err));
    ckpt_dict_free(dict);
    assert_int_equal(size_of("f"), 4096 + HUGE_BYTES);

    /* The slice checks the whole tensor's checksum. */
    char tail[5];
    ckpt_reader *reader;
    ckpt_tensor target = {.size = sizeof target,
                          .name = "huge",
                          .dtype = CKPT_U8,
                          .rank = 1,
                          .shape = (uint64_t[]){5},
                          .data = tail};
    assert_ok(ckpt_reader_open("f", NULL, &reader, &err));
    assert_ok(ckpt_reader_read_slice(reader, &target, (uint64_t[]){HUGE_BYTES - 5}, NULL, &err));
    assert_string_equal(tail, "tail");
    ckpt_reader_free(reader);
}

static void a_flipped_bit_is_found_unless_checksums_are_off(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    add_vector(dict, "first", CKPT_U8, 5 * MIB, noise);
    add_vector(dict, "second", CKPT_U8, 5 * MIB, noise);
    assert_ok(ckpt_dict_save(dict, "checked", NULL, &err));
    assert_ok(ckpt_dict_save(dict, "unchecked", OPTIONS(.flags = CKPT_NO_CHECKSUM), &err));
    flip_bit("checked", -1);
    flip_bit("unchecked", -1);
    ckpt_reader *reader;
    ckpt_dict *loaded;
    assert_ok(ckpt_reader_open("checked", NULL, &reader, &err));
    assert_fails(ckpt_reader_load(reader, &loaded, &err), CKPT_DAMAGED, "\"second\"");
    ckpt_reader_free(reader);
    ckpt_dict_free(load("unchecked"));
    ckpt_dict_free(dict);
}

static void tied_tensors_are_stored_once_only_on_request(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    add_vector(dict, "wte", CKPT_U8, 1000, noise);
    add_vector(dict, "head", CKPT_U8, 1000, noise);
    add_vector(dict, "one row", CKPT_U8, 10, noise);
    assert_ok(ckpt_dict_save(dict, "twice", NULL, &err));
    assert_ok(ckpt_dict_save(dict, "once", OPTIONS(.flags = CKPT_DEDUPE), &err));
    assert_int_equal(size_of("twice"), 4096 + 2010);
    assert_int_equal(size_of("once"), 4096 + 1010);
    assert_loads_as("once", dict);
    ckpt_dict_free(dict);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_mode_and_thread_count_gives_the_same_bytes),
        TEST(refused_direct_io_falls_back),
        TEST(no_tensors_and_many_tiny_ones_load),
        TEST(a_transposed_and_reversed_view_is_stored_row_major),
        TEST(each_tensor_is_aligned_and_order_does_not_matter),
        TEST(a_source_is_asked_for_whole_elements_once_in_order_by_the_caller),
        TEST(a_tensor_past_4_gib_streams),
        TEST(a_flipped_bit_is_found_unless_checksums_are_off),
        TEST(tied_tensors_are_stored_once_only_on_request),
    };
    cmocka_set_skip_filter(getenv("CKPT_SKIP_TEST"));
    real = os_calls;
    noise = malloc(NOISE_BYTES);
    fill_random(noise, NOISE_BYTES, 1);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    free(noise);
    return failures;
}
