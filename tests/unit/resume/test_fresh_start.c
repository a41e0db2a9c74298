/* The warning that a run starts afresh in a folder that has been trained in. */
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "fault_support.h"
#include "os/folder.h"
#include "run_support.h"

/* What a first resume of "run" warns of. A second one through its handle must be quiet. */
static const char *warnings_of_a_start(void)
{
    static char warnings[4096];
    ckpt_run *run = open_run("run", NULL);
    assert_int_equal(resume_step(run, CKPT_LATEST), -1);
    snprintf(warnings, sizeof warnings, "%s", take_warnings());
    assert_int_equal(resume_step(run, CKPT_LATEST), -1);
    assert_string_equal(take_warnings(), "");
    ckpt_run_free(run);
    return warnings;
}

static void lose_a_run(const ckpt_policy *policy, double loss)
{
    ckpt_run *run = open_run("run", policy);
    save_step(run, 3, loss);
    ckpt_run_free(run);
    remove_tree("run/checkpoint-3");
}

static void put_inside(const char *name)
{
    struct path path, folder;
    assert_ok(path_join(&path, "run", name, &err));
    assert_ok(path_parent(&folder, path.text, &err));
    assert_ok(os_make_dirs(folder.text, false, &err));
    put_text(path.text, "");
}

static void a_history_without_checkpoints_warns(void **state)
{
    (void)state;
    lose_a_run(NULL, 0.5);
    assert_contains(warnings_of_a_start(), "run has no checkpoint, but its history reaches step 3");
    remove_tree("run/.ckpt");
    assert_string_equal(warnings_of_a_start(), "");
}

static void so_does_a_run_that_had_no_scores(void **state)
{
    (void)state;
    lose_a_run(NULL, NO_LOSS);
    assert_contains(warnings_of_a_start(), "in use before, so training starts afresh; if any save");
    lose_a_run(POLICY(.keep_last = 1), NO_LOSS);
    put_inside(".ckpt/work-0123/model.safetensors");
    assert_contains(warnings_of_a_start(), "has been in use before");
}

static void a_fallback_does_not_hide_it(void **state)
{
    (void)state;
    lose_a_run(NULL, 0.5);
    ckpt_run *base = open_run("base", NULL), *run = open_run("run", NULL);
    save_step(base, 7, NO_LOSS);
    struct trainer trainer;
    trainer_start(&trainer, 0);
    const ckpt_fallback fallback = {sizeof fallback, .path = "base/checkpoint-7"}, *used;
    assert_ok(ckpt_run_resume_or_fall_back(run, trainer.state, &fallback, NULL, &used, NULL, &err));
    assert_ptr_equal(used, &fallback);
    assert_contains(take_warnings(), "its history reaches step 3");
    trainer_stop(&trainer);
    ckpt_run_free(base);
    ckpt_run_free(run);
}

static void what_looks_like_a_checkpoint_is_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"model_100/model.safetensors", "model_100"},
        {"step_100/state", "step_100"},
        {"global_step100/states.pt", "global_step100"},
        {"checkpoint_100/model.bin", "checkpoint_100"},
        {"checkpoint-0100/ckpt.pdparams", "checkpoint-0100"},
        {"25/default/manifest.ocdbt", "25"},
        {"epoch=1-step=20.ckpt", "epoch=1-step=20.ckpt"},
        {"ckpt.pt", "ckpt.pt"},
        {"0100.pth", "0100.pth"},
        {"gpt_iter_500.pt", "gpt_iter_500.pt"},
        {"checkpoints/last.ckpt", "checkpoints/last.ckpt"},
        {"first/checkpoint-5/model.safetensors", "first/checkpoint-5"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char words[128];
        put_inside(cases[i][0]);
        snprintf(words, sizeof words, "/run/%s looks like one", cases[i][1]);
        assert_contains(warnings_of_a_start(), words);
        remove_tree("run");
    }
}

static void logs_configs_data_and_base_models_are_quiet(void **state)
{
    (void)state;
    static const char *const names[] = {
        "config.yaml",
        "model_config.json",
        "step_100.log",
        "step_100/samples.png",
        "0/events.out.tfevents.1750000000.host",
        "lightning_logs/version_0/hparams.yaml",
        "wandb/run-20250101_120000-a1b2/run.wandb",
        "logs/0/stdout",
        "writer_0/state",
        "train.bin",
        "data/0.pt",
        "resnet50.pth",
        "gpt2/model.safetensors",
        "base/model-00001-of-00002.safetensors",
        ".ipynb_checkpoints/model_1.pt",
    };
    assert_string_equal(warnings_of_a_start(), "");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        put_inside(names[i]);
        assert_string_equal(warnings_of_a_start(), "");
    }
}

static ckpt_status save_first(void)
{
    return try_save(open_run("run", POLICY(.keep_last = 1)), 1, 0.5, 0);
}

static void a_first_save_that_was_killed_is_quiet(void **state)
{
    (void)state;
    int nth = 1;
    for (; crashes_at(nth, save_first) && !exists("run/checkpoint-1"); nth++) {
        assert_string_equal(warnings_of_a_start(), "");
        remove_tree("run");
    }
    assert_true(nth > 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_history_without_checkpoints_warns),
        TEST(so_does_a_run_that_had_no_scores),
        TEST(a_fallback_does_not_hide_it),
        TEST(what_looks_like_a_checkpoint_is_named),
        TEST(logs_configs_data_and_base_models_are_quiet),
        TEST(a_first_save_that_was_killed_is_quiet),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
