/* What real runs keep, and say, when they diverge, change their rules or hold damage. */

#include "fault_support.h"
#include "run_support.h"

#define BY_LOSS .metric = "loss", .mode = CKPT_MIN

static int count_lines(const char *text)
{
    int lines = 0;
    for (; *text; text++)
        lines += *text == '\n';
    return lines;
}

static void assert_one_warning(const char *words)
{
    const char *warnings = take_warnings();
    assert_contains(warnings, words);
    assert_int_equal(count_lines(warnings), 1);
}

/* Opens "out", and saves the steps from `first` to `last` with their number for a loss. */
static ckpt_run *launch(const ckpt_policy *policy, int64_t first, int64_t last)
{
    ckpt_run *run = open_run("out", policy);
    for (int64_t step = first; step <= last; step++)
        save_step(run, step, (double)step);
    return run;
}

static ckpt_run *diverge(const ckpt_policy *policy)
{
    static const double losses[] = {1, .5, .3, NAN, NAN, NAN};
    ckpt_run *run = open_run("out", policy);
    for (int64_t step = 1; step <= 6; step++)
        save_step(run, step, losses[step - 1]);
    return run;
}

static void a_diverged_run_keeps_and_names_its_last_finite_checkpoint(void **state)
{
    (void)state;
    ckpt_run *run = diverge(POLICY(.keep_last = 2, .keep_training = 1));
    assert_string_equal(steps_of(run), "3 5 6");
    assert_one_warning("step 3 is the last finite one");
    assert_int_equal(resume_step(run, CKPT_LATEST), 6);
    assert_one_warning("step 3 is the last finite one");
    assert_int_equal(resume_step(run, 6), 6);
    assert_one_warning("step 3 is the last finite one");

    assert_int_equal(resume_step(run, 3), 3);
    assert_ok(try_save(run, 4, .2, CKPT_SAVE_REWIND));
    save_step(run, 5, .1);
    assert_string_equal(steps_of(run), "4 5");
    assert_string_equal(take_warnings(), "");
    ckpt_run_free(run);
}

static void a_run_without_rules_is_told_that_it_has_diverged(void **state)
{
    (void)state;
    ckpt_run_free(diverge(NULL));
    assert_one_warning("\"loss\" is NaN at step 4");
}

static void resuming_a_run_that_is_all_nan_warns(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", POLICY(.keep_last = 1));
    save_step(run, 1, NAN);
    assert_string_equal(take_warnings(), "");
    assert_int_equal(resume_step(run, CKPT_LATEST), 1);
    assert_one_warning("finite in none of its checkpoints");
    ckpt_run_free(run);
}

static void a_relaunch_with_other_rules_keeps_the_best_until_a_prune(void **state)
{
    (void)state;
    const ckpt_policy *relaunches[] = {
        POLICY(.keep_last = 1),
        POLICY(.metric = "loss", .mode = CKPT_MAX, .keep_best = 1),
        POLICY(.max_bytes = 1, .metric = "loss", .mode = CKPT_MAX),
    };
    for (size_t i = 0; i < 3; i++) {
        remove_tree("out");
        ckpt_run_free(launch(POLICY(BY_LOSS, .keep_best = 2), 1, 4));
        ckpt_run *run = launch(relaunches[i], 5, 6);
        assert_string_equal(steps_of(run), "1 2 6");
        if (!relaunches[i]->max_bytes)
            assert_one_warning("step 1 (best 1 of 2 by loss). Those stay until you prune");
        ckpt_run_free(run);

        run = launch(relaunches[i], 7, 7);
        assert_string_equal(steps_of(run), "1 2 7");
        assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
        assert_string_equal(steps_of(run), "7");
        assert_string_equal(listing("out/.ckpt"), "history.jsonl lock policy.json");
        ckpt_run_free(run);
    }
}

static void a_renamed_metric_keeps_the_best_by_the_old_name(void **state)
{
    (void)state;
    ckpt_run_free(launch(POLICY(BY_LOSS, .keep_best = 2), 1, 4));
    ckpt_run *run = open_run("out", POLICY(.metric = "val/loss", .mode = CKPT_MIN, .keep_best = 1));
    struct trainer trainer;
    trainer_start(&trainer, 5);
    assert_ok(ckpt_state_set_metric(trainer.state, "val/loss", 5, &err));
    assert_ok(ckpt_run_save(run, 5, trainer.state, 0, &err));
    trainer_stop(&trainer);
    assert_string_equal(steps_of(run), "1 2 5");
    ckpt_run_free(run);
}

