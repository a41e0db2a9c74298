/* Runs of other tools: Trainer's folders, plain numbered ones, and the notes on both. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "fault_support.h"
#include "os/folder.h"
#include "reading.h"
#include "run_support.h"

#define BY_EVAL .metric = "eval_loss", .mode = CKPT_MIN
#define HEADER "{\"w\":{\"dtype\":\"I64\",\"shape\":[1],\"data_offsets\":[0,8]}}"
#define BEST(step, named, score)                                                                   \
    "\"best_global_step\": " #step                                                                 \
    ", \"best_model_checkpoint\": \"C:\\\\old\\\\checkpoint-" #named                               \
    "\", \"best_metric\": " #score ","

/* An archive without members, whose empty directory starts at its end record. */
static const char zip[64] = {'P', 'K', 3, 4, [42] = 'P', 'K', 5, 6, [58] = 42};

/* Valid until the next call. */
static const char *inside(int64_t step, const char *name)
{
    static char path[128];
    snprintf(path, sizeof path, "out/checkpoint-%lld/%s", (long long)step, name);
    return path;
}

/* `more` is further members of its state, each with a comma after it. */
static void put_trainers(int64_t step, double loss, const char *more)
{
    char text[512];
    snprintf(text, sizeof text,
             "{%s \"global_step\": %lld, \"log_history\": [{\"eval_loss\": 0.1, \"step\": 50}, "
             "{\"eval_loss\": %g, \"step\": %lld}]}",
             more, (long long)step, loss, (long long)step);
    assert_ok(os_make_dirs(inside(step, ""), false, &err));
    put_text(inside(step, "config.json"), "{}");
    put_foreign(inside(step, "model.safetensors"), HEADER, &step, sizeof step);
    put_file(inside(step, "training_args.bin"), zip, sizeof zip);
    put_file(inside(step, "optimizer.pt"), zip, sizeof zip);
    put_text(inside(step, "trainer_state.json"), text);
}

/* Steps 1 to `last`, each worse than the one before. */
static void put_run(int64_t last)
{
    for (int64_t step = 1; step <= last; step++)
        put_trainers(step, (double)step, "");
}

static void put_plain(const char *name, const char *contents)
{
    char path[128];
    snprintf(path, sizeof path, "out/%s", name);
    assert_ok(os_make_dirs(path, false, &err));
    snprintf(path, sizeof path, "out/%s/weights.dat", name);
    put_text(path, contents);
}

static ckpt_run *run;

static ckpt_status reopen(const char *path, const char *prefix, const ckpt_policy *policy)
{
    ckpt_run_options options = {.size = sizeof options, .policy = policy, .prefix = prefix};
    ckpt_run_free(run);
    return ckpt_run_open(path, &options, &run, &err);
}

static int leave(void **state)
{
    ckpt_run_free(run);
    run = NULL;
    return leave_scratch(state);
}

#define RUN_TEST(name) cmocka_unit_test_setup_teardown(name, enter_scratch, leave)

static const char *left_by(const ckpt_policy *policy)
{
    assert_ok(reopen("out", NULL, policy));
    assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
    return steps_of(run);
}

static ckpt_checkpoint *find(int64_t step)
{
    ckpt_checkpoint *checkpoint;
    assert_ok(ckpt_run_find(run, step, &checkpoint, &err));
    return checkpoint;
}

/* The pointers in it are not valid. */
static ckpt_checkpoint_info facts(int64_t step)
{
    ckpt_checkpoint *checkpoint = find(step);
    ckpt_checkpoint_info info = *ckpt_checkpoint_describe(checkpoint);
    ckpt_checkpoint_free(checkpoint);
    return info;
}

static double score_of(int64_t step, const char *metric)
{
    ckpt_checkpoint *checkpoint = find(step);
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(checkpoint);
    double score = NO_LOSS;
    for (uint32_t i = 0; i < info->metric_count; i++)
        if (strcmp(info->metric_names[i], metric) == 0)
            score = info->metric_values[i];
    ckpt_checkpoint_free(checkpoint);
    return score;
}

static void pin_and_score(int64_t step, double bleu)
{
    ckpt_checkpoint *checkpoint = find(step);
    assert_ok(ckpt_checkpoint_pin(checkpoint, 1, &err));
    assert_ok(ckpt_checkpoint_score(checkpoint, "bleu", bleu, &err));
    ckpt_checkpoint_free(checkpoint);
}

