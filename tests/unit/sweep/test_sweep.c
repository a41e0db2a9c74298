/* Sweeping the runs of a search: what is found, what stays, and what the ledger remembers. */
#include <errno.h>

#include "os/calls.h"
#include "sweeping.h"

static struct os_calls real;

static void pin(const char *path)
{
    ckpt_checkpoint *checkpoint;
    assert_ok(ckpt_checkpoint_open(path, NULL, &checkpoint, &err));
    assert_ok(ckpt_checkpoint_pin(checkpoint, 1, &err));
    ckpt_checkpoint_free(checkpoint);
}

static ckpt_status keep_one(void)
{
    return ckpt_sweep("root", &SWEEP(BY_LOSS, FINAL, .keep_best = 1), NULL, &err);
}

static void the_best_of_the_four_best_runs_stay(void **state)
{
    (void)state;
    make_search(6);
    make_run("run-6", LOSSES(9, 0.1, 0.2));
    assert_ok(sweep(SWEEP(BY_LOSS, FINAL)));
    assert_string_equal(kept(), "run-6:2 run-0:1 run-1:1 run-2:1 run-3: run-4: run-5:");
    assert_string_equal(listing("root/run-6"), ".ckpt checkpoint-2");
    assert_string_equal(listing("root/run-3"), ".ckpt");
    assert_string_equal(listing("root/run-3/.ckpt"), "history.jsonl lock");
    assert_string_equal(board->winner->reason, "best 1 of 4 by loss");
    assert_int_equal(board->bytes_freed,
                     11 * ckpt_checkpoint_describe(board->winner->checkpoint)->bytes);
}

static void a_run_may_put_several_forward_and_the_highest_may_win(void **state)
{
    (void)state;
    make_search(3);
    assert_ok(
        sweep(SWEEP(.metric = "loss", .mode = CKPT_MAX, FINAL, .per_run = 2, .keep_best = 3)));
    assert_string_equal(kept(), "run-2:12 run-1:2 run-0:");
}

static void a_tie_goes_to_the_earlier_run_in_natural_order(void **state)
{
    (void)state;
    make_run("run-10", LOSSES(1));
    make_run("run-9", LOSSES(1, 1));
    assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .keep_best = 1)));
    assert_string_equal(kept(), "run-9:1 run-10:");
}

static void a_pin_is_kept_and_takes_no_place(void **state)
{
    (void)state;
    make_search(4);
    pin("root/run-3/checkpoint-2");
    for (int twice = 0; twice < 2; twice++) {
        assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .keep_best = 2)));
        assert_string_equal(kept(), "run-0:1 run-1:1 run-2: run-3:2");
        assert_true(trial("run-3")->score == 3.25);
    }
}

static void a_diverged_run_goes_only_when_enough_are_better(void **state)
{
    (void)state;
    make_run("nan", LOSSES(NAN, NAN));
    assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .keep_best = 1)));
    assert_string_equal(kept(), "nan:12");
    assert_null(board->winner);
    assert_contains(take_warnings(), "is NaN; nothing was deleted");
    make_search(2);
    assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .keep_best = 3)));
    assert_string_equal(kept(), "run-0:1 run-1:1 nan:12");
    assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .keep_best = 2)));
    assert_string_equal(kept(), "run-0:1 run-1:1 nan:");
    assert_int_equal(trial("nan")->standing, CKPT_TRIAL_DIVERGED);
}

static void a_run_without_the_metric_is_left_alone(void **state)
{
    (void)state;
    make_search(2);
    make_run("other", LOSSES(NO_LOSS, NO_LOSS));
    assert_ok(sweep(SWEEP(.metric = "los", .mode = CKPT_MIN, FINAL, .keep_best = 1)));
    assert_string_equal(kept(), "other:12 run-0:12 run-1:12");
    assert_contains(take_warnings(), "\"los\" (found: loss); nothing was deleted");
    assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .keep_best = 1)));
    assert_string_equal(kept(), "run-0:1 run-1: other:12");
    assert_int_equal(trial("other")->standing, CKPT_TRIAL_UNSCORED);
}

