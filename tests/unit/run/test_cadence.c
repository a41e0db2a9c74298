/* When a save is due. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/calls.h"
#include "run_support.h"

static time_t now;
static ckpt_run *signalled_run;

static int fake_clock(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = (struct timespec){.tv_sec = now};
    return 0;
}

static ckpt_run *open_every(int64_t steps, double seconds)
{
    ckpt_run_options options = {
        .size = sizeof(options), .save_every_steps = steps, .save_every_seconds = seconds};
    ckpt_run *run = NULL;
    assert_ok(ckpt_run_open("run", &options, &run, &err));
    return run;
}

static void multiples_are_due_unless_just_saved_or_resumed(void **state)
{
    (void)state;
    ckpt_run *run = open_every(10, 0);
    for (int64_t step = -10; step <= 30; step++)
        assert_int_equal(ckpt_run_should_save(run, step), step >= 0 && step % 10 == 0);
    save_step(run, 10, NO_LOSS);
    assert_false(ckpt_run_should_save(run, 10));
    ckpt_run_free(run);

    run = open_every(10, 0);
    assert_true(ckpt_run_should_save(run, 10));
    assert_int_equal(resume_step(run, CKPT_LATEST), 10);
    assert_false(ckpt_run_should_save(run, 10));
    assert_true(ckpt_run_should_save(run, 20));
    ckpt_run_free(run);
}

static void seconds_count_from_the_opening_and_then_from_each_save(void **state)
{
    (void)state;
    os_calls.clock_gettime = fake_clock;
    now = 1000;
    ckpt_run *run = open_every(0, 60);
    now = 1059;
    assert_false(ckpt_run_should_save(run, 1));
    now = 1060;
    assert_true(ckpt_run_should_save(run, 2));
    now = 1100;
    save_step(run, 3, NO_LOSS);
    now = 1159;
    assert_false(ckpt_run_should_save(run, 4));
    now = 1160;
    assert_true(ckpt_run_should_save(run, 5));
    ckpt_run_free(run);
}

static void request_save(int number)
{
    (void)number;
    ckpt_run_request_save(signalled_run);
}

static void a_signal_makes_a_save_due_until_one_succeeds(void **state)
{
    (void)state;
    ckpt_run *run = signalled_run = open_every(0, 0);
    save_step(run, 5, NO_LOSS);
    assert_false(ckpt_run_should_save(run, 6));
    struct sigaction once = {.sa_handler = request_save, .sa_flags = (int)SA_RESETHAND};
    assert_int_equal(sigaction(SIGUSR1, &once, NULL), 0);
    assert_int_equal(raise(SIGUSR1), 0);
    assert_false(ckpt_run_should_save(run, 5));
    assert_true(ckpt_run_should_save(run, 6));
    assert_int_equal(try_save(run, 4, NO_LOSS, 0), CKPT_EXISTS);
    assert_int_equal(resume_step(run, CKPT_LATEST), 5);
    assert_true(ckpt_run_should_save(run, 7));
    save_step(run, 7, NO_LOSS);
    assert_false(ckpt_run_should_save(run, 8));
    ckpt_run_free(run);
}

static int sync_and_request(int fd)
{
    ckpt_run_request_save(signalled_run);
    return fsync(fd);
}

static void a_request_during_a_save_is_not_met_by_it(void **state)
{
    (void)state;
    ckpt_run *run = signalled_run = open_every(0, 0);
    os_calls.fsync = sync_and_request;
    save_step(run, 1, NO_LOSS);
    assert_true(ckpt_run_should_save(run, 2));
    ckpt_run_free(run);
}

static void a_forked_child_can_use_the_handle(void **state)
{
    (void)state;
    ckpt_run *run = open_every(2, 0);
    save_step(run, 1, NO_LOSS);
    pid_t child = fork();
    if (child == 0)
        _exit(ckpt_run_should_save(run, 2) ? try_save(run, 2, NO_LOSS, 0) : 100);
    int result = -1;
    assert_int_equal(waitpid(child, &result, 0), child);
    assert_int_equal(result, 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), 2);
    ckpt_run_free(run);
}

static void a_senseless_cadence_is_refused(void **state)
{
    (void)state;
    ckpt_run *run = NULL;
    ckpt_run_options options = {.size = sizeof(options), .save_every_steps = -1};
    assert_fails(ckpt_run_open("run", &options, &run, &err), CKPT_INVALID, "save_every_steps");
    options = (ckpt_run_options){.size = sizeof(options), .save_every_seconds = NAN};
    assert_fails(ckpt_run_open("run", &options, &run, &err), CKPT_INVALID, "save_every_seconds");
    ckpt_run_request_save(run);
    assert_false(ckpt_run_should_save(run, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(multiples_are_due_unless_just_saved_or_resumed),
        TEST(seconds_count_from_the_opening_and_then_from_each_save),
        TEST(a_signal_makes_a_save_due_until_one_succeeds),
        TEST(a_request_during_a_save_is_not_met_by_it),
        TEST(a_forked_child_can_use_the_handle),
        TEST(a_senseless_cadence_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
