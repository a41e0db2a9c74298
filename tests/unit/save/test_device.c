/* Saves and loads through a simulated device, whose copies happen only when they are waited for. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device_support.h"
#include "os/calls.h"
#include "run_support.h"

#define MB ((size_t)1 << 20)

enum { TENSORS = 4 };

static struct simulator gpu;
static struct array arrays[TENSORS];
static const uint64_t sizes[TENSORS] = {9 * MB + 4, 12, 5 * MB, 3 * MB + 8};
static const char *const names[TENSORS] = {"a", "b", "c", "d"};

static void set_values(uint64_t seed)
{
    for (size_t i = 0; i < TENSORS; i++)
        fill_random(arrays[i].bytes, arrays[i].size, seed * TENSORS + i + 1);
}

static bool has_values(size_t index, const void *bytes, uint64_t seed)
{
    char *wanted = malloc(sizes[index]);
    fill_random(wanted, sizes[index], seed * TENSORS + index + 1);
    bool equal = memcmp(wanted, bytes, sizes[index]) == 0;
    free(wanted);
    return equal;
}

static void assert_device_holds(uint64_t seed)
{
    for (size_t i = 0; i < TENSORS; i++)
        assert_true(has_values(i, arrays[i].bytes, seed));
}

/* Reads it without the device, and verified. */
static void assert_stored(const char *path, uint64_t seed)
{
    ckpt_reader *reader;
    ckpt_dict *loaded;
    assert_ok(ckpt_reader_open_item(path, NULL, NULL, &reader, &err));
    assert_ok(ckpt_reader_load(reader, &loaded, &err));
    for (size_t i = 0; i < TENSORS; i++)
        assert_true(has_values(i, ckpt_dict_find(loaded, names[i])->data, seed));
    ckpt_dict_free(loaded);
    ckpt_reader_free(reader);
}

static ckpt_tensor on_device(size_t index, const uint64_t *shape)
{
    return (ckpt_tensor){.size = sizeof(ckpt_tensor),
                         .name = names[index],
                         .dtype = CKPT_I32,
                         .rank = 1,
                         .shape = shape,
                         .context = &arrays[index],
                         .device = &arrays[index].simulator->device};
}

/* "b" gets `flags_of_b` too. An array without a simulator is in host memory. */
static ckpt_dict *new_dict(uint32_t flags, uint32_t flags_of_b)
{
    ckpt_dict *dict = ckpt_dict_new();
    for (size_t i = 0; i < TENSORS; i++) {
        uint64_t count = sizes[i] / 4;
        if (!arrays[i].simulator) {
            assert_ok(ckpt_dict_add(dict, names[i], CKPT_I32, 1, &count, arrays[i].bytes, &err));
            continue;
        }
        ckpt_tensor tensor = on_device(i, &count);
        tensor.flags = flags | (i == 1 ? flags_of_b : 0);
        assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
    }
    return dict;
}

static ckpt_state *new_state(uint32_t flags, uint32_t flags_of_b)
{
    ckpt_dict *dict = new_dict(flags, flags_of_b);
    ckpt_state *state = ckpt_state_new();
    assert_ok(ckpt_state_add(state, "model", dict, 0, &err));
    ckpt_dict_free(dict);
    return state;
}

static ckpt_status read_into(const char *path, const ckpt_options *options,
                             const ckpt_dict *targets)
{
    ckpt_reader *reader;
    assert_ok(ckpt_reader_open(path, options, &reader, &err));
    ckpt_status status = ckpt_reader_read(reader, targets, &err);
    ckpt_reader_free(reader);
    return status;
}

static void assert_idle(const struct simulator *simulator)
{
    assert_int_equal(simulator->pending, 0);
    assert_int_equal(simulator->block_count, 0);
    assert_false(simulator->misused);
}

static int set_up(void **state)
{
    simulator_start(&gpu);
    for (size_t i = 0; i < TENSORS; i++)
        arrays[i] = (struct array){&gpu, malloc(sizes[i]), sizes[i]};
    set_values(1);
    return enter_scratch(state);
}

static int tear_down(void **state)
{
    for (size_t i = 0; i < TENSORS; i++)
        free(arrays[i].bytes);
    assert_idle(&gpu);
    return leave_scratch(state);
}

static void round_trip(const char *path, uint32_t flags, ckpt_options options)
{
    options.size = sizeof options;
    ckpt_dict *dict = new_dict(flags, 0);
    set_values(1);
    assert_ok(ckpt_dict_save(dict, path, &options, &err));
    assert_int_equal(gpu.pending, 0);
    assert_stored(path, 1);
    set_values(2);
    assert_ok(read_into(path, &options, dict));
    assert_device_holds(1);
    ckpt_dict_free(dict);
}

