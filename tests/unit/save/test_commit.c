/* Saving into a run: what is in the way, what is written, and what a fault leaves. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/path.h"
#include "fault_support.h"
#include "os/calls.h"
#include "run_support.h"

static ckpt_run *run_with_steps(int64_t first, int64_t last)
{
    remove_tree("out");
    ckpt_run *run = open_run("out", NULL);
    save_steps(run, first, last);
    return run;
}

static ckpt_status save_alone(int64_t step, uint32_t flags)
{
    ckpt_run *run = open_run("out", NULL);
    ckpt_status status = try_save(run, step, NO_LOSS, flags);
    ckpt_run_free(run);
    return status;
}

/* Valid until the next call. */
static const ckpt_checkpoint_info *describe(ckpt_run *run, int64_t step)
{
    static ckpt_checkpoint *found;
    ckpt_checkpoint_free(found);
    assert_ok(ckpt_run_find(run, step, &found, &err));
    return ckpt_checkpoint_describe(found);
}

static void assert_verifies(void)
{
    assert_ok(ckpt_verify("out", NULL, NULL, NULL, &err));
}

static void a_save_is_synced_before_it_is_visible_and_before_pruning(void **state)
{
    (void)state;
    ckpt_run *run = open_run("deep/out", POLICY(.keep_last = 1));
    save_step(run, 1, NO_LOSS);
    record_changes();
    save_step(run, 2, NO_LOSS);
    assert_true(happened_in_order("sync model.safetensors,sync ckpt.json,sync work-,"
                                  "rename checkpoint-2,sync out,rename work-,sync out,"
                                  "unlink ckpt.json"));
    assert_contains(take_log(), "saved /");
    assert_string_equal(listing("deep/out"), ".ckpt checkpoint-2");
    assert_string_equal(listing("deep/out/.ckpt"), "lock policy.json");
    ckpt_run_free(run);
}

static void modes_follow_the_umask(void **state)
{
    (void)state;
    struct stat folder, file;
    mode_t before = umask(027);
    assert_ok(save_alone(0, 0));
    umask(before);
    assert_int_equal(stat("out/checkpoint-0", &folder), 0);
    assert_int_equal(stat("out/checkpoint-0/ckpt.json", &file), 0);
    assert_int_equal(folder.st_mode & 0777, 0750);
    assert_int_equal(file.st_mode & 0777, 0640);
}

static void a_senseless_save_is_refused_before_anything_is_written(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", NULL);
    ckpt_state *empty = ckpt_state_new();
    assert_fails(ckpt_run_save(run, 1, empty, 0, &err), CKPT_INVALID, "nothing to save");
    assert_fails(try_save(run, -1, 0, 0), CKPT_INVALID, "0 or more");
    assert_fails(try_save(run, 1, 0, CKPT_SAVE_SKIP | CKPT_SAVE_OVERWRITE), CKPT_INVALID, "both");
    assert_fails(try_save(run, 1, 0, 1U << 30), CKPT_TOO_NEW, "flag");
    assert_fails(try_save(run, 1, 0, CKPT_NO_CHECKSUM), CKPT_INVALID, "ckpt_run_options.io");
    assert_false(exists("out"));
    ckpt_state_free(empty);
    ckpt_run_free(run);
}

static void a_step_that_exists_needs_skip_or_overwrite(void **state)
{
    (void)state;
    ckpt_run *run = run_with_steps(1, 2);
    record_changes();
    assert_fails(try_save(run, 2, 0.5, 0), CKPT_EXISTS, "skip or overwrite");
    assert_fails(try_save(run, 1, 0.5, CKPT_SAVE_REWIND), CKPT_EXISTS, "skip or overwrite");
    assert_fails(try_save(run, 1, 0.5, CKPT_SAVE_OVERWRITE), CKPT_EXISTS, "rewind");
    assert_ok(try_save(run, 1, 0.5, CKPT_SAVE_SKIP));
    assert_false(happened_in_order("model.safetensors"));
    assert_int_equal(describe(run, 1)->metric_count, 0);
    assert_ok(try_save(run, 2, 0.5, CKPT_SAVE_OVERWRITE));
    assert_int_equal(describe(run, 2)->metric_count, 1);
    assert_string_equal(steps_of(run), "1 2");
    ckpt_run_free(run);
}

