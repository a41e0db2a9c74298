/* Resuming: what it loads, when it falls back, and what it leaves alone. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/crc32.h"
#include "os/calls.h"
#include "os/folder.h"
#include "run_support.h"
#include "state/state.h"

/* Each test has a run with steps 1 and 2, and a trainer that is at no step. */
static ckpt_run *run;
static struct trainer trainer;

static int set_up(void **state)
{
    int result = enter_scratch(state);
    run = open_run("run", NULL);
    save_steps(run, 1, 2);
    trainer_start(&trainer, -1);
    take_log();
    return result;
}

static int tear_down(void **state)
{
    trainer_stop(&trainer);
    ckpt_run_free(run);
    return leave_scratch(state);
}

#define RUN_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

static ckpt_status resume(int64_t step)
{
    return ckpt_run_resume(run, step, trainer.state, NULL, &err);
}

/* Adds an item of one scalar "x". The dict belongs to the state. */
static ckpt_dict *add_scalar(ckpt_state *state, const char *item, int64_t *value, uint32_t flags)
{
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add(dict, "x", CKPT_I64, 0, NULL, value, &err));
    assert_ok(ckpt_state_add(state, item, dict, flags, &err));
    ckpt_dict_free(dict);
    return dict;
}

/* Saves step 3 with one more item, "extra", that holds 33, and the file "notes". */
static void save_with_extras(void)
{
    struct trainer saver;
    int64_t extra = 33;
    trainer_start(&saver, 3);
    add_scalar(saver.state, "extra", &extra, 0);
    assert_ok(ckpt_state_attach_bytes(saver.state, "notes", "hello", 5, 0, &err));
    assert_ok(ckpt_run_save(run, 3, saver.state, 0, &err));
    trainer_stop(&saver);
}

static void the_newest_is_resumed_with_one_line(void **state)
{
    (void)state;
    assert_int_equal(resume_step(run, CKPT_LATEST), 2);
    const char *log = take_log();
    assert_contains(log, "resumed step 2 from ");
    assert_string_equal(strchr(log, '\n'), "\n");
    assert_string_equal(take_warnings(), "");
}

static void a_run_without_checkpoints_touches_and_writes_nothing(void **state)
{
    (void)state;
    ckpt_run *fresh = open_run("new/run", POLICY(.keep_last = 1));
    assert_int_equal(resume_step(fresh, CKPT_LATEST), -1);
    assert_int_equal(ckpt_run_resume(fresh, 0, trainer.state, NULL, &err), CKPT_NOT_FOUND);
    assert_false(exists("new"));
    ckpt_run_free(fresh);
}

static void a_step_or_the_best_can_be_chosen(void **state)
{
    (void)state;
    ckpt_run *ranked = open_run("run", POLICY(.metric = "loss", .mode = CKPT_MIN));
    save_step(ranked, 3, 0.1);
    save_step(ranked, 4, 0.2);
    assert_int_equal(resume_step(ranked, CKPT_BEST), 3);
    assert_int_equal(resume_step(ranked, 1), 1);
    assert_int_equal(resume(5), CKPT_NOT_FOUND);
    assert_int_equal(resume(-3), CKPT_INVALID);
    ckpt_run_free(ranked);
}

static void sharded_items_resume(void **state)
{
    (void)state;
    ckpt_run *sharded = open_run_with("run", NULL, (ckpt_options){.max_shard_size = 8});
    save_step(sharded, 3, NO_LOSS);
    ckpt_run_free(sharded);
    assert_int_equal(resume_step(run, CKPT_LATEST), 3);
    flip_bit("run/checkpoint-3/optimizer.safetensors.index.json", 10);
    assert_int_equal(resume_step(run, CKPT_LATEST), 2);
}

static void damage_falls_back_with_a_warning_and_the_step_can_be_saved_again(void **state)
{
    (void)state;
    flip_bit("run/checkpoint-2/optimizer.safetensors", -1);
    assert_int_equal(resume_step(run, CKPT_LATEST), 1);
    const char *warning = take_warnings();
    assert_contains(warning, "checkpoint-2/optimizer.safetensors: tensor \"m\" fails its checksum");
    assert_contains(warning, "; resuming from step 1\n");
    assert_string_equal(listing("run"), ".ckpt checkpoint-1 checkpoint-2");
    save_step(run, 2, NO_LOSS);
    assert_int_equal(resume_step(run, CKPT_LATEST), 2);
}

