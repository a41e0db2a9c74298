/* The verdicts of retention rules, by example and against a naive model. */
#include <string.h>

#include "policy/retention.h"
#include "run_support.h"

enum { MOST = 24, HOUR = 3600 };

static const char *const metrics[] = {"loss", "accuracy"};

/* The run under test, and the last verdicts on it. */
static struct candidate run[MOST];
static double scores[MOST][2];
static size_t count;
static struct decisions verdicts;

#define BEST(k, ...) POLICY(.metric = "loss", .keep_best = (k), __VA_ARGS__)
#define LOSSES(...) make_run((double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}) / 8)

/* Steps 1, 2, ..., each with weights and an optimizer. */
static void make_run(const double *losses, size_t steps)
{
    count = steps;
    for (size_t i = 0; i < count; i++) {
        scores[i][0] = losses[i];
        run[i] = (struct candidate){.step = (int64_t)i + 1,
                                    .time = HOUR,
                                    .has_weights = true,
                                    .has_training = true,
                                    .has_training_item = true,
                                    .metric_count = losses[i] != NO_LOSS,
                                    .metric_names = metrics,
                                    .metric_values = scores[i]};
    }
}

/* One letter for each candidate: Keep, Strip, or a dash for a drop. */
static const char *decide(const ckpt_policy *policy)
{
    static char letters[MOST + 1];
    decisions_clear(&verdicts);
    assert_ok(retention_decide(policy, run, count, "out", &verdicts, &err));
    for (size_t i = 0; i < count; i++)
        letters[i] = " KS-"[verdicts.at[i].action];
    letters[count] = '\0';
    return letters;
}

