/* The verdicts of retention rules on random runs, against a naive model and against each other. */
#include "deciding.h"

/* The model asks of one candidate at a time how many others come before it, and sorts nothing. */

/* The rules in force, and those under which the steps below `changed_at` were saved. */
static ckpt_policy policy, earlier;
static int64_t changed_at;

enum { LOSS, ACCURACY, METRICS, FIRM = 1000 };

static ckpt_ranking ranking_of(const ckpt_policy *rules, size_t metric)
{
    if (metric == LOSS)
        return (ckpt_ranking){.mode = rules->mode, .keep_best = rules->keep_best};
    return rules->also ? *rules->also : (ckpt_ranking){0};
}

static bool scored(size_t i, size_t metric)
{
    return !run[i].unusable && run[i].metric_count > metric;
}

static bool ranks(size_t i, size_t metric)
{
    return scored(i, metric) && !isnan(run[i].metric_values[metric]);
}

static bool is_finite(size_t i, size_t metric)
{
    return scored(i, metric) && isfinite(run[i].metric_values[metric]);
}

static bool usable(size_t i, size_t metric)
{
    (void)metric;
    return !run[i].unusable;
}

static bool trains(size_t i, size_t metric)
{
    return usable(i, metric) && run[i].has_training;
}

static bool resumes(size_t i, size_t metric)
{
    return usable(i, metric) && run[i].has_training_item;
}

static bool resumes_finite(size_t i, size_t metric)
{
    return resumes(i, metric) && is_finite(i, metric);
}

typedef bool property(size_t i, size_t metric);

static int64_t how_many(property *has, size_t metric, size_t from, size_t to)
{
    int64_t found = 0;
    for (size_t i = from; i < to; i++)
        found += has(i, metric);
    return found;
}

static bool is_last(size_t i, property *has, size_t metric, size_t end)
{
    return i < end && has(i, metric) && !how_many(has, metric, i + 1, end);
}

/* From 0, among the first `end`. */
static int64_t place(size_t i, size_t metric, int32_t mode, size_t end)
{
    double mine = run[i].metric_values[metric];
    int64_t ahead = 0;
    for (size_t j = 0; j < end; j++) {
        double theirs = run[j].metric_values[metric];
        bool better = mode == CKPT_MIN ? theirs < mine : theirs > mine;
        ahead += ranks(j, metric) && (better || (theirs == mine && j < i));
    }
    return ahead;
}

/* How firmly a ranking holds it: -1 if not at all. */
static int64_t ranking_hold(size_t i, size_t metric, ckpt_ranking ranking, int32_t unscored,
                            size_t end)
{
    if (!ranking.keep_best || run[i].unusable)
        return -1;
    if (scored(i, metric)) {
        int64_t ahead = place(i, metric, ranking.mode, end);
        return ranks(i, metric) && ahead < ranking.keep_best ? FIRM - ahead : -1;
    }
    int64_t ranked = how_many(ranks, metric, 0, end);
    bool patient = unscored != CKPT_UNSCORED_DROP;
    if (!ranked || (patient && !how_many(scored, metric, i, end)))
        return FIRM;
    return unscored == CKPT_UNSCORED_KEEP || (patient && ranked < ranking.keep_best) ? 1 : -1;
}

static bool held_by_age(size_t i, const ckpt_policy *rules, size_t end)
{
    int64_t period = (int64_t)rules->keep_hours * HOUR, earlier_in_period = 0;
    for (size_t j = 0; period && j < i; j++)
        earlier_in_period +=
            !run[j].unusable && (int64_t)run[j].time / period == (int64_t)run[i].time / period;
    return how_many(usable, 0, i + 1, end) < rules->keep_last || (period && !earlier_in_period) ||
           (rules->keep_every && run[i].step % rules->keep_every == 0);
}

static bool held_by_former_rule(size_t i)
{
    size_t end = 0;
    while (end < count && run[end].step < changed_at)
        end++;
    if (i >= end)
        return false;
    bool every_is_covered = policy.keep_every && earlier.keep_every % policy.keep_every == 0;
    ckpt_policy gone = {.keep_last = policy.keep_last ? 0 : earlier.keep_last,
                        .keep_every = every_is_covered ? 0 : earlier.keep_every,
                        .keep_hours =
                            policy.keep_hours == earlier.keep_hours ? 0 : earlier.keep_hours};
    bool held = held_by_age(i, &gone, end);
    for (size_t metric = 0; metric < METRICS; metric++) {
        ckpt_ranking then = ranking_of(&earlier, metric), now = ranking_of(&policy, metric);
        if (!now.keep_best || now.mode != then.mode)
            held |= ranking_hold(i, metric, then, earlier.unscored, end) >= 0;
        else if (then.keep_best && earlier.unscored == CKPT_UNSCORED_KEEP &&
                 policy.unscored != CKPT_UNSCORED_KEEP)
            held |= !scored(i, metric) || (ranking_hold(i, metric, then, 0, end) >= 0 &&
                                           ranking_hold(i, metric, now, 0, end) >= 0);
    }
    return held;
}

static bool has_diverged(size_t metric)
{
    for (size_t i = 0; i < count; i++)
        if (is_last(i, scored, metric, count))
            return !is_finite(i, metric);
    return false;
}

static size_t first_scored(size_t metric)
{
    size_t i = 0;
    while (!scored(i, metric))
        i++;
    return i;
}

static bool is_way_back(size_t i, size_t metric)
{
    if (!has_diverged(metric))
        return false;
    if (how_many(is_finite, metric, 0, count))
        return is_last(i, is_finite, metric, count) || is_last(i, resumes_finite, metric, count);
    size_t end = first_scored(metric);
    return is_last(i, usable, 0, end) || is_last(i, resumes, 0, end);
}