static void every_kind_of_damage_falls_back(void **state)
{
    (void)state;
    save_with_extras();
    save_steps(run, 4, 9);
    flip_bit("run/checkpoint-3/notes", 0);
    flip_bit("run/checkpoint-4/ckpt.json", 60);
    flip_bit("run/checkpoint-5/model.safetensors", 20);
    assert_int_equal(unlink("run/checkpoint-6/ckpt.json"), 0);
    assert_int_equal(unlink("run/checkpoint-7/model.safetensors"), 0);
    assert_int_equal(truncate("run/checkpoint-8/model.safetensors", 4100), 0);
    assert_int_equal(
        rename("run/checkpoint-1/model.safetensors", "run/checkpoint-9/model.safetensors"), 0);
    assert_ok(ckpt_run_resume(run, CKPT_LATEST, trainer.state, NULL, NULL));
    assert_true(trainer_is_at(&trainer, 2));
    const char *warnings = take_warnings();
    assert_contains(warnings, "checkpoint-3/notes");
    assert_contains(warnings, "checkpoint-9/model.safetensors");
}

/* The size stays, so that only reading the file can tell. */
static void a_file_of_another_kind_is_damage(void **state)
{
    (void)state;
    static const char *const kinds[] = {"<!DOCTYPE html>", "version https://git-lfs.github.com/",
                                        "{\"error\": 404}", "GGUF"};
    static const char *const files[] = {"run/checkpoint-2/model.safetensors",
                                        "run/checkpoint-2/ckpt.json"};
    for (size_t i = 0; i < 8; i++) {
        const char *file = files[i / 4], *kind = kinds[i % 4];
        size_t size = size_of(file);
        char *bytes = test_malloc(size + 1);
        snprintf(bytes, size + 1, "%-*s", (int)size, kind);
        put_file(file, bytes, size);
        test_free(bytes);
        assert_int_equal(resume_step(run, CKPT_LATEST), 1);
        assert_contains(take_warnings(), file);
        save_steps(run, 2, 2);
        take_warnings();
    }
}

static void all_damaged_is_an_error_not_a_fresh_start(void **state)
{
    (void)state;
    flip_bit("run/checkpoint-1/model.safetensors", -1);
    flip_bit("run/checkpoint-2/model.safetensors", -1);
    assert_fails(resume(CKPT_LATEST), CKPT_DAMAGED, "every checkpoint");
    assert_fails(resume(CKPT_LATEST), CKPT_DAMAGED, "every checkpoint");
}

static void a_chosen_step_does_not_fall_back(void **state)
{
    (void)state;
    flip_bit("run/checkpoint-2/model.safetensors", -1);
    assert_fails(resume(2), CKPT_DAMAGED, "\"w\"");
}

static void a_mismatch_in_any_item_touches_none(void **state)
{
    (void)state;
    int64_t added = 0;
    assert_ok(ckpt_dict_add(trainer.state->items[1].dict, "v", CKPT_I64, 0, NULL, &added, &err));
    assert_fails(resume(CKPT_LATEST), CKPT_MISMATCH, "\"v\"");
    assert_true(trainer_is_at(&trainer, -1));
    assert_string_equal(take_warnings(), "");
}

static void stored_items_may_go_unasked_but_stored_tensors_may_not(void **state)
{
    (void)state;
    save_with_extras();
    flip_bit("run/checkpoint-3/extra.safetensors", -1);
    assert_int_equal(resume_step(run, CKPT_LATEST), 3);
    ckpt_dict *empty = ckpt_dict_new();
    assert_ok(ckpt_state_add(trainer.state, "extra", empty, 0, &err));
    ckpt_dict_free(empty);
    assert_fails(resume(CKPT_LATEST), CKPT_MISMATCH, "\"x\"");
}

