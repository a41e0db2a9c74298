/* Which metrics and metadata a save records, also when it is skipped, repeated or tried again. */
#include "fault_support.h"
#include "group_saving.h"

static ckpt_run *run;
static struct trainer trainer;

static int set_up(void **state)
{
    int result = enter_scratch(state);
    run = open_run("run", NULL);
    trainer_start(&trainer, 0);
    return result;
}

static int tear_down(void **state)
{
    trainer_stop(&trainer);
    ckpt_run_free(run);
    return leave_scratch(state);
}

/* The metrics of a step, and then its metadata: "loss=0.5 id:a1 ". */
static const char *recorded_at(int64_t step)
{
    static char text[256];
    ckpt_checkpoint *checkpoint;
    assert_ok(ckpt_run_find(run, step, &checkpoint, &err));
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(checkpoint);
    int used = 0;
    text[0] = '\0';
    for (uint32_t i = 0; i < info->metric_count; i++)
        used += snprintf(text + used, 64, "%s=%g ", info->metric_names[i], info->metric_values[i]);
    for (uint64_t i = 0; i < info->metadata_count; i++)
        used +=
            snprintf(text + used, 64, "%s:%s ", info->metadata_keys[i], info->metadata_values[i]);
    ckpt_checkpoint_free(checkpoint);
    return text;
}

static ckpt_status at_once(int64_t step, uint32_t flags)
{
    trainer_set(&trainer, step);
    return ckpt_run_save(run, step, trainer.state, flags, &err);
}

static ckpt_status in_background(int64_t step, uint32_t flags)
{
    trainer_set(&trainer, step);
    assert_ok(ckpt_run_start_save(run, step, trainer.state, flags, NULL, &err));
    return ckpt_run_wait(run, &err);
}

static ckpt_status staged(int64_t step, uint32_t flags)
{
    ckpt_staging *staging;
    trainer_set(&trainer, step);
    assert_ok(ckpt_run_begin(run, step, flags, &staging, &err));
    ckpt_status status = ckpt_staging_commit(staging, trainer.state, &err);
    ckpt_staging_free(staging);
    return status;
}

static ckpt_status (*const ways[])(int64_t, uint32_t) = {at_once, in_background, staged};
enum { WAYS = sizeof ways / sizeof *ways };

static void set_loss(double loss)
{
    assert_ok(ckpt_state_set_metric(trainer.state, "loss", loss, &err));
}

static void reopen(void)
{
    ckpt_run_free(run);
    run = open_run("run", NULL);
}

static void fail_to_save(int way, int64_t step)
{
    fail_change(1, true);
    assert_int_equal(ways[way](step, 0), CKPT_IO);
    assert_true(stop_failing());
}

static void a_metric_ranks_only_the_step_that_it_was_measured_at(void **state)
{
    (void)state;
    for (int way = 0; way < WAYS; way++) {
        int64_t step = 100 * (int64_t)(way + 1);
        assert_ok(ckpt_state_set_metric_at(trainer.state, step - 90, "stale", 1, &err));
        assert_ok(ckpt_state_set_metric_at(trainer.state, step, "loss", 2, &err));
        assert_ok(ckpt_state_set_metric(trainer.state, "any", 3, &err));
        assert_ok(ways[way](step, 0));
        assert_string_equal(recorded_at(step), "loss=2 any=3 ");
        assert_ok(ways[way](step + 1, 0));
        assert_string_equal(recorded_at(step + 1), "");
    }
    assert_string_equal(take_warnings(), "");
    assert_fails(ckpt_state_set_metric_at(trainer.state, CKPT_LATEST, "loss", 1, &err),
                 CKPT_INVALID, "a step is 0 or more");
}

static void a_failed_save_leaves_its_metrics_for_that_step_alone(void **state)
{
    (void)state;
    assert_ok(at_once(0, 0));
    for (int way = 0; way < WAYS; way++) {
        int64_t step = 10 * (int64_t)(way + 1);
        set_loss(0.5);
        fail_to_save(way, step);
        assert_ok(ways[way](step, 0));
        assert_string_equal(recorded_at(step), "loss=0.5 ");
        set_loss(0.25);
        fail_to_save(way, step + 1);
        assert_ok(ways[way](step + 2, 0));
        assert_string_equal(recorded_at(step + 2), "");
    }
}

