/* What a save reads in a long run, and that what it remembers never costs a checkpoint. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "os/calls.h"
#include "os/folder.h"
#include "run_support.h"

enum { LENGTH = 40 };

static struct os_calls real;
static _Atomic int manifests_read;

static int counting_open(const char *path, int flags, mode_t mode)
{
    manifests_read += (flags & O_ACCMODE) == O_RDONLY && strstr(path, "/ckpt.json") != NULL;
    return real.open(path, flags, mode);
}

static int clock_a_minute_ahead(clockid_t clock, struct timespec *time)
{
    int result = real.clock_gettime(clock, time);
    time->tv_sec += 60;
    return result;
}

static int clock_at_1970(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = (struct timespec){.tv_sec = 1};
    return 0;
}

/* As on a filesystem that answers from an old cache. */
static int hide_changes(int result, struct stat *info)
{
    info->st_mtim = info->st_ctim = (struct timespec){.tv_sec = 1};
    info->st_ino = 1;
    return result;
}

static int stale_stat(const char *path, struct stat *info)
{
    int result = real.stat(path, info);
    if (!strstr(path, "/ckpt.json"))
        return result;
    info->st_size = 1;
    return hide_changes(result, info);
}

static int stale_lstat(const char *path, struct stat *info)
{
    int result = real.lstat(path, info);
    return strstr(path, "/checkpoint-") ? hide_changes(result, info) : result;
}

/* From now on, every checkpoint is old enough to be remembered. */
static void watch(void)
{
    real = os_calls;
    os_calls.open = counting_open;
    os_calls.clock_gettime = clock_a_minute_ahead;
}

static ckpt_run *open_long_run(const ckpt_policy *policy)
{
    ckpt_run *run = open_run_with("run", NULL, (ckpt_options){.flags = CKPT_NO_SYNC});
    for (int64_t i = 1; i <= LENGTH; i++)
        save_step(run, 10 * i, NO_LOSS);
    ckpt_run_free(run);
    watch();
    return open_run("run", policy);
}

static int reads_of_save(ckpt_run *run, int64_t step)
{
    manifests_read = 0;
    save_step(run, step, NO_LOSS);
    return manifests_read;
}

static ckpt_checkpoint *find(ckpt_run *run, int64_t step)
{
    ckpt_checkpoint *found = NULL;
    assert_ok(ckpt_run_find(run, step, &found, &err));
    return found;
}

static void pin_from_elsewhere(int64_t step)
{
    ckpt_run *other = open_run("run", NULL);
    ckpt_checkpoint *found = find(other, step);
    assert_ok(ckpt_checkpoint_pin(found, 1, &err));
    ckpt_checkpoint_free(found);
    ckpt_run_free(other);
}

static void a_save_without_rules_reads_no_manifest(void **state)
{
    (void)state;
    ckpt_run *run = open_long_run(NULL);
    assert_int_equal(reads_of_save(run, 1001), 0);
    assert_int_equal(reads_of_save(run, 1002), 0);
    ckpt_run_free(run);
}

static void finding_a_step_or_the_latest_reads_one_manifest(void **state)
{
    (void)state;
    ckpt_run *run = open_long_run(NULL);
    manifests_read = 0;
    ckpt_checkpoint *early = find(run, 20), *latest = find(run, CKPT_LATEST);
    assert_int_equal(manifests_read, 2);
    assert_int_equal(ckpt_checkpoint_describe(early)->step, 20);
    assert_int_equal(ckpt_checkpoint_describe(latest)->step, 10 * LENGTH);
    ckpt_checkpoint_free(early);
    ckpt_checkpoint_free(latest);
    ckpt_run_free(run);
}

static void a_save_with_rules_reads_only_what_is_new_or_at_stake(void **state)
{
    (void)state;
    ckpt_run *run = open_long_run(POLICY(.keep_last = 2, .keep_every = 10));
    assert_int_equal(reads_of_save(run, 1001), LENGTH + 1);
    assert_int_equal(reads_of_save(run, 1002), 1);
    /* The first deletion opens the unsynced checkpoints that stay, to sync them. No later one does.
     */
    assert_int_equal(reads_of_save(run, 1003), LENGTH + 3);
    assert_false(exists("run/checkpoint-1001"));
    pin_from_elsewhere(10);
    assert_int_equal(reads_of_save(run, 1004), 5); /* the pinned one is read and synced anew */
    ckpt_run_free(run);
}

static void what_has_only_just_changed_is_not_remembered(void **state)
{
    (void)state;
    ckpt_run *run = open_long_run(POLICY(.keep_every = 10));
    os_calls.clock_gettime = clock_at_1970;
    save_step(run, 1000, NO_LOSS);
    assert_int_equal(reads_of_save(run, 1010), LENGTH + 2);
    ckpt_run_free(run);
}

static void a_pin_that_no_stat_shows_is_honoured(void **state)
{
    (void)state;
    watch();
    os_calls.stat = stale_stat;
    os_calls.lstat = stale_lstat;
    ckpt_run *run = open_run("run", POLICY(.keep_last = 2));
    save_steps(run, 1, 2);
    pin_from_elsewhere(1);
    save_steps(run, 3, 4);
    assert_string_equal(steps_of(run), "1 3 4");
    ckpt_run_free(run);
}