static void an_overwrite_keeps_the_pin_and_the_files_of_others(void **state)
{
    (void)state;
    ckpt_run *run = run_with_steps(1, 1);
    ckpt_checkpoint *old;
    assert_ok(ckpt_run_find(run, 1, &old, &err));
    assert_ok(ckpt_checkpoint_pin(old, 1, &err));
    put_text("out/checkpoint-1/notes.txt", "mine");
    assert_ok(try_save(run, 1, 0.5, CKPT_SAVE_OVERWRITE));
    assert_true(describe(run, 1)->pinned);
    assert_true(exists(only_match("out/.ckpt", "extra-", "/checkpoint-1/notes.txt")));
    assert_fails(ckpt_checkpoint_score(old, "loss", 0.1, &err), CKPT_MISMATCH, "saved anew");
    assert_fails(ckpt_checkpoint_pin(old, 0, &err), CKPT_MISMATCH, "saved anew");
    ckpt_checkpoint_free(old);
    ckpt_run_free(run);
}

static void saving_below_the_newest_needs_rewind_which_deletes_nothing(void **state)
{
    (void)state;
    ckpt_run *run = run_with_steps(5, 7);
    assert_fails(try_save(run, 1, NO_LOSS, 0), CKPT_EXISTS, "rewind");
    assert_fails(try_save(run, 1, NO_LOSS, CKPT_SAVE_SKIP), CKPT_EXISTS, "rewind");
    assert_ok(try_save(run, 1, NO_LOSS, CKPT_SAVE_REWIND));
    assert_string_equal(steps_of(run), "1");
    ckpt_run *rewound = open_run(only_match("out/.ckpt", "rewound-", ""), NULL);
    assert_string_equal(steps_of(rewound), "5 6 7");
    save_steps(run, 5, 7);
    assert_ok(try_save(run, 2, NO_LOSS, CKPT_SAVE_REWIND));
    assert_int_equal(resume_step(rewound, CKPT_LATEST), 7);
    ckpt_run_free(rewound);
    ckpt_run_free(run);
}

static ckpt_status save_50(void)
{
    return save_alone(50, 0);
}

static void of_eight_processes_saving_one_step_one_wins(void **state)
{
    (void)state;
    for (int lesser = 0; lesser < 2; lesser++) {
        remove_tree("out");
        assert_int_equal(count_outcomes(8, save_50, CKPT_OK, CKPT_EXISTS), 1);
        assert_verifies();
        assert_string_equal(listing("out"), ".ckpt checkpoint-50");
        if (!lesser) {
            assert_string_equal(listing("out/.ckpt"), "lock");
            refuse_locks();
            refuse_rename_flags();
        }
    }
}

static void a_full_disk_leaves_the_last_checkpoint_and_no_debris(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", POLICY(.keep_last = 1));
    save_step(run, 100, NO_LOSS);
    fill_the_disk();
    assert_fails(try_save(run, 200, NO_LOSS, 0), CKPT_NO_SPACE, "space");
    assert_string_equal(listing("out/.ckpt"), "lock policy.json");
    assert_int_equal(resume_step(run, CKPT_LATEST), 100);
    ckpt_run_free(run);
}

static int32_t cancel(void *context, uint64_t done, uint64_t total)
{
    (void)context, (void)done, (void)total;
    return 1;
}

static void a_cancelled_save_leaves_nothing_and_stays_due(void **state)
{
    (void)state;
    ckpt_run *run = open_run_with("out", NULL, (ckpt_options){.progress = cancel});
    ckpt_run_request_save(run);
    assert_fails(try_save(run, 1, NO_LOSS, 0), CKPT_CANCELLED, "cancelled");
    assert_string_equal(listing("out"), ".ckpt");
    assert_string_equal(listing("out/.ckpt"), "");
    assert_true(ckpt_run_should_save(run, 1));
    ckpt_run_free(run);
}

