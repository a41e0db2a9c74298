/* The verdicts of retention rules, by example. */
#include "deciding.h"

#define BEST(k, ...) POLICY(.metric = "loss", .keep_best = (k), __VA_ARGS__)
#define LOSSES(...) make_run((double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}) / 8)

/* Steps 1, 2, ..., each with weights and an optimizer. */
static void make_run(const double *losses, size_t steps)
{
    count = steps;
    surroundings = (struct surroundings){.run = "out"};
    for (size_t i = 0; i < count; i++) {
        scores[i][0] = losses[i];
        run[i] = (struct candidate){.step = (int64_t)i + 1,
                                    .time = HOUR,
                                    .has_weights = true,
                                    .has_training = true,
                                    .has_training_item = true,
                                    .metric_count = losses[i] != NO_LOSS,
                                    .metric_names = metrics,
                                    .metric_values = scores[i],
                                    .bytes = 100,
                                    .training_bytes = 60};
    }
}

static const char *notice(enum notice_kind kind)
{
    return verdicts.notices[kind].message ? verdicts.notices[kind].message : "";
}

static void best_survives_keep_last(void **state)
{
    (void)state;
    LOSSES(.1, .2, .3, .4, .5);
    assert_string_equal(decide(BEST(2, .mode = CKPT_MIN, .keep_last = 1)), "KK--K");
}

static void every_verdict_has_its_reasons(void **state)
{
    (void)state;
    LOSSES(.9, .1, .8, .7, .2, NO_LOSS);
    run[0].pinned = true;
    decide(BEST(2, .mode = CKPT_MIN, .keep_last = 2, .keep_every = 4, .keep_training = 3));
    static const char *const reasons[] = {
        "pinned",        "best 1 of 2 by loss, weights only", "no rule keeps it",
        "every 4 steps", "last 2, best 2 of 2 by loss",       "newest, waiting for loss"};
    for (size_t i = 0; i < count; i++)
        assert_string_equal(verdicts.at[i].reason, reasons[i]);
}

static void nan_is_a_score_that_never_wins(void **state)
{
    (void)state;
    LOSSES(NAN, .5, .4, NAN, NAN);
    assert_int_equal(retention_best(run, count, "loss", CKPT_MIN), 2);
    assert_int_equal(retention_best(run, count, "loss", CKPT_MAX), 1);
    assert_string_equal(decide(BEST(4, .mode = CKPT_MIN)), "-KK-K");
    LOSSES(NAN, NAN);
    assert_true(retention_best(run, count, "loss", CKPT_MIN) == RETENTION_NONE);
}

static void infinities_rank_and_ties_go_to_the_earlier_step(void **state)
{
    (void)state;
    LOSSES(1, INFINITY, -INFINITY, INFINITY, -INFINITY, 1);
    assert_string_equal(decide(BEST(1, .mode = CKPT_MIN)), "--K--K");
    assert_string_equal(decide(BEST(1, .mode = CKPT_MAX)), "-K---K");
}

static void unscored_checkpoints_wait_for_the_evaluator(void **state)
{
    (void)state;
    LOSSES(NO_LOSS, .1, NO_LOSS, .2, NO_LOSS, NO_LOSS);
    assert_string_equal(decide(BEST(1, .mode = CKPT_MIN)), "-K--KK");
    assert_string_equal(decide(BEST(1, .mode = CKPT_MIN, .unscored = CKPT_UNSCORED_KEEP)),
                        "KKK-KK");
    assert_string_equal(decide(BEST(1, .mode = CKPT_MIN, .unscored = CKPT_UNSCORED_DROP)),
                        "-K---K");
}

static void a_misspelt_metric_deletes_nothing(void **state)
{
    (void)state;
    const ckpt_policy *misspelt = POLICY(.metric = "los", .mode = CKPT_MIN, .keep_best = 1,
                                         .keep_training = 1, .unscored = CKPT_UNSCORED_DROP);
    LOSSES(.1, .2, .3);
    run[1].metric_count = 2;
    assert_string_equal(decide(misspelt), "KKK");
    assert_int_equal(verdicts.warnings.count, 1);
    assert_string_equal(verdicts.warnings.at[0], "no checkpoint in out has the metric \"los\" "
                                                 "(found: loss, accuracy); nothing was deleted");
    LOSSES(NO_LOSS, NO_LOSS);
    assert_string_equal(decide(misspelt), "KK");
    assert_int_equal(verdicts.warnings.count, 0);
    assert_string_equal(notice(NOTICE_NO_SCORES), "");
    LOSSES(NO_LOSS, NO_LOSS, NO_LOSS);
    assert_string_equal(decide(misspelt), "KKK");
    assert_contains(notice(NOTICE_NO_SCORES), "no checkpoint has any score");
}

