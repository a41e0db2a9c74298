/* Background saves: what they capture, how they are waited for, and how they fail. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "fault_support.h"
#include "os/calls.h"
#include "run_support.h"

static struct os_calls real;
static pthread_t main_thread;
static atomic_bool holding, held;
static struct trainer trainer;
static ckpt_run *run;

static bool on_main_thread(void)
{
    return pthread_equal(pthread_self(), main_thread);
}

static void stop_if_holding(void)
{
    while (holding && !on_main_thread()) {
        held = true;
        usleep(200);
    }
}

static int held_mkdir(const char *path, mode_t mode)
{
    stop_if_holding();
    return real.mkdir(path, mode);
}

static int held_file_sync(int fd)
{
    struct stat info;
    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode))
        stop_if_holding();
    return real.fsync(fd);
}

/* Stops the worker before it has read anything, until `holding` is cleared. */
static void hold_worker(void)
{
    os_calls.mkdir = held_mkdir;
    holding = true;
}

static int failing_fsync(int fd)
{
    (void)fd;
    errno = EIO;
    return -1;
}

static int refuse_thread(pthread_t *thread, void *(*body)(void *), void *argument)
{
    (void)thread, (void)body, (void)argument;
    return EAGAIN;
}

static int set_up(void **state)
{
    int result = enter_scratch(state);
    real = os_calls;
    main_thread = pthread_self();
    holding = held = false;
    trainer_start(&trainer, 0);
    run = open_run("run", NULL);
    return result;
}

static int tear_down(void **state)
{
    holding = false;
    ckpt_run_free(run);
    trainer_stop(&trainer);
    return leave_scratch(state);
}

static void reopen(ckpt_options io)
{
    io.size = sizeof io;
    ckpt_run_options options = {.size = sizeof options, .io = &io};
    ckpt_run_free(run);
    assert_ok(ckpt_run_open("run", &options, &run, &err));
}

static ckpt_status start(int64_t step, uint32_t flags, ckpt_job **job)
{
    trainer_set(&trainer, step);
    return ckpt_run_start_save(run, step, trainer.state, flags, job, &err);
}

static atomic_int checks;

static ckpt_status check_step_is_1(void *context, ckpt_error *failure)
{
    checks++;
    strcpy(failure->message, "it has moved on");
    return ((struct trainer *)context)->step == 1 ? CKPT_OK : CKPT_INVALID;
}

static void a_failed_check_commits_nothing_and_comes_before_the_capture(void **state)
{
    (void)state;
    ckpt_job *job;
    ckpt_run_free(run);
    run = open_run("run", POLICY(.keep_last = 1));
    assert_ok(ckpt_state_set_check(trainer.state, check_step_is_1, &trainer, &err));
    assert_ok(start(1, CKPT_SAVE_NO_COPY, &job));
    ckpt_job_wait_captured(job);
    assert_int_equal(checks, 1);
    ckpt_job_free(job);
    assert_ok(ckpt_run_wait(run, &err));

    assert_ok(start(2, CKPT_SAVE_NO_COPY, NULL));
    assert_fails(ckpt_run_wait(run, &err), CKPT_INVALID, "step 2 failed: it has moved on");
    assert_int_equal(resume_step(run, CKPT_LATEST), 1);

    assert_ok(start(3, 0, NULL));
    assert_ok(ckpt_run_save(run, 4, trainer.state, 0, &err));
    assert_int_equal(checks, 2);
}

/* Leaves the run with a save of `step` that has failed. */
static ckpt_job *fail_save(int64_t step)
{
    ckpt_job *job;
    os_calls.fsync = failing_fsync;
    assert_ok(start(step, CKPT_SAVE_NO_COPY, &job));
    ckpt_job_wait_captured(job);
    assert_int_equal(resume_step(run, CKPT_LATEST), 1);
    os_calls.fsync = real.fsync;
    return job;
}

static ckpt_state *state_of(ckpt_dict *dict)
{
    ckpt_state *state = ckpt_state_new();
    assert_ok(ckpt_state_add(state, "model", dict, 0, &err));
    ckpt_dict_free(dict);
    return state;
}