static void each_change_of_rules_is_remembered_and_a_return_undoes_it(void **state)
{
    (void)state;
    ckpt_run_free(launch(POLICY(.keep_every = 3), 1, 7));
    ckpt_run_free(launch(POLICY(.keep_last = 2), 8, 10));
    ckpt_run *run = launch(POLICY(.keep_every = 12), 11, 14);
    assert_string_equal(steps_of(run), "3 6 9 10 12 14");
    ckpt_run_free(run);

    run = launch(POLICY(.keep_every = 3, .keep_last = 1), 15, 16);
    assert_string_equal(steps_of(run), "3 6 9 12 15 16");
    assert_string_equal(take_warnings(), "");
    ckpt_run_free(run);
}

static void lowering_a_count_prunes_in_silence(void **state)
{
    (void)state;
    ckpt_run_free(launch(POLICY(BY_LOSS, .keep_best = 3, .keep_last = 3), 1, 7));
    ckpt_run *run = launch(POLICY(BY_LOSS, .keep_best = 1, .keep_last = 1), 8, 8);
    assert_string_equal(steps_of(run), "1 8");
    assert_string_equal(take_warnings(), "");
    assert_string_equal(listing("out/.ckpt"), "history.jsonl lock policy.json");
    ckpt_run_free(run);
}

static void a_prune_that_spares_what_former_rules_keep_leaves_those_rules(void **state)
{
    (void)state;
    ckpt_run_free(launch(POLICY(BY_LOSS, .keep_best = 1), 1, 2));
    ckpt_run *run = launch(POLICY(.keep_last = 1), 3, 3);
    assert_ok(ckpt_run_prune(run, NULL, CKPT_PRUNE_DRY_RUN, NULL, &err));
    assert_ok(ckpt_run_prune(run, POLICY(.keep_last = 9), 0, NULL, &err));
    save_step(run, 4, 4);
    assert_string_equal(steps_of(run), "1 4");
    ckpt_run_free(run);
}

static void damaged_former_rules_forbid_deletion(void **state)
{
    (void)state;
    ckpt_run *run = launch(POLICY(.keep_last = 1), 1, 1);
    put_text("out/.ckpt/former-1-00000000.json", "{\"keep_l");
    save_step(run, 2, 2);
    assert_one_warning("former-1-00000000.json");
    assert_fails(ckpt_run_prune(run, NULL, 0, NULL, &err), CKPT_DAMAGED, "former-1-");
    ckpt_plan *plan;
    assert_ok(ckpt_run_list(run, &plan, &err));
    assert_int_equal(ckpt_plan_at(plan, 0)->action, CKPT_ACTION_KEEP);
    ckpt_plan_free(plan);
    assert_string_equal(steps_of(run), "1 2");
    ckpt_run_free(run);
}

static void a_prune_verifies_all_that_displace_others(void **state)
{
    (void)state;
    ckpt_run *run = launch(NULL, 1, 7);
    flip_bit("out/checkpoint-1/model.safetensors", -1);
    flip_bit("out/checkpoint-2/optimizer.safetensors", -1);
    flip_bit("out/checkpoint-6/model.safetensors", -1);
    assert_ok(ckpt_run_prune(run, POLICY(BY_LOSS, .keep_best = 1, .keep_last = 2), 0, NULL, &err));
    assert_string_equal(steps_of(run), "1 2 3 5 6 7");
    assert_int_equal(count_lines(take_warnings()), 3);
    ckpt_run_free(run);
}

static void a_run_that_is_never_scored_is_told_once(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", POLICY(BY_LOSS, .keep_best = 2));
    save_steps(run, 1, 2);
    assert_string_equal(take_warnings(), "");
    save_steps(run, 3, 6);
    assert_one_warning("keeps the best by \"loss\", but no checkpoint has any score");
    ckpt_run_free(run);
}

static void a_misspelt_metric_is_told_once(void **state)
{
    (void)state;
    ckpt_run_free(launch(POLICY(.metric = "los", .mode = CKPT_MIN, .keep_best = 1), 1, 4));
    assert_one_warning("has the metric \"los\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_diverged_run_keeps_and_names_its_last_finite_checkpoint),
        TEST(a_run_without_rules_is_told_that_it_has_diverged),
        TEST(resuming_a_run_that_is_all_nan_warns),
        TEST(a_relaunch_with_other_rules_keeps_the_best_until_a_prune),
        TEST(a_renamed_metric_keeps_the_best_by_the_old_name),
        TEST(each_change_of_rules_is_remembered_and_a_return_undoes_it),
        TEST(lowering_a_count_prunes_in_silence),
        TEST(a_prune_that_spares_what_former_rules_keep_leaves_those_rules),
        TEST(damaged_former_rules_forbid_deletion),
        TEST(a_prune_verifies_all_that_displace_others),
        TEST(a_run_that_is_never_scored_is_told_once),
        TEST(a_misspelt_metric_is_told_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