/* Saves steps 1 to 3, shortens a file of one, which changes no stamp, and saves step 4. */
static void assert_left_after_damage(const ckpt_policy *policy, const double losses[4],
                                     const char *file, const char *steps)
{
    watch();
    ckpt_run *run = open_run("run", policy);
    for (int i = 0; i < 3; i++)
        save_step(run, i + 1, losses[i]);
    assert_int_equal(truncate(file, 1), 0);
    save_step(run, 4, losses[3]);
    assert_string_equal(steps_of(run), steps);
    ckpt_run_free(run);
}

static const double rising[] = {1, 2, 3, 4};

static void one_damaged_since_it_was_read_is_not_deleted(void **state)
{
    (void)state;
    assert_left_after_damage(POLICY(.keep_last = 3), rising, "run/checkpoint-1/model.safetensors",
                             "1 2 3 4");
}

static void one_damaged_since_it_was_read_is_not_among_the_last(void **state)
{
    (void)state;
    assert_left_after_damage(POLICY(.keep_last = 3), rising, "run/checkpoint-2/model.safetensors",
                             "1 2 3 4");
}

static void one_damaged_since_it_was_read_is_not_the_best(void **state)
{
    (void)state;
    assert_left_after_damage(POLICY(.keep_best = 1, .metric = "loss", .mode = CKPT_MIN), rising,
                             "run/checkpoint-1/model.safetensors", "1 3 4");
}

static void one_damaged_since_it_was_read_does_not_stand_for_its_period(void **state)
{
    (void)state;
    assert_left_after_damage(POLICY(.keep_hours = 1e7), rising,
                             "run/checkpoint-1/model.safetensors", "1 3 4");
}

static void one_damaged_since_it_was_read_gets_no_other_stripped(void **state)
{
    (void)state;
    assert_left_after_damage(POLICY(.keep_training = 3), rising,
                             "run/checkpoint-2/model.safetensors", "1 2 3 4");
    assert_true(exists("run/checkpoint-1/optimizer.safetensors"));
}

static void one_removed_by_hand_fills_no_slot(void **state)
{
    (void)state;
    watch();
    ckpt_run *run = open_run("run", POLICY(.keep_last = 3));
    save_steps(run, 1, 3);
    assert_ok(os_remove_recursively("run/checkpoint-2", &err));
    save_step(run, 4, NO_LOSS);
    assert_string_equal(steps_of(run), "1 3 4");
    ckpt_run_free(run);
}

static ckpt_run *open_with_three_remembered(const ckpt_policy *policy)
{
    watch();
    ckpt_run *run = open_run("run", policy);
    for (int i = 0; i < 3; i++)
        save_step(run, i + 1, rising[i]);
    return run;
}

#define BEST_AND_LAST POLICY(.keep_last = 2, .keep_best = 1, .metric = "loss", .mode = CKPT_MIN)

static void a_score_from_elsewhere_counts(void **state)
{
    (void)state;
    ckpt_run *run = open_with_three_remembered(BEST_AND_LAST), *other = open_run("run", NULL);
    ckpt_checkpoint *found = find(other, 3);
    assert_ok(ckpt_checkpoint_score(found, "loss", 0, &err));
    save_step(run, 4, 4);
    assert_string_equal(steps_of(run), "3 4");
    ckpt_checkpoint_free(found);
    ckpt_run_free(other);
    ckpt_run_free(run);
}

static void one_replaced_by_hand_is_judged_as_it_is_now(void **state)
{
    (void)state;
    ckpt_run *run = open_with_three_remembered(BEST_AND_LAST), *other = open_run("other", NULL);
    save_step(other, 2, 0);
    assert_ok(os_remove_recursively("run/checkpoint-2", &err));
    assert_int_equal(rename("other/checkpoint-2", "run/checkpoint-2"), 0);
    save_step(run, 4, 4);
    assert_string_equal(steps_of(run), "2 3 4");
    ckpt_run_free(other);
    ckpt_run_free(run);
}

static void a_symlink_keeps_a_remembered_target(void **state)
{
    (void)state;
    ckpt_run *run = open_with_three_remembered(POLICY(.keep_last = 3));
    assert_int_equal(symlink("../checkpoint-1/model.safetensors", "run/checkpoint-2/base"), 0);
    save_step(run, 4, NO_LOSS);
    assert_string_equal(steps_of(run), "1 2 3 4");
    save_step(run, 5, NO_LOSS);
    assert_string_equal(steps_of(run), "3 4 5");
    ckpt_run_free(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_save_without_rules_reads_no_manifest),
        TEST(finding_a_step_or_the_latest_reads_one_manifest),
        TEST(a_save_with_rules_reads_only_what_is_new_or_at_stake),
        TEST(what_has_only_just_changed_is_not_remembered),
        TEST(a_pin_that_no_stat_shows_is_honoured),
        TEST(one_damaged_since_it_was_read_is_not_deleted),
        TEST(one_damaged_since_it_was_read_is_not_among_the_last),
        TEST(one_damaged_since_it_was_read_is_not_the_best),
        TEST(one_damaged_since_it_was_read_does_not_stand_for_its_period),
        TEST(one_damaged_since_it_was_read_gets_no_other_stripped),
        TEST(one_removed_by_hand_fills_no_slot),
        TEST(a_score_from_elsewhere_counts),
        TEST(one_replaced_by_hand_is_judged_as_it_is_now),
        TEST(a_symlink_keeps_a_remembered_target),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
