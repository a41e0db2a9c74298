/* The parallel loop, the options that steer it, and the plain files that pass through it. */
#include "support.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "io/pipeline.h"
#include "io/plain.h"
#include "os/calls.h"
#include "os/file.h"

enum { CHUNKS = 200 };

/* Steps run on other threads, where CMocka cannot assert: they count faults instead. */
struct probe {
    pthread_t caller;
    size_t fails_from;
    size_t last_serial;
    _Atomic int faults;
    _Atomic int drained[CHUNKS];
    void *buffers[CHUNKS];
};

static enum pipeline_serial every_kind(void *context, size_t chunk)
{
    (void)context;
    return (enum pipeline_serial)(chunk * chunk / 7 % 3);
}

static void record_step(struct probe *probe, size_t chunk, enum pipeline_serial step)
{
    if (every_kind(probe, chunk) != step)
        return;
    if (!pthread_equal(pthread_self(), probe->caller) || chunk <= probe->last_serial)
        probe->faults++;
    probe->last_serial = chunk;
}

static ckpt_status fill(void *context, size_t chunk, void *buffer, ckpt_error *error)
{
    struct probe *probe = context;
    record_step(probe, chunk, PIPELINE_SERIAL_FILL);
    probe->faults += (uintptr_t)buffer % OS_BLOCK != 0;
    probe->buffers[chunk] = buffer;
    memcpy((char *)buffer + PIPELINE_BUFFER - sizeof chunk, &chunk, sizeof chunk);
    if (chunk > probe->fails_from)
        return error_set(error, CKPT_IO, "a later chunk");
    return CKPT_OK;
}

static ckpt_status drain(void *context, size_t chunk, void *buffer, ckpt_error *error)
{
    struct probe *probe = context;
    record_step(probe, chunk, PIPELINE_SERIAL_DRAIN);
    if (memcmp((char *)buffer + PIPELINE_BUFFER - sizeof chunk, &chunk, sizeof chunk) != 0)
        probe->faults++;
    probe->drained[chunk]++;
    if (chunk == probe->fails_from)
        return error_set(error, CKPT_DAMAGED, "the first bad chunk");
    return CKPT_OK;
}

static uint64_t ten_bytes(void *context, size_t chunk)
{
    (void)context;
    (void)chunk;
    return 10;
}

static struct io io_with(ckpt_options options)
{
    ckpt_options resolved;
    options.size = sizeof options;
    assert_ok(io_resolve(&resolved, &options, &err));
    return io_start(&resolved);
}

static ckpt_status run_probe(struct probe *probe, size_t fails_from, struct io *io)
{
    *probe = (struct probe){.caller = pthread_self(), .fails_from = fails_from};
    struct pipeline pipeline = {CHUNKS, probe, fill, NULL, drain, ten_bytes, .serial = every_kind};
    io_expect(io, 10 * CHUNKS);
    ckpt_status status = pipeline_run(&pipeline, io, &err);
    assert_int_equal(probe->faults, 0);
    return status;
}

static void assert_drained_once(const struct probe *probe, size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert_int_equal(probe->drained[i], 1);
}

static void each_chunk_passes_once_and_serial_steps_keep_their_order(void **state)
{
    (void)state;
    for (uint32_t threads = 1; threads <= 16; threads++) {
        struct probe probe;
        struct io io = io_with((ckpt_options){.threads = threads});
        assert_ok(run_probe(&probe, CHUNKS, &io));
        assert_drained_once(&probe, CHUNKS);
        assert_int_equal(io.done, 10 * CHUNKS);
    }
}

static void the_lowest_failure_is_reported(void **state)
{
    (void)state;
    for (uint32_t bad = 0; bad < 40; bad++) {
        struct probe probe;
        struct io io = io_with((ckpt_options){.threads = 1 + bad % 8});
        assert_fails(run_probe(&probe, bad, &io), CKPT_DAMAGED, "the first bad chunk");
        assert_drained_once(&probe, bad);
        assert_null(probe.buffers[CHUNKS - 1]);
    }
}

static void buffers_are_bounded_at_any_thread_count(void **state)
{
    (void)state;
    struct probe probe;
    struct io io = io_with((ckpt_options){.threads = 1000});
    assert_ok(run_probe(&probe, CHUNKS, &io));
    for (size_t i = 0; i < CHUNKS; i++)
        assert_true(labs((char *)probe.buffers[i] - (char *)probe.buffers[0]) <=
                    48000000 - PIPELINE_BUFFER);
}

static int refuse_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
    (void)thread;
    (void)run;
    (void)argument;
    return EAGAIN;
}

static void the_caller_does_everything_if_no_thread_starts(void **state)
{
    (void)state;
    struct probe probe;
    struct io io = io_with((ckpt_options){.threads = 4});
    os_calls.thread_create = refuse_thread;
    assert_ok(run_probe(&probe, CHUNKS, &io));
    assert_drained_once(&probe, CHUNKS);
}

struct watcher {
    int calls;
    uint64_t done;
    int32_t cancel;
};

static int32_t watch(void *context, uint64_t done, uint64_t total)
{
    struct watcher *watcher = context;
    assert_true(watcher->done < done && done <= total);
    watcher->calls++;
    watcher->done = done;
    return watcher->cancel;
}

static long fake_milliseconds;

static int fake_clock(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = (struct timespec){.tv_nsec = fake_milliseconds * 1000000};
    return 0;
}

