/* Bad URLs and unexpanded home folders, at every function that takes a path. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/checked.h"
#include "os/folder.h"
#include "run_support.h"

static const char *const refused[] = {
    "s3://b//r", "s3:/b/r", "GS://b", "file://r", "git+ssh://h/r", "simplecache::s3://b/r",
    "~",         "~/",      "~/x",    "~user/x",
};

static void assert_refused_everywhere(const char *path, ckpt_run *run, ckpt_state *state)
{
    ckpt_checkpoint *latest, *checkpoint;
    ckpt_reader *source, *reader;
    ckpt_run *other;
    ckpt_policy *policy;
    ckpt_restore_rules *rules;
    int32_t format;
    assert_ok(ckpt_run_find(run, CKPT_LATEST, &latest, &err));
    assert_ok(ckpt_checkpoint_open_item(latest, NULL, &source, &err));
    const ckpt_reader *sources[] = {source};
    ckpt_sweep_options sweep = {.size = sizeof sweep, .export_to = path};
    ckpt_fallback fallback = {.size = sizeof fallback, .path = path};

#define assert_refused(call) assert_fails(call, CKPT_INVALID, path)
    assert_refused(ckpt_run_open(path, NULL, &other, &err));
    assert_refused(ckpt_checkpoint_open(path, NULL, &checkpoint, &err));
    assert_refused(ckpt_dict_save(ckpt_reader_contents(source), path, NULL, &err));
    assert_refused(ckpt_reader_open(path, NULL, &reader, &err));
    assert_refused(ckpt_reader_open_item(path, "model", NULL, &reader, &err));
    assert_refused(ckpt_format_detect(path, &format, &err));
    assert_refused(ckpt_path_sync(path, &err));
    assert_refused(ckpt_verify(path, NULL, NULL, NULL, &err));
    assert_refused(ckpt_policy_load(path, &policy, &err));
    assert_refused(ckpt_restore_rules_load(path, &rules, &err));
    assert_refused(ckpt_state_attach(state, "file", path, 0, &err));
    assert_refused(ckpt_checkpoint_export(latest, path, NULL, &err));
    assert_refused(ckpt_run_export(run, CKPT_LATEST, path, NULL, &err));
    assert_refused(ckpt_reader_convert(source, path, NULL, NULL, NULL, &err));
    assert_refused(ckpt_average(sources, NULL, 1, path, NULL, &err));
    assert_refused(ckpt_sweep(path, NULL, NULL, &err));
    assert_refused(ckpt_sweep(".", &sweep, NULL, &err));
    assert_refused(ckpt_run_fall_back(run, state, &fallback, NULL, NULL, &err));
    assert_refused(ckpt_run_resume_or_fall_back(run, state, &fallback, NULL, NULL, NULL, &err));

    ckpt_run_options from_env = {.size = sizeof from_env, .flags = CKPT_RUN_FROM_ENV};
    setenv("CKPT_DIR", path, 1);
    assert_refused(ckpt_run_open(NULL, &from_env, &other, &err));
    assert_contains(err.message, "CKPT_DIR");
    unsetenv("CKPT_DIR");
    ckpt_reader_free(source);
    ckpt_checkpoint_free(latest);
}

static void no_function_takes_a_bad_url_or_a_tilde_for_a_local_path(void **state)
{
    (void)state;
    struct trainer trainer;
    trainer_start(&trainer, 0);
    ckpt_run *run = open_run("out", NULL);
    save_step(run, 1, 0.5);
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_refused_everywhere(refused[i], run, trainer.state);
    assert_string_equal(listing("."), "out");
    ckpt_run_free(run);
    trainer_stop(&trainer);
}

static void what_was_left_in_the_literal_folder_is_named_and_can_be_reached(void **state)
{
    (void)state;
    const char *const given[] = {"s3://b/r", "~/x"};
    for (size_t i = 0; i < COUNT_OF(given); i++) {
        struct path literal, absolute;
        assert_ok(path_join(&literal, ".", given[i], &err));
        assert_ok(os_absolute(&absolute, literal.text, &err));
        ckpt_run *run = open_run(literal.text, NULL);
        save_step(run, 7, NO_LOSS);
        ckpt_run_free(run);

        assert_fails(ckpt_run_open(given[i], NULL, &run, &err), CKPT_INVALID, absolute.text);
        run = open_run(absolute.text, NULL);
        assert_int_equal(resume_step(run, CKPT_LATEST), 7);
        assert_ok(ckpt_verify(literal.text, NULL, NULL, NULL, &err));
        ckpt_run_free(run);
    }
}

static void a_tilde_or_a_colon_elsewhere_is_part_of_a_name(void **state)
{
    (void)state;
    const char *const names[] = {"~tmp", "a:b", "12:30/run", "in/~/x", "in/s3://b", "odd:"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        ckpt_run *run = open_run(names[i], NULL);
        save_step(run, 1, NO_LOSS);
        assert_ok(ckpt_verify(names[i], NULL, NULL, NULL, &err));
        assert_ok(ckpt_run_export(run, CKPT_LATEST, "~model", NULL, &err));
        ckpt_run_free(run);
    }
    ckpt_reader *reader;
    assert_ok(ckpt_reader_open_item("~model", NULL, NULL, &reader, &err));
    assert_ok(ckpt_reader_convert(reader, "~tmp.safetensors", NULL, NULL, NULL, &err));
    assert_ok(ckpt_verify("~tmp.safetensors", NULL, NULL, NULL, &err));
    ckpt_reader_free(reader);
}

static ckpt_status count_fill(void *context, const char *target, const char *item,
                              ckpt_error *error)
{
    (void)target, (void)item, (void)error;
    ++*(int *)context;
    return CKPT_OK;
}

static void a_required_fallback_that_a_callback_loads_may_be_a_url(void **state)
{
    (void)state;
    int fills = 0;
    struct trainer trainer;
    trainer_start(&trainer, 0);
    ckpt_run *run = open_run("out", NULL);
    ckpt_fallback fallback = {
        .size = sizeof fallback, .path = "hf://org/name", .fill = count_fill, .context = &fills};
    assert_fails(ckpt_run_fall_back(run, trainer.state, &fallback, NULL, NULL, &err), CKPT_INVALID,
                 "no store serves hf://");
    fallback.flags = CKPT_FALLBACK_REQUIRED;
    assert_ok(ckpt_run_fall_back(run, trainer.state, &fallback, NULL, NULL, &err));
    assert_int_equal(fills, 1);
    ckpt_run_free(run);
    trainer_stop(&trainer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(no_function_takes_a_bad_url_or_a_tilde_for_a_local_path),
        TEST(what_was_left_in_the_literal_folder_is_named_and_can_be_reached),
        TEST(a_tilde_or_a_colon_elsewhere_is_part_of_a_name),
        TEST(a_required_fallback_that_a_callback_loads_may_be_a_url),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