static void files_are_staged_in_the_devices_memory(void **unused)
{
    (void)unused;
    round_trip("a.safetensors", 0, (ckpt_options){.threads = 1, .io_mode = CKPT_IO_BUFFERED});
    round_trip("b.safetensors", 0, (ckpt_options){.threads = 3, .io_mode = CKPT_IO_DIRECT});
    round_trip("c.safetensors", CKPT_TENSOR_CONCURRENT, (ckpt_options){.threads = 3});
    round_trip("d.ckptz", 0, (ckpt_options){.threads = 3});
    assert_int_equal(gpu.other_bytes, 0);
    assert_int_equal(gpu.allocations, 8);
    assert_in_range(gpu.longest, 1, 4 * MB);
}

static void a_device_may_lack_memory_of_its_own(void **unused)
{
    (void)unused;
    gpu.device.allocate = NULL;
    gpu.device.release = NULL;
    round_trip("a.safetensors", 0, (ckpt_options){0});
}

static void two_devices_and_the_host_share_a_file(void **unused)
{
    (void)unused;
    static struct simulator second;
    simulator_start(&second);
    arrays[1].simulator = NULL;
    arrays[2].simulator = &second;
    round_trip("a.safetensors", 0, (ckpt_options){0});
    assert_int_equal(second.other_bytes, 2 * sizes[2]);
    assert_idle(&second);
}

static void serialized_bytes_are_those_of_the_file(void **unused)
{
    (void)unused;
    ckpt_dict *dict = new_dict(0, 0);
    size_t size;
    uint64_t length;
    assert_ok(ckpt_dict_save(dict, "a.safetensors", NULL, &err));
    char *file = get_file("a.safetensors", &size), *bytes = malloc(size);
    assert_ok(ckpt_dict_serialize(dict, NULL, bytes, size, &length, &err));
    assert_int_equal(memcmp(bytes, file, size), 0);
    free(bytes);
    free(file);
    ckpt_dict_free(dict);
}

static void small_loads_blocks_slices_and_casts_wait_too(void **unused)
{
    (void)unused;
    enum { COUNT = 1 << 18 };
    static double stored[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        stored[i] = (double)i;
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add(dict, "a", CKPT_F64, 1, (uint64_t[]){COUNT}, stored, &err));
    assert_ok(ckpt_dict_add(dict, "c", CKPT_F64, 1, (uint64_t[]){3}, stored + 7, &err));
    assert_ok(ckpt_dict_save(dict, "a.safetensors", NULL, &err));
    ckpt_dict_free(dict);
    ckpt_reader *reader;
    assert_ok(ckpt_reader_open("a.safetensors", NULL, &reader, &err));

    ckpt_tensor small = on_device(2, (uint64_t[]){3}), part = on_device(0, (uint64_t[]){1000});
    small.dtype = part.dtype = CKPT_F64;
    assert_ok(ckpt_reader_read_slice(reader, &part, (uint64_t[]){5}, NULL, &err));
    assert_memory_equal(arrays[0].bytes, stored + 5, 8000);

    part.whole_shape = (uint64_t[]){COUNT};
    part.start = (uint64_t[]){900};
    dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add_tensor(dict, &small, &err));
    assert_ok(ckpt_reader_read(reader, dict, &err));
    assert_memory_equal(arrays[2].bytes, stored + 7, 24);
    assert_ok(ckpt_dict_add_tensor(dict, &part, &err));
    assert_ok(ckpt_reader_read(reader, dict, &err));
    assert_memory_equal(arrays[0].bytes, stored + 900, 8000);
    ckpt_dict_free(dict);

    ckpt_tensor narrow = on_device(0, (uint64_t[]){COUNT});
    narrow.dtype = CKPT_F32;
    dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add_tensor(dict, &narrow, &err));
    assert_ok(ckpt_dict_add_tensor(dict, &small, &err));
    assert_ok(ckpt_reader_restore(reader, dict, NULL, NULL, &err));
    for (size_t i = 0; i < COUNT; i++)
        assert_true(((const float *)(void *)arrays[0].bytes)[i] == (float)i);
    assert_int_equal(gpu.longest, COUNT * sizeof(float)); /* not in many small transfers */
    ckpt_dict_free(dict);
    ckpt_reader_free(reader);
}

