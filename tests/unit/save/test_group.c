/* Saves by a group of ranks: what they store, and what they refuse. */
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "base/alloc.h"
#include "fault_support.h"
#include "group_saving.h"
#include "os/calls.h"

#define OPTIONS(...) (&(ckpt_run_options){__VA_ARGS__})

static ckpt_status (*const ways[])(struct rank *) = {save_at_once, save_in_background, save_staged};
enum { WAYS = sizeof ways / sizeof *ways };

static void assert_nothing_saved(void)
{
    assert_false(exists("run/checkpoint-1"));
    assert_false(has_work_folder());
}

static void each_rank_writes_its_own_files(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(2, OPTIONS(.io = &(ckpt_options){.max_shard_size = 8}));
    for (uint32_t rank = 0; rank < 2; rank++) {
        assert_ok(ckpt_state_set_metric(parts[rank].state, "loss", rank + 0.5, &err));
        assert_ok(
            ckpt_state_attach(parts[rank].state, "notes", rank ? "absent" : "notes", 0, &err));
    }
    put_text("notes", "of rank 0");
    assert_ok(ranks_run(ranks, save_at_once));
    assert_string_equal(listing("run/checkpoint-1"),
                        "ckpt.json model.rank-00000.safetensors model.rank-00001.safetensors notes "
                        "rng.rank-00000.safetensors rng.rank-00001.safetensors "
                        "scheduler.safetensors");
    assert_whole(1, 2);
    struct manifest manifest;
    assert_ok(checkpoint_read_manifest("run/checkpoint-1", &manifest, &err));
    assert_true(manifest.metric_values[0] == 0.5);
    manifest_clear(&manifest);
    assert_false(has_work_folder());
    stop_group(ranks);
}

static void every_way_saves_for_any_number_of_ranks(void **unused)
{
    (void)unused;
    const uint32_t counts[] = {1, 2, 5};
    int64_t step = 0;
    for (size_t i = 0; i < 3; i++) {
        ckpt_options io = {.flags = i == 2 ? CKPT_COMPRESS : 0};
        struct ranks *ranks = start_group(counts[i], OPTIONS(.io = &io));
        for (size_t way = 0; way < WAYS; way++) {
            set_step(ranks, ++step, 0);
            assert_ok(ranks_run(ranks, ways[way]));
            assert_whole(step, counts[i]);
        }
        stop_group(ranks);
    }
    assert_contains(listing("run/checkpoint-9"),
                    "log-0 log-1 log-2 log-3 log-4 model.rank-00000.ckptz");
    assert_false(has_work_folder());
}

static void the_number_of_exchanges_does_not_depend_on_the_ranks(void **unused)
{
    (void)unused;
    for (uint32_t count = 2; count <= MOST_RANKS; count += 4) {
        struct ranks *ranks = start_group(count, NULL);
        set_step(ranks, count, 0);
        assert_ok(ranks_run(ranks, save_at_once));
        assert_int_equal(ranks->at[count - 1].allgathers, 5 + 2);
        stop_group(ranks);
    }
}

static struct os_calls real;
static _Atomic time_t seconds;

static int slow_clock(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = (struct timespec){.tv_sec = 1 + seconds};
    return 0;
}

static int slow_open(const char *path, int flags, mode_t mode)
{
    if (strstr(path, "model.rank-") && (flags & O_ACCMODE) == O_RDONLY)
        seconds += 2;
    return real.open(path, flags, mode);
}

static void a_long_commit_keeps_telling_the_others_to_wait(void **unused)
{
    (void)unused;
    real = os_calls;
    os_calls.clock_gettime = slow_clock;
    os_calls.open = slow_open;
    struct ranks *ranks = start_group(4, NULL);
    assert_ok(ranks_run(ranks, save_at_once));
    assert_int_equal(ranks->at[3].allgathers, 5 + 2 + 4); /* one after each slow file */

    /* Its failure still reaches them. */
    set_step(ranks, 2, 0);
    for (uint32_t rank = 0; rank < 4; rank++)
        add_rows(parts[rank].model, (ckpt_tensor){.name = "v", .data = parts[rank].w}, 0, 1);
    assert_fails(ranks_run(ranks, save_at_once), CKPT_INVALID, "overlap");
    stop_group(ranks);
}

