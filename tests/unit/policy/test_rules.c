/* Checking, overriding, reading and writing retention rules. */
#include <string.h>

#include "base/alloc.h"
#include "policy/rules.h"
#include "run_support.h"

#define RANKING(...) (&(ckpt_ranking){.size = sizeof(ckpt_ranking), __VA_ARGS__})

/* The result of the last merge or parse. */
static ckpt_policy *got;

static ckpt_status merge(const ckpt_policy *base, const ckpt_policy *overrides)
{
    ckpt_policy_free(got);
    return rules_merge(base, overrides, &got, &err);
}

static ckpt_status parse(const char *text)
{
    ckpt_policy_free(got);
    return rules_parse(text, strlen(text), "policy.json", &got, &err);
}

static const ckpt_ranking by_accuracy = {sizeof by_accuracy, CKPT_MAX, "accuracy", 2, NULL};
static const ckpt_policy full = {.size = sizeof full,
                                 .mode = CKPT_MIN,
                                 .metric = "loss",
                                 .keep_best = 3,
                                 .keep_last = 4,
                                 .keep_every = 1000,
                                 .keep_hours = 0.1,
                                 .keep_training = 5,
                                 .unscored = CKPT_UNSCORED_KEEP,
                                 .also = &by_accuracy};

static void assert_ranking(const ckpt_ranking *ranking, const char *metric, int32_t mode,
                           int64_t keep_best)
{
    assert_non_null(ranking);
    assert_string_equal(ranking->metric, metric);
    assert_int_equal(ranking->mode, mode);
    assert_int_equal(ranking->keep_best, keep_best);
}

static void assert_first(const char *metric, int32_t mode, int64_t keep_best)
{
    ckpt_ranking first = rules_rankings(got);
    assert_ranking(&first, metric, mode, keep_best);
}

static void a_metric_alone_cannot_delete(void **state)
{
    (void)state;
    assert_ok(merge(NULL, NULL));
    assert_false(rules_can_delete(got));
    assert_ok(merge(POLICY(.metric = "loss", .mode = CKPT_MIN), NULL));
    assert_false(rules_can_delete(got));
    assert_ok(merge(POLICY(.keep_training = 1), NULL));
    assert_true(rules_can_delete(got));
    assert_ok(merge(POLICY(.also = &by_accuracy), NULL));
    assert_true(rules_can_delete(got));
}

static void an_override_replaces_only_its_own_rule(void **state)
{
    (void)state;
    assert_ok(merge(
        &full, POLICY(.keep_last = 1, .keep_every = CKPT_RULE_OFF, .keep_hours = CKPT_RULE_OFF)));
    assert_int_equal(got->keep_last, 1);
    assert_int_equal(got->keep_every, 0);
    assert_true(got->keep_hours == 0);
    assert_int_equal(got->keep_training, 5);
    assert_int_equal(got->unscored, CKPT_UNSCORED_KEEP);
    assert_first("loss", CKPT_MIN, 3);
    assert_ranking(got->also, "accuracy", CKPT_MAX, 2);
}

static void a_direction_comes_only_from_the_same_metric(void **state)
{
    (void)state;
    assert_ok(merge(&full, POLICY(.metric = "loss", .keep_best = 1)));
    assert_first("loss", CKPT_MIN, 1);
    assert_ok(merge(&full, POLICY(.mode = CKPT_MAX)));
    assert_first("loss", CKPT_MAX, 3);
    assert_ok(merge(&full, POLICY(.also = RANKING(.metric = "accuracy", .keep_best = 7))));
    assert_ranking(got->also, "accuracy", CKPT_MAX, 7);
    assert_fails(merge(&full, POLICY(.metric = "bleu")), CKPT_INVALID,
                 "\"bleu\" needs a direction");
    assert_null(got);
}

static void naming_a_further_metric_keeps_the_other_rankings(void **state)
{
    (void)state;
    assert_ok(merge(&full, POLICY(.metric = "accuracy", .keep_best = 1)));
    assert_first("accuracy", CKPT_MAX, 1);
    assert_ranking(got->also, "loss", CKPT_MIN, 3);
    assert_null(got->also->next);
}

static void ranking_by_another_metric_keeps_every_rule(void **state)
{
    (void)state;
    ckpt_policy_free(got);
    assert_ok(rules_rank_by(&full, "bleu", CKPT_MAX, &got, &err));
    assert_first("bleu", CKPT_MAX, 0);
    assert_ranking(got->also, "accuracy", CKPT_MAX, 2);
    assert_ranking(got->also->next, "loss", CKPT_MIN, 3);
    ckpt_policy_free(got);
    assert_fails(rules_rank_by(&full, "loss", CKPT_MAX, &got, &err), CKPT_INVALID, "opposite");
}

