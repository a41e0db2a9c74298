/* What counts as a run, and as a checkpoint in it. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/calls.h"
#include "run/run.h"
#include "run/scan.h"
#include "run_support.h"

static void assert_problem(const ckpt_checkpoint *checkpoint, const char *words)
{
    assert_int_equal(checkpoint->info.condition, CKPT_DAMAGED);
    assert_contains(checkpoint->info.problem, words);
}

static void steps_order_checkpoints_not_names_or_times(void **state)
{
    (void)state;
    ckpt_run *run = open_run("run", NULL);
    const int64_t steps[] = {0, 9, 10, 960000, 1080000, INT64_MAX};
    for (size_t i = 0; i < 5; i++)
        save_step(run, steps[i], NO_LOSS);
    const struct timespec long_ago[] = {{.tv_sec = 1}, {.tv_sec = 1}};
    assert_int_equal(utimensat(AT_FDCWD, "run/checkpoint-1080000", long_ago, 0), 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), 1080000);
    save_step(run, steps[5], NO_LOSS);
    assert_string_equal(steps_of(run), "0 9 10 960000 1080000 9223372036854775807");
    ckpt_run_free(run);
}

static void lookalikes_files_and_symlinks_are_not_checkpoints(void **state)
{
    (void)state;
    static const char *const names[] = {"run/checkpoint-",
                                        "run/checkpoint-05",
                                        "run/checkpoint--5",
                                        "run/checkpoint-+5",
                                        "run/checkpoint-5.tmp",
                                        "run/tmp-checkpoint-5",
                                        "run/checkpoint-9223372036854775808"};
    ckpt_run *run = open_run("run", NULL);
    save_step(run, 1, NO_LOSS);
    for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++)
        assert_int_equal(mkdir(names[i], 0777), 0);
    put_text("run/checkpoint-2", "a file");
    assert_int_equal(symlink("checkpoint-1", "run/checkpoint-3"), 0);
    assert_string_equal(steps_of(run), "1");
    ckpt_run_free(run);
}

static void plain_damage_is_listed_with_its_reason(void **state)
{
    (void)state;
    struct scan scan;
    ckpt_run *run = open_run("run", NULL);
    save_steps(run, 1, 6);
    assert_int_equal(unlink("run/checkpoint-2/ckpt.json"), 0);
    put_text("run/checkpoint-3/ckpt.json", "{}");
    assert_int_equal(unlink("run/checkpoint-4/model.safetensors"), 0);
    assert_int_equal(truncate("run/checkpoint-5/optimizer.safetensors", 10), 0);
    assert_int_equal(rename("run/checkpoint-6", "run/checkpoint-60"), 0);
    assert_ok(run_scan(run, &scan, &err));
    assert_true(scan.count == 6 && scan.at[0]->info.condition == CKPT_OK);
    assert_problem(scan.at[1], "has no ckpt.json");
    assert_problem(scan.at[2], "libckpt manifest");
    assert_problem(scan.at[3], "model.safetensors is missing");
    assert_problem(scan.at[4], "has 10 bytes instead of");
    assert_problem(scan.at[5], "holds step 6");
    assert_false(scan.at[1]->recognised || scan.at[2]->recognised);
    assert_true(scan.at[5]->info.step == 60);
    scan_clear(&scan);
    assert_int_equal(resume_step(run, CKPT_LATEST), 1);
    ckpt_run_free(run);
}

static void a_replacement_cut_short_by_a_crash_is_still_seen(void **state)
{
    (void)state;
    ckpt_run *run = open_run("run", NULL);
    save_steps(run, 1, 2);
    assert_int_equal(rename("run/checkpoint-2", "run/.ckpt/pending-checkpoint-2"), 0);
    assert_string_equal(steps_of(run), "1 2");
    assert_int_equal(resume_step(run, CKPT_LATEST), 2);
    assert_false(exists("run/checkpoint-2"));
    ckpt_run_free(run);
}

static int strip_then_stat(const char *path, struct stat *info)
{
    if (strstr(path, "checkpoint-1/optimizer")) {
        os_calls.stat = stat;
        ckpt_run *pruner = open_run("run", POLICY(.keep_training = 1));
        assert_ok(ckpt_run_prune(pruner, NULL, 0, NULL, &err));
        ckpt_run_free(pruner);
    }
    return stat(path, info);
}

static void a_strip_during_the_scan_is_not_damage(void **state)
{
    (void)state;
    struct scan scan;
    ckpt_run *run = open_run("run", NULL);
    save_steps(run, 1, 2);
    os_calls.stat = strip_then_stat;
    assert_ok(run_scan(run, &scan, &err));
    assert_int_equal(scan.at[0]->info.condition, CKPT_OK);
    assert_int_equal(scan.at[0]->info.item_count, 1);
    scan_clear(&scan);
    ckpt_run_free(run);
}

struct writer {
    ckpt_run *run;
    struct trainer trainer;
    ckpt_status status;
    _Atomic bool done;
};

static void *save_each_step_thrice(void *argument)
{
    struct writer *writer = argument;
    for (int64_t i = 6; i < 150 && writer->status == CKPT_OK; i++) {
        trainer_set(&writer->trainer, i / 3);
        writer->status =
            ckpt_run_save(writer->run, i / 3, writer->trainer.state, CKPT_SAVE_OVERWRITE, NULL);
    }
    writer->done = true;
    return NULL;
}

static int rename_without_flags(const char *from, const char *to, unsigned flags)
{
    errno = EINVAL;
    return flags ? -1 : rename(from, to);
}

static void a_reader_beside_a_writer_always_finds_a_whole_checkpoint(void **state)
{
    (void)state;
    os_calls.rename = rename_without_flags;
    struct writer writer = {.run = open_run("run", POLICY(.keep_last = 1))};
    ckpt_run *reader = open_run("run", NULL);
    pthread_t thread;
    save_step(writer.run, 1, NO_LOSS);
    trainer_start(&writer.trainer, 0);
    assert_int_equal(pthread_create(&thread, NULL, save_each_step_thrice, &writer), 0);
    for (int64_t newest = 1; !writer.done;) {
        int64_t step = resume_step(reader, CKPT_LATEST);
        assert_true(step >= newest);
        newest = step;
    }
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(writer.status, CKPT_OK);
    assert_string_equal(take_warnings(), "");
    trainer_stop(&writer.trainer);
    ckpt_run_free(writer.run);
    ckpt_run_free(reader);
}

static void a_file_a_checkpoint_or_a_model_is_not_a_run(void **state)
{
    (void)state;
    ckpt_run *run = open_run("run", NULL);
    save_step(run, 1, NO_LOSS);
    ckpt_run_free(run);
    assert_int_equal(mkdir("model", 0777), 0);
    put_text("model/model.safetensors", "");
    assert_fails(ckpt_run_open("model/model.safetensors", NULL, &run, &err), CKPT_INVALID,
                 "is a file");
    assert_fails(ckpt_run_open("model", NULL, &run, &err), CKPT_INVALID, "model folder");
    assert_fails(ckpt_run_open("run/checkpoint-1/", NULL, &run, &err), CKPT_INVALID,
                 "one checkpoint");
    assert_null(run);
    put_text("run/model.safetensors", "a run may hold a final model too");
    ckpt_run_free(open_run("run", NULL));
}

static void a_run_refuses_to_go_without_checksums(void **state)
{
    (void)state;
    ckpt_run *run = NULL;
    ckpt_options io = {.size = sizeof(io), .flags = CKPT_NO_CHECKSUM};
    ckpt_run_options options = {.size = sizeof(options), .io = &io};
    assert_fails(ckpt_run_open("run", &options, &run, &err), CKPT_INVALID, "CKPT_NO_CHECKSUM");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(steps_order_checkpoints_not_names_or_times),
        TEST(lookalikes_files_and_symlinks_are_not_checkpoints),
        TEST(plain_damage_is_listed_with_its_reason),
        TEST(a_replacement_cut_short_by_a_crash_is_still_seen),
        TEST(a_strip_during_the_scan_is_not_damage),
        TEST(a_reader_beside_a_writer_always_finds_a_whole_checkpoint),
        TEST(a_file_a_checkpoint_or_a_model_is_not_a_run),
        TEST(a_run_refuses_to_go_without_checksums),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