static void a_metric_lasts_for_one_attempt(void **state)
{
    (void)state;
    struct trainer trainer;
    ckpt_run *run = run_with_steps(1, 1);
    trainer_start(&trainer, 2);
    assert_ok(ckpt_state_set_metric(trainer.state, "loss", 0.5, &err));
    assert_fails(ckpt_run_save(run, 1, trainer.state, 0, &err), CKPT_EXISTS, "exists");
    ckpt_run_request_save(run);
    assert_ok(ckpt_run_save(run, 2, trainer.state, 0, &err));
    assert_int_equal(describe(run, 2)->metric_count, 0);
    assert_false(ckpt_run_should_save(run, 3));
    trainer_stop(&trainer);
    ckpt_run_free(run);
}

static void a_half_written_step_is_moved_aside_and_saved_again(void **state)
{
    (void)state;
    ckpt_run *run = run_with_steps(1, 3);
    assert_int_equal(unlink("out/checkpoint-2/ckpt.json"), 0);
    assert_int_equal(truncate("out/checkpoint-3/model.safetensors", 10), 0);
    save_step(run, 2, NO_LOSS);
    assert_contains(take_warnings(), "damaged checkpoint-3");
    assert_string_equal(listing(only_match("out/.ckpt", "damaged-", "")),
                        "checkpoint-2 checkpoint-3");
    assert_int_equal(resume_step(run, CKPT_LATEST), 2);
    ckpt_run_free(run);
}

static void all_that_resume_passed_over_is_moved_aside(void **state)
{
    (void)state;
    ckpt_run *run = run_with_steps(1, 4);
    assert_int_equal(unlink("out/checkpoint-1/model.safetensors"), 0);
    flip_bit("out/checkpoint-3/model.safetensors", -1);
    flip_bit("out/checkpoint-4/ckpt.json", 40);
    assert_int_equal(resume_step(run, CKPT_LATEST), 2);
    save_step(run, 9, NO_LOSS);
    assert_string_equal(steps_of(run), "1 2 9");
    ckpt_run_free(run);
}

static void what_is_not_ours_is_an_error_and_untouched(void **state)
{
    (void)state;
    const uint32_t force = CKPT_SAVE_OVERWRITE | CKPT_SAVE_REWIND;
    assert_ok(save_alone(1, 0));
    put_text("out/checkpoint-2", "a file");
    assert_int_equal(symlink("checkpoint-1", "out/checkpoint-3"), 0);
    assert_fails(save_alone(2, force), CKPT_EXISTS, "symlink or a file");
    assert_fails(save_alone(3, force), CKPT_EXISTS, "symlink or a file");
    assert_int_equal(mkdir("out/checkpoint-5", 0777), 0);
    put_text("out/checkpoint-5/trainer_state.json", "{}");
    assert_fails(save_alone(5, force), CKPT_EXISTS, "Trainer");
    assert_fails(save_alone(4, force), CKPT_EXISTS, "Trainer");
    assert_string_equal(listing("out"),
                        ".ckpt checkpoint-1 checkpoint-2 checkpoint-3 checkpoint-5");
    assert_string_equal(listing("out/checkpoint-5"), "trainer_state.json");
}

static ckpt_status overwrite_2(void)
{
    return save_alone(2, CKPT_SAVE_OVERWRITE | CKPT_SAVE_REWIND);
}

static ckpt_status rewind_to_0(void)
{
    return save_alone(0, CKPT_SAVE_REWIND);
}

static ckpt_status save_9(void)
{
    return save_alone(9, CKPT_SAVE_SKIP);
}