static int slow_log_open(const char *path, int flags, mode_t mode)
{
    if (strstr(path, "/log-") && (flags & O_ACCMODE) == O_RDONLY)
        seconds += 2;
    return real.open(path, flags, mode);
}

static void so_does_a_long_check_of_staged_files(void **unused)
{
    (void)unused;
    real = os_calls;
    os_calls.clock_gettime = slow_clock;
    struct ranks *ranks = start_group(4, NULL);
    assert_ok(ranks_run(ranks, save_staged));
    int quick = ranks->at[3].allgathers;
    os_calls.open = slow_log_open;
    set_step(ranks, 2, 0);
    assert_ok(ranks_run(ranks, save_staged));
    assert_true(ranks->at[3].allgathers > 2 * quick);
    assert_whole(2, 4);
    stop_group(ranks);
}

static void a_group_is_checked_and_copied(void **unused)
{
    (void)unused;
    ckpt_run *run;
    ckpt_group group = {.size = sizeof group};
    ckpt_run_options options = {.size = sizeof options, .group = &group};
    assert_fails(ckpt_run_open("run", &options, &run, &err), CKPT_INVALID, "below ranks (0)");
    group.ranks = 2;
    assert_fails(ckpt_run_open("run", &options, &run, &err), CKPT_INVALID, "needs an allgather");
    group.ranks = 1;
    group.context = group.background_context = &group;
    assert_fails(ckpt_run_open("run", &options, &run, &err), CKPT_INVALID, "a second channel");
    group.background_context = NULL;
    assert_ok(ckpt_run_open("run", &options, &run, &err));
    group.ranks = 7;
    assert_int_equal(ckpt_run_describe(run)->group->ranks, 1);
    ckpt_run_free(run);
    run = open_run("run", NULL);
    assert_null(ckpt_run_describe(run)->group);
    ckpt_run_free(run);
}

static void ranks_that_share_a_number_are_caught(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(2, NULL);
    ranks->at[1].group.rank = 0;
    ranks_open(ranks, "run", NULL);
    assert_fails(ranks_run(ranks, save_at_once), CKPT_INVALID, "check ckpt_group.rank");
    assert_nothing_saved();
    stop_group(ranks);
}

static ckpt_status save_in_different_ways(struct rank *rank)
{
    return ways[rank->index](rank);
}

static void ranks_that_disagree_are_refused_and_can_go_on(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(3, NULL);
    for (size_t way = 0; way < WAYS; way++) {
        parts[2].step = 2;
        assert_fails(ranks_run(ranks, ways[way]), CKPT_MISMATCH,
                     "rank 2: it gives step 2, and rank 0 step 1");
        set_step(ranks, 1, 0);
        parts[1].flags = CKPT_SAVE_SKIP;
        assert_fails(ranks_run(ranks, ways[way]), CKPT_MISMATCH, "rank 1: it gives other flags");
        set_step(ranks, 1, 0);
    }
    assert_fails(ranks_run(ranks, save_in_different_ways), CKPT_MISMATCH,
                 "rank 1: it calls start_save, and rank 0 calls save");
    rank_open(&ranks->at[1], "run", OPTIONS(.io = &(ckpt_options){.flags = CKPT_COMPRESS}));
    assert_fails(ranks_run(ranks, save_at_once), CKPT_MISMATCH, "rank 1: its run differs");
    rank_open(&ranks->at[1], "run", NULL);
    assert_nothing_saved();
    assert_ok(ranks_run(ranks, save_at_once));

    set_step(ranks, 2, 0);
    assert_ok(ckpt_dict_add(parts[2].model, "extra", CKPT_F32, 0, NULL, &parts[2].bias, &err));
    assert_fails(ranks_run(ranks, save_at_once), CKPT_MISMATCH,
                 "rank 2: the tensors of its item \"model\" differ");
    add_scalar_item(parts[1].state, "more", &parts[1].seed, 0);
    assert_fails(ranks_run(ranks, save_at_once), CKPT_MISMATCH, "rank 1: its items differ");
    stop_group(ranks);
}