static void unscored_checkpoints_stay_while_a_slot_is_free_or_nothing_ranks(void **state)
{
    (void)state;
    const ckpt_policy *drop = BEST(2, .mode = CKPT_MIN, .unscored = CKPT_UNSCORED_DROP);
    LOSSES(NO_LOSS, NO_LOSS, NO_LOSS, NAN);
    assert_string_equal(decide(BEST(2, .mode = CKPT_MIN)), "KKKK");
    assert_string_equal(decide(drop), "KKKK");
    LOSSES(NO_LOSS, NO_LOSS, NO_LOSS, .5);
    assert_string_equal(decide(BEST(2, .mode = CKPT_MIN)), "KKKK");
    assert_string_equal(verdicts.at[0].reason, "has no loss, and a slot is free");
    assert_string_equal(decide(drop), "---K");
    LOSSES(NO_LOSS, NO_LOSS, .4, .5);
    assert_string_equal(decide(BEST(2, .mode = CKPT_MIN)), "--KK");
}

static void the_last_finite_checkpoint_stays_whole(void **state)
{
    (void)state;
    LOSSES(1, .5, .3, NAN, INFINITY, NAN);
    assert_string_equal(decide(POLICY(.keep_last = 2, .keep_training = 1)), "--K-SK");
    assert_string_equal(verdicts.at[2].reason, "last before loss diverged");
    assert_contains(notice(NOTICE_DIVERGED),
                    "\"loss\" is NaN at step 6 of out; step 3 is the last finite one");
    assert_string_equal(decide(POLICY(.max_bytes = 1)), "--K--K");

    strip(&run[2]);
    assert_string_equal(decide(POLICY(.keep_last = 1)), "-KK--K");
    assert_contains(notice(NOTICE_DIVERGED), "step 2 the last such with training state");
}

static void a_run_that_recovers_or_was_never_finite_has_not_diverged(void **state)
{
    (void)state;
    LOSSES(1, NAN, .5);
    assert_string_equal(decide(POLICY(.keep_last = 1)), "--K");
    assert_string_equal(notice(NOTICE_DIVERGED), "");
    LOSSES(NAN, NAN, NAN);
    assert_string_equal(decide(POLICY(.keep_last = 1)), "--K");
    assert_string_equal(notice(NOTICE_DIVERGED), "");
}

static void a_finite_accuracy_does_not_hide_a_diverged_loss(void **state)
{
    (void)state;
    LOSSES(1, .5, NAN, NAN);
    for (size_t i = 0; i < count; i++) {
        run[i].metric_count = 2;
        scores[i][1] = .1;
    }
    assert_string_equal(decide(POLICY(.keep_last = 1, .metric = "accuracy", .mode = CKPT_MAX)),
                        "-K-K");
}

static void a_gradient_that_overflows_is_no_news(void **state)
{
    (void)state;
    LOSSES(1, INFINITY);
    run[0].metric_names = run[1].metric_names = (const char *[]){"grad_norm"};
    assert_string_equal(decide(POLICY(.keep_last = 1)), "KK");
    assert_string_equal(notice(NOTICE_DIVERGED), "");
}

static void saves_without_a_score_do_not_make_a_run_forget_that_it_diverged(void **state)
{
    (void)state;
    for (int64_t keep_last = 1; keep_last <= 2; keep_last++) {
        LOSSES(1, NO_LOSS, NAN, NO_LOSS, NO_LOSS, NO_LOSS, NAN, NO_LOSS, NO_LOSS, NO_LOSS);
        struct candidate saved[MOST];
        size_t saves = count;
        memcpy(saved, run, sizeof run);
        count = 0;
        for (size_t i = 0; i < saves; i++) {
            run[count++] = saved[i];
            prune(POLICY(.keep_last = keep_last));
        }
        /* With one slot, step 1 had gone before anything was wrong. */
        assert_int_equal(run[0].step, keep_last == 1 ? 2 : 1);
        assert_int_equal(count, keep_last + 2);
    }
}

static void a_budget_takes_the_oldest_and_then_the_lower_ranks(void **state)
{
    (void)state;
    static const char *const by_budget[] = {"-K----K", "-K----K", "-K----K", "-K-K--K",
                                            "KK-K--K", "KK-K-KK", "KK-KKKK", "KKKKKKK"};
    LOSSES(.3, .1, .9, .2, .9, .9, .9);
    for (int64_t i = 0; i < 8; i++) {
        assert_string_equal(
            decide(BEST(3, .mode = CKPT_MIN, .keep_last = 9, .max_bytes = 100 * i + 1)),
            by_budget[i]);
        assert_int_equal(notice(NOTICE_OVER_BUDGET)[0] != 0, i < 2);
    }
    surroundings.other_bytes = 250;
    assert_string_equal(decide(POLICY(.max_bytes = 550)), "----KKK");
    assert_string_equal(verdicts.at[0].reason, "over max_bytes");
    assert_string_equal(decide(POLICY(.max_bytes = 550, .keep_training = 1)), "-SSSSSK");
    assert_string_equal(decide(POLICY(.max_bytes = 1, .metric = "loss", .mode = CKPT_MIN)),
                        "-K----K");
}