/* Crashes the rewind at every point, and then each writer that follows a little later. */
static void crash_rewind(ckpt_status (*job)(void), int64_t step, const char *new_steps)
{
    bool saw_pending = false;
    for (int nth = 1, crashed = true; crashed; nth++) {
        char old_id[33];
        ckpt_run *run = run_with_steps(1, 4);
        memcpy(old_id, describe(run, 2)->id, sizeof old_id);
        crashed = crashes_at(nth, job);
        saw_pending |= strstr(listing("out/.ckpt"), "pending") != NULL;

        bool old = resume_step(run, CKPT_LATEST) == 4;
        assert_true(crashed || !old);
        assert_string_equal(steps_of(run), old ? "1 2 3 4" : new_steps);
        if (step == 2)
            assert_int_equal(strcmp(describe(run, 2)->id, old_id) == 0, old);
        assert_verifies();
        for (int next = 1; strstr(listing("out/.ckpt"), "pending-"); next++) {
            assert_string_equal(steps_of(run), new_steps);
            assert_int_equal(resume_step(run, step), step);
            crashes_at(next, save_9);
        }
        assert_ok(save_9());
        assert_int_equal(resume_step(run, old ? 4 : step), old ? 4 : step);
        assert_true(old || exists(only_match("out/.ckpt", "rewound-", "/checkpoint-3")));
        assert_int_equal(exists("out/checkpoint-3"), old);
        assert_verifies();
        save_step(run, 10, NO_LOSS);
        assert_null(strstr(listing("out/.ckpt"), "work"));
        ckpt_run_free(run);
    }
    assert_true(saw_pending);
}

static int sync_nothing(int fd)
{
    (void)fd;
    return 0;
}

static void a_crashed_rewind_leaves_the_old_history_or_the_new(void **state)
{
    (void)state;
    os_calls.fsync = sync_nothing; /* for speed: what a dead process wrote is not lost */
    crash_rewind(rewind_to_0, 0, "0");
    refuse_rename_flags();
    crash_rewind(overwrite_2, 2, "1 2");
}

static void what_was_saved_without_syncs_is_synced_before_it_is_relied_on(void **state)
{
    (void)state;
    ckpt_run *hasty = open_run_with("out", NULL, (ckpt_options){.flags = CKPT_NO_SYNC});
    ckpt_run *run = open_run("out", POLICY(.keep_best = 1, .metric = "loss", .mode = CKPT_MIN));
    save_step(run, 1, 0.5);
    record_changes();
    save_step(run, 2, 0.75);
    save_step(run, 3, 0.75);
    assert_false(happened_in_order("rename checkpoint-3,sync model.safetensors"));
    save_step(hasty, 4, 0.25);
    save_step(run, 5, 0.75);
    assert_true(happened_in_order("rename checkpoint-5,sync model.safetensors,sync checkpoint-4,"
                                  "rename work-"));
    assert_string_equal(steps_of(run), "4 5");
    save_step(hasty, 6, 0.75);
    assert_ok(try_save(run, 6, 0.75, CKPT_SAVE_SKIP));
    assert_true(happened_in_order("rename checkpoint-6,sync model.safetensors,sync checkpoint-6"));
    ckpt_run_free(hasty);
    ckpt_run_free(run);
}

static void a_failed_rewind_puts_the_later_steps_back_or_says_so(void **state)
{
    (void)state;
    os_calls.fsync = sync_nothing;
    for (int lasting = 0; lasting < 2; lasting++) {
        for (int nth = 1, reached = true; reached; nth++) {
            ckpt_run *run = run_with_steps(1, 4);
            fail_change(nth, lasting);
            ckpt_status status = overwrite_2();
            reached = stop_failing();
            assert_string_equal(steps_of(run), status == CKPT_IO ? "1 2 3 4" : "1 2");
            assert_true(lasting || !strstr(listing("out/.ckpt"), "pending"));
            assert_verifies();
            ckpt_run_free(run);
        }
    }
}