static void a_missing_item_is_an_error_unless_optional(void **state)
{
    (void)state;
    int64_t value = 5;
    add_scalar(trainer.state, "ema", &value, CKPT_ITEM_OPTIONAL);
    assert_ok(resume(1));
    add_scalar(trainer.state, "rng", &value, 0);
    assert_fails(resume(CKPT_LATEST), CKPT_MISMATCH, "no item \"rng\" (found: model, optimizer)");
    assert_true(trainer_is_at(&trainer, 1) && value == 5);
}

static void a_stripped_step_says_so(void **state)
{
    (void)state;
    assert_ok(ckpt_run_prune(run, POLICY(.keep_training = 1), 0, NULL, &err));
    assert_fails(resume(1), CKPT_MISMATCH, "stripped of its item \"optimizer\"");
    flip_bit("run/checkpoint-2/model.safetensors", -1);
    assert_fails(resume(CKPT_LATEST), CKPT_MISMATCH, "stripped");
    assert_contains(take_warnings(), "checkpoint-2/model.safetensors");
}

static void an_optional_item_never_comes_from_a_damaged_checkpoint(void **state)
{
    (void)state;
    static const char *const victims[] = {"run/checkpoint-3/optimizer.safetensors",
                                          "run/checkpoint-3/extra.safetensors"};
    int64_t extra = 0;
    add_scalar(trainer.state, "extra", &extra, CKPT_ITEM_OPTIONAL);
    struct state_item first = trainer.state->items[0];
    trainer.state->items[0] = trainer.state->items[2];
    trainer.state->items[2] = first;
    for (size_t i = 0; i < 2; i++) {
        save_with_extras();
        flip_bit(victims[i], -1);
        assert_ok(resume(CKPT_LATEST));
        assert_true(trainer_is_at(&trainer, 2) && extra == 0);
    }
    save_with_extras();
    assert_ok(resume(CKPT_LATEST));
    assert_true(trainer_is_at(&trainer, 3) && extra == 33);
}

static void an_allocated_item_is_swapped_in_only_when_all_has_loaded(void **state)
{
    (void)state;
    int64_t old = 0;
    ckpt_dict *dict =
        add_scalar(trainer.state, "extra", &old, CKPT_ITEM_ALLOCATE | CKPT_ITEM_OPTIONAL);
    save_with_extras();
    flip_bit("run/checkpoint-3/optimizer.safetensors", -1);
    assert_ok(resume(CKPT_LATEST));
    assert_ptr_equal(ckpt_dict_find(dict, "x")->data, &old);
    save_with_extras();
    assert_ok(resume(CKPT_LATEST));
    assert_int_equal(*(int64_t *)ckpt_dict_find(dict, "x")->data, 33);
    assert_int_equal(old, 0);
}

/* A state whose "optimizer" has only the step, and lacks the moments. */
struct places {
    int64_t values[2];
    size_t used;
};

static ckpt_status place_next(void *context, ckpt_tensor *tensor, ckpt_error *error)
{
    struct places *places = context;
    if (places->used == 2) {
        snprintf(error->message, sizeof error->message, "no room");
        return CKPT_DAMAGED;
    }
    tensor->flags &= ~(uint32_t)CKPT_TENSOR_OWNED;
    tensor->data = &places->values[places->used++];
    return CKPT_OK;
}

static void placed_tensors_get_new_memory_for_each_checkpoint_that_is_tried(void **state)
{
    (void)state;
    ckpt_state *saver = ckpt_state_new(), *loader = ckpt_state_new();
    int64_t value = 0;
    add_scalar(saver, "extra", &value, 0);
    for (value = 3; value <= 4; value++)
        assert_ok(ckpt_run_save(run, value, saver, 0, &err));
    flip_bit("run/checkpoint-4/extra.safetensors", -1);

    struct places places = {0};
    ckpt_dict *dict = add_scalar(loader, "extra", &value, CKPT_ITEM_ALLOCATE);
    assert_ok(ckpt_state_place_tensors(loader, "extra", place_next, &places, &err));
    assert_ok(ckpt_run_resume(run, CKPT_LATEST, loader, NULL, &err));
    assert_ptr_equal(ckpt_dict_find(dict, "x")->data, &places.values[1]);
    assert_int_equal(places.values[1], 3);

    assert_fails(ckpt_run_resume(run, 3, loader, NULL, &err), CKPT_INVALID,
                 "placing tensor \"x\" of \"extra\": no room");
    assert_fails(ckpt_state_place_tensors(saver, "extra", place_next, NULL, &err), CKPT_INVALID,
                 "allocates nothing");
    ckpt_state_free(saver);
    ckpt_state_free(loader);
}