static void add_bytes(ckpt_dict *dict, const char *name, uint64_t length, ckpt_tensor tensor)
{
    tensor.size = sizeof tensor;
    tensor.name = name;
    tensor.dtype = CKPT_U8;
    tensor.rank = 1;
    tensor.shape = &length;
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
}

static void assert_saved(const char *name, const void *bytes, size_t length)
{
    ckpt_dict *dict;
    ckpt_reader *reader;
    assert_ok(ckpt_reader_open("run/checkpoint-1/model.safetensors", NULL, &reader, &err));
    assert_ok(ckpt_reader_load(reader, &dict, &err));
    ckpt_reader_free(reader);
    assert_memory_equal(ckpt_dict_find(dict, name)->data, bytes, length);
    ckpt_dict_free(dict);
}

static void a_copy_has_the_values_at_the_call(void **state)
{
    (void)state;
    ckpt_job *job;
    hold_worker();
    assert_ok(start(1, 0, &job));
    ckpt_job_wait_captured(job);
    trainer_set(&trainer, 99);
    assert_false(ckpt_job_is_done(job));
    holding = false;
    assert_ok(ckpt_job_wait(job, &err));
    assert_true(ckpt_job_is_done(job));
    assert_int_equal(resume_step(run, CKPT_LATEST), 1);
    ckpt_job_free(job);
}

static void a_copy_is_exact_at_any_length_and_alignment(void **state)
{
    (void)state;
    static const size_t lengths[] = {1, 4095, 4096, 4097, 4096 + 64, 4096 + 127, (4U << 20) + 5000};
    static const char *const names[] = {"a", "b", "c", "d", "e", "f", "g"};
    const size_t count = sizeof lengths / sizeof *lengths;
    static uint8_t bytes[5U << 20];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)(i % 251);
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_state *saved = ckpt_state_new();
    for (size_t i = 0; i < count; i++)
        add_bytes(dict, names[i], lengths[i], (ckpt_tensor){.data = bytes + 3 * i});
    assert_ok(ckpt_state_add(saved, "model", dict, 0, &err));
    assert_ok(ckpt_run_start_save(run, 1, saved, 0, NULL, &err));
    assert_ok(ckpt_run_wait(run, &err));
    for (size_t i = 0; i < count; i++)
        assert_saved(names[i], bytes + 3 * i, lengths[i]);
    ckpt_state_free(saved);
    ckpt_dict_free(dict);
}

static void ties_metadata_files_and_metrics_outlive_the_state(void **state)
{
    (void)state;
    static char large[9 << 20];
    fill_random(large, sizeof large, 1);
    reopen((ckpt_options){.flags = CKPT_DEDUPE});
    ckpt_dict *dict = ckpt_dict_new();
    add_bytes(dict, "a", sizeof large, (ckpt_tensor){.data = large});
    add_bytes(dict, "b", sizeof large, (ckpt_tensor){.data = large});
    add_bytes(dict, "empty", 0, (ckpt_tensor){0});
    add_bytes(dict, "odd", 3, (ckpt_tensor){.data = "a-b-c", .strides = (int64_t[]){2}});
    assert_ok(ckpt_dict_set_metadata(dict, "colour", "mauve", &err));
    ckpt_state *saved = state_of(dict);
    assert_int_equal(mkdir("notes", 0777), 0);
    put_text("notes/today", "before");
    assert_ok(ckpt_state_attach(saved, NULL, "notes", 0, &err));
    assert_ok(ckpt_state_set_metric(saved, "accuracy", 0.5, &err));
    hold_worker();
    assert_ok(ckpt_run_start_save(run, 1, saved, 0, NULL, &err));
    ckpt_state_free(saved);
    memset(large, 0, sizeof large);
    put_text("notes/today", "afterwards");
    holding = false;
    assert_ok(ckpt_run_wait(run, &err));

    fill_random(large, sizeof large, 1);
    assert_saved("b", large, sizeof large);
    assert_saved("odd", "abc", 3);
    assert_true(size_of("run/checkpoint-1/model.safetensors") < 2 * sizeof large);
    assert_int_equal(size_of("run/checkpoint-1/notes/today"), strlen("before"));
    char *file = get_file("run/checkpoint-1/model.safetensors", NULL);
    char *manifest = get_file("run/checkpoint-1/ckpt.json", NULL);
    assert_contains(file + sizeof(uint64_t), "mauve");
    assert_contains(manifest, "accuracy");
    free(file);
    free(manifest);
}