static void a_resume_forgets_what_was_measured_before_it(void **state)
{
    (void)state;
    assert_ok(at_once(1, 0));
    set_loss(0.5);
    fail_to_save(0, 2);
    assert_ok(ckpt_run_resume(run, CKPT_LATEST, trainer.state, NULL, &err));
    assert_ok(at_once(2, 0));
    assert_string_equal(recorded_at(2), "");
}

static void a_skip_warns_once_of_a_metric_that_it_does_not_record(void **state)
{
    (void)state;
    assert_ok(at_once(2, 0));
    for (int way = 0; way < WAYS; way++) {
        reopen();
        set_loss(0.5);
        assert_ok(ways[way](2, CKPT_SAVE_SKIP));
        assert_contains(take_warnings(), "checkpoint-2 exists, so the save is skipped, and its "
                                         "metric \"loss\" (0.5) is not recorded");
        set_loss(0.5);
        assert_ok(ways[way](2, CKPT_SAVE_SKIP));
        assert_string_equal(take_warnings(), "");
    }
    assert_string_equal(recorded_at(2), "");
}

static void a_skip_is_quiet_unless_it_contradicts_the_checkpoint(void **state)
{
    (void)state;
    for (int way = 0; way < WAYS; way++) {
        for (int time = 0; time < 2; time++) {
            set_loss(way ? 0.5 : NAN);
            assert_ok(ways[way](way, CKPT_SAVE_SKIP));
        }
        assert_ok(ways[way](way, CKPT_SAVE_SKIP));
    }
    assert_string_equal(take_warnings(), "");
    set_loss(0.25);
    assert_ok(at_once(1, CKPT_SAVE_SKIP));
    assert_contains(take_warnings(), "(0.25) is not recorded");
    assert_string_equal(recorded_at(1), "loss=0.5 ");
}

static int32_t overtake(void *calls, uint64_t done, uint64_t total)
{
    (void)done, (void)total;
    if ((*(uint64_t *)calls)++ == 0)
        save_step(run, 2, NO_LOSS);
    return 0;
}

static void a_skip_also_warns_if_another_writer_gets_there_first(void **state)
{
    (void)state;
    uint64_t calls = 0;
    ckpt_run *slow =
        open_run_with("run", NULL, (ckpt_options){.progress = overtake, .context = &calls});
    assert_ok(try_save(slow, 2, 0.5, CKPT_SAVE_SKIP));
    assert_contains(take_warnings(), "is not recorded");
    ckpt_run_free(slow);
}

static void an_overwrite_with_the_same_contents_keeps_the_scores(void **state)
{
    (void)state;
    assert_ok(ckpt_state_set_metric(trainer.state, "bleu", 31, &err));
    assert_ok(at_once(1, 0));
    for (int way = 0; way < WAYS; way++) {
        set_loss(0.5);
        assert_ok(ways[way](1, CKPT_SAVE_OVERWRITE));
        assert_string_equal(recorded_at(1), "loss=0.5 bleu=31 ");
    }
    assert_string_equal(take_warnings(), "");
}

static void an_overwrite_with_other_contents_warns_once_of_lost_scores(void **state)
{
    (void)state;
    for (int64_t step = 1; step <= 2; step++) {
        set_loss(0.5);
        assert_ok(in_background(step, 0));
        trainer.weights[0]++;
        assert_ok(ckpt_run_save(run, step, trainer.state, CKPT_SAVE_OVERWRITE, &err));
        assert_string_equal(recorded_at(step), "");
        assert_int_equal(!strstr(take_warnings(), "no longer has the metric \"loss\""), step == 2);
    }
}