static bool is_evidence(size_t i, size_t metric)
{
    if (!has_diverged(metric))
        return false;
    if (how_many(is_finite, metric, 0, count))
        return is_last(i, scored, metric, count);
    return i == first_scored(metric) && how_many(usable, 0, 0, i);
}

static int64_t model_hold(size_t i)
{
    bool selective = policy.keep_last || policy.keep_best || policy.keep_every ||
                     policy.keep_hours > 0 || policy.also;
    if (run[i].unusable || run[i].pinned || is_last(i, usable, 0, count) ||
        is_last(i, trains, 0, count) || is_last(i, resumes, 0, count) || held_by_former_rule(i))
        return FIRM;
    int64_t hold = !selective || held_by_age(i, &policy, count) ? 0 : -1;
    for (size_t metric = 0; metric < METRICS; metric++) {
        int64_t by_rank =
            ranking_hold(i, metric, ranking_of(&policy, metric), policy.unscored, count);
        if (is_way_back(i, metric) || is_evidence(i, metric))
            return FIRM;
        hold = by_rank > hold ? by_rank : hold;
    }
    return hold >= 0 && ranks(i, LOSS) && !place(i, LOSS, policy.mode, count) ? FIRM : hold;
}

static bool model_keeps(size_t i)
{
    return model_hold(i) >= 0;
}

static bool model_strips(size_t i)
{
    int64_t newer = 0;
    for (size_t metric = 0; metric < METRICS; metric++)
        if (is_way_back(i, metric) ||
            (ranking_of(&policy, metric).keep_best && !how_many(scored, metric, 0, count)))
            return false;
    if (!policy.keep_training || !trains(i, 0) || run[i].pinned || !run[i].has_weights)
        return false;
    for (size_t j = i + 1; j < count; j++)
        newer += (run[i].has_training_item ? resumes : trains)(j, 0) && model_keeps(j);
    return newer >= policy.keep_training;
}

/* Takes one at a time out of `letters`, and tells whether the rest fit. */
static bool model_budget(char *letters)
{
    int64_t holds[MOST];
    for (size_t i = 0; policy.max_bytes && i < count; i++)
        holds[i] = model_hold(i);
    while (policy.max_bytes) {
        uint64_t total = surroundings.other_bytes;
        size_t weakest = count;
        for (size_t i = 0; i < count; i++) {
            if (letters[i] == '-')
                continue;
            total += run[i].bytes - (letters[i] == 'S' ? run[i].training_bytes : 0);
            if (holds[i] < (weakest == count ? FIRM : holds[weakest]))
                weakest = i;
        }
        if (total <= (uint64_t)policy.max_bytes)
            break;
        if (weakest == count)
            return false;
        letters[weakest] = '-';
    }
    return true;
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
    ckpt_policy made = {.size = sizeof made, .metric = "loss"};
    made.mode = below(seed, 2) ? CKPT_MIN : CKPT_MAX;
    made.keep_best = random_rule(seed);
    made.keep_last = random_rule(seed);
    made.keep_every = 3 * random_rule(seed);
    made.keep_hours = (double)random_rule(seed);
    made.keep_training = random_rule(seed);
    made.unscored = (int32_t)below(seed, 4);
    made.max_bytes = below(seed, 3) ? 0 : 1 + below(seed, 1500);
    made.also = below(seed, 3) ? NULL : &by_accuracy;
    return made;
}

static void random_run(uint64_t *seed)
{
    static const double values[] = {0, 1, 2, 3, 4, -1, NAN, INFINITY, -INFINITY};
    int64_t step = -1;
    count = (size_t)below(seed, MOST + 1);
    surroundings = (struct surroundings){.run = "out", .other_bytes = (uint64_t)below(seed, 200)};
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
        run[i].training_bytes = training ? (uint64_t)below(seed, 100) : 0;
        run[i].bytes = run[i].training_bytes + (uint64_t)below(seed, 100);
        run[i].unusable = below(seed, 10) ? NULL : "damaged";
    }
}

static void verdicts_agree_with_a_naive_model(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < 20000; trial++) {
        policy = random_policy(&seed);
        earlier = trial % 2 ? random_policy(&seed) : policy;
        changed_at = below(&seed, 40);
        char expected[MOST + 1] = {0};
        random_run(&seed);
        for (size_t i = 0; i < count; i++)
            expected[i] = "-KS"[model_keeps(i) ? 1 + model_strips(i) : 0];
        bool fits = model_budget(expected);
        assert_string_equal(decide_after(&earlier, changed_at, &policy), expected);
        assert_int_equal(verdicts.notices[NOTICE_OVER_BUDGET].message == NULL, fits);
    }
}

static void a_second_prune_deletes_nothing(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (int trial = 0; trial < 5000; trial++) {
        policy = random_policy(&seed);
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
        policy = random_policy(&seed);
        struct candidate saved[MOST], at_once[MOST];
        random_run(&seed);
        size_t saves = count;
        /* A budget goes by what is there at the time, and so does a strip before a divergence. */
        policy.max_bytes = 0;
        for (size_t i = 0; i < count; i++) {
            run[i].metric_count = 2;
            if (trial % 2)
                run[i].has_training = run[i].has_training_item = true;
            else if (!isfinite(scores[i][0] + scores[i][1]))
                scores[i][0] = scores[i][1] = 0;
        }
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
        cmocka_unit_test(verdicts_agree_with_a_naive_model),
        cmocka_unit_test(a_second_prune_deletes_nothing),
        cmocka_unit_test(pruning_after_every_save_keeps_what_one_prune_would),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    decisions_clear(&verdicts);
    return failed;
}
