/* Waiting for a lock that is not released, and for a file under a lease. */
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/calls.h"
#include "run_support.h"

static _Atomic int busy_tries;
static int release_after, held = -1;
static long nanoseconds_per_try;

/* Time passes only while the lock is found busy. */
static int count_time(clockid_t clock, struct timespec *time)
{
    (void)clock;
    long long now = (long long)busy_tries * nanoseconds_per_try;
    *time = (struct timespec){.tv_sec = 1750000000 + now / 1000000000, .tv_nsec = now % 1000000000};
    return 0;
}

static int count_tries(int fd, int operation)
{
    if (flock(fd, operation) == 0)
        return 0;
    if (++busy_tries == release_after)
        flock(held, LOCK_UN);
    return -1;
}

/* With `tries` of 0 it is held for good. */
static void hold(const char *path, int tries, long milliseconds_per_try)
{
    close(held);
    held = open(path, O_RDWR | O_CREAT, 0666);
    assert_int_equal(flock(held, LOCK_EX), 0);
    busy_tries = 0;
    release_after = tries;
    nanoseconds_per_try = milliseconds_per_try * 1000000;
    os_calls.flock = count_tries;
    os_calls.clock_gettime = count_time;
}

static int32_t cancel_after_five_tries(void *context, uint64_t done, uint64_t total)
{
    (void)context, (void)done, (void)total;
    return busy_tries >= 5;
}

static void assert_warned_once_of(const char *lock)
{
    char holder[64];
    snprintf(holder, sizeof holder, "waiting for process %d to release ", getpid());
    const char *warnings = take_warnings();
    assert_contains(warnings, LINUX_LAYER ? holder : "waiting for another process to release ");
    assert_contains(warnings, lock);
    assert_string_equal(strchr(warnings, '\n'), "\n");
}

static void a_short_wait_is_silent_and_a_long_one_warns_once(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", NULL);
    save_step(run, 1, NO_LOSS);
    hold("out/.ckpt/lock", 10, 100);
    save_step(run, 2, NO_LOSS);
    assert_string_equal(take_warnings(), "");
    hold("out/.ckpt/lock", 10, 1000);
    save_step(run, 3, NO_LOSS);
    assert_warned_once_of("out/.ckpt/lock");
    assert_string_equal(steps_of(run), "1 2 3");
    ckpt_run_free(run);
}

#define assert_cancelled(lock, call)                                                               \
    do {                                                                                           \
        hold(lock, 0, 1000);                                                                       \
        assert_fails(call, CKPT_CANCELLED, lock);                                                  \
        assert_warned_once_of(lock);                                                               \
        busy_tries = 0;                                                                            \
    } while (0)

static void whatever_waits_for_a_lock_can_be_cancelled(void **state)
{
    (void)state;
    busy_tries = 0;
    ckpt_checkpoint *latest;
    ckpt_run *run =
        open_run_with("all/out", NULL, (ckpt_options){.progress = cancel_after_five_tries});
    save_step(run, 1, 0.5);
    save_step(run, 2, 0.4);
    assert_ok(ckpt_run_find(run, CKPT_LATEST, &latest, &err));
    ckpt_sweep_options sweep = {.size = sizeof sweep,
                                .flags = CKPT_SWEEP_FINAL,
                                .metric = "loss",
                                .mode = CKPT_MIN,
                                .io = ckpt_run_describe(run)->io};

    const char *lock = "all/out/.ckpt/lock";
    assert_cancelled(lock, try_save(run, 3, NO_LOSS, 0));
    assert_cancelled(lock, ckpt_checkpoint_score(latest, "late", 1, &err));
    assert_cancelled(lock, ckpt_checkpoint_pin(latest, 1, &err));
    assert_cancelled(lock, ckpt_run_prune(run, POLICY(.keep_last = 1), 0, NULL, &err));
    assert_cancelled(lock, ckpt_sweep("all", &sweep, NULL, &err));
    assert_cancelled("all/.ckpt/lock", ckpt_sweep("all", &sweep, NULL, &err));
    assert_cancelled(".best.ckpt-lock", ckpt_checkpoint_export(latest, "best", NULL, &err));
    assert_string_equal(steps_of(run), "1 2");
    assert_null(strstr(listing("all/out/.ckpt"), "work-"));
    assert_false(exists("best"));
    ckpt_checkpoint_free(latest);
    ckpt_run_free(run);
}

static void whoever_waits_for_a_stuck_background_save_hears_of_it_and_can_cancel_it(void **state)
{
    (void)state;
    busy_tries = 0;
    struct trainer trainer;
    ckpt_job *job;
    trainer_start(&trainer, 2);
    ckpt_run *run = open_run_with("out", NULL, (ckpt_options){.progress = cancel_after_five_tries});
    save_step(run, 1, NO_LOSS);
    hold("out/.ckpt/lock", 0, 1000);
    assert_ok(ckpt_run_start_save(run, 2, trainer.state, CKPT_SAVE_NO_COPY, &job, &err));
    ckpt_job_wait_captured(job);
    assert_fails(ckpt_job_wait(job, &err), CKPT_CANCELLED, "out/.ckpt/lock");
    assert_warned_once_of("out/.ckpt/lock");
    assert_string_equal(steps_of(run), "1");

    busy_tries = 0;
    assert_ok(ckpt_run_start_save(run, 2, trainer.state, 0, NULL, &err));
    ckpt_run_free(run);
    assert_contains(take_warnings(), "cancelled while waiting");
    ckpt_job_free(job);
    trainer_stop(&trainer);
}

/* As Samba and nfsd do: the child gives its lease up once the kernel says that it is wanted. */
static pid_t lease(const char *path, int kind)
{
    int ready[2];
    assert_int_equal(pipe(ready), 0);
    pid_t child = fork();
    if (child == 0) {
        sigset_t wanted;
        sigemptyset(&wanted);
        sigaddset(&wanted, SIGIO);
        sigprocmask(SIG_BLOCK, &wanted, NULL);
        int fd = open(path, O_RDONLY), number;
        if (fcntl(fd, F_SETLEASE, kind) != 0 || write(ready[1], "", 1) != 1)
            _exit(1);
        alarm(600); /* in case the test has failed */
        _exit(sigwait(&wanted, &number));
    }
    close(ready[1]);
    assert_int_equal(read(ready[0], &(char){0}, 1), 1);
    close(ready[0]);
    return child;
}

static void a_file_under_a_lease_is_waited_for(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", NULL);
    save_step(run, 1, 0.5);
    const pid_t holders[] = {
        lease("out/checkpoint-1/ckpt.json", F_WRLCK),
        lease("out/checkpoint-1/model.safetensors", F_WRLCK),
        lease("out/.ckpt/history.jsonl", F_RDLCK),
        lease("out/.ckpt/lock", F_RDLCK),
    };
    int64_t step = resume_step(run, CKPT_LATEST);
    ckpt_status status = try_save(run, 2, 0.4, 0);
    for (size_t i = 0; i < sizeof holders / sizeof *holders; i++) {
        kill(holders[i], SIGKILL);
        waitpid(holders[i], NULL, 0);
    }
    assert_int_equal(step, 1);
    assert_ok(status);
    assert_string_equal(take_warnings(), "");
    ckpt_run_free(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_short_wait_is_silent_and_a_long_one_warns_once),
        TEST(whatever_waits_for_a_lock_can_be_cancelled),
        TEST(whoever_waits_for_a_stuck_background_save_hears_of_it_and_can_cancel_it),
        TEST(a_file_under_a_lease_is_waited_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
