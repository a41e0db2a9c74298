/* What only C can ask of a fallback. tests/scenarios has the rules that hold in every language. */
#include <stdio.h>
#include <string.h>

#include "group_support.h"
#include "os/calls.h"

#define FALLBACK(...) (&(ckpt_fallback){.size = sizeof(ckpt_fallback), __VA_ARGS__})

static struct trainer trainer;
static ckpt_run *run;
static const ckpt_fallback *used;
static ckpt_report *report;

/* "old/checkpoint-7" exists, the run is empty, and the trainer is at step 0. */
static int set_up(void **state)
{
    int result = enter_scratch(state);
    run = open_run("old", NULL);
    save_step(run, 7, NO_LOSS);
    ckpt_run_free(run);
    run = open_run("run", NULL);
    trainer_start(&trainer, 0);
    return result;
}

static int tear_down(void **state)
{
    ckpt_report_free(report);
    report = NULL;
    ckpt_run_free(run);
    trainer_stop(&trainer);
    return leave_scratch(state);
}

static ckpt_status fall_back(const ckpt_fallback *fallbacks)
{
    ckpt_report_free(report);
    return ckpt_run_fall_back(run, trainer.state, fallbacks, &used, &report, &err);
}

static void assert_weights_of(int64_t step)
{
    struct trainer expected;
    trainer_start(&expected, step);
    assert_memory_equal(trainer.weights, expected.weights, sizeof expected.weights);
    trainer_stop(&expected);
    assert_int_equal(trainer.step, 0);
}

static void each_fallback_has_its_own_rules(void **state)
{
    (void)state;
    ckpt_restore_rules nothing = {sizeof nothing, .skip = (const char *[]){"*", NULL}};
    const ckpt_fallback *second = FALLBACK(.path = "old/checkpoint-7");
    assert_ok(fall_back(FALLBACK(.path = "absent", .rules = &nothing, .next = second)));
    assert_ptr_equal(used, second);
    assert_weights_of(7);
    assert_true(ckpt_state_was_loaded(trainer.state, "model"));
    assert_false(ckpt_state_was_loaded(trainer.state, "optimizer"));
    assert_int_equal(ckpt_run_first_step(run, 1), 1);
}

static void a_required_fallback_or_a_handle_is_never_skipped(void **state)
{
    (void)state;
    const ckpt_fallback *sound = FALLBACK(.path = "old/checkpoint-7");
    assert_fails(
        fall_back(FALLBACK(.flags = CKPT_FALLBACK_REQUIRED, .path = "absent", .next = sound)),
        CKPT_NOT_FOUND, "absent");
    assert_null(used);

    ckpt_checkpoint *handle;
    assert_ok(ckpt_checkpoint_open("old/checkpoint-7", NULL, &handle, &err));
    assert_ok(fall_back(FALLBACK(.checkpoint = handle)));
    assert_weights_of(7);
    assert_int_equal(rename("old", "moved"), 0);
    assert_fails(fall_back(FALLBACK(.checkpoint = handle, .next = sound)), CKPT_NOT_FOUND,
                 "deleted");
    assert_false(ckpt_state_was_loaded(trainer.state, "model"));
    ckpt_checkpoint_free(handle);
}

/* A save replaces the shards by one file just before their index is looked at. */
static int lstat_after_a_save(const char *path, struct stat *info)
{
    if (strcmp(path, "base.safetensors.index.json") == 0 && remove(path) == 0)
        assert_int_equal(rename("old/checkpoint-7/model.safetensors", "base.safetensors"), 0);
    return lstat(path, info);
}

static void a_fallback_that_changes_its_form_meanwhile_is_not_skipped(void **state)
{
    (void)state;
    put_text("base.safetensors.index.json", "{}");
    os_calls.lstat = lstat_after_a_save;
    assert_ok(fall_back(FALLBACK(.path = "base.safetensors")));
    assert_weights_of(7);
}

static void a_mismatch_comes_with_its_report(void **state)
{
    (void)state;
    assert_fails(fall_back(FALLBACK(.path = "old/checkpoint-7", .item = "optimizer")),
                 CKPT_MISMATCH, "\"w\"");
    assert_non_null(ckpt_dict_find(ckpt_report_tensors(report, CKPT_OUTCOME_MISSING), "w"));
    assert_weights_of(0);
}