static void senseless_rules_are_refused(void **state)
{
    (void)state;
    ckpt_ranking cycle = by_accuracy;
    cycle.next = &cycle;
    const struct {
        const ckpt_policy *policy;
        const char *words;
    } cases[] = {
        {POLICY(.keep_best = 1), "keep_best needs a metric"},
        {POLICY(.metric = "loss"), "needs a direction"},
        {POLICY(.metric = "loss", .mode = 3), "needs a direction"},
        {POLICY(.metric = "", .mode = CKPT_MIN), "empty"},
        {POLICY(.keep_last = -2), "keep_last is -2"},
        {POLICY(.keep_every = -2), "keep_every is -2"},
        {POLICY(.keep_training = -2), "keep_training is -2"},
        {POLICY(.keep_hours = NAN), "keep_hours"},
        {POLICY(.keep_hours = INFINITY), "keep_hours"},
        {POLICY(.keep_hours = -0.5), "keep_hours"},
        {POLICY(.unscored = 4), "wait, keep or drop"},
        {POLICY(.also = &cycle), "ranked twice"},
        {POLICY(.mode = CKPT_MIN,
                .also = RANKING(.metric = "best_metric", .mode = CKPT_MAX, .keep_best = 1)),
         "ranked twice"},
        {POLICY(.metric = "accuracy", .mode = CKPT_MAX, .also = &by_accuracy), "ranked twice"},
        {POLICY(.also = RANKING(.metric = "loss", .mode = CKPT_MIN)), "needs a metric and keep"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        assert_fails(merge(cases[i].policy, NULL), CKPT_INVALID, cases[i].words);
        assert_fails(merge(NULL, cases[i].policy), CKPT_INVALID, cases[i].words);
    }
}

static void a_rule_from_a_later_header_is_too_new(void **state)
{
    (void)state;
    struct {
        ckpt_policy known;
        int64_t keep_more;
    } later = {{.size = sizeof later}, 1};
    assert_fails(merge(&later.known, NULL), CKPT_TOO_NEW, "ckpt_policy");
}

static void every_rule_survives_json(void **state)
{
    (void)state;
    char *text;
    assert_ok(rules_to_text(&full, &text, &err));
    assert_ok(parse(text));
    mem_free(text);
    assert_first("loss", CKPT_MIN, 3);
    assert_ranking(got->also, "accuracy", CKPT_MAX, 2);
    assert_int_equal(got->keep_last, 4);
    assert_int_equal(got->keep_every, 1000);
    assert_true(got->keep_hours == 0.1);
    assert_int_equal(got->keep_training, 5);
    assert_int_equal(got->unscored, CKPT_UNSCORED_KEEP);
}

static void no_flipped_bit_changes_a_written_policy(void **state)
{
    (void)state;
    char *text, *original, *again;
    assert_ok(rules_to_text(&full, &text, &err));
    assert_ok(rules_to_text(&full, &original, &err));
    for (size_t bit = 0; bit < 8 * strlen(original); bit++) {
        ((unsigned char *)text)[bit / 8] ^= 1U << (bit % 8);
        if (parse(text) == CKPT_OK) {
            assert_ok(rules_to_text(got, &again, &err));
            assert_string_equal(again, original);
            mem_free(again);
        }
        text[bit / 8] = original[bit / 8];
    }
    mem_free(original);
    mem_free(text);
}

static void a_policy_can_be_edited_once_its_checksum_is_removed(void **state)
{
    (void)state;
    char *text;
    assert_ok(rules_to_text(POLICY(.keep_last = 4), &text, &err));
    strstr(text, "\"keep_last\": 4")[13] = '9';
    assert_fails(parse(text), CKPT_DAMAGED, "remove the \"checksum\" line");
    char *line = strstr(text, "\"checksum\"");
    memset(line, ' ', strcspn(line, "\n"));
    assert_ok(parse(text));
    assert_int_equal(got->keep_last, 9);
    mem_free(text);
}

static void harmless_spellings_are_accepted(void **state)
{
    (void)state;
    assert_ok(parse("\xEF\xBB\xBF{\"keep_last\": 2.0,\r\n\"keep_every\": 1e3, \"metric\": null}"));
    assert_int_equal(got->keep_last, 2);
    assert_int_equal(got->keep_every, 1000);
    assert_null(got->metric);
}

static void each_refusal_of_json_names_its_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{\"keep-last\": 2}", "policy.json: unknown key \"keep-last\"; use keep_last, keep_best"},
        {"{\"keep_last\": \"2\"}", "keep_last must be a number, without quotes"},
        {"{\"keep_last\": true}", "keep_last must be a number"},
        {"{\"keep_last\": 1.5}", "whole number"},
        {"{\"keep_last\": 1e300}", "whole number"},
        {"{\"keep_last\": -1}", "cannot be negative"},
        {"{\"keep_last\": 1, \"keep_last\": 2}", "duplicate"},
        {"{\"keep_last\": 1,}", "remove the trailing comma"},
        {"{\"metric\": 1}", "metric must be text"},
        {"{\"metric\": \"loss\", \"mode\": \"auto\"}", "mode cannot be \"auto\"; use min or max"},
        {"{\"unscored\": 1}", "use wait, keep or drop"},
        {"{\"also\": {}}", "also must be a list"},
        {"{\"also\": [\"loss\"]}", "is an object"},
        {"{\"also\": [{\"best\": 1}]}", "ranking 1 in \"also\": unknown key \"best\""},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++)
        assert_fails(parse(cases[i][0]), CKPT_INVALID, cases[i][1]);
    assert_fails(parse("{\"keep_weekly\": 1, \"version\": 3}"), CKPT_TOO_NEW, "version 3");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_metric_alone_cannot_delete),
        cmocka_unit_test(an_override_replaces_only_its_own_rule),
        cmocka_unit_test(a_direction_comes_only_from_the_same_metric),
        cmocka_unit_test(naming_a_further_metric_keeps_the_other_rankings),
        cmocka_unit_test(ranking_by_another_metric_keeps_every_rule),
        cmocka_unit_test(senseless_rules_are_refused),
        cmocka_unit_test(a_rule_from_a_later_header_is_too_new),
        cmocka_unit_test(every_rule_survives_json),
        cmocka_unit_test(no_flipped_bit_changes_a_written_policy),
        cmocka_unit_test(a_policy_can_be_edited_once_its_checksum_is_removed),
        cmocka_unit_test(harmless_spellings_are_accepted),
        cmocka_unit_test(each_refusal_of_json_names_its_cause),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    ckpt_policy_free(got);
    return failed;
}
