/* Handles that several threads use at once, as the header allows. ThreadSanitizer watches these. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../unit/support/run_support.h"
#include "os/calls.h"

enum { THREADS = 4, STEPS = 24, SLICE = 1000, BYTES = (4 << 20) + 12345 };

/* An assertion cannot leave a thread, so a failure there ends the program. */
#define MUST(condition) must((condition), #condition, __LINE__)
#define MUST_WORK(call) must((call) == CKPT_OK, #call, __LINE__)

static _Thread_local ckpt_error failure = {.size = sizeof failure};
static ckpt_run *run;

static void must(bool holds, const char *what, int line)
{
    if (holds)
        return;
    fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, line, what, failure.message);
    abort();
}

struct crew {
    void (*work)(int member, void *shared);
    void *shared;
    atomic_int next;
};

static void *join_in(void *argument)
{
    struct crew *crew = argument;
    crew->work(atomic_fetch_add_explicit(&crew->next, 1, memory_order_relaxed), crew->shared);
    return NULL;
}

static void at_once(void (*work)(int member, void *shared), void *shared)
{
    struct crew crew = {.work = work, .shared = shared};
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        MUST(pthread_create(&threads[i], NULL, join_in, &crew) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static unsigned char original[BYTES];

static ckpt_dict *dict_of(void *bytes)
{
    ckpt_dict *dict = ckpt_dict_new();
    MUST_WORK(ckpt_dict_add(dict, "bytes", CKPT_U8, 1, &(uint64_t){BYTES}, bytes, &failure));
    return dict;
}

static void check_and_free(ckpt_dict *dict)
{
    MUST(memcmp(ckpt_dict_find(dict, "bytes")->data, original, BYTES) == 0);
    ckpt_dict_free(dict);
}

static void read_in_every_way(int member, void *reader)
{
    unsigned char part[SLICE];
    uint64_t start = (uint64_t)member * (BYTES / THREADS);
    ckpt_tensor slice = {.size = sizeof slice,
                         .name = "bytes",
                         .dtype = CKPT_U8,
                         .rank = 1,
                         .shape = &(uint64_t){SLICE},
                         .data = part};
    MUST_WORK(ckpt_reader_read_slice(reader, &slice, &start, NULL, &failure));
    MUST(memcmp(part, original + start, SLICE) == 0);

    ckpt_dict *dict;
    MUST_WORK((member % 2 ? ckpt_reader_load : ckpt_reader_map)(reader, &dict, &failure));
    MUST_WORK((member / 2 ? ckpt_reader_read(reader, dict, &failure)
                          : ckpt_reader_restore(reader, dict, NULL, NULL, &failure)));
    check_and_free(dict);
}

static void threads_share_a_reader(void **state)
{
    (void)state;
    static const char *const paths[] = {"a.safetensors", "a.ckptz"};
    ckpt_dict *dict = dict_of(original);
    for (size_t i = 0; i < 4; i++) {
        ckpt_options options = {.size = sizeof options,
                                .threads = 3,
                                .io_mode = i / 2 ? CKPT_IO_DIRECT : CKPT_IO_BUFFERED};
        ckpt_reader *reader;
        assert_ok(ckpt_dict_save(dict, paths[i % 2], &options, &err));
        assert_ok(ckpt_reader_open(paths[i % 2], &options, &reader, &err));
        at_once(read_in_every_way, reader);
        ckpt_reader_free(reader);
    }
    ckpt_dict_free(dict);
}

static void save_and_load(int member, void *dict)
{
    const char *path = member % 2 ? "a.safetensors" : "b.ckptz";
    ckpt_reader *reader;
    ckpt_dict *loaded;
    MUST_WORK(ckpt_dict_save(dict, path, NULL, &failure));
    MUST_WORK(ckpt_reader_open(path, NULL, &reader, &failure));
    MUST_WORK(ckpt_reader_load(reader, &loaded, &failure));
    ckpt_reader_free(reader);
    check_and_free(loaded);
}

static void threads_save_one_dict_over_each_other(void **state)
{
    (void)state;
    ckpt_dict *dict = dict_of(original);
    at_once(save_and_load, dict);
    ckpt_dict_free(dict);
    assert_string_equal(listing("."), "a.safetensors b.ckptz");
}

static void train(struct trainer *trainer)
{
    for (int64_t step = 2; step <= STEPS; step++) {
        ckpt_job *job = NULL;
        trainer_set(trainer, step);
        if (step % 3 == 0)
            MUST_WORK(ckpt_run_save(run, step, trainer->state, 0, &failure));
        else
            MUST_WORK(ckpt_run_start_save(run, step, trainer->state,
                                          step % 3 == 1 ? CKPT_SAVE_NO_COPY : 0, &job, &failure));
        ckpt_job_wait_captured(job);
        ckpt_job_free(job);
    }
}

/* It scores the steps in order, and 5 is the best. */
static void evaluate(void)
{
    for (int64_t step = 1; step <= STEPS;) {
        ckpt_checkpoint *checkpoint;
        ckpt_status status = ckpt_run_find(run, step, &checkpoint, &failure);
        if (status == CKPT_NOT_FOUND && step > 1)
            continue;
        MUST_WORK(status);
        MUST_WORK(ckpt_checkpoint_score(checkpoint, "loss", (double)llabs(step - 5), &failure));
        MUST_WORK(ckpt_run_export(run, CKPT_BEST, "export", NULL, &failure));
        ckpt_checkpoint_free(checkpoint);
        step++;
    }
}

static void follow(struct trainer *trainer)
{
    for (int64_t step = 0; step < STEPS; step = trainer->step) {
        MUST_WORK(ckpt_run_resume(run, CKPT_LATEST, trainer->state, NULL, &failure));
        MUST(trainer->step >= step && trainer_is_at(trainer, trainer->step));
        ckpt_run_request_save(run);
        ckpt_run_should_save(run, step + 1);
    }
}

static void play_a_role(int member, void *shared)
{
    struct trainer *trainers = shared;
    if (member == 0)
        train(&trainers[0]);
    else if (member == 1)
        evaluate();
    else if (member == 2)
        follow(&trainers[1]);
    for (int i = 0; member == 3 && i < STEPS; i++)
        MUST_WORK(ckpt_run_prune(run, NULL, 0, NULL, &failure));
}

static void threads_train_evaluate_resume_and_prune_through_one_handle(void **state)
{
    (void)state;
    struct trainer trainers[2];
    trainer_start(&trainers[0], 0);
    trainer_start(&trainers[1], 0);
    run = open_run("run", POLICY(.keep_last = 2, .keep_best = 1, .metric = "loss", .mode = CKPT_MIN,
                                 .keep_training = 1));
    save_step(run, 1, NO_LOSS);
    at_once(play_a_role, trainers);
    assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
    assert_string_equal(steps_of(run), "5 23 24");
    assert_ok(ckpt_verify("run", NULL, NULL, NULL, &err));
    ckpt_run_free(run);
    trainer_stop(&trainers[0]);
    trainer_stop(&trainers[1]);
}

static void score_and_export(int member, void *checkpoint)
{
    char metric[] = {(char)('a' + member), '\0'};
    MUST_WORK(ckpt_checkpoint_score(checkpoint, metric, member, &failure));
    MUST_WORK(ckpt_checkpoint_export(checkpoint, "export", NULL, &failure));
}

static void threads_that_share_a_checkpoint_lose_no_score(void **state)
{
    (void)state;
    ckpt_checkpoint *checkpoint;
    run = open_run("run", NULL);
    save_step(run, 1, NO_LOSS);
    assert_ok(ckpt_run_find(run, 1, &checkpoint, &err));
    at_once(score_and_export, checkpoint);
    ckpt_checkpoint_free(checkpoint);
    assert_ok(ckpt_run_find(run, 1, &checkpoint, &err));
    assert_int_equal(ckpt_checkpoint_describe(checkpoint)->metric_count, THREADS);
    assert_ok(ckpt_verify("export", NULL, NULL, NULL, &err));
    assert_string_equal(listing("."), "export run");
    ckpt_checkpoint_free(checkpoint);
    ckpt_run_free(run);
}

static void wait_or_free(int member, void *job)
{
    if (member == 0)
        ckpt_run_free(run);
    ckpt_job_wait_captured(job);
    MUST_WORK(ckpt_job_wait(job, &failure));
    MUST(ckpt_job_is_done(job));
}

static void threads_wait_for_a_job_while_its_run_is_freed(void **state)
{
    (void)state;
    struct trainer trainer;
    ckpt_job *job;
    trainer_start(&trainer, 1);
    run = open_run("run", NULL);
    assert_ok(ckpt_run_start_save(run, 1, trainer.state, CKPT_SAVE_NO_COPY, &job, &err));
    at_once(wait_or_free, job);
    ckpt_job_free(job);
    trainer_stop(&trainer);
    assert_ok(ckpt_verify("run/checkpoint-1", NULL, NULL, NULL, &err));
}

struct collector {
    int64_t step;
    char warning[sizeof err.message];
};

/* The save starts here so that it is sure to be waiting for the lock that this thread holds. */
static void start_and_free(void *context, int32_t level, const char *line)
{
    struct collector *collector = context;
    if (level == CKPT_LOG_WARNING)
        snprintf(collector->warning, sizeof collector->warning, "%s", line);
    if (!run)
        return;
    struct trainer trainer;
    trainer_start(&trainer, collector->step);
    assert_ok(ckpt_run_start_save(run, trainer.step, trainer.state, CKPT_SAVE_NO_COPY, NULL, &err));
    ckpt_run_free(run);
    run = NULL;
    trainer_set(&trainer, -1);
    trainer_stop(&trainer);
}

static void free_in_a_callback_of_step_1(struct collector *collector)
{
    ckpt_run *other;
    ckpt_options io = {.size = sizeof io, .log = start_and_free, .context = collector};
    ckpt_run_options options = {.size = sizeof options, .io = &io};
    assert_ok(ckpt_run_open("run", &options, &other, &err));
    save_step(other, 1, NO_LOSS);
    ckpt_run_free(other);
}

/* A garbage collector does this. */
static void a_callback_may_free_a_handle_whose_save_needs_the_lock(void **state)
{
    (void)state;
    struct collector collector = {.step = 2};
    assert_int_equal(mkdir("run", 0777), 0);
    assert_int_equal(symlink("run", "link"), 0);
    run = open_run("link", NULL);
    free_in_a_callback_of_step_1(&collector);
    assert_string_equal(collector.warning, "");
    assert_string_equal(take_log(), ""); /* the context of its log may be gone */
    assert_string_equal(listing("run"), ".ckpt checkpoint-1 checkpoint-2");
    run = open_run("run", NULL);
    assert_int_equal(resume_step(run, CKPT_LATEST), 2);
    ckpt_run_free(run);
}

static struct os_calls real;

static int refuse_step_2(const char *from, const char *to, unsigned flags)
{
    if (!strstr(to, "checkpoint-2"))
        return real.rename(from, to, flags);
    errno = EIO;
    return -1;
}

static void the_failure_of_that_save_is_logged_by_the_call_that_held_the_lock(void **state)
{
    (void)state;
    struct collector collector = {.step = 2};
    run = open_run("run", NULL);
    os_calls.rename = refuse_step_2;
    free_in_a_callback_of_step_1(&collector);
    assert_contains(collector.warning, "background save of step 2 failed");
}

int main(void)
{
    fill_random(original, BYTES / 2, 1);
    real = os_calls;
    const struct CMUnitTest tests[] = {
        TEST(threads_share_a_reader),
        TEST(threads_save_one_dict_over_each_other),
        TEST(threads_train_evaluate_resume_and_prune_through_one_handle),
        TEST(threads_that_share_a_checkpoint_lose_no_score),
        TEST(threads_wait_for_a_job_while_its_run_is_freed),
        TEST(a_callback_may_free_a_handle_whose_save_needs_the_lock),
        TEST(the_failure_of_that_save_is_logged_by_the_call_that_held_the_lock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