static ckpt_state *growing_state(int64_t *step, ckpt_dict **dict)
{
    ckpt_state *state = ckpt_state_new();
    *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add(*dict, "step", CKPT_I64, 0, NULL, step, &err));
    assert_ok(ckpt_state_add(state, "optimizer", *dict, CKPT_ITEM_GROW, &err));
    ckpt_dict_free(*dict);
    return state;
}

static void a_growing_item_is_filled_and_gains_from_one_checkpoint(void **state)
{
    (void)state;
    int64_t step = -1;
    ckpt_dict *dict;
    ckpt_state *growing = growing_state(&step, &dict);
    flip_bit("run/checkpoint-2/optimizer.safetensors", -1);
    assert_ok(ckpt_run_resume(run, CKPT_LATEST, growing, NULL, &err));
    assert_int_equal(step, 1);
    trainer_set(&trainer, 1);
    assert_memory_equal(ckpt_dict_find(dict, "m")->data, trainer.moments, sizeof trainer.moments);
    ckpt_state_free(growing);
}

static void a_growing_item_must_fit_as_far_as_it_goes(void **state)
{
    (void)state;
    int64_t step = -1, other = -1;
    ckpt_dict *dict;
    ckpt_state *growing = growing_state(&step, &dict);
    assert_ok(ckpt_dict_add(dict, "other", CKPT_I64, 0, NULL, &other, &err));
    assert_fails(ckpt_run_resume(run, CKPT_LATEST, growing, NULL, &err), CKPT_MISMATCH, "other");
    assert_int_equal(step, -1);
    assert_null(ckpt_dict_find(dict, "m"));
    assert_fails(ckpt_state_add(growing, "x", dict, CKPT_ITEM_GROW | CKPT_ITEM_ALLOCATE, &err),
                 CKPT_INVALID, "grow");
    ckpt_state_free(growing);
}

static const char *trigger;
static void (*meddle)(void);

/* Meddles just before the file whose path has `trigger` is opened, or else fails the open. */
static int open_with_trigger(const char *path, int flags, mode_t mode)
{
    if (trigger && strstr(path, trigger)) {
        if (!meddle) {
            errno = EIO;
            return -1;
        }
        trigger = NULL;
        meddle();
    }
    return open(path, flags, mode);
}

static void on_opening(const char *file, void (*action)(void))
{
    trigger = file;
    meddle = action;
    os_calls.open = open_with_trigger;
}

static void an_io_error_does_not_fall_back(void **state)
{
    (void)state;
    on_opening("checkpoint-2/ckpt.json", NULL);
    assert_fails(resume(CKPT_LATEST), CKPT_IO, "checkpoint-2/ckpt.json");
    on_opening("checkpoint-2/optimizer", NULL);
    assert_fails(resume(CKPT_LATEST), CKPT_IO, "checkpoint-2/optimizer");
    assert_true(trainer_is_at(&trainer, -1));
}

static int open_only_to_read(const char *path, int flags, mode_t mode)
{
    assert_int_equal(flags & (O_ACCMODE | O_CREAT), O_RDONLY);
    return open(path, flags, mode);
}

static void opening_and_falling_back_write_nothing(void **state)
{
    (void)state;
    assert_ok(os_remove_recursively("run/.ckpt", &err));
    flip_bit("run/checkpoint-2/model.safetensors", -1);
    os_calls.open = open_only_to_read;
    ckpt_run *reader = open_run("run", POLICY(.keep_last = 1));
    assert_int_equal(resume_step(reader, CKPT_LATEST), 1);
    ckpt_run_free(reader);
    assert_string_equal(listing("run"), "checkpoint-1 checkpoint-2");
}

