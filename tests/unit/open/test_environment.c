/* Runs that take their folder and options from environment variables. */
#include <stdlib.h>

#include "base/checked.h"
#include "base/text.h"
#include "support.h"

static const struct {
    const char *name, *good, *bad;
} variables[] = {
    {"CKPT_DIR", "there", ""},
    {"CKPT_SAVE_EVERY_STEPS", "50", "1e3"},
    {"CKPT_SAVE_EVERY_SECONDS", "0.1", "5s"},
    {"CKPT_KEEP_LAST", "0", "-1"},
    {"CKPT_KEEP_BEST", "3", "1.5"},
    {"CKPT_KEEP_EVERY", "1000", "9223372036854775808"},
    {"CKPT_KEEP_HOURS", "1.5", "."},
    {"CKPT_KEEP_TRAINING", "1", "one"},
    {"CKPT_UNSCORED", "drop", "hold"},
    {"CKPT_METRIC", "accuracy", "\xFF"},
    {"CKPT_MODE", "max", "up"},
};

static ckpt_run *run;

static void set_all(void)
{
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        setenv(variables[i].name, variables[i].good, 1);
}

static ckpt_status open_run(const char *path, uint32_t flags)
{
    ckpt_policy policy = {
        .size = sizeof policy, .keep_last = 2, .metric = "loss", .mode = CKPT_MIN};
    ckpt_run_options options = {
        .size = sizeof options, .flags = flags, .policy = &policy, .save_every_steps = 10};
    ckpt_run_free(run);
    return ckpt_run_open(path, &options, &run, &err);
}

static void variables_override_the_callers_options(void **state)
{
    (void)state;
    set_all();
    assert_ok(open_run(NULL, CKPT_RUN_FROM_ENV));
    assert_true(text_ends_with(ckpt_run_path(run), "/there"));
    assert_true(ckpt_run_should_save(run, 50));
    const ckpt_run_options *options = ckpt_run_describe(run);
    const ckpt_policy *policy = options->policy;
    assert_int_equal(options->save_every_steps, 50);
    assert_true(options->save_every_seconds == 0.1 && policy->keep_hours == 1.5);
    assert_int_equal(policy->keep_last, 0);
    assert_int_equal(policy->keep_best, 3);
    assert_int_equal(policy->keep_every, 1000);
    assert_int_equal(policy->keep_training, 1);
    assert_int_equal(policy->unscored, CKPT_UNSCORED_DROP);
    assert_string_equal(policy->metric, "accuracy");
    assert_int_equal(policy->mode, CKPT_MAX);
}

static void a_given_path_and_options_without_a_variable_stay(void **state)
{
    (void)state;
    set_all();
    unsetenv("CKPT_KEEP_LAST");
    assert_ok(open_run("here", CKPT_RUN_FROM_ENV));
    assert_true(text_ends_with(ckpt_run_path(run), "/here"));
    assert_int_equal(ckpt_run_describe(run)->policy->keep_last, 2);
}

static void without_the_flag_the_environment_is_ignored(void **state)
{
    (void)state;
    set_all();
    assert_fails(open_run(NULL, 0), CKPT_INVALID, "path is NULL");
    assert_ok(open_run("here", 0));
    assert_int_equal(ckpt_run_describe(run)->save_every_steps, 10);
}

static void a_bad_value_names_its_variable(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        set_all();
        setenv(variables[i].name, variables[i].bad, 1);
        assert_fails(open_run(NULL, CKPT_RUN_FROM_ENV), CKPT_INVALID, variables[i].name);
    }
}

static void another_metric_does_not_inherit_the_callers_direction(void **state)
{
    (void)state;
    set_all();
    unsetenv("CKPT_MODE");
    assert_fails(open_run(NULL, CKPT_RUN_FROM_ENV), CKPT_INVALID, "set CKPT_MODE");
}

static void a_copy_of_the_options_opens_the_same_run_whatever_its_length(void **state)
{
    (void)state;
    ckpt_run *again;
    ckpt_run_options copy;
    memset(&copy, 0xEE, sizeof copy); /* what lies beyond the struct of a program of 1.0 */
    assert_ok(open_run("out", 0));
    memcpy(&copy, ckpt_run_describe(run), offsetof(ckpt_run_options, export_best));
    assert_ok(ckpt_run_open("out", &copy, &again, &err));
    assert_int_equal(ckpt_run_describe(again)->save_every_steps, 10);
    assert_null(ckpt_run_describe(again)->export_best);
    ckpt_run_free(again);

    copy = (ckpt_run_options){sizeof copy, .policy = copy.policy, .export_best = "best"};
    ckpt_run *exporting;
    assert_ok(ckpt_run_open("out", &copy, &exporting, &err));
    copy = *ckpt_run_describe(exporting);
    assert_ok(ckpt_run_open("out", &copy, &again, &err));
    ckpt_run_free(exporting);
    assert_true(text_ends_with(ckpt_run_describe(again)->export_best, "/best"));
    ckpt_run_free(again);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(variables_override_the_callers_options),
        TEST(a_given_path_and_options_without_a_variable_stay),
        TEST(without_the_flag_the_environment_is_ignored),
        TEST(a_bad_value_names_its_variable),
        TEST(another_metric_does_not_inherit_the_callers_direction),
        TEST(a_copy_of_the_options_opens_the_same_run_whatever_its_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
