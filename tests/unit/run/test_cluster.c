/* Cluster filesystems: the single writer, and the errors by which they refuse a call. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include "os/calls.h"
#include "os/file.h"
#include "os/lock.h"
#include "sweeping.h"

enum { ENOTSUPP = 524, THREADS = 4, ROUNDS = 200 };

static const ckpt_options alone = {.size = sizeof alone, .flags = CKPT_SINGLE_WRITER};

static void a_single_writer_prunes_and_strips_without_locks(void **state)
{
    (void)state;
    refuse_locks();
    ckpt_run *run = open_run_with("out", POLICY(.keep_last = 2, .keep_training = 1), alone);
    save_steps(run, 1, 3);
    assert_string_equal(take_warnings(), "");
    assert_string_equal(steps_of(run), "2 3");
    assert_string_equal(listing("out/checkpoint-2"), "ckpt.json model.safetensors");
    assert_ok(ckpt_run_prune(run, POLICY(.keep_last = 1), 0, NULL, &err));
    assert_string_equal(steps_of(run), "3");
    assert_string_equal(listing("out/.ckpt"), "lock policy.json");
    ckpt_run_free(run);
}

static void a_sweep_without_locks_deletes_only_for_a_single_writer(void **state)
{
    (void)state;
    refuse_locks();
    make_search(2);
    assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .keep_best = 1)));
    assert_contains(take_warnings(), "CKPT_SINGLE_WRITER=1");
    assert_string_equal(kept(), "run-0:12 run-1:12");
    assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .keep_best = 1, .io = &alone)));
    assert_string_equal(kept(), "run-0:1 run-1:");
    assert_string_equal(listing("root/run-1/.ckpt"), "history.jsonl lock");
}

static ckpt_status prune_with_variable(const char *value)
{
    ckpt_run *run = NULL;
    setenv("CKPT_SINGLE_WRITER", value, 1);
    ckpt_status status = ckpt_run_open("root/run-0", NULL, &run, &err);
    unsetenv("CKPT_SINGLE_WRITER");
    if (status == CKPT_OK)
        status = ckpt_run_prune(run, POLICY(.keep_last = 1), 0, NULL, &err);
    ckpt_run_free(run);
    return status;
}

static void the_variable_declares_a_single_writer(void **state)
{
    (void)state;
    refuse_locks();
    make_search(1);
    assert_fails(prune_with_variable("0"), CKPT_IO, "single_writer");
    assert_fails(prune_with_variable("yes"), CKPT_INVALID, "set it to 1 or 0");
    assert_ok(prune_with_variable("1"));
    assert_string_equal(listing("root/run-0"), ".ckpt checkpoint-2");
}

static ckpt_status save_9(void)
{
    ckpt_run *run = open_run("out", NULL);
    ckpt_status status = try_save(run, 9, NO_LOSS, 0);
    ckpt_run_free(run);
    return status;
}

static void a_single_writer_clears_abandoned_work_but_not_its_own(void **state)
{
    (void)state;
    refuse_locks();
    ckpt_run *shared = open_run("out", NULL);
    save_step(shared, 1, NO_LOSS);
    assert_true(crashes_at(1, save_9));
    save_step(shared, 2, NO_LOSS);
    assert_contains(listing("out/.ckpt"), "-unlocked");

    ckpt_staging *staging;
    assert_ok(ckpt_run_begin(shared, 4, 0, &staging, &err));
    put_text(inside(ckpt_staging_path(staging), "notes.txt"), "live");
    assert_int_equal(symlink("out", "alias"), 0);
    ckpt_run *single = open_run_with("alias", NULL, alone);
    save_step(single, 3, NO_LOSS);
    assert_ok(ckpt_staging_commit(staging, NULL, &err));
    ckpt_staging_free(staging);
    assert_string_equal(listing("out/checkpoint-4"), "ckpt.json notes.txt");
    assert_string_equal(listing("out/.ckpt"), "lock");
    ckpt_run_free(single);
    ckpt_run_free(shared);
}

static int (*real_fsync)(int);
static int reached[2], released[2];

static int fsync_held_up_once(int fd)
{
    static atomic_flag spent = ATOMIC_FLAG_INIT;
    char byte = 0;
    if (!atomic_flag_test_and_set(&spent) &&
        (write(reached[1], &byte, 1) != 1 || read(released[0], &byte, 1) != 1))
        return -1;
    return real_fsync(fd);
}

static void a_single_writer_spares_its_background_save(void **state)
{
    (void)state;
    refuse_locks();
    ckpt_run *saver = open_run_with("out", NULL, alone);
    ckpt_run *pruner = open_run_with("out", NULL, alone);
    struct trainer trainer;
    char byte = 0;
    save_steps(saver, 1, 2);
    trainer_start(&trainer, 3);
    assert_true(pipe(reached) == 0 && pipe(released) == 0);
    real_fsync = os_calls.fsync;
    os_calls.fsync = fsync_held_up_once;
    assert_ok(ckpt_run_start_save(saver, 3, trainer.state, 0, NULL, &err));
    assert_int_equal(read(reached[0], &byte, 1), 1);
    assert_ok(ckpt_run_prune(pruner, POLICY(.keep_last = 1), 0, NULL, &err));
    assert_int_equal(write(released[1], &byte, 1), 1);
    assert_ok(ckpt_run_wait(saver, &err));
    assert_string_equal(steps_of(pruner), "2 3");
    assert_int_equal(resume_step(pruner, CKPT_LATEST), 3);
    trainer_stop(&trainer);
    ckpt_run_free(pruner);
    ckpt_run_free(saver);
    for (int i = 0; i < 2; i++)
        assert_true(close(reached[i]) == 0 && close(released[i]) == 0);
}

static void *count_under_lock(void *counter)
{
    for (int i = 0; i < ROUNDS; i++) {
        struct os_lock *lock;
        enum os_lock_result result;
        if (os_lock_wait("lock", &lock, &result, NULL) != CKPT_OK)
            break;
        int before = *(int *)counter;
        sched_yield();
        *(int *)counter = before + 1;
        os_remove_file("lock", NULL);
        os_unlock(lock);
    }
    return NULL;
}

static void threads_exclude_each_other_without_locks(void **state)
{
    (void)state;
    pthread_t threads[THREADS];
    int counter = 0;
    refuse_locks();
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, count_under_lock, &counter), 0);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    assert_int_equal(counter, THREADS * ROUNDS);
}

static int answer;
static struct os_calls real;

static int refuse(void)
{
    errno = answer;
    return -1;
}

static int refused_fallocate(int fd, off_t length)
{
    (void)fd, (void)length;
    return refuse();
}

static int refused_fchmod(int fd, mode_t mode)
{
    (void)fd, (void)mode;
    return refuse();
}

static int refused_flock(int fd, int operation)
{
    (void)fd, (void)operation;
    return refuse();
}

static int refused_fsync(int fd)
{
    (void)fd;
    return refuse();
}

static int refused_link(const char *from, const char *to)
{
    (void)from, (void)to;
    return refuse();
}

static int refused_flags(const char *from, const char *to, unsigned flags)
{
    return flags ? refuse() : real.rename(from, to, 0);
}

static void each_call_tells_a_refusal_from_a_failure(void **state)
{
    (void)state;
    static const struct {
        int error;
        bool reserve, optional, link, sync_dir, lock; /* whether each carries on */
    } cases[] = {
        {EINVAL, 1, 1, 1, 1, 1},   {ENOSYS, 1, 1, 1, 1, 1}, {EOPNOTSUPP, 1, 1, 1, 1, 1},
        {ENOTSUPP, 1, 1, 1, 1, 1}, {EPERM, 0, 1, 1, 0, 0},  {EACCES, 0, 1, 1, 0, 0},
        {EMLINK, 0, 0, 1, 0, 0},   {EBADF, 0, 0, 0, 1, 0},  {ENOLCK, 0, 0, 0, 0, 1},
        {EIO, 0, 0, 0, 0, 0},      {ENOSPC, 0, 0, 0, 0, 0}, {EDQUOT, 0, 0, 0, 0, 0},
        {ESTALE, 0, 0, 0, 0, 0},   {EROFS, 0, 0, 0, 0, 0},
    };
    struct os_file file;
    assert_ok(os_create(&file, "file", &err));
    real = os_calls;
    os_calls.fallocate = refused_fallocate;
    os_calls.fchmod = refused_fchmod;
    os_calls.flock = refused_flock;
    os_calls.fsync = refused_fsync;
    os_calls.link = refused_link;
    os_calls.rename = refused_flags;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct os_lock *lock;
        enum os_lock_result result;
        answer = cases[i].error;
        put_text("from", "");
        unlink("to");
        assert_int_equal(os_reserve(&file, 1, &err) == CKPT_OK, cases[i].reserve);
        assert_int_equal(os_set_mode(&file, 0600, &err) == CKPT_OK, cases[i].optional);
        assert_int_equal(os_exchange("from", "file", &(bool){0}, &err) == CKPT_OK,
                         cases[i].optional);
        assert_int_equal(os_rename_new("from", "to", &err) == CKPT_OK, cases[i].optional);
        assert_int_equal(os_link("file", "link", &(bool){0}, &err) == CKPT_OK, cases[i].link);
        assert_int_equal(os_sync_dir(".", &err) == CKPT_OK, cases[i].sync_dir);
        assert_int_not_equal(os_sync(&file, &err), CKPT_OK);
        assert_int_equal(os_lock_wait("lock", &lock, &result, &err) == CKPT_OK, cases[i].lock);
        assert_int_equal(lock && result == OS_LOCK_LOCAL, cases[i].lock);
        os_unlock(lock);
    }
    os_close(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_single_writer_prunes_and_strips_without_locks),
        SWEEP_TEST(a_sweep_without_locks_deletes_only_for_a_single_writer),
        TEST(the_variable_declares_a_single_writer),
        TEST(a_single_writer_clears_abandoned_work_but_not_its_own),
        TEST(a_single_writer_spares_its_background_save),
        TEST(threads_exclude_each_other_without_locks),
        TEST(each_call_tells_a_refusal_from_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