static ssize_t refuse_pinned_blocks(int fd, const void *buffer, size_t length, off_t offset)
{
    pthread_mutex_lock(&gpu.mutex);
    bool refused = fcntl(fd, F_GETFL) & O_DIRECT && simulator_has_pinned(&gpu, buffer);
    pthread_mutex_unlock(&gpu.mutex);
    errno = EFAULT;
    return refused ? -1 : pwrite(fd, buffer, length, offset);
}

static void memory_that_direct_io_refuses_goes_through_the_cache(void **unused)
{
    (void)unused;
    os_calls.pwrite = refuse_pinned_blocks;
    round_trip("a.safetensors", 0, (ckpt_options){.io_mode = CKPT_IO_DIRECT});
}

static void a_copying_save_has_its_values_when_it_returns(void **unused)
{
    (void)unused;
    ckpt_run *run = open_run("run", NULL);
    ckpt_state *state = new_state(0, 0);
    assert_ok(ckpt_run_start_save(run, 1, state, 0, NULL, &err));
    assert_int_equal(gpu.most_pending, TENSORS);
    assert_int_equal(gpu.longest, sizes[0]);
    set_values(2);
    size_t allocations = gpu.allocations;
    assert_ok(ckpt_run_start_save(run, 2, state, 0, NULL, &err));
    set_values(3);
    assert_ok(ckpt_run_wait(run, &err));
    assert_stored("run/checkpoint-1", 1);
    assert_stored("run/checkpoint-2", 2);

    assert_int_equal(gpu.other_bytes, 0);
    assert_int_equal(gpu.allocations, allocations);
    assert_in_range(gpu.allocated, 17 * MB, 24 * MB); /* one block would be rounded up to 32 */
    for (size_t i = 0; i < gpu.block_count; i++)
        assert_int_equal(__builtin_popcountll(gpu.blocks[i].size), 1);
    assert_int_equal(ckpt_run_resume(run, 1, state, NULL, &err), CKPT_OK);
    assert_device_holds(1);
    ckpt_run_free(run);
    ckpt_state_free(state);
}

static ckpt_status check_nothing_is_pending(void *calls, ckpt_error *error)
{
    ++*(int *)calls;
    return gpu.pending ? simulator_fail(error) : CKPT_OK;
}

static int held_fsync(int fd)
{
    ckpt_error ignored;
    return gpu.device.wait(&gpu, &ignored) == CKPT_OK ? fsync(fd) : -1;
}

static void without_a_copy_the_call_only_enqueues(void **unused)
{
    (void)unused;
    ckpt_run *run = open_run("run", NULL);
    ckpt_state *state = new_state(0, CKPT_TENSOR_VOLATILE);
    ckpt_job *job;
    int checks = 0;
    assert_ok(ckpt_state_set_check(state, check_nothing_is_pending, &checks, &err));
    simulator_hold(&gpu, true);
    assert_ok(ckpt_run_start_save(run, 1, state, CKPT_SAVE_NO_COPY, &job, &err));
    assert_int_equal(gpu.pending, TENSORS - 1);
    memset(arrays[1].bytes, 0, sizes[1]);
    simulator_hold(&gpu, false);
    ckpt_job_wait_captured(job);
    assert_int_equal(checks, 1);
    set_values(2);
    assert_ok(ckpt_job_wait(job, &err));
    assert_stored("run/checkpoint-1", 1);
    ckpt_job_free(job);
    ckpt_run_free(run);
    ckpt_state_free(state);
}

static ckpt_status hold_the_disk(void *context, ckpt_error *error)
{
    (void)context;
    simulator_hold(&gpu, true);
    return exists("run") ? simulator_fail(error) : CKPT_OK;
}

static void tensors_are_captured_before_the_disk_is_touched(void **unused)
{
    (void)unused;
    ckpt_run *run = open_run("run", NULL);
    ckpt_state *state = new_state(0, 0);
    ckpt_job *job;
    os_calls.fsync = held_fsync;
    assert_ok(ckpt_state_set_check(state, hold_the_disk, NULL, &err));
    assert_ok(ckpt_run_start_save(run, 1, state, CKPT_SAVE_NO_COPY, &job, &err));
    ckpt_job_wait_captured(job);
    set_values(2);
    simulator_hold(&gpu, false);
    assert_ok(ckpt_job_wait(job, &err));
    assert_stored("run/checkpoint-1", 1);
    ckpt_job_free(job);
    ckpt_run_free(run);
    ckpt_state_free(state);
}

