/* Pruning and stripping real runs, within a save and on request. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fault_support.h"
#include "os/calls.h"
#include "run_support.h"

#define BY_LOSS .metric = "loss", .mode = CKPT_MIN

static ckpt_run *run_without_rules(int64_t last)
{
    remove_tree("out");
    ckpt_run *run = open_run("out", NULL);
    for (int64_t step = 1; step <= last; step++)
        save_step(run, step, (double)step);
    return run;
}

static ckpt_status prune_alone(const ckpt_policy *overrides)
{
    ckpt_run *run = open_run("out", NULL);
    ckpt_status status = ckpt_run_prune(run, overrides, 0, NULL, &err);
    ckpt_run_free(run);
    return status;
}

static ckpt_status keep_the_last(void)
{
    return prune_alone(POLICY(.keep_last = 1));
}

static ckpt_status strip_all_but_the_last(void)
{
    return prune_alone(POLICY(.keep_training = 1));
}

static void best_survives_keep_last(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", POLICY(BY_LOSS, .keep_best = 2, .keep_last = 1));
    for (int step = 1; step <= 5; step++)
        save_step(run, step, step / 10.0);
    assert_string_equal(steps_of(run), "1 2 5");
    assert_contains(take_log(), "deleted /");
    ckpt_run_free(run);
}

static void steps_order_checkpoints_not_names_or_mtimes(void **state)
{
    (void)state;
    const int steps[] = {400, 600, 800, 1000};
    ckpt_run *run = open_run("out", NULL);
    for (int i = 0; i < 4; i++) {
        char path[64];
        struct timespec when = {.tv_sec = 1000000 - 1000 * i};
        save_step(run, steps[i], NO_LOSS);
        snprintf(path, sizeof path, "out/checkpoint-%d", steps[i]);
        assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){when, when}, 0), 0);
    }
    assert_ok(prune_alone(POLICY(.keep_last = 3)));
    assert_string_equal(steps_of(run), "600 800 1000");
    ckpt_run_free(run);
}

static void rules_apply_to_what_was_saved_before_them(void **state)
{
    (void)state;
    ckpt_run_free(run_without_rules(10));
    ckpt_run *run = open_run("out", POLICY(.keep_last = 2));
    save_step(run, 11, NO_LOSS);
    assert_string_equal(steps_of(run), "10 11");
    ckpt_run_free(run);
}

static void reopening_changes_no_survivor(void **state)
{
    (void)state;
    const double losses[] = {.9, .2, .8, .1, NAN, .3, .7, .3, .6, .5};
    for (int reopen = 0; reopen < 2; reopen++) {
        remove_tree("out");
        ckpt_run *run = NULL;
        for (int i = 0; i < 10; i++) {
            if (!run || reopen) {
                ckpt_run_free(run);
                run = open_run("out", POLICY(BY_LOSS, .keep_best = 3));
            }
            save_step(run, i + 1, losses[i]);
        }
        assert_string_equal(steps_of(run), "2 4 6 10");
        ckpt_run_free(run);
    }
}

static void a_moved_run_prunes_only_itself(void **state)
{
    (void)state;
    ckpt_run *first = open_run("a", POLICY(.keep_last = 2));
    save_steps(first, 1, 2);
    assert_int_equal(rename("a", "b"), 0);
    save_steps(first, 1, 2);
    ckpt_run *second = open_run("b", POLICY(.keep_last = 2));
    save_steps(second, 3, 4);
    assert_string_equal(steps_of(second), "3 4");
    assert_string_equal(steps_of(first), "1 2");
    ckpt_run_free(first);
    ckpt_run_free(second);
}

static void a_run_without_rules_leaves_the_stored_ones_to_a_prune(void **state)
{
    (void)state;
    ckpt_run *ruled = open_run("out", POLICY(.keep_last = 1));
    ckpt_run *plain = open_run("out", NULL);
    save_step(ruled, 1, NO_LOSS);
    save_steps(plain, 2, 3);
    assert_string_equal(steps_of(plain), "1 2 3");
    assert_ok(prune_alone(NULL));
    assert_string_equal(steps_of(plain), "3");
    ckpt_run_free(ruled);
    ckpt_run_free(plain);
}

static void a_bad_policy_deletes_nothing(void **state)
{
    (void)state;
    ckpt_run_free(run_without_rules(2));
    assert_int_equal(prune_alone(POLICY(.metric = "loss", .keep_best = 1)), CKPT_INVALID);
    put_text("out/.ckpt/policy.json", "{\"keep_fridays\": 1}");
    assert_int_not_equal(keep_the_last(), CKPT_OK);
    ckpt_run *run = open_run("out", POLICY(.keep_last = 1));
    save_step(run, 3, NO_LOSS);
    assert_contains(take_warnings(), "keep_fridays");
    assert_string_equal(steps_of(run), "1 2 3");
    ckpt_run_free(run);
}

static void a_late_score_decides_the_next_prune(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", POLICY(BY_LOSS, .keep_best = 1));
    ckpt_checkpoint *first, *second;
    save_step(run, 1, 0.5);
    save_steps(run, 2, 3);
    assert_ok(ckpt_run_find(run, 1, &first, &err));
    assert_ok(ckpt_run_find(run, 2, &second, &err));
    assert_ok(ckpt_checkpoint_score(second, "loss", 0.1, &err));
    assert_ok(prune_alone(NULL));
    assert_string_equal(steps_of(run), "2 3");
    assert_fails(ckpt_checkpoint_pin(first, 1, &err), CKPT_NOT_FOUND, "checkpoint-1");

    assert_ok(ckpt_checkpoint_pin(second, 1, &err));
    save_step(run, 4, 0.05);
    assert_string_equal(steps_of(run), "2 4");
    assert_ok(ckpt_checkpoint_pin(second, 0, &err));
    assert_ok(prune_alone(NULL));
    assert_string_equal(steps_of(run), "4");
    ckpt_checkpoint_free(first);
    ckpt_checkpoint_free(second);
    ckpt_run_free(run);
}

static void two_processes_prune_at_once(void **state)
{
    (void)state;
    ckpt_run_free(run_without_rules(9));
    assert_int_equal(count_outcomes(2, keep_the_last, CKPT_OK, CKPT_OK), 2);
    assert_string_equal(listing("out"), ".ckpt checkpoint-9");
    assert_string_equal(listing("out/.ckpt"), "history.jsonl lock");
}

static void a_damaged_newest_fills_no_slot_even_in_a_dry_run(void **state)
{
    (void)state;
    ckpt_run *run = run_without_rules(4);
    ckpt_plan *plan;
    flip_bit("out/checkpoint-3/model.safetensors", -1);
    flip_bit("out/checkpoint-4/optimizer.safetensors", -1);
    remove_tree("out/.ckpt");
    assert_ok(ckpt_run_prune(run, POLICY(.keep_last = 1), CKPT_PRUNE_DRY_RUN, &plan, &err));
    assert_int_equal(ckpt_plan_at(plan, 0)->action, CKPT_ACTION_DROP);
    assert_int_equal(ckpt_plan_at(plan, 1)->action, CKPT_ACTION_KEEP);
    assert_string_equal(listing("out"), "checkpoint-1 checkpoint-2 checkpoint-3 checkpoint-4");
    assert_ok(keep_the_last());
    assert_contains(take_warnings(), "fills no slot");
    assert_string_equal(steps_of(run), "2 3 4");
    ckpt_plan_free(plan);
    ckpt_run_free(run);
}

static void a_missing_run_is_not_found_and_not_made(void **state)
{
    (void)state;
    assert_fails(keep_the_last(), CKPT_NOT_FOUND, "out");
    assert_false(exists("out"));
}

static void unsynced_saves_prune_nothing_until_a_prune_syncs_them(void **state)
{
    (void)state;
    ckpt_run *run =
        open_run_with("out", POLICY(.keep_last = 1), (ckpt_options){.flags = CKPT_NO_SYNC});
    record_changes();
    save_steps(run, 1, 2);
    assert_false(happened_in_order("sync "));
    assert_string_equal(steps_of(run), "1 2");
    assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
    assert_true(
        happened_in_order("sync model.safetensors,sync checkpoint-2,sync out,rename work-"));
    assert_string_equal(steps_of(run), "2");
    ckpt_run_free(run);
}

static void an_unsynced_best_is_synced_before_it_displaces_another(void **state)
{
    (void)state;
    ckpt_run *run = open_run_with("out", POLICY(.keep_best = 1, .metric = "loss", .mode = CKPT_MIN),
                                  (ckpt_options){.flags = CKPT_NO_SYNC});
    save_step(run, 1, 0.2);
    save_step(run, 2, 0.1);
    save_step(run, 3, 0.3);
    record_changes();
    assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
    assert_true(happened_in_order("sync model.safetensors,sync checkpoint-2,rename work-"));
    assert_string_equal(steps_of(run), "2 3");
    ckpt_run_free(run);
}

static void without_locks_saving_works_and_deleting_is_refused(void **state)
{
    (void)state;
    refuse_locks();
    ckpt_run *run = open_run("out", POLICY(.keep_last = 1));
    save_steps(run, 1, 2);
    assert_contains(take_warnings(), "without locks");
    assert_fails(keep_the_last(), CKPT_IO, "without locks");
    assert_string_equal(steps_of(run), "1 2");
    ckpt_run_free(run);
}

static void nothing_is_deleted_through_a_symlink(void **state)
{
    (void)state;
    ckpt_run_free(run_without_rules(3));
    assert_int_equal(rename("out/checkpoint-1", "elsewhere"), 0);
    assert_int_equal(symlink("../elsewhere", "out/checkpoint-1"), 0);
    assert_int_equal(symlink("../../elsewhere", "out/checkpoint-2/link"), 0);
    assert_int_equal(rename("out/.ckpt", "private"), 0);
    assert_int_equal(symlink("../private", "out/.ckpt"), 0);
    assert_fails(keep_the_last(), CKPT_EXISTS, "symlink");
    assert_int_equal(unlink("out/.ckpt"), 0);
    assert_ok(keep_the_last());
    assert_string_equal(listing("out"), ".ckpt checkpoint-1 checkpoint-3");
    assert_ok(ckpt_verify("elsewhere", NULL, NULL, NULL, &err));
}

static void files_that_others_put_in_a_checkpoint_outlive_it(void **state)
{
    (void)state;
    ckpt_run_free(run_without_rules(2));
    assert_int_equal(mkdir("out/checkpoint-1/eval", 0777), 0);
    put_text("out/checkpoint-1/eval/results.json", "{}");
    assert_ok(keep_the_last());
    assert_contains(take_warnings(), "extra-");
    assert_false(exists("out/checkpoint-1"));
    assert_string_equal(listing(only_match("out/.ckpt", "extra-", "/checkpoint-1")), "eval");
    assert_true(exists(only_match("out/.ckpt", "extra-", "/checkpoint-1/eval/results.json")));
}

static void stripping_disowns_files_before_it_deletes_them(void **state)
{
    (void)state;
    ckpt_run_free(run_without_rules(2));
    put_text("out/checkpoint-1/notes", "mine");
    record_changes();
    assert_ok(strip_all_but_the_last());
    assert_true(
        happened_in_order("rename ckpt.json,sync checkpoint-1,unlink optimizer.safetensors"));
    assert_string_equal(listing("out/checkpoint-1"), "ckpt.json model.safetensors notes");
    assert_ok(ckpt_verify("out", NULL, NULL, NULL, &err));

    put_text("out/checkpoint-1/optimizer.safetensors", "mine too");
    assert_ok(strip_all_but_the_last());
    assert_true(exists("out/checkpoint-1/optimizer.safetensors"));
}

static void assert_crashes_are_harmless(ckpt_status (*prune)(void), const char *folder,
                                        const char *left)
{
    for (int nth = 1, crashed = true; crashed; nth++) {
        ckpt_run_free(run_without_rules(2));
        crashed = crashes_at(nth, prune);
        assert_ok(ckpt_verify("out", NULL, NULL, NULL, &err));
        assert_ok(prune());
        assert_string_equal(listing(folder), left);
        assert_string_equal(listing("out/.ckpt"), "history.jsonl lock");
    }
}

static void a_crashed_prune_is_finished_by_the_next(void **state)
{
    (void)state;
    assert_crashes_are_harmless(keep_the_last, "out", ".ckpt checkpoint-2");
}

static void a_crashed_strip_leaks_no_file(void **state)
{
    (void)state;
    assert_crashes_are_harmless(strip_all_but_the_last, "out/checkpoint-1",
                                "ckpt.json model.safetensors");
}

static int (*real_rename)(const char *, const char *, unsigned);

static int rename_all_but_step_1(const char *from, const char *to, unsigned flags)
{
    errno = EBUSY;
    return strstr(from, "checkpoint-1") ? -1 : real_rename(from, to, flags);
}

static void one_stuck_checkpoint_does_not_save_the_others(void **state)
{
    (void)state;
    ckpt_run_free(run_without_rules(3));
    real_rename = os_calls.rename;
    os_calls.rename = rename_all_but_step_1;
    assert_fails(keep_the_last(), CKPT_IO, "checkpoint-1");
    assert_string_equal(listing("out"), ".ckpt checkpoint-1 checkpoint-3");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(best_survives_keep_last),
        TEST(steps_order_checkpoints_not_names_or_mtimes),
        TEST(rules_apply_to_what_was_saved_before_them),
        TEST(reopening_changes_no_survivor),
        TEST(a_moved_run_prunes_only_itself),
        TEST(a_run_without_rules_leaves_the_stored_ones_to_a_prune),
        TEST(a_bad_policy_deletes_nothing),
        TEST(a_late_score_decides_the_next_prune),
        TEST(two_processes_prune_at_once),
        TEST(a_damaged_newest_fills_no_slot_even_in_a_dry_run),
        TEST(a_missing_run_is_not_found_and_not_made),
        TEST(unsynced_saves_prune_nothing_until_a_prune_syncs_them),
        TEST(an_unsynced_best_is_synced_before_it_displaces_another),
        TEST(without_locks_saving_works_and_deleting_is_refused),
        TEST(nothing_is_deleted_through_a_symlink),
        TEST(files_that_others_put_in_a_checkpoint_outlive_it),
        TEST(stripping_disowns_files_before_it_deletes_them),
        TEST(a_crashed_prune_is_finished_by_the_next),
        TEST(a_crashed_strip_leaks_no_file),
        TEST(one_stuck_checkpoint_does_not_save_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
