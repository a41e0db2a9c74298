/* Selecting the last, the best or the unscored checkpoints of a run. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "run_support.h"

#define BY_LOSS POLICY(.metric = "loss", .mode = CKPT_MIN)

static ckpt_run *six_steps(const ckpt_policy *saved_with, const ckpt_policy *opened_with)
{
    static const double losses[] = {.3, .1, NO_LOSS, NAN, .1, NO_LOSS};
    ckpt_run *run = open_run("run", saved_with);
    for (int step = 1; step <= 6; step++)
        save_step(run, step, losses[step - 1]);
    ckpt_run_free(run);
    return open_run("run", opened_with);
}

/* The steps in their order, with a star after the plan's best. */
static const char *selected(ckpt_run *run, int32_t selection, uint64_t count, const char *metric)
{
    static char steps[64];
    ckpt_plan *plan;
    int used = 0;
    steps[0] = '\0';
    assert_ok(ckpt_run_select(run, selection, count, metric, &plan, &err));
    for (uint64_t i = 0; i < ckpt_plan_count(plan); i++) {
        const ckpt_verdict *verdict = ckpt_plan_at(plan, i);
        used += snprintf(steps + used, sizeof steps - used, "%s%" PRId64 "%s", i ? " " : "",
                         ckpt_checkpoint_describe(verdict->checkpoint)->step,
                         verdict == ckpt_plan_best(plan) ? "*" : "");
    }
    assert_null(ckpt_plan_at(plan, ckpt_plan_count(plan)));
    ckpt_plan_free(plan);
    return steps;
}

static void each_selection_has_its_order(void **state)
{
    (void)state;
    ckpt_run *run = six_steps(BY_LOSS, NULL);
    assert_string_equal(selected(run, CKPT_SELECT_LAST, 2, NULL), "6 5");
    assert_string_equal(selected(run, CKPT_SELECT_BEST, 2, NULL), "2* 5");
    assert_string_equal(selected(run, CKPT_SELECT_BEST, 9, NULL), "2* 5 1");
    assert_string_equal(selected(run, CKPT_SELECT_UNSCORED, 0, NULL), "3 6");
    assert_string_equal(selected(run, CKPT_SELECT_UNSCORED, 3, "bleu"), "1 2* 3");
    ckpt_run_free(run);
}

static void the_opened_metric_ranks_over_the_stored_one(void **state)
{
    (void)state;
    ckpt_run *run = six_steps(POLICY(.metric = "bleu", .mode = CKPT_MAX, .keep_last = 9), BY_LOSS);
    assert_string_equal(selected(run, CKPT_SELECT_BEST, 0, NULL), "2* 5 1");
    ckpt_run_free(run);
}

static void damaged_ones_are_passed_over(void **state)
{
    (void)state;
    ckpt_run *run = six_steps(NULL, BY_LOSS);
    assert_int_equal(unlink("run/checkpoint-2/model.safetensors"), 0);
    assert_string_equal(selected(run, CKPT_SELECT_LAST, 0, NULL), "6 5* 4 3 1");
    assert_contains(take_warnings(), "step 2 is passed over");
    assert_string_equal(selected(run, CKPT_SELECT_UNSCORED, 0, NULL), "3 6");
    ckpt_run_free(run);
}

static void a_metric_that_none_has_is_a_warning_only_when_ranking(void **state)
{
    (void)state;
    ckpt_run *run = six_steps(NULL, POLICY(.metric = "bleu", .mode = CKPT_MAX, .keep_best = 1));
    assert_string_equal(selected(run, CKPT_SELECT_UNSCORED, 2, NULL), "1 2");
    assert_string_equal(take_warnings(), "");
    assert_string_equal(selected(run, CKPT_SELECT_BEST, 0, NULL), "");
    assert_contains(take_warnings(), "(found: loss)");
    ckpt_run_free(run);
}

static void best_is_not_guessed_without_a_metric(void **state)
{
    (void)state;
    ckpt_plan *plan;
    ckpt_run *run = six_steps(NULL, NULL);
    assert_string_equal(selected(run, CKPT_SELECT_UNSCORED, 0, NULL), "3 6");
    assert_fails(ckpt_run_select(run, CKPT_SELECT_BEST, 1, NULL, &plan, &err), CKPT_INVALID,
                 "no metric");
    assert_fails(ckpt_run_select(run, CKPT_SELECT_BEST, 1, "loss", &plan, &err), CKPT_INVALID,
                 "open the run with it");
    assert_fails(ckpt_run_select(run, 0, 1, NULL, &plan, &err), CKPT_INVALID, "ckpt_selection");
    assert_null(plan);
    ckpt_run_free(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(each_selection_has_its_order),
        TEST(the_opened_metric_ranks_over_the_stored_one),
        TEST(damaged_ones_are_passed_over),
        TEST(a_metric_that_none_has_is_a_warning_only_when_ranking),
        TEST(best_is_not_guessed_without_a_metric),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
