/* The space that a run takes: measuring it, a budget for it, and what rewinds leave behind. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "run_support.h"

#define BY_LOSS .metric = "loss", .mode = CKPT_MIN

static uint64_t bytes_of_a_checkpoint(void)
{
    ckpt_run *run = open_run("sample", NULL);
    save_step(run, 1, 1);
    ckpt_run_free(run);
    return sizes_in("sample/checkpoint-1");
}

static void pin(ckpt_run *run, int64_t step)
{
    ckpt_checkpoint *checkpoint;
    assert_ok(ckpt_run_find(run, step, &checkpoint, &err));
    assert_ok(ckpt_checkpoint_pin(checkpoint, 1, &err));
    ckpt_checkpoint_free(checkpoint);
}

static void a_budget_counts_all_that_is_in_the_run(void **state)
{
    (void)state;
    static char log[80000];
    uint64_t one = bytes_of_a_checkpoint();
    int64_t budget = (int64_t)(sizeof log + 4 * one + one / 2);
    ckpt_run *run = open_run("out", POLICY(.max_bytes = budget));
    save_steps(run, 1, 9);
    assert_string_equal(steps_of(run), "1 2 3 4 5 6 7 8 9");

    assert_int_equal(mkdir("out/logs", 0777), 0);
    put_file("out/logs/events", log, sizeof log / 2);
    put_file("out/.ckpt/notes.txt", log, sizeof log / 2);
    save_steps(run, 10, 10);
    assert_string_equal(steps_of(run), "7 8 9 10");
    assert_contains(take_log(), "checkpoint-1 (over max_bytes)");
    assert_int_equal(usage_of(run).bytes, sizes_in("out"));
    assert_true(sizes_in("out") <= (uint64_t)budget);

    /* The one that is replaced is still on the disk when the save prunes. */
    assert_ok(try_save(run, 10, NO_LOSS, CKPT_SAVE_OVERWRITE));
    assert_string_equal(steps_of(run), "7 8 9 10");
    assert_string_equal(take_warnings(), "");
    ckpt_run_free(run);
}

static void a_budget_that_cannot_be_met_warns_once(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", POLICY(BY_LOSS, .keep_best = 3, .max_bytes = 1));
    save_step(run, 1, .1);
    assert_contains(take_warnings(), "stays over max_bytes (1)");
    save_step(run, 2, .5);
    pin(run, 2);
    save_step(run, 3, .2);
    save_step(run, 4, .3);
    assert_string_equal(steps_of(run), "1 2 4");
    assert_string_equal(take_warnings(), "");
    ckpt_run_free(run);
}

static void the_budget_is_stored_and_can_be_overridden(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", POLICY(.max_bytes = 1000000));
    save_steps(run, 1, 3);
    ckpt_run_free(run);
    char *text = get_file("out/.ckpt/policy.json", NULL);
    assert_contains(text, "\"version\": 2");
    free(text);

    ckpt_plan *plan;
    run = open_run("out", NULL);
    assert_ok(ckpt_run_prune(run, NULL, 0, &plan, &err));
    assert_int_equal(ckpt_plan_policy(plan)->max_bytes, 1000000);
    assert_string_equal(ckpt_plan_at(plan, 0)->reason, "within max_bytes");
    ckpt_plan_free(plan);
    assert_fails(ckpt_run_prune(run, POLICY(.max_bytes = -5), 0, NULL, &err), CKPT_INVALID,
                 "max_bytes is -5");
    assert_ok(ckpt_run_prune(run, POLICY(.max_bytes = 1), 0, NULL, &err));
    assert_string_equal(steps_of(run), "3");
    assert_contains(take_warnings(), "stays over max_bytes");
    ckpt_run_free(run);
}

static void the_budget_comes_from_files_and_the_environment_as_people_type_it(void **state)
{
    (void)state;
    ckpt_policy *policy;
    put_text("policy.json", "{\"max_bytes\": \"1.5 GB\"}");
    assert_ok(ckpt_policy_load("policy.json", &policy, &err));
    assert_int_equal(policy->max_bytes, 1500000000);
    ckpt_policy_free(policy);
    put_text("policy.json", "{\"max_bytes\": \"200G\"}");
    assert_fails(ckpt_policy_load("policy.json", &policy, &err), CKPT_INVALID,
                 "max_bytes: \"200G\" is not a size");

    ckpt_run *run;
    ckpt_run_options options = {.size = sizeof options, .flags = CKPT_RUN_FROM_ENV};
    setenv("CKPT_MAX_BYTES", "2GiB", 1);
    assert_ok(ckpt_run_open("out", &options, &run, &err));
    assert_int_equal(ckpt_run_describe(run)->policy->max_bytes, 2LL << 30);
    ckpt_run_free(run);
    setenv("CKPT_MAX_BYTES", "lots", 1);
    assert_fails(ckpt_run_open("out", &options, &run, &err), CKPT_INVALID, "CKPT_MAX_BYTES");
    unsetenv("CKPT_MAX_BYTES");
}

static void a_rewind_warns_only_of_the_best_and_the_pinned(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", POLICY(BY_LOSS));
    save_step(run, 1, .5);
    save_step(run, 3, .6);
    assert_ok(try_save(run, 2, .7, CKPT_SAVE_REWIND));
    assert_string_equal(take_warnings(), "");
    save_step(run, 4, .1);
    save_step(run, 5, .9);
    pin(run, 5);
    assert_ok(try_save(run, 3, .7, CKPT_SAVE_REWIND));
    const char *warnings = take_warnings();
    assert_contains(warnings, "checkpoint-5, which is pinned, out of the run; it is now in /");
    assert_contains(warnings, "checkpoint-4, which is the best");
    ckpt_run_free(run);
}