static void progress_comes_first_last_and_every_50_ms(void **state)
{
    (void)state;
    struct watcher watcher = {0};
    struct io io = io_with((ckpt_options){.progress = watch, .context = &watcher});
    os_calls.clock_gettime = fake_clock;
    io_expect(&io, 5);
    const long times[] = {0, 30, 60, 90, 91};
    const int calls[] = {1, 1, 2, 2, 3};
    for (size_t i = 0; i < 5; i++) {
        fake_milliseconds = times[i];
        assert_ok(io_advance(&io, 1, &err));
        assert_int_equal(watcher.calls, calls[i]);
    }
}

static void a_cancel_stops_the_loop(void **state)
{
    (void)state;
    struct probe probe;
    struct watcher watcher = {.cancel = 1};
    struct io io = io_with((ckpt_options){.threads = 4, .progress = watch, .context = &watcher});
    assert_fails(run_probe(&probe, CHUNKS, &io), CKPT_CANCELLED, "cancelled");
    assert_int_equal(watcher.calls, 1);
    assert_null(probe.buffers[CHUNKS / 2]);
}

static void variables_give_the_defaults_and_bad_ones_are_named(void **state)
{
    (void)state;
    setenv("CKPT_THREADS", "7", 1);
    setenv("CKPT_IO", "buffered", 1);
    assert_int_equal(io_with((ckpt_options){0}).options.threads, 7);
    assert_int_equal(io_with((ckpt_options){0}).options.io_mode, CKPT_IO_BUFFERED);
    assert_int_equal(io_with((ckpt_options){.threads = 3}).options.threads, 3);

    ckpt_options resolved;
    setenv("CKPT_IO", "fast", 1);
    assert_fails(io_resolve(&resolved, NULL, &err), CKPT_INVALID, "CKPT_IO is \"fast\"");
    unsetenv("CKPT_IO");
    const char *bad[] = {"0", "-1", "4x", " 4", "99999999999999999999"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        setenv("CKPT_THREADS", bad[i], 1);
        assert_fails(io_resolve(&resolved, NULL, &err), CKPT_INVALID, "CKPT_THREADS");
    }
    unsetenv("CKPT_THREADS");
    assert_true(io_with((ckpt_options){0}).options.threads >= 8);
}

static void sizes_are_read_exactly(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"4096", 4096},       {"500MB", 500000000}, {"1.5GB", 1500000000},
                {"2GiB", 2147483648}, {"0.3 kib", 307},     {"18446744073709551615", UINT64_MAX}};
    uint64_t bytes;
    for (size_t i = 0; i < sizeof good / sizeof *good; i++) {
        assert_ok(ckpt_size_parse(good[i].text, &bytes, &err));
        assert_int_equal(bytes, good[i].bytes);
    }
    const char *bad[] = {
        "", "GB", "-1", "1.5", "1,5GB", "5G", "1e3", "18446744073709551616", "16777216TiB"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_fails(ckpt_size_parse(bad[i], &bytes, &err), CKPT_INVALID, "size");
}

static void a_copy_is_equal_and_its_damage_is_found(void **state)
{
    (void)state;
    const size_t sizes[] = {0, 1, 2 * PIPELINE_CHUNK + 4097};
    unsigned char *bytes = malloc(sizes[2]);
    fill_random(bytes, sizes[2], 1);
    struct io io = io_with((ckpt_options){0});
    struct file_record record = {0};
    for (size_t i = 0; i < 3; i++) {
        unlink("to");
        put_file("from", bytes, sizes[i]);
        assert_ok(plain_copy("from", "to", &io, &record, &err));
        assert_int_equal(record.size, sizes[i]);
        assert_int_equal(record.crc, crc32(0, bytes, sizes[i]));
        assert_ok(plain_verify("to", &record, &io, &err));
    }
    free(bytes);
    assert_fails(plain_copy("from", "to", &io, NULL, &err), CKPT_EXISTS, "to");
    flip_bit("to", -1);
    assert_fails(plain_verify("to", &record, &io, &err), CKPT_DAMAGED, "checksum");
    put_text("to", "short");
    assert_fails(plain_verify("to", &record, &io, &err), CKPT_DAMAGED, "has 5 bytes");
    assert_fails(plain_verify("gone", &record, &io, &err), CKPT_DAMAGED, "missing");
}

static int fail_sync(int fd)
{
    (void)fd;
    errno = EIO;
    return -1;
}

static void a_replacement_keeps_the_mode_and_is_all_or_nothing(void **state)
{
    (void)state;
    struct io io = io_with((ckpt_options){0});
    struct stat info;
    put_text("file", "old");
    chmod("file", 0440);
    assert_ok(plain_replace("file", ".", "newer", 5, &io, &err));
    os_calls.fsync = fail_sync;
    assert_fails(plain_replace("file", ".", "newest", 6, &io, &err), CKPT_IO, "sync");
    assert_int_equal(stat("file", &info), 0);
    assert_int_equal(info.st_mode & 0777, 0440);
    assert_int_equal(info.st_size, 5);
    assert_string_equal(listing("."), "file");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(each_chunk_passes_once_and_serial_steps_keep_their_order),
        TEST(the_lowest_failure_is_reported),
        TEST(buffers_are_bounded_at_any_thread_count),
        TEST(the_caller_does_everything_if_no_thread_starts),
        TEST(progress_comes_first_last_and_every_50_ms),
        TEST(a_cancel_stops_the_loop),
        TEST(variables_give_the_defaults_and_bad_ones_are_named),
        TEST(sizes_are_read_exactly),
        TEST(a_copy_is_equal_and_its_damage_is_found),
        TEST(a_replacement_keeps_the_mode_and_is_all_or_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