static void borrowed_host_tensors_keep_a_job_from_being_captured(void **unused)
{
    (void)unused;
    arrays[3].simulator = NULL;
    ckpt_run *run = open_run("run", NULL);
    ckpt_state *state = new_state(0, CKPT_TENSOR_CONCURRENT);
    ckpt_job *job;
    assert_ok(ckpt_run_start_save(run, 1, state, CKPT_SAVE_NO_COPY, &job, &err));
    ckpt_job_wait_captured(job);
    memset(arrays[1].bytes, 0, sizes[1]);
    set_values(2);
    assert_ok(ckpt_job_wait(job, &err));
    assert_stored("run/checkpoint-1", 1);
    ckpt_job_free(job);
    ckpt_run_free(run);
    ckpt_state_free(state);
}

static void a_copy_that_fails_late_fails_the_job(void **unused)
{
    (void)unused;
    ckpt_run *run = open_run("run", NULL);
    ckpt_state *state = new_state(0, 0);
    int checks = 0;
    assert_ok(ckpt_state_set_check(state, check_nothing_is_pending, &checks, &err));
    gpu.fails_waits = true;
    assert_ok(ckpt_run_start_save(run, 1, state, CKPT_SAVE_NO_COPY, NULL, &err));
    assert_fails(ckpt_run_wait(run, &err), CKPT_IO, "transfer failed: it fell off the bus");
    assert_string_equal(steps_of(run), "");
    ckpt_run_free(run);
    ckpt_state_free(state);
}

static void an_incremental_save_compares_in_the_devices_memory(void **unused)
{
    (void)unused;
    ckpt_run *run;
    ckpt_run_options options = {sizeof options, .flags = CKPT_RUN_INCREMENTAL};
    arrays[1].simulator = NULL;
    ckpt_state *state = new_state(0, 0);
    struct stat file;
    assert_ok(ckpt_run_open("run", &options, &run, &err));
    assert_ok(ckpt_run_save(run, 1, state, 0, &err));
    assert_ok(ckpt_run_save(run, 2, state, 0, &err));
    assert_int_equal(stat("run/checkpoint-2/model.safetensors", &file), 0);
    assert_int_equal(file.st_mode & S_IWUSR, 0); /* it is shared */

    arrays[3].bytes[sizes[3] - 1] ^= 1;
    assert_ok(ckpt_run_save(run, 3, state, 0, &err));
    assert_stored("run/checkpoint-2", 1);
    set_values(2);
    assert_ok(ckpt_run_resume(run, 3, state, NULL, &err));
    arrays[3].bytes[sizes[3] - 1] ^= 1;
    assert_device_holds(1);
    assert_int_equal(gpu.other_bytes, 0);
    ckpt_run_free(run);
    ckpt_state_free(state);
}

static ckpt_status attempt(int kind, ckpt_run *run, ckpt_state *state)
{
    uint32_t flags = CKPT_SAVE_OVERWRITE;
    if (kind == 0)
        return ckpt_run_save(run, 1, state, flags, &err);
    if (kind == 1)
        return ckpt_run_resume(run, 1, state, NULL, &err);
    flags |= kind == 2 ? CKPT_SAVE_NO_COPY : 0;
    ckpt_status status = ckpt_run_start_save(run, 1, state, flags, NULL, &err);
    return status == CKPT_OK ? ckpt_run_wait(run, &err) : status;
}

static void each_failure_is_reported_and_leaves_nothing_pending(void **unused)
{
    (void)unused;
    ckpt_state *state = new_state(0, CKPT_TENSOR_VOLATILE);
    for (int kind = 0; kind < 4; kind++) {
        int nth = 0;
        for (bool failed = true; failed;) {
            ckpt_run *run = open_run_with("run", NULL, (ckpt_options){.flags = CKPT_NO_SYNC});
            gpu.calls_to_failure = ++nth;
            ckpt_status status = attempt(kind, run, state);
            failed = gpu.calls_to_failure == 0;
            if (failed)
                assert_fails(status, CKPT_IO, "it fell off the bus");
            else
                assert_ok(status);
            assert_int_equal(gpu.pending, 0);
            ckpt_run_free(run);
            assert_idle(&gpu);
        }
        assert_true(nth > TENSORS);
        assert_stored("run/checkpoint-1", 1);
    }
    ckpt_state_free(state);
}

static int32_t cancel(void *context, uint64_t done, uint64_t total)
{
    (void)context, (void)done, (void)total;
    return 1;
}

static void a_cancelled_call_leaves_nothing_pending(void **unused)
{
    (void)unused;
    arrays[3].simulator = NULL;
    ckpt_state *state = new_state(0, 0);
    ckpt_run *run = open_run("run", NULL);
    assert_ok(attempt(0, run, state));
    ckpt_run_free(run);
    run = open_run_with("run", NULL, (ckpt_options){.progress = cancel});
    static const int kinds[] = {0, 1, 3};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        assert_fails(attempt(kinds[i], run, state), CKPT_CANCELLED, "cancelled");
        assert_int_equal(gpu.pending, 0);
    }
    ckpt_run_free(run);
    ckpt_state_free(state);
}