static void a_fallback_is_verified_even_if_the_run_is_not(void **state)
{
    (void)state;
    ckpt_run_free(run);
    run = open_run_with("run", NULL, (ckpt_options){.flags = CKPT_NO_VERIFY});
    flip_bit("old/checkpoint-7/model.safetensors", -1);
    assert_fails(fall_back(FALLBACK(.path = "old/checkpoint-7")), CKPT_DAMAGED, "checksum");
    assert_null(report);
}

static ckpt_status list_fill(void *text, const char *target, const char *item, ckpt_error *failure)
{
    if (!text) {
        snprintf(failure->message, sizeof failure->message, "the device is busy");
        return CKPT_IO;
    }
    snprintf((char *)text + strlen(text), 32, "%s<%s ", target, item ? item : "default");
    return CKPT_OK;
}

static void a_callback_takes_the_place_of_each_restore(void **state)
{
    (void)state;
    char fills[128] = "";
    ckpt_dict *copy = ckpt_dict_new(), *lazy = ckpt_dict_new();
    assert_ok(ckpt_dict_add(copy, "w", CKPT_F16, 2, (uint64_t[]){4, 4}, fills, &err));
    assert_ok(ckpt_state_add(trainer.state, "model_ema", copy, 0, &err));
    assert_ok(ckpt_state_add(trainer.state, "model_lazy", lazy, CKPT_ITEM_ALLOCATE, &err));
    ckpt_dict_free(copy);
    ckpt_dict_free(lazy);

    put_text("weights.own", "any format");
    assert_ok(fall_back(FALLBACK(.path = "weights.own", .fill = list_fill, .context = fills)));
    assert_ok(fall_back(FALLBACK(.path = "old/checkpoint-7", .fill = list_fill, .context = fills)));
    assert_string_equal(fills, "model<default model_ema<default model<model model_ema<model ");
    assert_contains(take_warnings(), "leaves \"model_lazy\" as it is");
    assert_null(report);
    assert_weights_of(0);
    assert_fails(fall_back(FALLBACK(.path = "weights.own", .fill = list_fill)), CKPT_IO,
                 "cannot fill \"model\" from weights.own: the device is busy");
}

static void no_other_item_stands_in_for_a_model_that_cannot_be_filled(void **state)
{
    (void)state;
    ckpt_state *lazy = ckpt_state_new();
    ckpt_dict *model = ckpt_dict_new(), *copy = ckpt_dict_new();
    assert_ok(ckpt_dict_add(copy, "w", CKPT_F32, 2, (uint64_t[]){4, 4}, trainer.weights, &err));
    assert_ok(ckpt_state_add(lazy, "model", model, CKPT_ITEM_ALLOCATE, &err));
    assert_ok(ckpt_state_add(lazy, "model_ema", copy, 0, &err));
    assert_fails(
        ckpt_run_fall_back(run, lazy, FALLBACK(.path = "old/checkpoint-7"), NULL, NULL, &err),
        CKPT_INVALID, "cannot fill \"model\"");
    assert_weights_of(0);
    ckpt_dict_free(model);
    ckpt_dict_free(copy);
    ckpt_state_free(lazy);
}