static void store_policy(const char *path, int32_t mode)
{
    ckpt_run *run = open_run(path, POLICY(.metric = "loss", .mode = mode));
    save_step(run, 3, 7);
    ckpt_run_free(run);
}

static void the_direction_is_never_guessed(void **state)
{
    (void)state;
    make_search(2);
    assert_fails(sweep(SWEEP(.metric = "loss", FINAL)), CKPT_INVALID, "give the mode");
    store_policy("root/run-0", CKPT_MIN);
    assert_ok(sweep(SWEEP(DRY)));
    assert_string_equal(board->metric, "loss");
    assert_string_equal(kept(), "run-0:1 run-1:1");
    store_policy("root/run-1", CKPT_MAX);
    assert_fails(sweep(SWEEP(FINAL)), CKPT_INVALID, "run-0 ranks by min loss, and run-1 by max");
}

static void bad_arguments_are_refused(void **state)
{
    (void)state;
    assert_fails(sweep(SWEEP(BY_LOSS)), CKPT_NOT_FOUND, "root");
    make_search(1);
    assert_fails(sweep(SWEEP(BY_LOSS, .keep_best = -1)), CKPT_INVALID, "keep_best");
    assert_fails(sweep(SWEEP(BY_LOSS, .min_age = NAN)), CKPT_INVALID, "min_age");
    assert_fails(sweep(SWEEP(.reserved = 1)), CKPT_TOO_NEW, "reserved");
    assert_fails(sweep(SWEEP(.mode = 3)), CKPT_INVALID, "min or max");
    assert_fails(ckpt_sweep("root/run-0", &SWEEP(BY_LOSS), NULL, &err), CKPT_INVALID,
                 "is itself a run");
}

static void a_folder_without_runs_is_not_written_to(void **state)
{
    (void)state;
    assert_ok(os_make_dirs("root/photos", false, &err));
    assert_ok(sweep(SWEEP(FINAL)));
    assert_int_equal(board->count, 0);
    assert_string_equal(listing("root"), "photos");
}

static void the_last_two_stay_protected_whatever_is_emptied_or_started(void **state)
{
    (void)state;
    make_search(4);
    make_run("run-10", LOSSES(0.01, 0.02));
    assert_ok(os_make_dirs("root/run-11/.ckpt", false, &err));
    assert_ok(os_make_dirs("root/run-12/checkpoint-1", false, &err));
    put_text("root/run-12/checkpoint-1/trainer_state.json", "{");
    for (int twice = 0; twice < 2; twice++) {
        assert_ok(sweep(SWEEP(BY_LOSS, .keep_best = 1, .min_age = CKPT_RULE_OFF)));
        assert_string_equal(kept(), "run-0:1 run-1: run-2: run-3:12 run-10:12 run-12:1 run-11:");
        assert_int_equal(trial("run-3")->standing, CKPT_TRIAL_LIVE);
        assert_ptr_equal(board->winner, ckpt_plan_at(trial("run-0")->plan, 0));
    }
}

static void a_run_that_is_written_to_is_live(void **state)
{
    (void)state;
    make_search(6);
    assert_ok(os_make_dirs("root/run-2/.ckpt/work-1", false, &err));
    assert_ok(os_make_dirs("root/run-3/logs", false, &err));
    age("root", 3600);
    put_text("root/run-2/.ckpt/work-1/model.safetensors", "half");
    put_text("root/run-3/logs/events", "step 3");
    age("root/run-4/checkpoint-1", -3600);
    put_text("root/run-5/.ckpt/history.jsonl", "");
    for (int twice = 0; twice < 2; twice++) {
        assert_ok(sweep(SWEEP(BY_LOSS, .keep_best = 1, .skip_last = CKPT_RULE_OFF)));
        assert_string_equal(kept(), "run-0:1 run-1: run-5: run-2:12 run-3:12 run-4:12");
    }
}