static ckpt_status serial_source(void *context, uint64_t offset, void *buffer, uint64_t length,
                                 ckpt_error *error)
{
    (void)context, (void)offset, (void)error;
    memset(buffer, on_main_thread() ? 'y' : 'n', length);
    return CKPT_OK;
}

static void no_copy_reads_at_once_only_what_it_must(void **state)
{
    (void)state;
    char borrowed = 'a';
    char changing = 'a';
    ckpt_dict *dict = ckpt_dict_new();
    add_bytes(dict, "borrowed", 1, (ckpt_tensor){.data = &borrowed});
    add_bytes(dict, "twin", 1, (ckpt_tensor){.data = &changing});
    add_bytes(dict, "volatile", 1, (ckpt_tensor){.data = &changing, .flags = CKPT_TENSOR_VOLATILE});
    add_bytes(dict, "serial", 1, (ckpt_tensor){.source = serial_source});
    ckpt_state *saved = state_of(dict);
    hold_worker();
    assert_ok(ckpt_run_start_save(run, 1, saved, CKPT_SAVE_NO_COPY, NULL, &err));
    ckpt_state_free(saved);
    borrowed = changing = 'b';
    holding = false;
    assert_ok(ckpt_run_wait(run, &err));
    assert_saved("borrowed", "b", 1);
    assert_saved("twin", "a", 1);
    assert_saved("volatile", "a", 1);
    assert_saved("serial", "y", 1);
}

static void tensors_are_captured_before_their_file_is_synced(void **state)
{
    (void)state;
    char value = 'a';
    ckpt_job *job;
    ckpt_dict *dict = ckpt_dict_new();
    add_bytes(dict, "w", 1, (ckpt_tensor){.data = &value});
    ckpt_state *saved = state_of(dict);
    os_calls.fsync = held_file_sync;
    holding = true;
    assert_ok(ckpt_run_start_save(run, 1, saved, CKPT_SAVE_NO_COPY, &job, &err));
    ckpt_job_wait_captured(job);
    value = 'b';
    assert_false(ckpt_job_is_done(job));
    holding = false;
    assert_ok(ckpt_job_wait(job, &err));
    assert_saved("w", "a", 1);
    ckpt_job_free(job);
    ckpt_state_free(saved);
}

static void saves_commit_in_order(void **state)
{
    (void)state;
    assert_ok(start(1, 0, NULL));
    assert_ok(start(2, 0, NULL));
    save_step(run, 3, NO_LOSS);
    assert_ok(start(4, 0, NULL));
    for (int64_t step = 4; step > 0; step--)
        assert_int_equal(resume_step(run, step), step);
}

static void bad_arguments_fail_at_once_and_a_taken_step_behind(void **state)
{
    (void)state;
    assert_fails(start(-1, 0, NULL), CKPT_INVALID, "0 or more");
    assert_fails(try_save(run, 1, NO_LOSS, CKPT_SAVE_NO_COPY), CKPT_INVALID, "only a background");
    save_step(run, 1, NO_LOSS);
    assert_ok(start(1, 0, NULL));
    assert_fails(ckpt_run_wait(run, &err), CKPT_EXISTS, "background save of step 1");
}

static void a_failure_is_reported_exactly_once(void **state)
{
    (void)state;
    ckpt_staging *staging;
    save_step(run, 1, NO_LOSS);
    ckpt_job_free(fail_save(2));
    assert_fails(ckpt_run_wait(run, &err), CKPT_IO, "step 2");
    ckpt_job_free(fail_save(3));
    assert_fails(start(4, 0, NULL), CKPT_IO, "step 3");
    ckpt_job_free(fail_save(5));
    assert_fails(try_save(run, 6, NO_LOSS, 0), CKPT_IO, "step 5");
    ckpt_job_free(fail_save(7));
    assert_fails(ckpt_run_begin(run, 8, 0, &staging, &err), CKPT_IO, "step 7");
    ckpt_job *job = fail_save(9);
    assert_fails(ckpt_job_wait(job, &err), CKPT_IO, "step 9");
    ckpt_job_free(job);
    assert_ok(ckpt_run_wait(run, &err));
    assert_string_equal(steps_of(run), "1");

    ckpt_job_free(fail_save(10));
    ckpt_run_free(run);
    run = NULL;
    assert_contains(take_warnings(), "background save of step 10 failed");
}

