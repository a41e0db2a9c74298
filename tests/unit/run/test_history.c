/* The history of scores, and the rewriting of a manifest for a late one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "checkpoint/checkpoint.h"
#include "fault_support.h"
#include "run_support.h"

#define HISTORY "out/.ckpt/history.jsonl"

enum { TEXT_BYTES = 1024 };

static void add_score(void *text, const ckpt_score *score)
{
    size_t used = strlen(text);
    assert_true(score->time > 0);
    snprintf((char *)text + used, TEXT_BYTES - used, "%d:%s=%g ", (int)score->step, score->metric,
             score->value);
}

static const char *history_of(ckpt_run *run)
{
    static char text[TEXT_BYTES];
    text[0] = '\0';
    assert_ok(ckpt_run_history(run, add_score, text, &err));
    return text;
}

static ckpt_status score(ckpt_run *run, int64_t step, const char *metric, double value)
{
    ckpt_checkpoint *checkpoint;
    assert_ok(ckpt_run_find(run, step, &checkpoint, &err));
    ckpt_status status = ckpt_checkpoint_score(checkpoint, metric, value, &err);
    ckpt_checkpoint_free(checkpoint);
    return status;
}

static void scores_outlive_their_checkpoints_in_the_order_given(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", POLICY(.keep_last = 2));
    assert_string_equal(history_of(run), "");
    save_step(run, 1, 0.5);
    save_step(run, 2, NAN);
    assert_ok(score(run, 1, "bleu", INFINITY));
    assert_ok(score(run, 1, "loss", 0.25));
    assert_fails(score(run, 1, "", 1), CKPT_INVALID, "empty");
    save_step(run, 3, 0.5);
    assert_ok(try_save(run, 3, 0.5, CKPT_SAVE_OVERWRITE));
    save_steps(run, 4, 5);
    assert_string_equal(history_of(run),
                        "1:loss=0.5 2:loss=nan 1:bleu=inf 1:loss=0.25 3:loss=0.5 3:loss=0.5 ");
    ckpt_run_free(run);
}

static void a_torn_line_costs_no_score(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", POLICY(.keep_last = 1));
    save_step(run, 1, 0.5);
    assert_int_equal(truncate(HISTORY, 20), 0);
    assert_string_equal(history_of(run), "1:loss=0.5 ");
    save_step(run, 2, 0.25);
    assert_string_equal(history_of(run), "2:loss=0.25 1:loss=0.5 ");
    ckpt_run_free(run);
}

static void a_flipped_bit_gives_a_warning_and_no_wrong_score(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", NULL);
    save_step(run, 1, 0.5);
    save_step(run, 2, NO_LOSS);
    remove_tree("out/checkpoint-1");
    assert_string_equal(history_of(run), "1:loss=0.5 ");
    assert_string_equal(take_warnings(), "");
    size_t length;
    unsigned char *bytes = (unsigned char *)get_file(HISTORY, &length);
    for (size_t bit = 0; bit < 8 * length; bit++) {
        bytes[bit / 8] ^= 1U << bit % 8;
        put_file(HISTORY, bytes, length);
        bytes[bit / 8] ^= 1U << bit % 8;
        assert_string_equal(history_of(run), "");
        assert_contains(take_warnings(), "fail their checksums");
    }
    free(bytes);
    ckpt_run_free(run);
}

static void the_history_is_synced_only_before_a_deletion(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", POLICY(.keep_last = 1));
    record_changes();
    save_step(run, 1, 0.5);
    assert_false(happened_in_order("sync history.jsonl"));
    save_step(run, 2, 0.25);
    assert_true(happened_in_order("sync history.jsonl,sync .ckpt,rename work-"));
    ckpt_run_free(run);
}

static void an_unwritable_history_is_a_warning_and_holds_its_checkpoints(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", POLICY(.keep_last = 1));
    save_step(run, 1, NO_LOSS);
    assert_int_equal(mkdir(HISTORY, 0777), 0);
    save_step(run, 2, 0.5);
    assert_contains(take_warnings(), "not in the history");
    save_step(run, 3, NO_LOSS);
    assert_string_equal(steps_of(run), "2 3");
    ckpt_run_free(run);
}

static void a_full_disk_can_be_pruned_if_no_score_is_lost(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", NULL);
    save_step(run, 1, 0.5);
    uint64_t first_line = size_of(HISTORY);
    save_step(run, 2, 0.25);
    save_step(run, 3, NO_LOSS);
    assert_int_equal(truncate(HISTORY, (off_t)first_line), 0);
    fill_the_disk();
    assert_fails(ckpt_run_prune(run, POLICY(.keep_last = 1), 0, NULL, &err), CKPT_NO_SPACE,
                 "history");
    assert_string_equal(steps_of(run), "2 3");
    assert_string_equal(history_of(run), "1:loss=0.5 2:loss=0.25 ");
    ckpt_run_free(run);
}

static void a_score_keeps_the_keys_of_later_versions(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", NULL);
    struct manifest manifest;
    char *text;
    save_step(run, 1, NO_LOSS);
    assert_ok(checkpoint_read_manifest("out/checkpoint-1", &manifest, &err));
    assert_int_equal(json_object_set_new(manifest.original, "host", json_string("node7")), 0);
    assert_ok(manifest_to_text(&manifest, &text, &err));
    put_text("out/checkpoint-1/ckpt.json", text);
    mem_free(text);
    manifest_clear(&manifest);

    assert_ok(score(run, 1, "bleu", 3));
    text = get_file("out/checkpoint-1/ckpt.json", NULL);
    assert_contains(text, "node7");
    assert_contains(text, "bleu");
    free(text);
    assert_int_equal(resume_step(run, CKPT_LATEST), 1);
    ckpt_run_free(run);
}

static ckpt_status score_under_own_name(void)
{
    char metric[32];
    snprintf(metric, sizeof metric, "m%d", (int)getpid());
    ckpt_run *run = open_run("out", NULL);
    ckpt_status status = score(run, 1, metric, 1);
    ckpt_run_free(run);
    return status;
}

static void scores_given_at_once_all_arrive(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", NULL);
    ckpt_checkpoint *checkpoint;
    save_step(run, 1, NO_LOSS);
    assert_int_equal(count_outcomes(6, score_under_own_name, CKPT_OK, CKPT_OK), 6);
    assert_ok(ckpt_run_find(run, 1, &checkpoint, &err));
    assert_int_equal(ckpt_checkpoint_describe(checkpoint)->metric_count, 6);
    ckpt_checkpoint_free(checkpoint);
    ckpt_run_free(run);
}

static void a_score_is_synced_even_by_a_run_that_saves_without_syncs(void **state)
{
    (void)state;
    ckpt_run *run = open_run_with("out", NULL, (ckpt_options){.flags = CKPT_NO_SYNC});
    ckpt_checkpoint *checkpoint;
    save_steps(run, 1, 1);
    assert_ok(ckpt_run_find(run, 1, &checkpoint, &err));
    record_changes();
    assert_ok(ckpt_checkpoint_score(checkpoint, "loss", 0.5, &err));
    assert_true(happened_in_order("sync checkpoint-1"));
    ckpt_checkpoint_free(checkpoint);
    ckpt_run_free(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(scores_outlive_their_checkpoints_in_the_order_given),
        TEST(a_torn_line_costs_no_score),
        TEST(a_flipped_bit_gives_a_warning_and_no_wrong_score),
        TEST(the_history_is_synced_only_before_a_deletion),
        TEST(an_unwritable_history_is_a_warning_and_holds_its_checkpoints),
        TEST(a_full_disk_can_be_pruned_if_no_score_is_lost),
        TEST(a_score_keeps_the_keys_of_later_versions),
        TEST(scores_given_at_once_all_arrive),
        TEST(a_score_is_synced_even_by_a_run_that_saves_without_syncs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
