/* What only C can ask of an evaluation. tests/scenarios has the rules of every language. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fault_support.h"
#include "run_support.h"

static ckpt_run *run;
static ckpt_evaluation *evaluation;
static int32_t recorded;

/* Steps 1 and 2 lack the run's metric, and step 1 is being evaluated. */
static int set_up(void **state)
{
    int result = enter_scratch(state);
    run = open_run("run", POLICY(.metric = "loss", .mode = CKPT_MIN));
    save_steps(run, 1, 2);
    assert_ok(ckpt_run_evaluate(run, NULL, &evaluation, &err));
    assert_int_equal(ckpt_checkpoint_describe(ckpt_evaluation_next(evaluation))->step, 1);
    return result;
}

static int tear_down(void **state)
{
    ckpt_evaluation_free(evaluation);
    ckpt_run_free(run);
    return leave_scratch(state);
}

static ckpt_status record(ckpt_status status)
{
    return ckpt_evaluation_record(evaluation, status, NULL, &(double){0.5}, 1, &recorded, &err);
}

static uint32_t scores_of_step_1(void)
{
    ckpt_checkpoint *checkpoint;
    assert_ok(ckpt_checkpoint_open("run/checkpoint-1", NULL, &checkpoint, &err));
    uint32_t count = ckpt_checkpoint_describe(checkpoint)->metric_count;
    ckpt_checkpoint_free(checkpoint);
    return count;
}

static void it_outlives_its_run(void **state)
{
    (void)state;
    ckpt_run_free(run);
    run = NULL;
    assert_string_equal(ckpt_evaluation_metric(evaluation), "loss");
    assert_ok(record(CKPT_OK));
    assert_int_equal(recorded, 1);
    assert_int_equal(scores_of_step_1(), 1);
    assert_non_null(ckpt_evaluation_next(evaluation));
    assert_null(ckpt_evaluation_next(evaluation));
    assert_fails(record(CKPT_OK), CKPT_INVALID, "call ckpt_evaluation_next first");
}

static void add_name(void *names, const ckpt_score *score)
{
    snprintf((char *)names + strlen(names), 16, "%s ", score->metric);
}

static void several_scores_are_one_write(void **state)
{
    (void)state;
    const char *names[] = {"loss", "size", "bleu"};
    char order[64] = "";
    assert_ok(
        ckpt_evaluation_record(evaluation, CKPT_OK, names, (double[]){1, 2, 3}, 3, NULL, &err));
    assert_ok(ckpt_run_history(run, add_name, order, &err));
    assert_string_equal(order, "loss size bleu ");
    char *history = get_file("run/.ckpt/history.jsonl", NULL);
    assert_string_equal(strchr(history, '\n'), "\n");
    free(history);
}

static void a_bad_name_is_refused_before_anything_is_recorded(void **state)
{
    (void)state;
    const char *names[] = {"bleu", NULL};
    assert_fails(
        ckpt_evaluation_record(evaluation, CKPT_OK, names, (double[]){1, 2}, 2, NULL, &err),
        CKPT_INVALID, "is empty");
    assert_int_equal(scores_of_step_1(), 0);
    names[1] = "bleu";
    assert_fails(ckpt_checkpoint_score_many(ckpt_evaluation_next(evaluation), names,
                                            (double[]){1, 2}, 2, &err),
                 CKPT_INVALID, "\"bleu\" is given twice");
    ckpt_evaluation *other;
    assert_fails(ckpt_run_evaluate(run, "", &other, &err), CKPT_INVALID, "is empty");
}

static void a_failure_keeps_its_message(void **state)
{
    (void)state;
    snprintf(err.message, sizeof err.message, "out of device memory");
    assert_int_equal(record(CKPT_NO_MEMORY), CKPT_NO_MEMORY);
    assert_string_equal(err.message, "out of device memory");
    assert_int_equal(recorded + scores_of_step_1(), 0);
}

static void a_step_that_is_saved_again_gets_no_stale_score(void **state)
{
    (void)state;
    assert_ok(try_save(run, 1, NO_LOSS, CKPT_SAVE_OVERWRITE | CKPT_SAVE_REWIND));
    assert_ok(record(CKPT_OK));
    assert_int_equal(recorded + scores_of_step_1(), 0);
    assert_contains(take_log(), "checkpoint-1 has been pruned or saved anew");
    assert_null(ckpt_evaluation_next(evaluation));
}

static void a_cancellation_stands_even_if_the_checkpoint_has_gone(void **state)
{
    (void)state;
    remove_tree("run/checkpoint-1");
    assert_int_equal(record(CKPT_CANCELLED), CKPT_CANCELLED);
}

static void a_damaged_manifest_is_not_taken_for_a_new_save(void **state)
{
    (void)state;
    flip_bit("run/checkpoint-1/ckpt.json", 40);
    assert_fails(record(CKPT_OK), CKPT_DAMAGED, "ckpt.json");
}

static void several_scores_need_names(void **state)
{
    (void)state;
    assert_fails(ckpt_evaluation_record(evaluation, CKPT_OK, NULL, (double[]){1, 2}, 2, NULL, &err),
                 CKPT_INVALID, "need names");
    assert_non_null(ckpt_evaluation_next(evaluation));
    assert_fails(ckpt_evaluation_record(evaluation, CKPT_OK, NULL, NULL, 1, NULL, &err),
                 CKPT_INVALID, "values is NULL");
    assert_int_equal(scores_of_step_1(), 0);
}

#define EVALUATION_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        EVALUATION_TEST(it_outlives_its_run),
        EVALUATION_TEST(several_scores_are_one_write),
        EVALUATION_TEST(a_bad_name_is_refused_before_anything_is_recorded),
        EVALUATION_TEST(a_failure_keeps_its_message),
        EVALUATION_TEST(a_step_that_is_saved_again_gets_no_stale_score),
        EVALUATION_TEST(a_cancellation_stands_even_if_the_checkpoint_has_gone),
        EVALUATION_TEST(a_damaged_manifest_is_not_taken_for_a_new_save),
        EVALUATION_TEST(several_scores_need_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