static void only_a_durable_save_prunes(void **state)
{
    (void)state;
    int not_durable = 0, warned = 0;
    for (int nth = 1, reached = true; reached; nth++) {
        remove_tree("out");
        ckpt_run *run = open_run("out", POLICY(.keep_last = 1));
        save_step(run, 1, 0.5);
        fail_change(nth, true);
        ckpt_status status = try_save(run, 2, 0.4, 0);
        reached = stop_failing();
        if (status != CKPT_OK)
            assert_string_equal(steps_of(run), status == CKPT_NOT_DURABLE ? "1 2" : "1");
        not_durable += status == CKPT_NOT_DURABLE;
        warned += status == CKPT_OK && strstr(take_warnings(), "pruning failed");
        save_step(run, 3, 0.3);
        assert_string_equal(steps_of(run), "3");
        assert_string_equal(listing("out/.ckpt"), "history.jsonl lock policy.json");
        ckpt_run_free(run);
    }
    assert_int_equal(not_durable, 1);
    assert_true(warned > 0);
}

static ckpt_status save_with_folder(ckpt_run *run, const char *path)
{
    ckpt_state *files = ckpt_state_new();
    assert_ok(ckpt_state_attach(files, "code", path, CKPT_ITEM_TRAINING, &err));
    assert_ok(ckpt_state_attach_bytes(files, "a/b/empty", NULL, 0, 0, &err));
    ckpt_status status = ckpt_run_save(run, 1, files, CKPT_SAVE_OVERWRITE, &err);
    ckpt_state_free(files);
    return status;
}

static void an_attached_folder_is_copied_without_the_run_inside_it(void **state)
{
    (void)state;
    ckpt_run *run = run_with_steps(0, 0);
    assert_int_equal(mkdir("src", 0777), 0);
    put_text("src/train.c", "int main;");
    assert_int_equal(symlink("src/train.c", "link"), 0);
    record_changes();
    assert_ok(save_with_folder(run, "."));
    assert_true(happened_in_order("sync train.c,sync src,rename checkpoint-1"));
    assert_string_equal(listing("out/checkpoint-1/code"), "link src");
    assert_string_equal(describe(run, 1)->file_names[0], "code/link");
    assert_int_equal(describe(run, 1)->file_roles[0], CKPT_ITEM_TRAINING);
    assert_int_equal(describe(run, 1)->file_count, 3);
    assert_verifies();

    assert_fails(save_with_folder(run, "out"), CKPT_INVALID, "the run itself");
    assert_fails(save_with_folder(run, "absent"), CKPT_NOT_FOUND, "absent");
    assert_int_equal(mkfifo("src/fifo", 0666), 0);
    assert_fails(save_with_folder(run, "src"), CKPT_INVALID, "fifo");
    assert_int_equal(symlink(".", "src/again"), 0);
    assert_fails(save_with_folder(run, "src"), CKPT_LIMIT, "nested");
    ckpt_run_free(run);
}

static const char *inside(const ckpt_staging *staging, const char *name)
{
    static struct path path;
    assert_ok(path_join(&path, ckpt_staging_path(staging), name, &err));
    return path.text;
}

static void stage_tensors(const ckpt_staging *staging, const char *name, uint32_t flags,
                          uint64_t max_shard_size)
{
    static float values[2][256] = {{1}, {2}};
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add(dict, "a", CKPT_F32, 1, (uint64_t[]){256}, values[0], &err));
    assert_ok(ckpt_dict_add(dict, "b", CKPT_F32, 1, (uint64_t[]){256}, values[1], &err));
    ckpt_options options = {
        .size = sizeof options, .flags = flags, .max_shard_size = max_shard_size};
    assert_ok(ckpt_dict_save(dict, inside(staging, name), &options, &err));
    ckpt_dict_free(dict);
}

