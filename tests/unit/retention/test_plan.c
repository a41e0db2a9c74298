/* Listing a run, finding a checkpoint in it, and the policy that it stores. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "run_support.h"

#define STORED "run/.ckpt/policy.json"
#define BY_LOSS(...) POLICY(.metric = "loss", .mode = CKPT_MIN, __VA_ARGS__)

/* Saves steps 1 to 4, of which 2 has the lowest loss and 3 the highest, and reopens the run. */
static ckpt_run *reopened(const ckpt_policy *saved_with, const ckpt_policy *opened_with)
{
    static const double losses[] = {.3, .1, .9, .5};
    ckpt_run *run = open_run("run", saved_with);
    for (int step = 1; step <= 4; step++)
        save_step(run, step, losses[step - 1]);
    ckpt_run_free(run);
    return open_run("run", opened_with);
}

static ckpt_status try_find(ckpt_run *run, int64_t step)
{
    ckpt_checkpoint *checkpoint;
    ckpt_status status = ckpt_run_find(run, step, &checkpoint, &err);
    assert_true((status == CKPT_OK) == (checkpoint != NULL));
    ckpt_checkpoint_free(checkpoint);
    return status;
}

static int64_t find(ckpt_run *run, int64_t step)
{
    ckpt_checkpoint *checkpoint;
    assert_ok(ckpt_run_find(run, step, &checkpoint, &err));
    step = ckpt_checkpoint_describe(checkpoint)->step;
    ckpt_checkpoint_free(checkpoint);
    return step;
}

static void a_run_that_does_not_exist_is_empty(void **state)
{
    (void)state;
    ckpt_run *run = open_run("run", NULL);
    ckpt_plan *plan;
    assert_ok(ckpt_run_list(run, &plan, &err));
    assert_int_equal(ckpt_plan_count(plan), 0);
    assert_null(ckpt_plan_at(plan, 0));
    assert_null(ckpt_plan_best(plan));
    assert_null(ckpt_plan_policy(plan)->metric);
    assert_fails(try_find(run, CKPT_LATEST), CKPT_NOT_FOUND, "has no checkpoints");
    assert_fails(try_find(run, CKPT_BEST), CKPT_NOT_FOUND, "has no checkpoints");
    assert_false(exists("run"));
    ckpt_plan_free(plan);
    ckpt_run_free(run);
}

static void a_plan_says_what_each_verdict_frees(void **state)
{
    (void)state;
    ckpt_run *run = reopened(NULL, BY_LOSS(.keep_best = 1, .keep_training = 1));
    ckpt_plan *plan;
    assert_ok(ckpt_run_list(run, &plan, &err));
    assert_string_equal(steps_of(run), "1 2 3 4");
    ckpt_run_free(run);

    const ckpt_verdict *dropped = ckpt_plan_at(plan, 0), *best = ckpt_plan_at(plan, 1);
    assert_int_equal(dropped->action, CKPT_ACTION_DROP);
    assert_int_equal(dropped->bytes_freed, ckpt_checkpoint_describe(dropped->checkpoint)->bytes);
    assert_ptr_equal(ckpt_plan_best(plan), best);
    assert_int_equal(best->action, CKPT_ACTION_STRIP);
    assert_int_equal(best->bytes_freed, size_of("run/checkpoint-2/optimizer.safetensors"));
    assert_string_equal(ckpt_plan_at(plan, 3)->reason, "newest");
    assert_int_equal(ckpt_plan_at(plan, 3)->bytes_freed, 0);
    ckpt_plan_free(plan);
}

static void a_config_alone_is_not_worth_stripping_down_to(void **state)
{
    (void)state;
    ckpt_run *run = open_run("run", POLICY(.keep_training = 1));
    ckpt_state *saved = ckpt_state_new();
    ckpt_dict *net = ckpt_dict_new();
    assert_ok(ckpt_state_add(saved, "net", net, 0, &err));
    assert_ok(ckpt_state_attach_bytes(saved, "config.json", "{}", 2, 0, &err));
    assert_ok(ckpt_run_save(run, 1, saved, 0, &err));
    assert_ok(ckpt_run_save(run, 2, saved, 0, &err));
    assert_true(exists("run/checkpoint-1/net.safetensors"));
    ckpt_dict_free(net);
    ckpt_state_free(saved);
    ckpt_run_free(run);
}

static void a_run_without_rules_ranks_by_the_stored_ones_and_deletes_nothing(void **state)
{
    (void)state;
    ckpt_run *run = reopened(BY_LOSS(.keep_best = 1), NULL);
    save_step(run, 5, .7);
    assert_string_equal(steps_of(run), "2 4 5");
    assert_int_equal(find(run, CKPT_BEST), 2);
    assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
    assert_string_equal(steps_of(run), "2 5");
    ckpt_run_free(run);
}

static void a_metric_alone_is_stored_for_ranking(void **state)
{
    (void)state;
    ckpt_run *run = reopened(POLICY(.metric = "loss", .mode = CKPT_MAX), NULL);
    assert_int_equal(find(run, CKPT_BEST), 3);
    ckpt_run_free(run);
}

static void a_metric_alone_never_displaces_stored_rules(void **state)
{
    (void)state;
    ckpt_run *run = reopened(BY_LOSS(.keep_best = 1), POLICY(.metric = "bleu", .mode = CKPT_MAX));
    save_step(run, 5, .7);
    assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
    assert_string_equal(steps_of(run), "2 5");
    ckpt_run_free(run);
}

static void an_unchanged_policy_is_not_written_again(void **state)
{
    (void)state;
    struct stat before, after;
    ckpt_run *run = reopened(POLICY(.keep_last = 2), POLICY(.keep_last = 2));
    assert_int_equal(stat(STORED, &before), 0);
    save_steps(run, 5, 5);
    assert_int_equal(stat(STORED, &after), 0);
    assert_int_equal(before.st_ino, after.st_ino);
    ckpt_run_free(run);
}