static void a_better_step_that_was_never_saved_scores_nothing(void **state)
{
    (void)state;
    put_trainers(100, 0.3, "\"best_global_step\": 50, \"best_metric\": 0.1,");
    put_trainers(200, 0.2, "\"best_global_step\": 50, \"best_metric\": 0.1,");
    assert_ok(reopen("out", NULL, POLICY(BY_EVAL)));
    assert_true(facts(CKPT_BEST).step == 200 && score_of(200, "eval_loss") == 0.2);
    assert_int_equal(facts(200).layout, CKPT_LAYOUT_TRAINER);
    assert_string_equal(left_by(POLICY(.mode = CKPT_MIN, .keep_best = 1)), "100 200");
}

static void an_earlier_best_keeps_its_own_score(void **state)
{
    (void)state;
    put_trainers(100, 0.3, BEST(100, 100, 0.3));
    put_trainers(200, 0.2, BEST(150, 100, 0.1));
    put_trainers(300, 0.4, BEST(150, 100, 0.1));
    assert_string_equal(left_by(POLICY(.mode = CKPT_MIN, .keep_best = 1)), "100 200 300");
    assert_true(score_of(100, "best_metric") == 0.3);
}

static void best_metric_drops_only_what_it_can_rank(void **state)
{
    (void)state;
    put_trainers(1, 0.3, BEST(1, 1, 0.3));
    for (int step = 2; step <= 4; step++)
        put_trainers(step, 0.2, BEST(2, 2, 0.2));
    assert_string_equal(left_by(POLICY(.mode = CKPT_MIN, .keep_best = 2)), "1 2 3 4");
    assert_true(score_of(1, "best_metric") == NO_LOSS);
    assert_string_equal(left_by(POLICY(.mode = CKPT_MIN, .keep_best = 1)), "2 4");
}

static void a_best_outlives_the_only_state_that_named_it(void **state)
{
    (void)state;
    put_trainers(1, 0.3, "");
    put_trainers(2, 0.4, BEST(1, 1, 0.3));
    assert_ok(os_make_dir("root", &err));
    assert_int_equal(rename("out", "root/run-0"), 0);
    ckpt_sweep_options options = {
        .size = sizeof options, .flags = CKPT_SWEEP_FINAL, .mode = CKPT_MIN};
    assert_ok(ckpt_sweep("root", &options, NULL, &err));
    assert_ok(reopen("root/run-0", NULL, NULL));
    assert_string_equal(steps_of(run), "1");
    assert_true(score_of(1, "best_metric") == 0.3);
}

static void a_metric_that_was_always_nan_reads_as_nan(void **state)
{
    (void)state;
    put_trainers(1, 0, "\"best_metric\": -Infinity, \"best_model_checkpoint\": null,");
    assert_ok(reopen("out", NULL, NULL));
    assert_true(isnan(score_of(1, "best_metric")));
}

static void a_mode_alone_takes_the_stored_metric_first(void **state)
{
    (void)state;
    assert_ok(reopen("out", NULL, POLICY(.mode = CKPT_MIN)));
    assert_string_equal(ckpt_run_describe(run)->policy->metric, "best_metric");
    assert_ok(reopen("out", NULL, POLICY(.metric = "loss", .mode = CKPT_MIN)));
    save_step(run, 1, 0.5);
    assert_ok(reopen("out", NULL, POLICY(.mode = CKPT_MIN)));
    assert_string_equal(ckpt_run_describe(run)->policy->metric, "loss");
}

static void what_is_incomplete_fills_no_slot_and_stays(void **state)
{
    (void)state;
    put_run(8);
    assert_int_equal(unlink(inside(3, "trainer_state.json")), 0);
    put_text(inside(4, "trainer_state.json"), "{\"global_step\": 4");
    put_text(inside(5, "trainer_state.json"), "{\"global_step\": 1}");
    assert_int_equal(truncate(inside(6, "model.safetensors"), 65), 0);
    assert_int_equal(unlink(inside(7, "model.safetensors")), 0);
    assert_int_equal(unlink(inside(8, "model.safetensors")), 0);
    put_file(inside(8, "pytorch_model.bin"), zip, sizeof zip - 1);
    assert_string_equal(left_by(POLICY(.keep_last = 1)), "2 3 4 5 6 7 8");
    ckpt_plan *plan;
    assert_ok(ckpt_run_list(run, &plan, &err));
    for (uint64_t i = 1; i < ckpt_plan_count(plan); i++)
        assert_string_equal(ckpt_plan_at(plan, i)->reason, "incomplete");
    ckpt_plan_free(plan);
}