/* Leaves the steps 1 to 6, and moves aside ten checkpoints, of which step 13 is pinned. */
static ckpt_run *rewind_five_times(void)
{
    ckpt_run *run = open_run("out", NULL);
    save_steps(run, 1, 1);
    for (int64_t step = 2; step <= 6; step++) {
        save_steps(run, step + 10, step + 11);
        if (step == 2)
            pin(run, 13);
        assert_ok(try_save(run, step, NO_LOSS, CKPT_SAVE_REWIND));
    }
    return run;
}

static void rewound_checkpoints_are_counted_and_go_only_when_asked(void **state)
{
    (void)state;
    ckpt_run *run = rewind_five_times();
    ckpt_plan *plan;
    assert_ok(ckpt_run_prune(run, POLICY(.keep_last = 5), 0, NULL, &err));
    assert_ok(ckpt_run_prune(run, NULL, CKPT_PRUNE_REWOUND | CKPT_PRUNE_DRY_RUN, &plan, &err));
    assert_int_equal(ckpt_plan_count(plan), 5 + 10);
    assert_contains(ckpt_plan_at(plan, 14)->reason, "rewound");
    assert_null(ckpt_plan_at(plan, 15));
    assert_null(ckpt_plan_best(plan));
    ckpt_plan_free(plan);
    ckpt_usage before = usage_of(run);
    assert_int_equal(before.rewound_count, 10);

    assert_ok(ckpt_run_prune(run, NULL, CKPT_PRUNE_REWOUND, NULL, &err));
    ckpt_usage after = usage_of(run);
    assert_int_equal(after.rewound_count, 1);
    assert_in_range(after.rewound_bytes, 1, before.rewound_bytes / 9);
    assert_int_equal(strlen(listing("out/.ckpt")), strlen("lock rewound-") + 32);
    assert_string_equal(steps_of(run), "2 3 4 5 6");
    ckpt_run_free(run);
}

static void clearing_rewound_checkpoints_makes_room_in_the_budget(void **state)
{
    (void)state;
    int64_t budget = 8 * (int64_t)bytes_of_a_checkpoint();
    ckpt_run *run = rewind_five_times();
    assert_ok(ckpt_run_prune(run, POLICY(.max_bytes = budget), CKPT_PRUNE_REWOUND, NULL, &err));
    assert_string_equal(steps_of(run), "1 2 3 4 5 6");
    ckpt_run_free(run);
}

static void a_budget_says_when_rewound_checkpoints_crowd_out_the_others(void **state)
{
    (void)state;
    int64_t budget = 14 * (int64_t)bytes_of_a_checkpoint();
    ckpt_run_free(rewind_five_times());
    ckpt_run *run = open_run("out", POLICY(.max_bytes = budget));
    save_steps(run, 7, 7);
    assert_contains(take_warnings(), "prune with rewound");
    save_steps(run, 8, 9);
    assert_string_equal(take_warnings(), "");
    ckpt_run_free(run);
}

static void rewound_checkpoints_stay_if_they_are_all_that_is_sound(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", NULL);
    save_steps(run, 2, 2);
    put_text("out/checkpoint-2/notes.txt", "mine");
    assert_ok(try_save(run, 1, NO_LOSS, CKPT_SAVE_REWIND));
    flip_bit("out/checkpoint-1/model.safetensors", -1);
    assert_ok(ckpt_run_prune(run, NULL, CKPT_PRUNE_REWOUND, NULL, &err));
    assert_int_equal(usage_of(run).rewound_count, 1);

    save_steps(run, 1, 1);
    assert_ok(ckpt_run_prune(run, NULL, CKPT_PRUNE_REWOUND, NULL, &err));
    ckpt_usage usage = usage_of(run);
    assert_int_equal(usage.rewound_count, 0);
    assert_int_equal(usage.damaged_count, 1);
    assert_in_range(usage.damaged_bytes, 1, usage.bytes - sizes_in("out/checkpoint-1"));
    assert_int_equal(usage.extra_bytes, strlen("mine"));
    ckpt_run_free(run);
}

static void a_copy_of_a_policy_by_a_program_of_1_0_gets_no_budget(void **state)
{
    (void)state;
    ckpt_policy *loaded, copy = {.max_bytes = 1}; /* what lies beyond that program's struct */
    put_text("policy.json", "{\"keep_last\": 3}");
    assert_ok(ckpt_policy_load("policy.json", &loaded, &err));
    memcpy(&copy, loaded, offsetof(ckpt_policy, max_bytes));
    ckpt_run *run = open_run("run", &copy);
    save_steps(run, 1, 4);
    assert_string_equal(steps_of(run), "2 3 4");
    ckpt_run_free(run);
    ckpt_policy_free(loaded);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_budget_counts_all_that_is_in_the_run),
        TEST(a_budget_that_cannot_be_met_warns_once),
        TEST(the_budget_is_stored_and_can_be_overridden),
        TEST(the_budget_comes_from_files_and_the_environment_as_people_type_it),
        TEST(a_rewind_warns_only_of_the_best_and_the_pinned),
        TEST(rewound_checkpoints_are_counted_and_go_only_when_asked),
        TEST(clearing_rewound_checkpoints_makes_room_in_the_budget),
        TEST(a_budget_says_when_rewound_checkpoints_crowd_out_the_others),
        TEST(rewound_checkpoints_stay_if_they_are_all_that_is_sound),
        TEST(a_copy_of_a_policy_by_a_program_of_1_0_gets_no_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