static void new_rules_replace_the_stored_ones(void **state)
{
    (void)state;
    ckpt_run *run = reopened(POLICY(.keep_last = 2), POLICY(.keep_every = 3));
    ckpt_policy *stored;
    save_steps(run, 5, 5);
    assert_ok(ckpt_policy_load(STORED, &stored, &err));
    assert_int_equal(stored->keep_every, 3);
    assert_int_equal(stored->keep_last, 0);
    ckpt_policy_free(stored);
    ckpt_run_free(run);
}

static void check_forbids_deletion(const char *text, ckpt_status status, const char *words)
{
    ckpt_run *run = reopened(BY_LOSS(.keep_last = 4), BY_LOSS(.keep_last = 1));
    ckpt_plan *plan;
    put_text(STORED, text);
    save_step(run, 5, .7);
    assert_contains(take_warnings(), words);
    assert_fails(ckpt_run_prune(run, NULL, 0, NULL, &err), status, words);
    assert_string_equal(steps_of(run), "1 2 3 4 5");
    assert_int_equal(size_of(STORED), strlen(text));

    assert_ok(ckpt_run_list(run, &plan, &err));
    assert_contains(take_warnings(), "every checkpoint is kept");
    assert_int_equal(ckpt_plan_at(plan, 0)->action, CKPT_ACTION_KEEP);
    assert_ptr_equal(ckpt_plan_best(plan), ckpt_plan_at(plan, 1));
    ckpt_plan_free(plan);
    ckpt_run_free(run);
}

static void an_unknown_stored_rule_forbids_deletion(void **state)
{
    (void)state;
    check_forbids_deletion("{\"keep_weekly\": 1}", CKPT_DAMAGED, "keep_weekly");
}

static void a_later_stored_policy_forbids_deletion(void **state)
{
    (void)state;
    check_forbids_deletion("{\"version\": 3}", CKPT_TOO_NEW, "later libckpt");
}

static void latest_and_best_pass_over_damage_but_a_step_finds_it(void **state)
{
    (void)state;
    ckpt_run *run = reopened(NULL, BY_LOSS(.keep_best = 0));
    assert_int_equal(truncate("run/checkpoint-4/model.safetensors", 10), 0);
    assert_int_equal(unlink("run/checkpoint-2/model.safetensors"), 0);
    assert_int_equal(find(run, CKPT_LATEST), 3);
    assert_contains(take_warnings(), "step 4 is passed over");
    assert_int_equal(find(run, CKPT_BEST), 1);
    assert_contains(take_warnings(), "step 2 is passed over");
    assert_int_equal(find(run, 4), 4);
    assert_fails(try_find(run, 9), CKPT_NOT_FOUND, "from 1 to 4");
    assert_fails(try_find(run, -3), CKPT_INVALID, "negative");
    ckpt_run_free(run);
}

static void a_run_that_is_all_damaged_has_no_latest(void **state)
{
    (void)state;
    ckpt_run *run = reopened(POLICY(.keep_last = 1), NULL);
    flip_bit("run/checkpoint-4/ckpt.json", 0);
    assert_fails(try_find(run, CKPT_LATEST), CKPT_DAMAGED, "every checkpoint");
    ckpt_run_free(run);
}

static void an_unreadable_newest_is_an_error(void **state)
{
    (void)state;
    ckpt_run *run = reopened(NULL, BY_LOSS(.keep_best = 0));
    assert_int_equal(unlink("run/checkpoint-4/ckpt.json"), 0);
    assert_int_equal(symlink("ckpt.json", "run/checkpoint-4/ckpt.json"), 0);
    assert_fails(try_find(run, CKPT_LATEST), CKPT_IO, "cannot tell which checkpoint is the latest");
    assert_fails(try_find(run, CKPT_BEST), CKPT_IO, "cannot tell which checkpoint is the best");
    ckpt_run_free(run);
}

static void a_missing_best_is_explained(void **state)
{
    (void)state;
    ckpt_run *run = reopened(NULL, NULL);
    assert_fails(try_find(run, CKPT_BEST), CKPT_INVALID, "no metric to rank by");
    ckpt_run_free(run);
    run = open_run("run", POLICY(.metric = "los", .mode = CKPT_MIN));
    assert_fails(try_find(run, CKPT_BEST), CKPT_NOT_FOUND, "\"los\" (found: loss)");
    ckpt_run_free(run);
    run = open_run("diverged", BY_LOSS(.keep_best = 0));
    save_step(run, 1, NAN);
    assert_fails(try_find(run, CKPT_BEST), CKPT_NOT_FOUND, "is NaN");
    ckpt_run_free(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_run_that_does_not_exist_is_empty),
        TEST(a_plan_says_what_each_verdict_frees),
        TEST(a_config_alone_is_not_worth_stripping_down_to),
        TEST(a_run_without_rules_ranks_by_the_stored_ones_and_deletes_nothing),
        TEST(a_metric_alone_is_stored_for_ranking),
        TEST(a_metric_alone_never_displaces_stored_rules),
        TEST(an_unchanged_policy_is_not_written_again),
        TEST(new_rules_replace_the_stored_ones),
        TEST(an_unknown_stored_rule_forbids_deletion),
        TEST(a_later_stored_policy_forbids_deletion),
        TEST(latest_and_best_pass_over_damage_but_a_step_finds_it),
        TEST(a_run_that_is_all_damaged_has_no_latest),
        TEST(an_unreadable_newest_is_an_error),
        TEST(a_missing_best_is_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