static void a_bad_list_is_refused_before_a_resume(void **state)
{
    (void)state;
    save_step(run, 3, NO_LOSS);
    ckpt_fallback circle = {sizeof circle, .path = "absent", .next = &circle};
    const struct {
        const ckpt_fallback *list;
        ckpt_status status;
        const char *words;
    } cases[] = {
        {FALLBACK(.item = "model"), CKPT_INVALID, "either a path or a checkpoint"},
        {FALLBACK(.path = "a", .next = FALLBACK(.flags = 2, .path = "b")), CKPT_TOO_NEW, "flag"},
        {FALLBACK(.path = "a", .next = FALLBACK(.path = "b", .next = &circle)), CKPT_INVALID,
         "circle"},
        {&circle, CKPT_INVALID, "circle"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ckpt_checkpoint *found;
        assert_fails(ckpt_run_resume_or_fall_back(run, trainer.state, cases[i].list, &found, NULL,
                                                  NULL, &err),
                     cases[i].status, cases[i].words);
        assert_null(found);
    }
    assert_true(trainer_is_at(&trainer, 0));
    assert_fails(ckpt_run_fall_back(NULL, trainer.state, NULL, &used, &report, &err), CKPT_INVALID,
                 "run is NULL");
    assert_int_equal(ckpt_run_resume_or_fall_back(run, NULL, NULL, NULL, NULL, NULL, NULL),
                     CKPT_INVALID);
    assert_ok(ckpt_run_resume_or_fall_back(run, trainer.state, NULL, NULL, NULL, NULL, NULL));
    assert_true(trainer_is_at(&trainer, 3));
}

/* Each rank holds half of "w". `context` has the path that each rank gives. */
static ckpt_status fill_half(struct rank *rank)
{
    enum { HALF = TRAINER_VALUES / 2 };
    ckpt_tensor block = {sizeof block,
                         .name = "w",
                         .dtype = CKPT_F32,
                         .rank = 2,
                         .shape = (uint64_t[]){2, 4},
                         .data = &trainer.weights[(size_t)rank->index * HALF],
                         .whole_shape = (uint64_t[]){4, 4},
                         .start = (uint64_t[]){(uint64_t)rank->index * 2, 0}};
    ckpt_dict *model = ckpt_dict_new();
    ckpt_state *state = ckpt_state_new();
    ckpt_status status = ckpt_dict_add_tensor(model, &block, &rank->err);
    if (status == CKPT_OK)
        status = ckpt_state_add(state, "model", model, 0, &rank->err);
    if (status == CKPT_OK)
        status = ckpt_run_resume_or_fall_back(rank->run, state, FALLBACK(.path = rank->context),
                                              NULL, NULL, NULL, &rank->err);
    ckpt_state_free(state);
    ckpt_dict_free(model);
    return status;
}

static void ranks_fill_their_blocks_or_name_the_rank_that_cannot(void **state)
{
    (void)state;
    struct ranks *ranks = ranks_new(2);
    ranks_open(ranks, "run", NULL);
    ranks->at[0].context = "old/checkpoint-7";
    ranks->at[1].context = "unmounted/checkpoint-7";
    assert_fails(ranks_run(ranks, fill_half), CKPT_NOT_FOUND,
                 "rank 1: rank 0 has chosen the fallback unmounted/checkpoint-7, which is absent");
    assert_weights_of(0);
    ranks->at[1].context = "./old/checkpoint-7";
    assert_ok(ranks_run(ranks, fill_half));
    assert_weights_of(7);
    ranks_free(ranks);
}

/* Writes 8 pages of ones, with a zero at `hole`. */
static void write_large(const char *path, size_t hole, uint32_t flags)
{
    static char bytes[8 << 12];
    memset(bytes, 1, sizeof bytes);
    bytes[hole] = 0;
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add(dict, "w", CKPT_U8, 1, (uint64_t[]){sizeof bytes}, bytes, &err));
    assert_ok(
        ckpt_dict_save(dict, path, &(ckpt_options){sizeof(ckpt_options), .flags = flags}, &err));
    ckpt_dict_free(dict);
}

static void copies_are_compared_by_their_checksums_or_else_by_samples(void **state)
{
    (void)state;
    struct ranks *ranks = ranks_new(2);
    ranks_open(ranks, "run", NULL);
    ranks->at[0].context = "a.safetensors";
    ranks->at[1].context = "b.safetensors";
    write_large("a.safetensors", 5000, 0);
    write_large("b.safetensors", 5001, 0);
    assert_fails(ranks_run(ranks, fill_half), CKPT_MISMATCH, "rank 1: its copy of the fallback");
    write_large("b.safetensors", 4 << 12, CKPT_NO_CHECKSUM);
    assert_fails(ranks_run(ranks, fill_half), CKPT_MISMATCH, "rank 1: its copy of the fallback");
    /* Equal copies get as far as the restore, which has no use for this dtype. */
    write_large("b.safetensors", 5000, CKPT_NO_CHECKSUM);
    assert_fails(ranks_run(ranks, fill_half), CKPT_MISMATCH, "U8 in the file");
    ranks_free(ranks);
}

#define FALLBACK_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        FALLBACK_TEST(each_fallback_has_its_own_rules),
        FALLBACK_TEST(a_required_fallback_or_a_handle_is_never_skipped),
        FALLBACK_TEST(a_fallback_that_changes_its_form_meanwhile_is_not_skipped),
        FALLBACK_TEST(a_mismatch_comes_with_its_report),
        FALLBACK_TEST(a_fallback_is_verified_even_if_the_run_is_not),
        FALLBACK_TEST(a_callback_takes_the_place_of_each_restore),
        FALLBACK_TEST(no_other_item_stands_in_for_a_model_that_cannot_be_filled),
        FALLBACK_TEST(copies_are_compared_by_their_checksums_or_else_by_samples),
        FALLBACK_TEST(a_bad_list_is_refused_before_a_resume),
        FALLBACK_TEST(ranks_fill_their_blocks_or_name_the_rank_that_cannot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
