/* The export that a sweep keeps of its winner, and exports of other tools' checkpoints. */
#include "format/run/marker.h"
#include "sweeping.h"

#define OPTIONS(...) (&(ckpt_export_options){.size = sizeof(ckpt_export_options), __VA_ARGS__})
#define PATTERNS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define FIRST "root/run-0/checkpoint-1"

static ckpt_status sweep_into_best(const ckpt_export_options *options)
{
    return sweep(SWEEP(.metric = "eval_loss", .mode = CKPT_MIN, FINAL, .keep_best = 1,
                       .export_to = "root/best", .export_options = options));
}

static int64_t outcome_of(const ckpt_export_options *options)
{
    assert_ok(sweep_into_best(options));
    return board->export_outcome;
}

static ckpt_status export_first(const ckpt_export_options *options)
{
    ckpt_run *run = open_run("root/run-0", NULL);
    ckpt_status status = ckpt_run_export(run, 1, "out", options, &err);
    ckpt_run_free(run);
    return status;
}

static void only_a_better_model_replaces_the_export(void **state)
{
    (void)state;
    make_trainer_checkpoint("run-0", 1, 0.5, 1);
    assert_int_equal(outcome_of(NULL), CKPT_EXPORT_WRITTEN);
    assert_int_equal(outcome_of(NULL), CKPT_EXPORT_UNCHANGED);
    make_trainer_checkpoint("run-1", 2, 0.25, 2);
    assert_int_equal(outcome_of(NULL), CKPT_EXPORT_WRITTEN);
    assert_int_equal(model_value("root/best"), 2);
    remove_tree("root/run-1");
    make_trainer_checkpoint("run-2", 3, 0.3, 3);
    assert_int_equal(outcome_of(NULL), CKPT_EXPORT_BETTER);
    assert_int_equal(model_value("root/best"), 2);
    flip_bit("root/best/" MODEL, -1);
    assert_fails(sweep_into_best(NULL), CKPT_DAMAGED, "restore or remove it");
}

static ckpt_status export_the_better(void)
{
    ckpt_run *run = open_run("better", NULL);
    ckpt_status status = ckpt_run_export(run, 2, "link", NULL, &err);
    ckpt_run_free(run);
    return status;
}

static void an_export_between_its_renames_is_read_and_finished(void **state)
{
    (void)state;
    refuse_rename_flags();
    make_trainer_checkpoint("run-0", 1, 0.5, 1);
    assert_int_equal(outcome_of(NULL), CKPT_EXPORT_WRITTEN);
    make_trainer_checkpoint("run-1", 2, 0.25, 2);
    assert_int_equal(rename("root/run-1", "better"), 0);
    assert_int_equal(symlink("root/best", "link"), 0);
    for (int nth = 1; exists("root/best"); nth++)
        assert_true(crashes_at(nth, export_the_better));

    uint32_t before = fingerprint();
    const char *const paths[] = {"root/best", "root/best/", ("root/best/" MODEL), "link"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        assert_int_equal(model_value(paths[i]), 2);
        assert_ok(ckpt_verify(paths[i], NULL, NULL, NULL, &err));
    }
    assert_ok(sweep(SWEEP(.metric = "eval_loss", .mode = CKPT_MIN, DRY, .export_to = "link")));
    assert_int_equal(board->export_outcome, CKPT_EXPORT_BETTER);
    assert_int_equal(fingerprint(), before);

    assert_int_equal(outcome_of(NULL), CKPT_EXPORT_BETTER);
    assert_string_equal(listing("root"), ".ckpt best run-0");
    assert_int_equal(model_value("root/best"), 2);
}

static void other_options_or_damage_make_the_export_again(void **state)
{
    (void)state;
    make_trainer_checkpoint("run-0", 1, 0.5, 1);
    const ckpt_export_options *ways[] = {NULL, OPTIONS(.dtype = CKPT_BF16),
                                         OPTIONS(.max_shard_size = 300),
                                         OPTIONS(.exclude = PATTERNS("config")), NULL};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        assert_int_equal(outcome_of(ways[i]), CKPT_EXPORT_WRITTEN);
        assert_int_equal(outcome_of(ways[i]), CKPT_EXPORT_UNCHANGED);
    }
    flip_bit("root/best/" MODEL, -1);
    assert_int_equal(outcome_of(NULL), CKPT_EXPORT_WRITTEN);
    assert_int_equal(unlink("root/best/config.json"), 0);
    assert_int_equal(outcome_of(NULL), CKPT_EXPORT_WRITTEN);
    assert_int_equal(model_value("root/best"), 1);
}