static void a_budget_spares_what_waits_for_its_score(void **state)
{
    (void)state;
    LOSSES(NO_LOSS, .2, .1, NO_LOSS, NO_LOSS);
    assert_string_equal(decide(BEST(3, .mode = CKPT_MIN, .max_bytes = 400)), "-KKKK");
    assert_string_equal(decide(BEST(3, .mode = CKPT_MIN, .max_bytes = 1)), "--KKK");
}

static void former_rules_keep_what_they_held_and_nothing_new(void **state)
{
    (void)state;
    const ckpt_policy *best = BEST(2, .mode = CKPT_MIN), *last = POLICY(.keep_last = 1);
    LOSSES(.2, .1, .3, .4, .01, .6, .5);
    assert_string_equal(decide_after(best, 5, last), "KK----K");
    assert_string_equal(verdicts.at[1].reason,
                        "until a prune, by a former rule: best 1 of 2 by loss");
    assert_string_equal(decide_after(best, 5, BEST(2, .mode = CKPT_MAX)), "KK---KK");
    assert_string_equal(decide_after(best, 5, POLICY(.max_bytes = 1)), "KK----K");
    assert_string_equal(decide_after(POLICY(.keep_every = 2), 5, last), "-K-K--K");
    assert_string_equal(decide_after(POLICY(.keep_every = 2), 5, POLICY(.keep_every = 3)),
                        "-KKK-KK");
    assert_string_equal(decide_after(POLICY(.keep_hours = 1), 5, last), "K-----K");
    assert_string_equal(decide_after(POLICY(.keep_last = 2), 5, best), "-KKKK-K");
    assert_contains(notice(NOTICE_FORMER_RULES), "such as step 3 (last 2)");

    assert_string_equal(decide_after(best, 5, BEST(1, .mode = CKPT_MIN)), "----K-K");
    assert_string_equal(decide_after(POLICY(.keep_last = 3), 5, last), "------K");
    assert_string_equal(notice(NOTICE_FORMER_RULES), "");

    LOSSES(NO_LOSS, .2, .1, .3);
    assert_string_equal(decide_after(BEST(2, .mode = CKPT_MIN, .unscored = CKPT_UNSCORED_KEEP), 4,
                                     BEST(1, .mode = CKPT_MIN)),
                        "K-KK");
}

static void a_damaged_checkpoint_is_kept_and_fills_no_slot(void **state)
{
    (void)state;
    LOSSES(.2, .1, .3, .4, .5);
    run[1].unusable = run[4].unusable = "damaged";
    assert_string_equal(decide(BEST(1, .mode = CKPT_MIN, .keep_last = 1)), "KK-KK");
}

static void stripping_spares_the_newest_the_pinned_and_the_weightless(void **state)
{
    (void)state;
    LOSSES(1, 1, 1, 1, 1, 1);
    run[0].pinned = true;
    run[1].has_weights = false;
    run[5].has_training = run[5].has_training_item = false;
    assert_string_equal(decide(POLICY(.keep_training = 1)), "KKSSKK");
    assert_string_equal(decide(POLICY(.keep_last = 1)), "K---KK");
}

static void one_per_hour_survives_a_clock_that_jumps(void **state)
{
    (void)state;
    static const double hours[] = {10.1, 10.9, 99999, 11.2, 11.3, 3, 10.5, 12, 0, 12.5};
    LOSSES(1, 1, 1, 1, 1, 1, 1, 1, 1, 1);
    for (size_t i = 0; i < count; i++)
        run[i].time = hours[i] * HOUR;
    assert_string_equal(decide(POLICY(.keep_hours = 1)), "K-KK-K-KKK");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(best_survives_keep_last),
        cmocka_unit_test(every_verdict_has_its_reasons),
        cmocka_unit_test(nan_is_a_score_that_never_wins),
        cmocka_unit_test(infinities_rank_and_ties_go_to_the_earlier_step),
        cmocka_unit_test(unscored_checkpoints_wait_for_the_evaluator),
        cmocka_unit_test(a_misspelt_metric_deletes_nothing),
        cmocka_unit_test(a_damaged_checkpoint_is_kept_and_fills_no_slot),
        cmocka_unit_test(stripping_spares_the_newest_the_pinned_and_the_weightless),
        cmocka_unit_test(one_per_hour_survives_a_clock_that_jumps),
        cmocka_unit_test(unscored_checkpoints_stay_while_a_slot_is_free_or_nothing_ranks),
        cmocka_unit_test(the_last_finite_checkpoint_stays_whole),
        cmocka_unit_test(a_run_that_recovers_or_was_never_finite_has_not_diverged),
        cmocka_unit_test(a_finite_accuracy_does_not_hide_a_diverged_loss),
        cmocka_unit_test(a_gradient_that_overflows_is_no_news),
        cmocka_unit_test(saves_without_a_score_do_not_make_a_run_forget_that_it_diverged),
        cmocka_unit_test(a_budget_takes_the_oldest_and_then_the_lower_ranks),
        cmocka_unit_test(a_budget_spares_what_waits_for_its_score),
        cmocka_unit_test(former_rules_keep_what_they_held_and_nothing_new),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    decisions_clear(&verdicts);
    return failed;
}