static void assert_item_loads_verified(const ckpt_checkpoint *checkpoint, const char *item)
{
    ckpt_reader *reader;
    ckpt_dict *dict;
    assert_ok(ckpt_checkpoint_open_item(checkpoint, item, &reader, &err));
    assert_true(ckpt_reader_has_checksums(reader));
    assert_ok(ckpt_reader_load(reader, &dict, &err));
    assert_true(*(const float *)ckpt_dict_find(dict, "b")->data == 2);
    ckpt_dict_free(dict);
    ckpt_reader_free(reader);
}

static void staged_tensor_files_become_items_with_checksums(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", NULL);
    ckpt_staging *staging;
    ckpt_checkpoint *checkpoint;
    assert_ok(ckpt_run_begin(run, 1, 0, &staging, &err));
    stage_tensors(staging, "model.safetensors", 0, 0);
    stage_tensors(staging, "bare.safetensors", CKPT_NO_CHECKSUM, 0);
    stage_tensors(staging, "shards.safetensors", 0, 1024);
    stage_tensors(staging, "bare_shards.safetensors", CKPT_NO_CHECKSUM, 1024);
    assert_ok(ckpt_staging_commit(staging, NULL, &err));
    assert_fails(ckpt_staging_commit(staging, NULL, &err), CKPT_INVALID, "only once");
    ckpt_staging_free(staging);

    assert_verifies();
    assert_int_equal(describe(run, 1)->item_count, 4);
    assert_int_equal(describe(run, 1)->file_count, 0);
    assert_ok(ckpt_run_find(run, 1, &checkpoint, &err));
    for (int i = 0; i < 4; i++)
        assert_item_loads_verified(checkpoint, describe(run, 1)->item_names[i]);
    assert_string_equal(listing("out/.ckpt"), "lock");
    ckpt_checkpoint_free(checkpoint);
    ckpt_run_free(run);
}

static void staged_files_are_synced_and_take_their_declared_roles(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", NULL);
    ckpt_staging *staging;
    ckpt_state *roles = ckpt_state_new();
    assert_ok(ckpt_state_attach(roles, "data", NULL, CKPT_ITEM_TRAINING, &err));
    assert_ok(ckpt_state_attach(roles, "ema.safetensors", NULL, CKPT_ITEM_WEIGHTS, &err));
    assert_ok(ckpt_run_begin(run, 1, 0, &staging, &err));
    assert_int_equal(mkdir(inside(staging, "data"), 0777), 0);
    put_text(inside(staging, "data/cursor"), "7");
    put_text(inside(staging, "database"), "8");
    stage_tensors(staging, "ema.safetensors", 0, 0);
    record_changes();
    assert_ok(ckpt_staging_commit(staging, roles, &err));
    assert_true(happened_in_order("sync cursor,sync database,sync data,rename checkpoint-1"));

    const ckpt_checkpoint_info *info = describe(run, 1);
    assert_int_equal(info->item_roles[0], CKPT_ITEM_WEIGHTS);
    assert_string_equal(info->file_names[0], "data/cursor");
    assert_int_equal(info->file_roles[0], CKPT_ITEM_TRAINING);
    assert_int_equal(info->file_roles[1], CKPT_ITEM_WEIGHTS);
    ckpt_state_free(roles);
    ckpt_staging_free(staging);
    ckpt_run_free(run);
}

static void assert_commit_fails(ckpt_staging *staging, ckpt_status status, const char *words)
{
    assert_fails(ckpt_staging_commit(staging, NULL, &err), status, words);
    ckpt_staging_free(staging);
    assert_string_equal(listing("out"), ".ckpt");
    assert_string_equal(listing("out/.ckpt"), "");
}