static void prune(const ckpt_policy *policy)
{
    const char *letters = decide(policy);
    count = 0;
    for (size_t i = 0; letters[i]; i++) {
        if (letters[i] == 'S')
            run[i].has_training = run[i].has_training_item = false;
        if (letters[i] != '-')
            run[count++] = run[i];
    }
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

/* The model asks of one candidate at a time how many others come before it, and sorts nothing. */

static bool model_scored(size_t i, size_t metric)
{
    return !run[i].unusable && run[i].metric_count > metric;
}

static bool model_never_scored(const ckpt_ranking *ranking)
{
    size_t metric = strcmp(ranking->metric, "loss") != 0, scored = 0;
    for (size_t j = 0; j < count; j++)
        scored += model_scored(j, metric);
    return ranking->keep_best && !scored;
}

static bool model_ranks(size_t i, const ckpt_ranking *ranking, int64_t unscored)
{
    size_t metric = strcmp(ranking->metric, "loss") != 0;
    double mine = run[i].metric_values[metric];
    int64_t ahead = 0, scored_later = 0;
    for (size_t j = 0; j < count; j++) {
        double theirs = run[j].metric_values[metric];
        bool better = ranking->mode == CKPT_MIN ? theirs < mine : theirs > mine;
        ahead += model_scored(j, metric) && (better || (theirs == mine && j < i));
        scored_later += model_scored(j, metric) && j > i;
    }
    if (model_scored(i, metric))
        return !isnan(mine) && ahead < ranking->keep_best;
    return ranking->keep_best && (model_never_scored(ranking) || unscored == CKPT_UNSCORED_KEEP ||
                                  (unscored != CKPT_UNSCORED_DROP && !scored_later));
}

static ckpt_ranking model_first(const ckpt_policy *policy)
{
    return (ckpt_ranking){.metric = "loss", .mode = policy->mode, .keep_best = policy->keep_best};
}

static bool model_keeps(size_t i, const ckpt_policy *policy)
{
    int64_t newer = 0, newer_training = 0, newer_items = 0, earlier_in_period = 0;
    int64_t period = (int64_t)policy->keep_hours * HOUR;
    for (size_t j = 0; j < count; j++) {
        if (run[j].unusable)
            continue;
        newer += j > i;
        newer_training += j > i && run[j].has_training;
        newer_items += j > i && run[j].has_training_item;
        earlier_in_period +=
            period && j < i && (int64_t)run[j].time / period == (int64_t)run[i].time / period;
    }
    ckpt_ranking first = model_first(policy);
    bool selective =
        policy->keep_last || policy->keep_best || policy->keep_every || period || policy->also;
    return !selective || run[i].unusable || run[i].pinned || !newer || newer < policy->keep_last ||
           (run[i].has_training && !newer_training) || (run[i].has_training_item && !newer_items) ||
           (policy->keep_every && run[i].step % policy->keep_every == 0) ||
           (period && !earlier_in_period) || model_ranks(i, &first, policy->unscored) ||
           (policy->also && model_ranks(i, policy->also, policy->unscored));
}

static bool model_strips(size_t i, const ckpt_policy *policy)
{
    int64_t newer_training = 0, newer_items = 0;
    for (size_t j = i + 1; j < count; j++) {
        bool survives = !run[j].unusable && model_keeps(j, policy);
        newer_training += survives && run[j].has_training;
        newer_items += survives && run[j].has_training_item;
    }
    ckpt_ranking first = model_first(policy);
    if (model_never_scored(&first) || (policy->also && model_never_scored(policy->also)))
        return false;
    return policy->keep_training && !run[i].unusable && !run[i].pinned && run[i].has_weights &&
           run[i].has_training &&
           (run[i].has_training_item ? newer_items : newer_training) >= policy->keep_training;
}

static int64_t below(uint64_t *seed, int64_t limit)
{
    return (int64_t)((next_random(seed) >> 8) % (uint64_t)limit);
}

/* Half of all rules are off. */
static int64_t random_rule(uint64_t *seed)
{
    return below(seed, 2) ? 1 + below(seed, 4) : 0;
}

static ckpt_policy random_policy(uint64_t *seed)
{
    static const ckpt_ranking by_accuracy = {sizeof by_accuracy, CKPT_MAX, "accuracy", 2, NULL};
    ckpt_policy policy = {.size = sizeof policy, .metric = "loss"};
    policy.mode = below(seed, 2) ? CKPT_MIN : CKPT_MAX;
    policy.keep_best = random_rule(seed);
    policy.keep_last = random_rule(seed);
    policy.keep_every = 3 * random_rule(seed);
    policy.keep_hours = (double)random_rule(seed);
    policy.keep_training = random_rule(seed);
    policy.unscored = (int32_t)below(seed, 4);
    policy.also = below(seed, 3) ? NULL : &by_accuracy;
    return policy;
}

static void random_run(uint64_t *seed)
{
    static const double values[] = {0, 1, 2, 3, 4, -1, NAN, INFINITY, -INFINITY};
    int64_t step = -1;
    count = (size_t)below(seed, MOST + 1);
    for (size_t i = 0; i < count; i++) {
        int64_t training = below(seed, 6);
        step += 1 + below(seed, 3);
        scores[i][0] = values[below(seed, 9)];
        scores[i][1] = values[below(seed, 9)];
        run[i] = (struct candidate){.step = step, .metric_names = metrics};
        run[i].metric_values = scores[i];
        run[i].metric_count = (size_t)below(seed, 3);
        run[i].time = (double)(1 + step * 900 + below(seed, 3 * HOUR));
        run[i].pinned = !below(seed, 10);
        run[i].has_weights = below(seed, 10);
        run[i].has_training = training > 0;
        run[i].has_training_item = training > 1;
        run[i].unusable = below(seed, 10) ? NULL : "damaged";
    }
}

static void verdicts_agree_with_a_naive_model(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < 5000; trial++) {
        ckpt_policy policy = random_policy(&seed);
        char expected[MOST + 1] = {0};
        random_run(&seed);
        for (size_t i = 0; i < count; i++)
            expected[i] = "-KS"[model_keeps(i, &policy) ? 1 + model_strips(i, &policy) : 0];
        assert_string_equal(decide(&policy), expected);
    }
}

static void a_second_prune_deletes_nothing(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (int trial = 0; trial < 5000; trial++) {
        ckpt_policy policy = random_policy(&seed);
        random_run(&seed);
        prune(&policy);
        assert_int_equal(strspn(decide(&policy), "K"), count);
    }
}

static void pruning_after_every_save_keeps_what_one_prune_would(void **state)
{
    (void)state;
    uint64_t seed = 3;
    for (int trial = 0; trial < 1000; trial++) {
        ckpt_policy policy = random_policy(&seed);
        struct candidate saved[MOST], at_once[MOST];
        random_run(&seed);
        size_t saves = count;
        for (size_t i = 0; i < count; i++)
            run[i].metric_count = 2;
        memcpy(saved, run, sizeof run);
        prune(&policy);
        size_t survivors = count;
        memcpy(at_once, run, sizeof run);

        count = 0;
        for (size_t i = 0; i < saves; i++) {
            run[count++] = saved[i];
            prune(&policy);
        }
        assert_int_equal(count, survivors);
        for (size_t i = 0; i < count; i++)
            assert_int_equal(run[i].step, at_once[i].step);
    }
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
        cmocka_unit_test(verdicts_agree_with_a_naive_model),
        cmocka_unit_test(a_second_prune_deletes_nothing),
        cmocka_unit_test(pruning_after_every_save_keeps_what_one_prune_would),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    decisions_clear(&verdicts);
    return failed;
}