static void a_dry_run_and_a_second_run_write_nothing(void **state)
{
    (void)state;
    make_search(3);
    uint32_t before = fingerprint();
    assert_ok(sweep(SWEEP(BY_LOSS, DRY, .keep_best = 2, .export_to = "a/best")));
    assert_int_equal(fingerprint(), before);
    assert_string_equal(kept(), "run-0:1 run-1:1 run-2:");
    assert_int_equal(board->export_outcome, CKPT_EXPORT_WRITTEN);
    uint64_t promised = board->bytes_freed;

    assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .keep_best = 2, .export_to = "a/best")));
    assert_int_equal(board->bytes_freed, promised);
    before = fingerprint();
    assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .keep_best = 2, .export_to = "a/best")));
    assert_int_equal(fingerprint(), before);
    assert_int_equal(board->bytes_freed, 0);
}

static void simultaneous_sweeps_are_harmless(void **state)
{
    (void)state;
    make_search(4);
    assert_int_equal(count_outcomes(4, keep_one, CKPT_OK, CKPT_OK), 4);
    assert_ok(sweep(SWEEP(BY_LOSS, DRY)));
    assert_string_equal(kept(), "run-0:1 run-1: run-2: run-3:");
}

static void a_damaged_survivor_gives_its_place_to_the_next(void **state)
{
    (void)state;
    make_search(3);
    flip_bit("root/run-0/checkpoint-1/model.safetensors", -1);
    flip_bit("root/run-0/checkpoint-2/optimizer.safetensors", -1);
    assert_int_equal(unlink("root/run-2/checkpoint-2/model.safetensors"), 0);
    assert_ok(sweep(SWEEP(BY_LOSS, DRY, .keep_best = 1)));
    assert_string_equal(kept(), "run-1:1 run-2:2 run-0:12");
    assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .keep_best = 1)));
    assert_string_equal(kept(), "run-1:1 run-2:2 run-0:12");
    assert_contains(take_warnings(), "fills no slot");
}

static void runs_are_found_by_content_and_nothing_else_is_touched(void **state)
{
    (void)state;
    make_trainer_checkpoint("run-081f1_00000", 1, 0.5, 1);
    make_trainer_checkpoint("ray/trial/run-081f1_00001", 1, 0.25, 2);
    make_trainer_checkpoint("../elsewhere", 1, 9, 3);
    make_trainer_checkpoint(".hidden", 1, 9, 4);
    assert_int_equal(symlink("../elsewhere", "root/linked"), 0);
    assert_int_equal(symlink("../../elsewhere/checkpoint-1", "root/run-081f1_00000/checkpoint-5"),
                     0);
    assert_ok(os_make_dirs("root/run-081f1_00000/checkpoint-7", false, &err));
    assert_ok(os_make_dirs("root/run-081f1_00000/checkpoint-1.bak", false, &err));
    assert_ok(os_make_dirs("root/notes/checkpoint-1", false, &err));
    put_text("root/run-081f1_00000/notes.txt", "mine");
    assert_ok(sweep(SWEEP(.mode = CKPT_MIN, FINAL, .keep_best = 1)));
    assert_string_equal(board->metric, "best_metric");
    assert_string_equal(kept(), "ray/trial/run-081f1_00001:1 run-081f1_00000:7");
    assert_string_equal(listing("root/run-081f1_00000"),
                        ".ckpt checkpoint-1.bak checkpoint-5 checkpoint-7 notes.txt");
    assert_string_equal(listing("elsewhere"), "checkpoint-1");
    assert_string_equal(listing("root/.hidden"), "checkpoint-1");
    assert_string_equal(listing("root/notes"), "checkpoint-1");
}

static DIR *refuse_run_1(const char *path)
{
    errno = EACCES;
    return text_ends_with(path, "run-1") ? NULL : real.opendir(path);
}