static void a_started_save_meets_a_request_unless_it_fails(void **state)
{
    (void)state;
    ckpt_run_request_save(run);
    hold_worker();
    assert_ok(start(1, 0, NULL));
    assert_false(ckpt_run_should_save(run, 2));
    ckpt_run_request_save(run);
    assert_false(ckpt_run_should_save(run, 1));
    holding = false;
    assert_ok(ckpt_run_wait(run, &err));
    ckpt_job_free(fail_save(2));
    assert_true(ckpt_run_should_save(run, 2));
}

static void freeing_the_run_finishes_the_save(void **state)
{
    (void)state;
    ckpt_job *job;
    assert_ok(start(1, 0, &job));
    reopen((ckpt_options){0});
    assert_true(ckpt_job_is_done(job));
    assert_ok(ckpt_job_wait(job, &err));
    assert_int_equal(resume_step(run, CKPT_LATEST), 1);
    ckpt_job_free(job);
}

static int32_t cancel(void *context, uint64_t done, uint64_t total)
{
    (void)done, (void)total;
    ckpt_plan *plan;
    assert_ok(ckpt_run_list(run, &plan, &err));
    ckpt_plan_free(plan);
    return *(bool *)context;
}

static void the_copy_can_be_cancelled(void **state)
{
    (void)state;
    bool cancels = true;
    reopen((ckpt_options){.progress = cancel, .context = &cancels});
    assert_fails(start(1, 0, NULL), CKPT_CANCELLED, "cancelled");
    assert_ok(ckpt_run_wait(run, &err));
    assert_false(exists("run"));
    cancels = false;
    assert_ok(start(2, 0, NULL));
    assert_ok(ckpt_run_wait(run, &err));
}

static void count_line(void *context, int32_t level, const char *line)
{
    (void)level, (void)line;
    if (on_main_thread() && ckpt_run_wait(run, NULL) == CKPT_OK)
        ++*(int *)context;
}

static void log_lines_reach_the_waiter_which_may_call_back(void **state)
{
    (void)state;
    int lines = 0;
    reopen((ckpt_options){.log = count_line, .context = &lines});
    assert_ok(start(1, 0, NULL));
    assert_int_equal(lines, 0);
    assert_ok(ckpt_run_wait(run, &err));
    assert_int_equal(lines, 1);
}

static void free_the_run(void *context, int32_t level, const char *line)
{
    (void)context, (void)level, (void)line;
    holding = false;
    ckpt_run_free(run);
    run = NULL;
}

/* A garbage collector does this. */
static void freeing_the_run_in_a_callback_of_another_logs_the_failure(void **state)
{
    (void)state;
    ckpt_run *other;
    ckpt_options io = {.size = sizeof io, .log = free_the_run};
    assert_ok(ckpt_run_open(
        "other", &(ckpt_run_options){.size = sizeof(ckpt_run_options), .io = &io}, &other, &err));
    hold_worker();
    assert_ok(start(1, 0, NULL));
    while (!held)
        usleep(200);
    assert_int_equal(mkdir("run", 0777), 0);
    put_text("run/checkpoint-1", "in the way");
    save_step(other, 1, NO_LOSS);
    ckpt_run_free(other);
    assert_contains(take_warnings(), "background save of step 1 failed");
}

static void without_threads_the_save_is_made_at_once(void **state)
{
    (void)state;
    os_calls.thread_create = refuse_thread;
    assert_ok(start(1, CKPT_SAVE_NO_COPY, NULL));
    assert_true(exists("run/checkpoint-1"));
}