static void a_staging_that_is_empty_linked_or_damaged_is_refused(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", NULL);
    ckpt_staging *staging;
    assert_ok(ckpt_run_begin(run, 1, 0, &staging, &err));
    assert_commit_fails(staging, CKPT_INVALID, "nothing to save");

    assert_ok(ckpt_run_begin(run, 1, 0, &staging, &err));
    assert_int_equal(symlink("..", inside(staging, "link")), 0);
    assert_commit_fails(staging, CKPT_INVALID, "symlink");

    assert_ok(ckpt_run_begin(run, 1, 0, &staging, &err));
    put_text(inside(staging, "ckpt.json"), "{}");
    assert_commit_fails(staging, CKPT_INVALID, "manifest");

    assert_ok(ckpt_run_begin(run, 1, 0, &staging, &err));
    stage_tensors(staging, "model.safetensors", 0, 0);
    flip_bit(inside(staging, "model.safetensors"), -1);
    assert_commit_fails(staging, CKPT_DAMAGED, "checksum");
    ckpt_run_free(run);
}

static void a_staging_outlives_other_saves_and_is_checked_again(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", NULL);
    ckpt_staging *strict, *skipping;
    assert_ok(ckpt_run_begin(run, 1, 0, &strict, &err));
    assert_ok(ckpt_run_begin(run, 1, CKPT_SAVE_SKIP, &skipping, &err));
    save_step(run, 1, NO_LOSS);
    put_text(inside(strict, "notes"), "");
    put_text(inside(skipping, "notes"), "");
    assert_fails(ckpt_staging_commit(strict, NULL, &err), CKPT_EXISTS, "exists");
    assert_ok(ckpt_staging_commit(skipping, NULL, &err));
    ckpt_staging_free(strict);
    ckpt_staging_free(skipping);
    assert_int_equal(describe(run, 1)->file_count, 0);
    assert_string_equal(listing("out/.ckpt"), "lock");
    ckpt_run_free(run);
}

static void a_forked_child_leaves_an_inherited_staging_alone(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", NULL);
    ckpt_staging *staging;
    assert_ok(ckpt_run_begin(run, 2, 0, &staging, &err));
    put_text(inside(staging, "notes"), "mine");
    pid_t child = fork();
    if (!child) {
        ckpt_status status = ckpt_staging_commit(staging, NULL, NULL);
        ckpt_staging_free(staging);
        _exit(status != CKPT_INVALID);
    }
    int result;
    assert_int_equal(waitpid(child, &result, 0), child);
    assert_int_equal(result, 0);
    save_steps(run, 1, 1); /* which reaps what has no owner */
    assert_ok(ckpt_staging_commit(staging, NULL, &err));
    assert_true(exists("out/checkpoint-2/notes"));
    ckpt_staging_free(staging);
    ckpt_run_free(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_save_is_synced_before_it_is_visible_and_before_pruning),
        TEST(modes_follow_the_umask),
        TEST(a_senseless_save_is_refused_before_anything_is_written),
        TEST(a_step_that_exists_needs_skip_or_overwrite),
        TEST(an_overwrite_keeps_the_pin_and_the_files_of_others),
        TEST(saving_below_the_newest_needs_rewind_which_deletes_nothing),
        TEST(of_eight_processes_saving_one_step_one_wins),
        TEST(a_full_disk_leaves_the_last_checkpoint_and_no_debris),
        TEST(a_cancelled_save_leaves_nothing_and_stays_due),
        TEST(a_metric_lasts_for_one_attempt),
        TEST(a_half_written_step_is_moved_aside_and_saved_again),
        TEST(all_that_resume_passed_over_is_moved_aside),
        TEST(what_is_not_ours_is_an_error_and_untouched),
        TEST(a_crashed_rewind_leaves_the_old_history_or_the_new),
        TEST(what_was_saved_without_syncs_is_synced_before_it_is_relied_on),
        TEST(a_failed_rewind_puts_the_later_steps_back_or_says_so),
        TEST(only_a_durable_save_prunes),
        TEST(an_attached_folder_is_copied_without_the_run_inside_it),
        TEST(staged_tensor_files_become_items_with_checksums),
        TEST(staged_files_are_synced_and_take_their_declared_roles),
        TEST(a_staging_that_is_empty_linked_or_damaged_is_refused),
        TEST(a_staging_outlives_other_saves_and_is_checked_again),
        TEST(a_forked_child_leaves_an_inherited_staging_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