static void weights_are_whole_in_any_of_their_forms(void **state)
{
    (void)state;
    put_run(3);
    assert_int_equal(
        rename("out/checkpoint-1/model.safetensors", inside(1, "adapter_model.safetensors")), 0);
    assert_int_equal(rename("out/checkpoint-2/model.safetensors", inside(2, "a.safetensors")), 0);
    put_text(inside(2, "model.safetensors.index.json"),
             "{\"weight_map\": {\"w\": \"a.safetensors\"}}");
    assert_int_equal(unlink(inside(3, "model.safetensors")), 0);
    put_text(inside(3, "pytorch_model.bin.index.json"),
             "{\"weight_map\": {\"w\": \"pytorch_model-1.bin\"}}");
    assert_ok(reopen("out", NULL, NULL));
    assert_int_equal(facts(3).condition, CKPT_DAMAGED);
    put_file(inside(3, "pytorch_model-1.bin"), zip, sizeof zip);
    assert_true(facts(1).item_count == 1 && facts(2).item_count == 1);
    assert_int_equal(facts(3).condition, CKPT_OK);
    ckpt_reader *reader;
    ckpt_checkpoint *pickled = find(3);
    assert_fails(ckpt_checkpoint_open_item(pickled, NULL, &reader, &err), CKPT_WRONG_FORMAT,
                 "pytorch_model-1.bin: this is a zip archive that neither");
    ckpt_checkpoint_free(pickled);
    assert_int_equal(unlink(inside(2, "a.safetensors")), 0);
    assert_int_equal(facts(2).condition, CKPT_DAMAGED);
}

