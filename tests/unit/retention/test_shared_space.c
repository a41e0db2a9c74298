/* The space that shared files take, as usage, verdicts, budgets and sweeps count it. */
#include "io/duplicate.h"
#include "tuning.h"

#define SHARED (4096 + BASE_BYTES)

/* Each test runs with hard links and with reflinks. */
#define BOTH_WAYS(name)                                                                            \
    LINK_TEST(name),                                                                               \
    {                                                                                              \
#name "_by_reflinks", name, enter_with_reflinks, leave_scratch, NULL                       \
    }

static struct tuning tuning;

static int enter_with_reflinks(void **state)
{
    int failure = enter_without_reflinks(state);
    os_calls.reflink = imitate_reflink;
    return failure;
}

/* Steps 1 to 3 share one base, and 4 and 5 another. */
static ckpt_run *tune_on_two_bases(const char *path)
{
    ckpt_run *run = open_incremental(path, NULL);
    tuning_start(&tuning, BASE_BYTES);
    assert_ok(ckpt_state_set_metric(tuning.state, "loss", 1, &err));
    tune(run, &tuning, 1, 3);
    tuning.base[0] ^= 1;
    tune(run, &tuning, 4, 5);
    return run;
}

static void end(ckpt_run *run)
{
    ckpt_run_free(run);
    tuning_stop(&tuning);
}

/* How many bases each verdict frees, or with `shared` has in common with those before it. */
static const char *bases_in(ckpt_plan *plan, bool shared)
{
    static char digits[16];
    memset(digits, 0, sizeof digits);
    for (uint64_t i = 0; i < ckpt_plan_count(plan); i++) {
        const ckpt_verdict *verdict = ckpt_plan_at(plan, i);
        digits[i] = (char)('0' + (shared ? verdict->bytes_shared : verdict->bytes_freed) / SHARED);
    }
    ckpt_plan_free(plan);
    return digits;
}

static const char *freed_by(ckpt_run *run, const ckpt_policy *policy, uint32_t flags)
{
    ckpt_plan *plan = NULL;
    assert_ok(ckpt_run_prune(run, policy, flags, &plan, &err));
    return bases_in(plan, false);
}

static void usage_and_listings_count_a_shared_file_once(void **state)
{
    (void)state;
    ckpt_run *run = tune_on_two_bases("out");
    assert_int_equal(is_linked(1, 3, BASE_FILE), os_calls.reflink == refuse_reflink);
    assert_int_equal(usage_of(run).bytes, sizes_in("out") - 3 * SHARED);
    ckpt_checkpoint *checkpoint = NULL;
    assert_ok(ckpt_run_find(run, 3, &checkpoint, &err));
    assert_ok(ckpt_checkpoint_pin(checkpoint, 1, &err));
    ckpt_checkpoint_free(checkpoint);
    ckpt_plan *plan = NULL;
    assert_ok(ckpt_run_list(run, &plan, &err));
    assert_string_equal(bases_in(plan, true), "01101");
    end(run);
}

static void only_the_last_name_of_a_file_frees_it(void **state)
{
    (void)state;
    ckpt_run *run = tune_on_two_bases("out");
    assert_string_equal(freed_by(run, POLICY(.keep_last = 3), CKPT_PRUNE_DRY_RUN), "00000");
    assert_string_equal(freed_by(run, POLICY(.keep_last = 1), CKPT_PRUNE_DRY_RUN), "00100");
    assert_string_equal(freed_by(run, POLICY(.keep_last = 4), 0), "00000");
    assert_int_equal(usage_of(run).bytes, sizes_in("out") - 2 * SHARED);
    assert_string_equal(freed_by(run, POLICY(.keep_last = 1), 0), "0100");
    end(run);
}

static void a_strip_frees_only_training_state_that_nothing_else_has(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", NULL);
    tuning_start(&tuning, BASE_BYTES);
    assert_ok(ckpt_state_add(tuning.state, "optimizer", tuning.model, 0, &err));
    tune(run, &tuning, 1, 2);
    tuning.base[0] ^= 1;
    tune(run, &tuning, 3, 4);
    assert_string_equal(freed_by(run, POLICY(.keep_training = 1), 0), "0100");
    end(run);
}