static void an_export_that_cannot_be_compared_or_made_forbids_deletion(void **state)
{
    (void)state;
    make_search(1);
    assert_ok(sweep(SWEEP(BY_LOSS, FINAL, .export_to = "root/best")));
    make_trainer_checkpoint("run-1", 1, 0.5, 1);
    make_trainer_checkpoint("run-2", 1, 0.75, 1);
    assert_fails(sweep_into_best(NULL), CKPT_EXISTS, "no score for \"eval_loss\"");
    assert_int_equal(unlink("root/best/" MARKER_NAME), 0);
    assert_fails(sweep_into_best(NULL), CKPT_EXISTS, "not from an earlier export");
    assert_fails(sweep(SWEEP(BY_LOSS, DRY, .export_to = "root/best")), CKPT_EXISTS, "not from");
    remove_tree("root/best");
    fill_the_disk();
    assert_fails(sweep_into_best(NULL), CKPT_NO_SPACE, "nothing was deleted");
    assert_true(exists("root/run-2/checkpoint-1"));
}

static void the_export_and_the_ledger_come_before_any_deletion(void **state)
{
    (void)state;
    make_trainer_checkpoint("run-0", 1, 0.5, 1);
    make_trainer_checkpoint("run-1", 2, 0.75, 1);
    record_changes();
    assert_ok(sweep_into_best(NULL));
    assert_true(happened_in_order("rename best,sync root,rename ledger.json,sync .ckpt,"
                                  "sync checkpoint-1,unlink optimizer.pt"));
}

static void training_state_is_left_out(void **state)
{
    (void)state;
    make_trainer_checkpoint("run-0", 1, 0.5, 1);
    static const char *const more[] = {"rng_state_3.pth",
                                       "optimizer.bin",
                                       "scaler.pt",
                                       "tokenizer.json",
                                       "global_step1/mp_rank_00_model_states.pt",
                                       "README.md"};
    assert_ok(os_make_dirs(FIRST "/global_step1", false, &err));
    for (size_t i = 0; i < COUNT_OF(more); i++)
        put_text(inside(FIRST, more[i]), "x");
    assert_ok(export_first(OPTIONS(.exclude = PATTERNS("*.md", "vocab"))));
    assert_string_equal(listing("out"), MARKER_NAME " config.json " MODEL " tokenizer.json");
    assert_contains(take_warnings(), "\"vocab\" matches none");
    assert_int_equal(model_value("out"), 1);
}

static void a_conversion_excludes_too(void **state)
{
    (void)state;
    assert_ok(os_make_dirs("in", false, &err));
    assert_ok(save_model("in/" MODEL, 1, (ckpt_options){0}));
    put_text("in/config.json", "{}");
    put_text("in/notes.txt", "mine");
    ckpt_reader *reader;
    assert_ok(ckpt_reader_open("in", NULL, &reader, &err));
    assert_ok(ckpt_reader_convert(reader, "out", NULL, OPTIONS(.exclude = PATTERNS("notes")), NULL,
                                  &err));
    ckpt_reader_free(reader);
    assert_string_equal(listing("out"), MARKER_NAME " config.json " MODEL);
}

static void an_adapter_keeps_its_name(void **state)
{
    (void)state;
    make_trainer_checkpoint("run-0", 1, 0.5, 1);
    assert_int_equal(rename(FIRST "/" MODEL, FIRST "/adapter_model.safetensors"), 0);
    assert_int_equal(rename(FIRST "/config.json", FIRST "/adapter_config.json"), 0);
    assert_ok(export_first(NULL));
    assert_string_equal(listing("out"),
                        MARKER_NAME " adapter_config.json adapter_model.safetensors");
}

static void pickled_weights_are_copied_unread(void **state)
{
    (void)state;
    make_trainer_checkpoint("run-0", 1, 0.5, 1);
    assert_int_equal(unlink(FIRST "/" MODEL), 0);
    put_text(FIRST "/pytorch_model.bin", "weights");
    assert_fails(export_first(OPTIONS(.dtype = CKPT_BF16)), CKPT_DAMAGED, "only 7 bytes");
    assert_fails(export_first(OPTIONS(.max_shard_size = 9)), CKPT_DAMAGED, "only 7 bytes");
    assert_int_equal(outcome_of(NULL), CKPT_EXPORT_WRITTEN);
    assert_int_equal(outcome_of(NULL), CKPT_EXPORT_UNCHANGED);
    assert_string_equal(listing("root/best"), MARKER_NAME " config.json pytorch_model.bin");
    assert_int_equal(size_of("root/best/pytorch_model.bin"), strlen("weights"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SWEEP_TEST(only_a_better_model_replaces_the_export),
        SWEEP_TEST(an_export_between_its_renames_is_read_and_finished),
        SWEEP_TEST(other_options_or_damage_make_the_export_again),
        SWEEP_TEST(an_export_that_cannot_be_compared_or_made_forbids_deletion),
        SWEEP_TEST(the_export_and_the_ledger_come_before_any_deletion),
        SWEEP_TEST(training_state_is_left_out),
        SWEEP_TEST(a_conversion_excludes_too),
        SWEEP_TEST(an_adapter_keeps_its_name),
        SWEEP_TEST(pickled_weights_are_copied_unread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