static ckpt_status save_without_state_or_error(struct rank *rank)
{
    if (rank->index == 0)
        return save_at_once(rank);
    return ckpt_run_save(rank->run, 1, NULL, 0, NULL);
}

static void a_bad_argument_on_one_rank_fails_all(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(3, NULL);
    for (size_t way = 0; way < WAYS; way++) {
        parts[1].step = -5;
        parts[2].step = -6;
        assert_fails(ranks_run(ranks, ways[way]), CKPT_INVALID, "rank 1: cannot save step -5");
    }
    set_step(ranks, 1, 0);
    ranks_try(ranks, save_without_state_or_error);
    assert_string_equal(ranks->at[0].err.message, "rank 1: ckpt_run_save: state is NULL");
    assert_int_equal(ranks->at[2].status, CKPT_INVALID);
    stop_group(ranks);
}

/* Adds a tensor "v" of which rank 0 has rows 0 to 2, and rank 1 the rest from `second`. */
static ckpt_status save_rows(uint32_t count, uint64_t second, uint32_t flags_0, uint32_t flags_1)
{
    struct ranks *ranks = start_group(count, NULL);
    add_rows(parts[0].model, (ckpt_tensor){.name = "v", .data = parts[0].w, .flags = flags_0}, 0,
             3);
    if (count > 1)
        add_rows(parts[1].model, (ckpt_tensor){.name = "v", .data = parts[1].w, .flags = flags_1},
                 second, ROWS - second);
    ckpt_status status = ranks_run(ranks, save_at_once);
    ckpt_error failure = err;
    stop_group(ranks);
    err = failure;
    return status;
}

static void blocks_must_tile_their_tensor(void **unused)
{
    (void)unused;
    assert_fails(save_rows(1, 0, 0, 0), CKPT_INVALID, "\"v\"");
    assert_fails(save_rows(2, 4, 0, 0), CKPT_INVALID, "\"v\"");
    assert_fails(save_rows(2, 2, 0, 0), CKPT_INVALID, "\"v\"");
    assert_fails(save_rows(2, 3, CKPT_TENSOR_REPLICA, CKPT_TENSOR_REPLICA), CKPT_INVALID,
                 "no rank saves any of tensor \"v\"");
    assert_nothing_saved();
    assert_ok(save_rows(2, 0, CKPT_TENSOR_REPLICA, 0));
}

static void a_folder_that_is_not_shared_is_named_as_the_cause(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(2, NULL);
    rank_open(&ranks->at[1], "elsewhere", NULL);
    for (size_t way = 0; way < WAYS; way++)
        assert_fails(ranks_run(ranks, ways[way]), CKPT_INVALID, "do not share the run's folder");
    assert_nothing_saved();
    assert_false(exists("elsewhere"));

    assert_int_equal(symlink("run", "elsewhere"), 0);
    assert_ok(ranks_run(ranks, save_at_once));
    assert_whole(1, 2);
    stop_group(ranks);
}

static void skip_overwrite_and_rewind_hold_for_all(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(2, NULL);
    assert_ok(ranks_run(ranks, save_at_once));
    for (size_t way = 0; way < WAYS; way++) {
        set_step(ranks, 1, 0);
        assert_fails(ranks_run(ranks, ways[way]), CKPT_EXISTS, "rank 0: ");
        set_step(ranks, 1, CKPT_SAVE_SKIP);
        parts[1].w[0] = -1;
        assert_ok(ranks_run(ranks, ways[way]));
        assert_whole(1, 2);
        set_step(ranks, 2, 0);
        assert_ok(ranks_run(ranks, ways[way]));
        flip_bit("run/checkpoint-1/model.rank-00001.safetensors", -1);
        set_step(ranks, 1, CKPT_SAVE_OVERWRITE | CKPT_SAVE_REWIND);
        assert_ok(ranks_run(ranks, ways[way]));
        assert_whole(1, 2);
        assert_string_equal(listing("run"), ".ckpt checkpoint-1");
    }
    assert_false(has_work_folder());
    stop_group(ranks);
}