static void a_forked_child_leaves_the_devices_memory_alone(void **unused)
{
    (void)unused;
    ckpt_run *run = open_run("run", NULL);
    ckpt_state *state = new_state(0, 0);
    assert_ok(attempt(3, run, state));
    size_t blocks = gpu.block_count;
    pid_t child = fork();
    if (child == 0) {
        ckpt_run_free(run);
        /* At an exit, ThreadSanitizer would blame the child for not joining the parent's worker. */
        if (blocks > 0 && gpu.block_count == blocks)
            raise(SIGKILL);
        _exit(1);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    ckpt_run_free(run);
    ckpt_state_free(state);
}

static void mistakes_in_a_device_are_refused(void **unused)
{
    (void)unused;
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_device device = gpu.device;
    ckpt_tensor tensor = on_device(1, (uint64_t[]){3});
    tensor.device = &device;
    tensor.data = arrays[1].bytes;
    assert_fails(ckpt_dict_add_tensor(dict, &tensor, &err), CKPT_INVALID, "not in data");
    tensor.data = NULL;
    tensor.source = simulator_sink;
    assert_fails(ckpt_dict_add_tensor(dict, &tensor, &err), CKPT_INVALID, "no source or sink");
    tensor.source = NULL;
    device.size = 16;
    assert_fails(ckpt_dict_add_tensor(dict, &tensor, &err), CKPT_INVALID, "sizeof(ckpt_device)");
    device = gpu.device;
    device.flags = 1;
    assert_fails(ckpt_dict_add_tensor(dict, &tensor, &err), CKPT_TOO_NEW, "ckpt_device");
    device = gpu.device;
    device.release = NULL;
    assert_fails(ckpt_dict_add_tensor(dict, &tensor, &err), CKPT_INVALID, "allocate and release");
    ckpt_dict_free(dict);
}

static void a_copy_of_a_dicts_tensor_is_safe_in_a_program_of_any_version(void **unused)
{
    (void)unused;
    arrays[1].simulator = NULL;
    ckpt_dict *dict = new_dict(0, 0), *copies = ckpt_dict_new();
    ckpt_tensor copy;
    memset(&copy, 0xEE, sizeof copy);
    memcpy(&copy, ckpt_dict_at(dict, 1), offsetof(ckpt_tensor, device));
    assert_ok(ckpt_dict_add_tensor(copies, &copy, &err));
    assert_null(ckpt_dict_at(copies, 0)->device);

    copy.name = "moved";
    copy.data = NULL;
    copy.device = &gpu.device;
    assert_fails(ckpt_dict_add_tensor(copies, &copy, &err), CKPT_INVALID, "a device and the size");
    copy = *ckpt_dict_at(dict, 0);
    assert_ok(ckpt_dict_add_tensor(copies, &copy, &err));
    assert_ptr_equal(ckpt_dict_at(copies, 1)->device, &gpu.device);
    ckpt_dict_free(copies);
    ckpt_dict_free(dict);
}

#define DEVICE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(files_are_staged_in_the_devices_memory),
        DEVICE_TEST(a_device_may_lack_memory_of_its_own),
        DEVICE_TEST(two_devices_and_the_host_share_a_file),
        DEVICE_TEST(serialized_bytes_are_those_of_the_file),
        DEVICE_TEST(small_loads_blocks_slices_and_casts_wait_too),
        DEVICE_TEST(memory_that_direct_io_refuses_goes_through_the_cache),
        DEVICE_TEST(a_copying_save_has_its_values_when_it_returns),
        DEVICE_TEST(without_a_copy_the_call_only_enqueues),
        DEVICE_TEST(tensors_are_captured_before_the_disk_is_touched),
        DEVICE_TEST(borrowed_host_tensors_keep_a_job_from_being_captured),
        DEVICE_TEST(a_copy_that_fails_late_fails_the_job),
        DEVICE_TEST(an_incremental_save_compares_in_the_devices_memory),
        DEVICE_TEST(each_failure_is_reported_and_leaves_nothing_pending),
        DEVICE_TEST(a_cancelled_call_leaves_nothing_pending),
        DEVICE_TEST(a_forked_child_leaves_the_devices_memory_alone),
        DEVICE_TEST(a_copy_of_a_dicts_tensor_is_safe_in_a_program_of_any_version),
        DEVICE_TEST(mistakes_in_a_device_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