static void an_unreadable_run_does_not_stop_the_others(void **state)
{
    (void)state;
    make_search(4);
    put_text("root/run-2/.ckpt/policy.json", "{");
    real = os_calls;
    os_calls.opendir = refuse_run_1;
    assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .keep_best = 1)));
    assert_string_equal(kept(), "run-0:1 run-3: run-1: run-2:12");
    assert_int_equal(trial("run-1")->standing, CKPT_TRIAL_FAILED);
    assert_contains(trial("run-2")->reason, "policy.json");
    assert_true(exists("root/run-1/checkpoint-2"));
}

/* Meddles with later runs as the first checkpoint goes. */
static void meddle(void *context, int32_t level, const char *line)
{
    (void)context, (void)level;
    if (!strstr(line, "run-0/checkpoint-2"))
        return;
    pin("root/run-1/checkpoint-2");
    ckpt_run *run = open_run("root/run-2", NULL);
    assert_ok(try_save(run, 2, 0.01, CKPT_SAVE_OVERWRITE));
    ckpt_run_free(run);
}

static void pins_and_ids_are_checked_again_under_the_lock(void **state)
{
    (void)state;
    make_search(3);
    ckpt_options io = {.size = sizeof io, .log = meddle};
    assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .keep_best = 1, .io = &io)));
    assert_string_equal(kept(), "run-0:1 run-1:2 run-2:12");
    assert_contains(trial("run-2")->reason, "has just been saved");
}

static void the_ledger_outlives_the_folders_and_keeps_unknown_keys(void **state)
{
    (void)state;
    make_trainer_checkpoint("run-0", 1, 0.5, 0.125);
    make_trainer_checkpoint("run-0", 2, 0.75, 0.125);
    make_trainer_checkpoint("run-1", 1, 0.25, 2);
    assert_ok(os_make_dirs("root/.ckpt", false, &err));
    put_text(LEDGER, "{\"version\": 1, \"runs\": {}, \"later\": 7}");
    ckpt_sweep_options options =
        SWEEP(.metric = "eval_loss", .mode = CKPT_MIN, FINAL, .keep_best = 1);
    assert_ok(sweep(options));
    remove_tree("root/run-0");
    assert_ok(sweep(options));
    assert_string_equal(kept(), "run-1:1 run-0:");
    assert_true(trial("run-0")->score == 0.5 && trial("run-0")->step == 1);
    assert_string_equal(trial("run-0")->parameters, "{\"rate\": 0.125}");

    make_trainer_checkpoint("run-0", 3, 4, 8);
    assert_ok(sweep(options));
    assert_true(trial("run-0")->score == 4);
    char *text = get_file(LEDGER, NULL);
    assert_contains(text, "\"later\": 7");
    assert_contains(text, "\"eval_loss\": 0.75");
    free(text);
}

static void a_run_that_starts_anew_does_not_inherit_scores(void **state)
{
    (void)state;
    make_search(1);
    assert_ok(keep_one());
    remove_tree("root/run-0");
    make_run("run-0", LOSSES(8, 7));
    assert_ok(sweep(SWEEP(BY_LOSS, FINAL)));
    assert_true(trial("run-0")->score == 7);
}

static void what_trainers_own_metric_cannot_rank_stays_if_it_might_deserve_to(void **state)
{
    (void)state;
    make_trainer_checkpoint("run-0", 1, 0.5, 1);
    make_trainer_checkpoint("run-0", 2, 0.25, 1);
    make_trainer_checkpoint("run-1", 1, 4, 1);
    make_trainer_checkpoint("run-1", 2, 3, 1);
    assert_ok(sweep(SWEEP(.mode = CKPT_MIN, DRY, .keep_best = 1, .per_run = 2)));
    assert_string_equal(kept(), "run-0:12 run-1:");
    assert_ok(sweep(SWEEP(.mode = CKPT_MIN, FINAL, .keep_best = 1)));
    assert_string_equal(kept(), "run-0:2 run-1:");
}