static void stripping_takes_an_item_from_every_rank(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(2, OPTIONS(.policy = POLICY(.keep_training = 1)));
    for (int64_t step = 1; step <= 2; step++) {
        set_step(ranks, step, 0);
        assert_ok(ranks_run(ranks, save_at_once));
    }
    assert_string_equal(listing("run/checkpoint-1"),
                        "ckpt.json model.rank-00000.safetensors model.rank-00001.safetensors");
    struct manifest manifest;
    assert_ok(checkpoint_read_manifest("run/checkpoint-1", &manifest, &err));
    assert_int_equal(manifest.ranks, 2);
    assert_int_equal(json_object_size(manifest.entries[0].shapes), 1);
    manifest_clear(&manifest);
    stop_group(ranks);
}

static void files_that_contradict_the_recorded_shapes_are_damaged(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(2, NULL);
    assert_ok(ranks_run(ranks, save_at_once));
    stop_group(ranks);
    struct manifest manifest;
    char *text;
    assert_ok(checkpoint_read_manifest("run/checkpoint-1", &manifest, &err));
    ckpt_tensor wider = {.name = "w", .rank = 2, .shape = (uint64_t[]){ROWS, COLUMNS + 1}};
    assert_ok(manifest_set_shape(&manifest.entries[0], &wider, &err));
    assert_ok(manifest_to_text(&manifest, &text, &err));
    put_text("run/checkpoint-1/ckpt.json", text);
    mem_free(text);
    manifest_clear(&manifest);

    ckpt_checkpoint *checkpoint;
    ckpt_reader *reader;
    assert_ok(ckpt_checkpoint_open("run/checkpoint-1", NULL, &checkpoint, &err));
    assert_fails(ckpt_checkpoint_open_item(checkpoint, "model", &reader, &err), CKPT_DAMAGED,
                 "tensor \"w\" in the shape");
    assert_fails(verify_all(checkpoint), CKPT_DAMAGED, "tensor \"w\"");
    ckpt_checkpoint_free(checkpoint);
}

static void the_names_of_rank_files_are_reserved(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(1, NULL);
    assert_fails(ckpt_state_add(parts->state, "ema.rank-3", parts->model, 0, &err), CKPT_INVALID,
                 "a rank's file");
    assert_fails(ckpt_state_attach_bytes(parts->state, "rng.rank-00001.ckptz", "", 0, 0, &err),
                 CKPT_EXISTS, "collides");
    assert_ok(ckpt_state_add(parts->state, "ema.rank-3b", parts->model, CKPT_ITEM_PER_RANK, &err));
    assert_fails(ranks_run(ranks, save_at_once), CKPT_INVALID, "not per-rank");
    stop_group(ranks);
}

static ckpt_status is_save_due(struct rank *rank)
{
    return ckpt_run_should_save(rank->run, parts[rank->index].step);
}

static void a_save_that_one_rank_wants_is_due_on_all(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(3, NULL);
    assert_int_equal(ranks_run(ranks, is_save_due), 0);
    ckpt_run_request_save(ranks->at[2].run);
    assert_int_equal(ranks_run(ranks, is_save_due), 1);
    assert_ok(ranks_run(ranks, save_at_once));
    set_step(ranks, 2, 0);
    assert_int_equal(ranks_run(ranks, is_save_due), 0);
    parts[1].step = 3;
    assert_int_equal(ranks_run(ranks, is_save_due), 1);
    stop_group(ranks);
}

static _Atomic bool gate_is_open;

static ckpt_status give_behind_gate(void *context, uint64_t offset, void *buffer, uint64_t length,
                                    ckpt_error *error)
{
    (void)context, (void)offset, (void)error;
    while (!gate_is_open)
        sched_yield();
    memset(buffer, 0, length);
    return CKPT_OK;
}