static void a_newer_format_does_not_fall_back(void **state)
{
    (void)state;
    char digits[9];
    char *text = get_file("run/checkpoint-2/ckpt.json", NULL);
    *strchr(strstr(text, "\"version\""), '1') = '2';
    snprintf(digits, sizeof(digits), "%08x", crc32_update(0, text + 25, strlen(text + 25)));
    memcpy(text + 17, digits, 8);
    put_text("run/checkpoint-2/ckpt.json", text);
    free(text);
    assert_fails(resume(CKPT_LATEST), CKPT_TOO_NEW, "upgrade");
}

static void another_tools_checkpoint_is_not_passed_over(void **state)
{
    (void)state;
    assert_int_equal(mkdir("run/checkpoint-500", 0777), 0);
    put_text("run/checkpoint-500/trainer_state.json", "{}");
    assert_fails(resume(CKPT_LATEST), CKPT_WRONG_FORMAT, "Trainer");
}

static void save_3_and_prune(void)
{
    ckpt_run *writer = open_run("run", POLICY(.keep_last = 1));
    save_step(writer, 3, NO_LOSS);
    ckpt_run_free(writer);
}

static void a_prune_during_the_scan_is_not_a_fresh_start(void **state)
{
    (void)state;
    on_opening("checkpoint-1/ckpt.json", save_3_and_prune);
    assert_int_equal(resume_step(run, CKPT_LATEST), 3);
    assert_string_equal(take_warnings(), "");
}

static int (*open_itself)(const char *, int, mode_t);

static int strip_before_a_manifest(const char *path, int flags, mode_t mode)
{
    if (strstr(path, "ckpt.json")) {
        os_calls.open = open_itself;
        ckpt_run *other = open_run("run", POLICY(.keep_training = 1));
        save_steps(other, 3, 3);
        ckpt_run_free(other);
    }
    return open_itself(path, flags, mode);
}

static void a_strip_during_the_scan_leads_to_the_save_that_caused_it(void **state)
{
    (void)state;
    open_itself = os_calls.open;
    os_calls.open = strip_before_a_manifest;
    assert_int_equal(resume_step(run, CKPT_LATEST), 3);
}

static void a_prune_during_the_load_is_not_damage(void **state)
{
    (void)state;
    on_opening("checkpoint-2/optimizer", save_3_and_prune);
    assert_int_equal(resume_step(run, CKPT_LATEST), 3);
    assert_string_equal(take_warnings(), "");
}

static void overwrite_2(void)
{
    struct trainer saver;
    trainer_start(&saver, 22);
    assert_ok(ckpt_run_save(run, 2, saver.state, CKPT_SAVE_OVERWRITE, &err));
    trainer_stop(&saver);
}

static void an_overwrite_during_the_load_gives_no_mixture(void **state)
{
    (void)state;
    on_opening("checkpoint-2/optimizer", overwrite_2);
    assert_ok(resume(2));
    assert_true(trainer_is_at(&trainer, 22));
}

static void delete_the_run(void)
{
    assert_ok(os_remove_recursively("run", &err));
}

static void a_run_deleted_during_the_load_is_not_a_fresh_start(void **state)
{
    (void)state;
    on_opening("checkpoint-2/optimizer", delete_the_run);
    assert_fails(resume(CKPT_LATEST), CKPT_NOT_FOUND, "deleted during");
}

static _Atomic int allocations_left;

static bool nth_allocation_fails(void)
{
    return allocations_left-- == 0;
}

static void running_out_of_memory_is_never_damage(void **state)
{
    (void)state;
    save_with_extras();
    flip_bit("run/checkpoint-3/optimizer.safetensors", -1);
    for (int n = 0; allocations_left <= 0; n++) {
        ckpt_run *fresh = open_run("run", NULL);
        trainer_set(&trainer, -1);
        allocations_left = n;
        mem_should_fail = nth_allocation_fails;
        ckpt_status status = ckpt_run_resume(fresh, CKPT_LATEST, trainer.state, NULL, &err);
        mem_should_fail = NULL;
        assert_true(status == CKPT_OK ? trainer_is_at(&trainer, 2) : status == CKPT_NO_MEMORY);
        ckpt_run_free(fresh);
    }
}