static bool child_saves_alone(ckpt_job *job)
{
    os_calls.thread_create = refuse_thread; /* ThreadSanitizer allows none after such a fork */
    ckpt_job_wait_captured(job);
    bool fine = ckpt_job_is_done(job) && ckpt_job_wait(job, NULL) == CKPT_INVALID &&
                ckpt_run_wait(run, NULL) == CKPT_OK && start(1, 0, NULL) == CKPT_OK &&
                ckpt_run_wait(run, NULL) == CKPT_OK;
    ckpt_job_free(job);
    ckpt_run_free(run);
    return fine;
}

static void a_fork_neither_hangs_nor_harms_the_save(void **state)
{
    (void)state;
    ckpt_job *job;
    os_calls.fsync = held_file_sync;
    holding = true;
    assert_ok(start(2, 0, &job));
    while (!held)
        usleep(200);
    pid_t child = fork();
    if (child == 0)
        _exit(!child_saves_alone(job));
    int outcome = -1;
    assert_int_equal(waitpid(child, &outcome, 0), child);
    assert_int_equal(outcome, 0);
    holding = false;
    assert_ok(ckpt_job_wait(job, &err));
    assert_int_equal(resume_step(run, 1), 1);
    assert_int_equal(resume_step(run, 2), 2);
    ckpt_job_free(job);
}

static void *overwrite_often(void *failures)
{
    ckpt_state *state = ckpt_state_new();
    bool fine = ckpt_state_attach_bytes(state, "note", "x", 1, 0, NULL) == CKPT_OK;
    for (int i = 0; fine && i < 5; i++)
        fine = ckpt_run_start_save(run, 1, state, CKPT_SAVE_OVERWRITE, NULL, NULL) == CKPT_OK;
    *(atomic_int *)failures += !fine || ckpt_run_wait(run, NULL) != CKPT_OK;
    ckpt_state_free(state);
    return NULL;
}

static void threads_may_share_the_run(void **state)
{
    (void)state;
    atomic_int failures = 0;
    pthread_t threads[3];
    reopen((ckpt_options){.flags = CKPT_NO_SYNC});
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, overwrite_often, &failures), 0);
    for (size_t i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(failures, 0);
    assert_string_equal(steps_of(run), "1");
}

static atomic_int allocations_left;

static bool fail_one_allocation(void)
{
    return --allocations_left == 0;
}

static void any_allocation_may_fail(void **state)
{
    (void)state;
    put_text("note", "x");
    assert_ok(ckpt_state_attach(trainer.state, NULL, "note", 0, &err));
    for (int nth = 1; allocations_left <= 0; nth++) {
        ckpt_run_free(run);
        run = open_run_with("run", NULL, (ckpt_options){.flags = CKPT_NO_SYNC});
        allocations_left = nth;
        mem_should_fail = fail_one_allocation;
        ckpt_status status = start(1, nth % 2 ? CKPT_SAVE_NO_COPY : 0, NULL);
        if (status == CKPT_OK)
            status = ckpt_run_wait(run, &err);
        mem_should_fail = NULL;
        assert_true(status == CKPT_OK || status == CKPT_NO_MEMORY);
        assert_int_equal(resume_step(run, CKPT_LATEST), status == CKPT_OK ? 1 : -1);
        if (exists("run"))
            remove_tree("run");
    }
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_copy_has_the_values_at_the_call),
        CASE(a_copy_is_exact_at_any_length_and_alignment),
        CASE(ties_metadata_files_and_metrics_outlive_the_state),
        CASE(no_copy_reads_at_once_only_what_it_must),
        CASE(tensors_are_captured_before_their_file_is_synced),
        CASE(saves_commit_in_order),
        CASE(bad_arguments_fail_at_once_and_a_taken_step_behind),
        CASE(a_failure_is_reported_exactly_once),
        CASE(a_started_save_meets_a_request_unless_it_fails),
        CASE(freeing_the_run_finishes_the_save),
        CASE(the_copy_can_be_cancelled),
        CASE(log_lines_reach_the_waiter_which_may_call_back),
        CASE(freeing_the_run_in_a_callback_of_another_logs_the_failure),
        CASE(without_threads_the_save_is_made_at_once),
        CASE(a_fork_neither_hangs_nor_harms_the_save),
        CASE(a_failed_check_commits_nothing_and_comes_before_the_capture),
        CASE(threads_may_share_the_run),
        CASE(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
