/* trainer_state.json, as Python's json module and careless editors leave it. */
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "format/foreign/trainer_state.h"
#include "run_support.h"

static struct trainer_state parsed;
static struct manifest manifest;

static int forget(void **state)
{
    (void)state;
    mem_free(parsed.parameters);
    mem_free(parsed.best.folder);
    parsed = (struct trainer_state){0};
    manifest_clear(&manifest);
    return 0;
}

static ckpt_status parse_some(const char *text, size_t length)
{
    forget(NULL);
    manifest.step = 20;
    return trainer_state_parse(text, length, "state.json", &parsed, &manifest, &err);
}

static ckpt_status parse(const char *text)
{
    return parse_some(text, strlen(text));
}

static double metric(const char *name)
{
    for (size_t i = 0; i < manifest.metric_count; i++)
        if (strcmp(manifest.metric_names[i], name) == 0)
            return manifest.metric_values[i];
    return NO_LOSS;
}

static const char typical[] =
    "\xEF\xBB\xBF{\r\n \"best_global_step\": 10, \"best_metric\": -Infinity,\r\n"
    " \"best_model_checkpoint\": \"out/NaN\", \"global_step\": 20, \"total_flos\": 1e999,\r\n"
    " \"log_history\": [{\"loss\": 9, \"step\": 10}, {\"loss\": 0.1, \"step\": 20},\r\n"
    "  {\"eval_loss\": NaN, \"eval_top\": Infinity, \"note\": \"NaN \\\" Infinity\", \"on\": true,"
    "   \"per_class\": [NaN, {\"step\": 3}], \"tokens\": 100000000000000000000, \"step\": 20},\r\n"
    "  {\"loss\": 7, \"step\": 30}, {\"loss\": 8}, null],\r\n"
    " \"trial_params\": {\"rate\": 0.5, \"cap\": Infinity, \"n\": 1, \"n\": [2, null, "
    "\"NaN\"]}}\r\n";

static void only_the_numbers_of_its_own_step_are_metrics(void **state)
{
    (void)state;
    assert_ok(parse(typical));
    assert_int_equal(manifest.metric_count, 4);
    assert_true(metric("loss") == 0.1 && isnan(metric("eval_loss")));
    assert_true(metric("eval_top") == INFINITY && metric("tokens") == 1e20);
    assert_true(parsed.step == 20 && parsed.best.step == 10 && parsed.best.score == -INFINITY);
    assert_string_equal(parsed.best.folder, "NaN");
}

static void parameters_come_out_as_strict_json(void **state)
{
    (void)state;
    assert_ok(parse(typical));
    assert_string_equal(parsed.parameters,
                        "{\"rate\":0.5,\"cap\":\"Infinity\",\"n\":[2,null,\"NaN\"]}");
}

static void every_key_is_optional(void **state)
{
    (void)state;
    assert_ok(parse("{}"));
    assert_true(parsed.step == -1 && parsed.best.step == -1 && !parsed.best.scored);
    assert_ok(parse("{\"best_metric\": null, \"best_model_checkpoint\": null, \"global_step\": "
                    "null, \"log_history\": null, \"trial_params\": null}"));
    assert_true(!parsed.best.scored && !parsed.best.folder && !parsed.parameters);
}

static void of_a_key_that_comes_twice_the_last_counts(void **state)
{
    (void)state;
    assert_ok(parse("{\"global_step\": 1, \"global_step\": 20, \"log_history\": [{\"a\": 1, "
                    "\"step\": 20}], \"log_history\": [{\"b\": 1, \"b\": 2, \"step\": 20}]}"));
    assert_true(parsed.step == 20 && manifest.metric_count == 1 && metric("b") == 2);
}

static void the_best_is_known_by_its_last_component(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "{\"best_model_checkpoint\": \"checkpoint-5\"}",
        "{\"best_model_checkpoint\": \"/gone/run-1/checkpoint-5//\"}",
        "{\"best_model_checkpoint\": \"C:\\\\runs\\\\checkpoint-5\\\\\"}"};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
        assert_ok(parse(texts[i]));
        assert_string_equal(parsed.best.folder, "checkpoint-5");
    }
}

static void a_loss_that_hides_divergence_is_nan(void **state)
{
    (void)state;
    assert_ok(parse("{\"log_history\": [{\"grad_norm\": NaN, \"loss\": 0.0, \"step\": 20}]}"));
    assert_true(isnan(metric("loss")));
    assert_ok(parse("{\"log_history\": [{\"grad_norm\": NaN, \"loss\": 0.5, \"step\": 20}]}"));
    assert_true(metric("loss") == 0.5);
}

static void no_beginning_of_a_state_passes_for_one(void **state)
{
    (void)state;
    for (size_t length = 0; length < strlen(typical) - 2; length++)
        assert_fails(parse_some(typical, length), CKPT_DAMAGED, "state.json: ");
}

static void what_python_would_not_read_is_damage(void **state)
{
    (void)state;
    assert_fails(parse("{\"global_step\": 99999999999999999999}"), CKPT_DAMAGED, "not a step");
    assert_fails(parse("{\"best_metric\": 0x10}"), CKPT_DAMAGED, "line 1, column 18: ");
    assert_fails(parse("{\"best_metric\": nan}"), CKPT_DAMAGED, "line 1, column 17: ");
    assert_fails(parse("{} {}"), CKPT_DAMAGED, "white space");
    char deep[4096] = "{\"trial_params\": {\"a\": ";
    memset(deep + strlen(deep), '[', 4000);
    assert_fails(parse(deep), CKPT_LIMIT, "limit of 127");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_the_numbers_of_its_own_step_are_metrics),
        TEST(parameters_come_out_as_strict_json),
        TEST(every_key_is_optional),
        TEST(of_a_key_that_comes_twice_the_last_counts),
        TEST(the_best_is_known_by_its_last_component),
        TEST(a_loss_that_hides_divergence_is_nan),
        TEST(no_beginning_of_a_state_passes_for_one),
        TEST(what_python_would_not_read_is_damage),
    };
    return cmocka_run_group_tests(tests, NULL, forget);
}