static void a_ledger_that_cannot_be_read_forbids_deletion(void **state)
{
    (void)state;
    make_search(2);
    assert_ok(os_make_dirs("root/.ckpt", false, &err));
    put_text(LEDGER, "{\"version\": 1, \"runs\": {\"run-0\": 3}}");
    assert_fails(keep_one(), CKPT_DAMAGED, "nothing is deleted");
    put_text(LEDGER, "{\"version\": 2}");
    assert_fails(keep_one(), CKPT_TOO_NEW, "ledger.json");
    assert_string_equal(listing("root/run-1"), ".ckpt checkpoint-1 checkpoint-2");
}

static void a_crash_at_any_point_loses_no_score_and_the_next_sweep_finishes(void **state)
{
    (void)state;
    bool crashed = true;
    for (int nth = 1; crashed; nth++) {
        remove_tree("root");
        make_search(2);
        crashed = crashes_at(nth, keep_one);
        assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .keep_best = 1)));
        assert_string_equal(kept(), "run-0:1 run-1:");
        assert_true(trial("run-1")->score == 1.25);
        assert_null(strstr(listing("root/run-1/.ckpt"), "work-"));
    }
}

static int allocations_left;

static bool run_out(void)
{
    return allocations_left-- == 0;
}

static void running_out_of_memory_fails_cleanly(void **state)
{
    (void)state;
    make_search(2);
    assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .per_run = 2, .export_to = "best")));
    ckpt_sweep_options options = SWEEP(BY_LOSS, DRY, .keep_best = 1, .export_to = "best");
    for (int nth = 0; allocations_left <= 0; nth++) {
        allocations_left = nth;
        mem_should_fail = run_out;
        ckpt_status status = ckpt_sweep("root", &options, NULL, &err);
        mem_should_fail = NULL;
        assert_true(status == CKPT_OK || status == CKPT_NO_MEMORY);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SWEEP_TEST(the_best_of_the_four_best_runs_stay),
        SWEEP_TEST(a_run_may_put_several_forward_and_the_highest_may_win),
        SWEEP_TEST(a_tie_goes_to_the_earlier_run_in_natural_order),
        SWEEP_TEST(a_pin_is_kept_and_takes_no_place),
        SWEEP_TEST(a_diverged_run_goes_only_when_enough_are_better),
        SWEEP_TEST(a_run_without_the_metric_is_left_alone),
        SWEEP_TEST(the_direction_is_never_guessed),
        SWEEP_TEST(bad_arguments_are_refused),
        SWEEP_TEST(a_folder_without_runs_is_not_written_to),
        SWEEP_TEST(the_last_two_stay_protected_whatever_is_emptied_or_started),
        SWEEP_TEST(a_run_that_is_written_to_is_live),
        SWEEP_TEST(a_dry_run_and_a_second_run_write_nothing),
        SWEEP_TEST(simultaneous_sweeps_are_harmless),
        SWEEP_TEST(a_damaged_survivor_gives_its_place_to_the_next),
        SWEEP_TEST(runs_are_found_by_content_and_nothing_else_is_touched),
        SWEEP_TEST(an_unreadable_run_does_not_stop_the_others),
        SWEEP_TEST(pins_and_ids_are_checked_again_under_the_lock),
        SWEEP_TEST(the_ledger_outlives_the_folders_and_keeps_unknown_keys),
        SWEEP_TEST(a_run_that_starts_anew_does_not_inherit_scores),
        SWEEP_TEST(what_trainers_own_metric_cannot_rank_stays_if_it_might_deserve_to),
        SWEEP_TEST(a_ledger_that_cannot_be_read_forbids_deletion),
        SWEEP_TEST(a_crash_at_any_point_loses_no_score_and_the_next_sweep_finishes),
        SWEEP_TEST(running_out_of_memory_fails_cleanly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