static void lookalikes_and_what_symlinks_name_are_untouched(void **state)
{
    (void)state;
    put_run(2);
    static const char *const names[] = {"checkpoint-0", "tmp-checkpoint-1", "checkpoint-1.tmp",
                                        "checkpoint-best", "data"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        put_plain(names[i], "mine");
    assert_int_equal(symlink("../data", inside(1, "link")), 0);
    assert_int_equal(symlink("checkpoint-2", "out/checkpoint-9"), 0);
    put_text(inside(1, "results.txt"), "goes with it");
    left_by(POLICY(.keep_last = 1));
    assert_string_equal(listing("out"), ".ckpt checkpoint-0 checkpoint-1.tmp checkpoint-2 "
                                        "checkpoint-9 checkpoint-best data tmp-checkpoint-1");
    assert_string_equal(listing("out/data"), "weights.dat");
    assert_string_equal(listing("out/.ckpt"), "history.jsonl lock");
}

static void a_save_neither_moves_nor_prunes_them(void **state)
{
    (void)state;
    put_run(2);
    put_plain("checkpoint-3", "the first file of a save");
    assert_ok(reopen("out", NULL, POLICY(.keep_last = 1)));
    assert_fails(try_save(run, 3, NO_LOSS, CKPT_SAVE_OVERWRITE), CKPT_EXISTS, "Trainer");
    assert_fails(try_save(run, 2, NO_LOSS, CKPT_SAVE_SKIP | CKPT_SAVE_REWIND), CKPT_EXISTS,
                 "Trainer");
    ckpt_state *empty = ckpt_state_new();
    assert_fails(ckpt_run_resume(run, 2, empty, NULL, &err), CKPT_WRONG_FORMAT, "Trainer");
    ckpt_state_free(empty);
    save_steps(run, 4, 6);
    assert_string_equal(steps_of(run), "1 2 3 6");
}

static void the_newest_whole_optimizer_is_kept(void **state)
{
    (void)state;
    put_run(4);
    assert_int_equal(unlink(inside(3, "optimizer.pt")), 0);
    put_file(inside(4, "optimizer.pt"), zip, 20);
    assert_string_equal(left_by(POLICY(.keep_last = 1)), "2 3 4");
}

static void record_finding(void *context, const ckpt_finding *finding)
{
    char *seen = context;
    assert_false(finding->checksummed);
    seen[strlen(seen)] = *(finding->status == CKPT_OK ? "unverified" : "damaged");
}

static void they_verify_as_unverified_or_damaged(void **state)
{
    (void)state;
    char seen[8] = "";
    put_run(3);
    put_text(inside(2, "optimizer.pt"), "");
    assert_fails(ckpt_verify("out", NULL, record_finding, seen, &err), CKPT_DAMAGED, "cut short");
    assert_string_equal(seen, "udu");
}

static int64_t modified(const char *path)
{
    struct os_info info;
    assert_ok(os_lstat(path, &info, &err));
    return info.modified_ns;
}

static void notes_are_outside_the_checkpoint_and_move_with_the_run(void **state)
{
    (void)state;
    put_run(3);
    int64_t before = modified("out/checkpoint-1");
    assert_ok(reopen("out", NULL, NULL));
    pin_and_score(1, 30);
    assert_string_equal(left_by(POLICY(.keep_last = 1)), "1 3");
    assert_true(modified("out/checkpoint-1") == before);
    assert_fails(ckpt_run_export(run, 1, inside(3, "release"), NULL, &err), CKPT_INVALID, "");

    remove_tree("out/checkpoint-1"); /* a copy has other inodes and times */
    put_trainers(1, 1, "");
    put_text(inside(1, "results.json"), "{}");
    assert_int_equal(rename("out", "copy"), 0);
    ckpt_checkpoint *opened;
    assert_ok(ckpt_checkpoint_open("copy/checkpoint-1", NULL, &opened, &err));
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(opened);
    assert_true(info->pinned && info->metric_count == 2 && info->metric_values[1] == 30);
    ckpt_checkpoint_free(opened);
}

static void another_save_of_the_step_takes_the_pin_but_not_the_score(void **state)
{
    (void)state;
    put_plain("model_1", "first");
    assert_ok(reopen("out", "model_", NULL));
    pin_and_score(1, 30);
    ckpt_checkpoint *stale = find(1);
    put_plain("model_1", "other");
    assert_fails(ckpt_checkpoint_score(stale, "bleu", 31, &err), CKPT_MISMATCH, "saved anew");
    ckpt_checkpoint_free(stale);
    assert_true(facts(1).pinned && score_of(1, "bleu") == NO_LOSS);
}

static void a_note_that_cannot_be_read_forbids_deletion(void **state)
{
    (void)state;
    put_run(3);
    assert_ok(reopen("out", NULL, POLICY(.keep_last = 1)));
    pin_and_score(1, 30);
    flip_bit("out/.ckpt/note-checkpoint-1.json", -10);
    assert_fails(ckpt_run_prune(run, NULL, 0, NULL, &err), CKPT_DAMAGED, "may hold a pin");
    ckpt_plan *plan;
    assert_ok(ckpt_run_list(run, &plan, &err));
    assert_string_equal(ckpt_plan_at(plan, 1)->reason, "notes unreadable");
    ckpt_plan_free(plan);
    assert_string_equal(steps_of(run), "1 2 3");
}

static void add_up(void *sum, const ckpt_score *score)
{
    *(double *)sum += score->value;
}

static void the_history_has_the_scores_of_the_deleted(void **state)
{
    (void)state;
    double sum = 0;
    put_run(4);
    assert_string_equal(left_by(POLICY(BY_EVAL, .keep_best = 1)), "1 4");
    assert_ok(ckpt_run_history(run, add_up, &sum, &err));
    assert_true(sum == 1 + 2 + 3 + 4);
}

static void plain_folders_go_by_step_and_duplicate_steps_stay(void **state)
{
    (void)state;
    static const char *const names[] = {"model_9",  "model_0010", "model_2",
                                        "model_02", "model_3x",   "model_"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        put_plain(names[i], names[i]);
    assert_ok(os_make_dir("out/model_99", &err));
    put_trainers(1, 0.5, "");
    assert_int_equal(rename("out/checkpoint-1", "out/model_1"), 0);
    assert_ok(reopen("out", "model_", POLICY(.keep_last = 1)));
    assert_true(facts(CKPT_LATEST).step == 10 && facts(10).layout == CKPT_LAYOUT_PLAIN);
    assert_true(facts(1).layout == CKPT_LAYOUT_TRAINER && score_of(1, "eval_loss") == 0.5);
    assert_fails(ckpt_run_export(run, 2, "release", NULL, &err), CKPT_MISMATCH, "same step");
    assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
    assert_string_equal(listing("out"),
                        ".ckpt model_ model_0010 model_02 model_1 model_2 model_3x model_99");
    assert_fails(try_save(run, 11, NO_LOSS, 0), CKPT_INVALID, "prefix");
    assert_fails(reopen("out", "../model_", NULL), CKPT_INVALID, "prefix");
}

static void an_empty_prefix_takes_bare_numbers_but_no_run(void **state)
{
    (void)state;
    static const char *const names[] = {"0", "25", "50", "75.orbax-checkpoint-tmp-1", "logs", "7"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        put_plain(names[i], names[i]);
    put_trainers(1, 0.5, "");
    assert_int_equal(rename("out/checkpoint-1", "out/7/checkpoint-1"), 0);
    assert_ok(reopen("out", "", POLICY(.keep_last = 2)));
    assert_ok(ckpt_run_prune(run, NULL, 0, NULL, &err));
    assert_string_equal(listing("out"), ".ckpt 25 50 7 75.orbax-checkpoint-tmp-1 logs");
}

static const char *left_after_save(const ckpt_policy *policy)
{
    assert_ok(reopen("out", NULL, policy));
    assert_ok(ckpt_run_prune(run, NULL, CKPT_PRUNE_AFTER_SAVE, NULL, &err));
    return steps_of(run);
}

static void a_prune_after_their_save_keeps_what_former_rules_hold(void **state)
{
    (void)state;
    put_run(4);
    assert_string_equal(left_after_save(POLICY(.keep_last = 1, .keep_every = 2)), "2 4");
    for (int64_t step = 5; step <= 7; step++) {
        put_trainers(step, 9, "");
        left_after_save(POLICY(.keep_last = 1));
    }
    assert_string_equal(steps_of(run), "2 4 7");
    put_trainers(8, 9, "");
    assert_string_equal(left_after_save(NULL), "2 4 7 8");
    assert_fails(ckpt_run_prune(run, NULL, CKPT_PRUNE_AFTER_SAVE | CKPT_PRUNE_DRY_RUN, NULL, &err),
                 CKPT_INVALID, "dry run");
    assert_string_equal(left_by(NULL), "8");
}

static int allocations_left;

static bool runs_out(void)
{
    return allocations_left-- == 0;
}

static void a_lack_of_memory_never_passes_for_a_verdict(void **state)
{
    (void)state;
    put_trainers(1, 0.3, BEST(1, 1, 0.3) "\"trial_params\": {\"rate\": 1},");
    put_trainers(2, 0.4, BEST(1, 1, 0.3));
    assert_ok(reopen("out", NULL, POLICY(.mode = CKPT_MIN)));
    pin_and_score(2, 30);
    ckpt_checkpoint *best = NULL;
    for (int nth = 0; !best; nth++) {
        allocations_left = nth;
        mem_should_fail = runs_out;
        ckpt_status status = ckpt_run_find(run, CKPT_BEST, &best, &err);
        mem_should_fail = NULL;
        assert_int_equal(status, allocations_left < 0 ? CKPT_NO_MEMORY : CKPT_OK);
    }
    assert_true(ckpt_checkpoint_describe(best)->step == 1);
    ckpt_checkpoint_free(best);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RUN_TEST(a_better_step_that_was_never_saved_scores_nothing),
        RUN_TEST(an_earlier_best_keeps_its_own_score),
        RUN_TEST(best_metric_drops_only_what_it_can_rank),
        RUN_TEST(a_best_outlives_the_only_state_that_named_it),
        RUN_TEST(a_metric_that_was_always_nan_reads_as_nan),
        RUN_TEST(a_mode_alone_takes_the_stored_metric_first),
        RUN_TEST(what_is_incomplete_fills_no_slot_and_stays),
        RUN_TEST(weights_are_whole_in_any_of_their_forms),
        RUN_TEST(lookalikes_and_what_symlinks_name_are_untouched),
        RUN_TEST(a_save_neither_moves_nor_prunes_them),
        RUN_TEST(the_newest_whole_optimizer_is_kept),
        RUN_TEST(they_verify_as_unverified_or_damaged),
        RUN_TEST(notes_are_outside_the_checkpoint_and_move_with_the_run),
        RUN_TEST(another_save_of_the_step_takes_the_pin_but_not_the_score),
        RUN_TEST(a_note_that_cannot_be_read_forbids_deletion),
        RUN_TEST(the_history_has_the_scores_of_the_deleted),
        RUN_TEST(plain_folders_go_by_step_and_duplicate_steps_stay),
        RUN_TEST(an_empty_prefix_takes_bare_numbers_but_no_run),
        RUN_TEST(a_prune_after_their_save_keeps_what_former_rules_hold),
        RUN_TEST(a_lack_of_memory_never_passes_for_a_verdict),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