static void metadata_is_recorded_by_every_later_save_until_it_is_removed(void **state)
{
    (void)state;
    assert_ok(ckpt_state_set_metadata(trainer.state, "id", "old", &err));
    assert_ok(ckpt_state_set_metadata(trainer.state, "host", "a", &err));
    assert_ok(ckpt_state_set_metadata(trainer.state, "id", "new", &err));
    for (int way = 0; way < WAYS; way++) {
        assert_ok(ways[way](way, 0));
        assert_string_equal(recorded_at(way), "host:a id:new ");
    }
    assert_ok(ckpt_state_set_metadata(trainer.state, "host", NULL, &err));
    assert_ok(ckpt_state_set_metadata(trainer.state, "absent", NULL, &err));
    assert_ok(ckpt_run_resume(run, CKPT_LATEST, trainer.state, NULL, &err));
    assert_ok(at_once(9, 0));
    assert_string_equal(recorded_at(9), "id:new ");
}

static void refused_metadata_changes_nothing(void **state)
{
    (void)state;
    static char text[METADATA_MAX_BYTES];
    memset(text, 'x', sizeof text - 1);
    for (int time = 0; time < 2; time++)
        assert_ok(ckpt_state_set_metadata(trainer.state, "a", text, &err));
    assert_fails(ckpt_state_set_metadata(trainer.state, "b", "", &err), CKPT_LIMIT, "65537 bytes");
    assert_ok(ckpt_state_set_metadata(trainer.state, "a", "kept", &err));
    assert_fails(ckpt_state_set_metadata(trainer.state, "a", "\xff", &err), CKPT_INVALID, "UTF-8");
    assert_fails(ckpt_state_set_metadata(trainer.state, "\xff", "", &err), CKPT_INVALID, "UTF-8");
    assert_fails(ckpt_state_set_metadata(trainer.state, NULL, "", &err), CKPT_INVALID, "NULL");
    assert_ok(at_once(1, 0));
    assert_string_equal(recorded_at(1), "a:kept ");
}

static void a_group_records_the_metadata_of_rank_0_and_warns_there(void **state)
{
    (void)state;
    ckpt_status (*const together[])(struct rank *) = {save_at_once, save_in_background,
                                                      save_staged};
    for (int way = 0; way < WAYS; way++) {
        struct ranks *ranks = start_group(2, NULL);
        assert_ok(ckpt_state_set_metadata(parts[0].state, "id", "first", &err));
        assert_ok(ckpt_state_set_metadata(parts[1].state, "id", "second", &err));
        set_step(ranks, way, CKPT_SAVE_SKIP);
        assert_ok(ranks_run(ranks, together[way]));
        for (int rank = 0; rank < 2; rank++)
            assert_ok(ckpt_state_set_metric(parts[rank].state, "loss", 0.5, &err));
        assert_ok(ranks_run(ranks, together[way]));
        assert_string_equal(recorded_at(way), "id:first ");
        assert_contains(ranks->at[0].warnings, "is not recorded");
        assert_string_equal(ranks->at[1].warnings, "");
        stop_group(ranks);
    }
}

#define SAVE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SAVE_TEST(a_metric_ranks_only_the_step_that_it_was_measured_at),
        SAVE_TEST(a_failed_save_leaves_its_metrics_for_that_step_alone),
        SAVE_TEST(a_resume_forgets_what_was_measured_before_it),
        SAVE_TEST(a_skip_warns_once_of_a_metric_that_it_does_not_record),
        SAVE_TEST(a_skip_is_quiet_unless_it_contradicts_the_checkpoint),
        SAVE_TEST(a_skip_also_warns_if_another_writer_gets_there_first),
        SAVE_TEST(an_overwrite_with_the_same_contents_keeps_the_scores),
        SAVE_TEST(an_overwrite_with_other_contents_warns_once_of_lost_scores),
        SAVE_TEST(metadata_is_recorded_by_every_later_save_until_it_is_removed),
        SAVE_TEST(refused_metadata_changes_nothing),
        SAVE_TEST(a_group_records_the_metadata_of_rank_0_and_warns_there),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