static void growing_survives_running_out_of_memory(void **state)
{
    (void)state;
    allocations_left = 0;
    for (int n = 0; allocations_left <= 0; n++) {
        int64_t step = -1;
        ckpt_dict *dict;
        ckpt_state *growing = growing_state(&step, &dict);
        allocations_left = n;
        mem_should_fail = nth_allocation_fails;
        ckpt_status status = ckpt_run_resume(run, CKPT_LATEST, growing, NULL, &err);
        mem_should_fail = NULL;
        assert_true(status == CKPT_OK ? ckpt_dict_count(dict) == 2 : status == CKPT_NO_MEMORY);
        ckpt_state_free(growing);
    }
}

static void newer_symlink_is_not_passed_over_in_silence(void **state)
{
    (void)state;
    assert_int_equal(symlink("checkpoint-2", "run/checkpoint-0"), 0);
    assert_int_equal(resume_step(run, CKPT_LATEST), 2);
    assert_int_equal(symlink("checkpoint-2", "run/checkpoint-3"), 0);
    assert_fails(resume(CKPT_LATEST), CKPT_WRONG_FORMAT, "checkpoint-3 is a symlink");
}

static void a_loop_starts_after_the_resumed_step_or_afresh(void **state)
{
    (void)state;
    assert_int_equal(ckpt_run_first_step(run, 0), 0);
    assert_int_equal(resume(7), CKPT_NOT_FOUND);
    assert_int_equal(ckpt_run_first_step(run, 1), 1);
    assert_ok(resume(CKPT_LATEST));
    assert_int_equal(ckpt_run_first_step(run, 1), 3);
    assert_ok(resume(1));
    assert_int_equal(ckpt_run_first_step(run, 0), 2);
    assert_int_equal(ckpt_run_first_step(NULL, 5), 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RUN_TEST(newer_symlink_is_not_passed_over_in_silence),
        RUN_TEST(the_newest_is_resumed_with_one_line),
        RUN_TEST(a_run_without_checkpoints_touches_and_writes_nothing),
        RUN_TEST(a_step_or_the_best_can_be_chosen),
        RUN_TEST(a_loop_starts_after_the_resumed_step_or_afresh),
        RUN_TEST(sharded_items_resume),
        RUN_TEST(damage_falls_back_with_a_warning_and_the_step_can_be_saved_again),
        RUN_TEST(every_kind_of_damage_falls_back),
        RUN_TEST(a_file_of_another_kind_is_damage),
        RUN_TEST(all_damaged_is_an_error_not_a_fresh_start),
        RUN_TEST(a_chosen_step_does_not_fall_back),
        RUN_TEST(a_mismatch_in_any_item_touches_none),
        RUN_TEST(stored_items_may_go_unasked_but_stored_tensors_may_not),
        RUN_TEST(a_missing_item_is_an_error_unless_optional),
        RUN_TEST(a_stripped_step_says_so),
        RUN_TEST(an_optional_item_never_comes_from_a_damaged_checkpoint),
        RUN_TEST(an_allocated_item_is_swapped_in_only_when_all_has_loaded),
        RUN_TEST(placed_tensors_get_new_memory_for_each_checkpoint_that_is_tried),
        RUN_TEST(a_growing_item_is_filled_and_gains_from_one_checkpoint),
        RUN_TEST(a_growing_item_must_fit_as_far_as_it_goes),
        RUN_TEST(an_io_error_does_not_fall_back),
        RUN_TEST(opening_and_falling_back_write_nothing),
        RUN_TEST(a_newer_format_does_not_fall_back),
        RUN_TEST(another_tools_checkpoint_is_not_passed_over),
        RUN_TEST(a_prune_during_the_scan_is_not_a_fresh_start),
        RUN_TEST(a_strip_during_the_scan_leads_to_the_save_that_caused_it),
        RUN_TEST(a_prune_during_the_load_is_not_damage),
        RUN_TEST(an_overwrite_during_the_load_gives_no_mixture),
        RUN_TEST(a_run_deleted_during_the_load_is_not_a_fresh_start),
        RUN_TEST(running_out_of_memory_is_never_damage),
        RUN_TEST(growing_survives_running_out_of_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