static void a_budget_takes_no_more_than_it_must(void **state)
{
    (void)state;
    ckpt_run *run = tune_on_two_bases("out");
    int64_t bytes = (int64_t)usage_of(run).bytes;
    freed_by(run, POLICY(.max_bytes = bytes), 0);
    assert_string_equal(steps_of(run), "1 2 3 4 5");
    freed_by(run, POLICY(.max_bytes = bytes - 1), 0);
    assert_string_equal(steps_of(run), "2 3 4 5");
    freed_by(run, POLICY(.max_bytes = bytes - SHARED), 0);
    assert_string_equal(steps_of(run), "4 5");
    ckpt_run_free(run);

    run = open_incremental("out", POLICY(.max_bytes = SHARED + 24000));
    tune(run, &tuning, 6, 9);
    assert_string_equal(steps_of(run), "6 7 8 9");
    assert_string_equal(take_warnings(), "");
    end(run);
}

static void what_a_rewind_has_moved_aside_holds_on_to_its_files(void **state)
{
    (void)state;
    ckpt_run *run = tune_on_two_bases("out");
    tuning.base[1] ^= 1;
    tune_with(run, &tuning, 2, CKPT_SAVE_REWIND | CKPT_SAVE_OVERWRITE);
    assert_int_equal(usage_of(run).rewound_bytes / SHARED, 1);
    assert_int_equal(usage_of(run).bytes, sizes_in("out") - 2 * SHARED);
    assert_string_equal(freed_by(run, POLICY(.keep_last = 1), CKPT_PRUNE_DRY_RUN), "00");
    uint32_t flags = CKPT_PRUNE_DRY_RUN | CKPT_PRUNE_REWOUND;
    assert_string_equal(freed_by(run, POLICY(.keep_last = 1), flags), "00101");
    assert_string_equal(freed_by(run, POLICY(.max_bytes = 2 * SHARED + 20000), flags), "00001");
    assert_string_equal(freed_by(run, POLICY(.max_bytes = 2 * SHARED), flags), "00101");
    end(run);
}

static int refuse_link(const char *from, const char *to)
{
    (void)from;
    (void)to;
    errno = EXDEV;
    return -1;
}

static void a_copy_of_a_run_shares_nothing(void **state)
{
    (void)state;
    end(tune_on_two_bases("out"));
    os_calls.link = refuse_link;
    assert_ok(duplicate_folder("out", "copy", &err));
    ckpt_run *run = open_run("copy", NULL);
    assert_int_equal(usage_of(run).bytes, sizes_in("copy"));
    assert_string_equal(freed_by(run, POLICY(.keep_last = 1), 0), "11110");
    ckpt_run_free(run);
}

static void a_sweep_frees_a_shared_file_once(void **state)
{
    (void)state;
    end(tune_on_two_bases("root/run"));
    ckpt_sweep_options options = {
        .size = sizeof options, .flags = CKPT_SWEEP_FINAL, .metric = "loss", .mode = CKPT_MIN};
    ckpt_leaderboard *board = NULL;
    assert_ok(ckpt_sweep("root", &options, &board, &err));
    assert_int_equal(board->bytes_freed / SHARED, 1);
    ckpt_leaderboard_free(board);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(usage_and_listings_count_a_shared_file_once),
        BOTH_WAYS(only_the_last_name_of_a_file_frees_it),
        BOTH_WAYS(a_strip_frees_only_training_state_that_nothing_else_has),
        BOTH_WAYS(a_budget_takes_no_more_than_it_must),
        BOTH_WAYS(what_a_rewind_has_moved_aside_holds_on_to_its_files),
        BOTH_WAYS(a_copy_of_a_run_shares_nothing),
        BOTH_WAYS(a_sweep_frees_a_shared_file_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