static void the_callers_channel_is_free_during_a_background_save(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(2, NULL);
    for (uint64_t rank = 0; rank < 2; rank++)
        add_rows(
            parts[rank].model,
            (ckpt_tensor){.name = "v", .source = give_behind_gate, .flags = CKPT_TENSOR_CONCURRENT},
            rank * 3, 3);
    set_step(ranks, 1, CKPT_SAVE_NO_COPY);
    assert_ok(ranks_run(ranks, start_saving));
    assert_int_equal(ranks_run(ranks, is_save_due), 0);
    assert_false(exists("run/checkpoint-1"));
    gate_is_open = true;
    assert_ok(ranks_run(ranks, wait_for_save));
    assert_whole(1, 2);
    stop_group(ranks);
}

static void without_a_second_channel_a_background_save_ends_at_once(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(2, NULL);
    ranks->at[1].group.background_context = NULL;
    ranks_open(ranks, "run", NULL);
    assert_fails(ranks_run(ranks, start_saving), CKPT_MISMATCH, "background channel");
    ranks->at[0].group.background_context = NULL;
    ranks_open(ranks, "run", NULL);
    assert_ok(ranks_run(ranks, start_saving));
    assert_whole(1, 2);
    stop_group(ranks);
}

static ckpt_status refuse_to_give(void *context, uint64_t offset, void *buffer, uint64_t length,
                                  ckpt_error *error)
{
    (void)context, (void)offset, (void)buffer, (void)length;
    return error_set(error, CKPT_IO, "it was read");
}

static void a_snapshot_reads_only_what_its_rank_saves(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(2, NULL);
    ckpt_tensor unread = {
        .size = sizeof unread, .name = "u", .dtype = CKPT_F32, .source = refuse_to_give};
    assert_ok(ckpt_dict_add(parts[0].model, "u", CKPT_F32, 0, NULL, &parts[0].bias, &err));
    assert_ok(ckpt_dict_add_tensor(parts[1].model, &unread, &err));
    unread.name = "v";
    unread.flags = CKPT_TENSOR_REPLICA;
    add_rows(parts[0].model, unread, 0, ROWS);
    add_rows(parts[1].model, (ckpt_tensor){.name = "v", .data = parts[1].w}, 0, ROWS);
    assert_ok(ckpt_state_attach(parts[1].state, NULL, "absent", 0, &err));
    assert_ok(ranks_run(ranks, start_saving));
    set_step(ranks, 7, 0);
    assert_ok(ranks_run(ranks, wait_for_save));
    assert_whole(1, 2);
    stop_group(ranks);
}

static void an_abandoned_staging_stays_until_the_ranks_next_meet(void **unused)
{
    (void)unused;
    struct ranks *ranks = start_group(2, NULL);
    assert_ok(ranks_run(ranks, begin_staging));
    ckpt_staging_free(parts[0].staging);
    assert_string_equal(listing(ckpt_staging_path(parts[1].staging)), "log-0 log-1");
    ckpt_staging_free(parts[1].staging);
    assert_ok(ranks_run(ranks, save_at_once));
    assert_false(has_work_folder());
    stop_group(ranks);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(each_rank_writes_its_own_files),
        TEST(every_way_saves_for_any_number_of_ranks),
        TEST(the_number_of_exchanges_does_not_depend_on_the_ranks),
        TEST(a_long_commit_keeps_telling_the_others_to_wait),
        TEST(so_does_a_long_check_of_staged_files),
        TEST(a_group_is_checked_and_copied),
        TEST(ranks_that_share_a_number_are_caught),
        TEST(ranks_that_disagree_are_refused_and_can_go_on),
        TEST(a_bad_argument_on_one_rank_fails_all),
        TEST(blocks_must_tile_their_tensor),
        TEST(a_folder_that_is_not_shared_is_named_as_the_cause),
        TEST(skip_overwrite_and_rewind_hold_for_all),
        TEST(stripping_takes_an_item_from_every_rank),
        TEST(files_that_contradict_the_recorded_shapes_are_damaged),
        TEST(the_names_of_rank_files_are_reserved),
        TEST(a_save_that_one_rank_wants_is_due_on_all),
        TEST(the_callers_channel_is_free_during_a_background_save),
        TEST(without_a_second_channel_a_background_save_ends_at_once),
        TEST(a_snapshot_reads_only_what_its_rank_saves),
        TEST(an_abandoned_staging_stays_until_the_ranks_next_meet),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
