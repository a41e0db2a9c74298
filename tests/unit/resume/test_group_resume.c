/* Resuming as a group: each rank gets its part, and all fall back or fail together. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "members.h"
#include "os/calls.h"
#include "read/reader.h"

static struct os_calls real;

static ckpt_status save_job(struct rank *rank)
{
    struct member *member = &members[rank->index];
    return ckpt_run_save(rank->run, member->weight, member->state, 0, &rank->err);
}

static void save(int64_t step)
{
    set_values(step);
    assert_ok(ranks_run(ranks, save_job));
    set_values(UNSET);
}

static ckpt_status resume_job(struct rank *rank)
{
    struct member *member = &members[rank->index];
    ckpt_checkpoint *found = NULL;
    rank->warnings[0] = '\0';
    ckpt_status status =
        ckpt_run_resume(rank->run, member->step, member->state, &found, &rank->err);
    member->found = found ? ckpt_checkpoint_describe(found)->step : UNSET;
    ckpt_checkpoint_free(found);
    return status;
}

static ckpt_status resume(int64_t step)
{
    for (struct member *member = members; member < end; member++)
        member->step = step;
    return ranks_run(ranks, resume_job);
}

static void assert_resumes(int64_t step, int64_t found)
{
    assert_ok(resume(step));
    for (struct member *member = members; member < end; member++)
        assert_int_equal(member->found, found);
}

static void assert_one_warning(const char *words)
{
    const char *warnings = ranks->at[0].warnings;
    assert_contains(warnings, words);
    assert_string_equal(strchr(warnings, '\n'), "\n");
    for (uint32_t i = 1; i < ranks->count; i++)
        assert_string_equal(ranks->at[i].warnings, "");
}

/* Each test has steps 1 and 2 of four ranks, which are at no step. */
static int set_up(void **state)
{
    int result = enter_scratch(state);
    real = os_calls;
    form(4);
    save(1);
    save(2);
    return result;
}

static int tear_down(void **state)
{
    disband();
    return leave_scratch(state);
}

#define GROUP_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

static void all_load_the_latest_the_best_or_a_numbered_step(void **state)
{
    (void)state;
    assert_resumes(CKPT_LATEST, 2);
    assert_all_at(2);
    assert_string_equal(ranks->at[0].warnings, "");
    assert_resumes(1, 1);
    assert_all_at(1);
    assert_fails(resume(7), CKPT_NOT_FOUND, "rank 0: ");
    assert_false(ckpt_state_was_loaded(members[1].state, "model"));

    ranks_open(ranks, "run",
               &(ckpt_run_options){.policy = POLICY(.metric = "loss", .mode = CKPT_MIN)});
    for (int step = 3; step <= 4; step++) {
        assert_ok(ckpt_state_set_metric(members[0].state, "loss", step, &err));
        save(step);
    }
    assert_resumes(CKPT_BEST, 3);
    assert_all_at(3);
}

static void an_empty_run_touches_nothing(void **state)
{
    (void)state;
    ranks_open(ranks, "empty", NULL);
    assert_resumes(CKPT_LATEST, UNSET);
    assert_all_at(UNSET);
    assert_false(ckpt_state_was_loaded(members[0].state, "model"));
}

static void any_number_of_ranks_gets_its_blocks_and_what_generators_there_are(void **state)
{
    (void)state;
    static const uint32_t counts[] = {1, 2, 3, 5, 6};
    for (size_t i = 0; i < 5; i++) {
        form(counts[i]);
        assert_resumes(CKPT_LATEST, 2);
        for (struct member *member = members; member < end; member++) {
            bool had_one = member < members + 4;
            assert_true(member->weight == 2 && holds_rows(member, member->moments, 2));
            assert_int_equal(member->generator, had_one ? generator_at(2, member) : UNSET);
            assert_int_equal(ckpt_state_was_loaded(member->state, "rng"), had_one);
            assert_true(ckpt_state_was_loaded(member->state, "optimizer"));
        }
        assert_one_warning("has \"rng\" for 4 ranks");
    }
}

static void rank_0_takes_the_generator_of_a_lone_process(void **state)
{
    (void)state;
    form(1);
    save(3);
    form_with(2, 0, CKPT_ITEM_PER_RANK | CKPT_ITEM_ALLOCATE);
    assert_resumes(CKPT_LATEST, 3);
    assert_int_equal(*(int64_t *)ckpt_dict_find(members[0].rng, "x")->data, 30);
    assert_ptr_equal(ckpt_dict_find(members[1].rng, "x")->data, &members[1].generator);
    assert_one_warning("ranks from 1 up stay as they are");
}

static void a_per_rank_item_that_no_rank_saved_is_a_mismatch_unless_optional(void **state)
{
    (void)state;
    for (struct member *member = members; member < end; member++)
        add_item(member, "loader", CKPT_ITEM_PER_RANK | CKPT_ITEM_OPTIONAL);
    assert_resumes(CKPT_LATEST, 2);
    assert_false(ckpt_state_was_loaded(members[0].state, "loader"));
    assert_string_equal(ranks->at[0].warnings, "");
    for (struct member *member = members; member < end; member++)
        add_item(member, "sampler", CKPT_ITEM_PER_RANK);
    assert_fails(resume(CKPT_LATEST), CKPT_MISMATCH, "has no item \"sampler\"");

    form_with(4, 0, 0);
    assert_fails(resume(CKPT_LATEST), CKPT_MISMATCH, "mark it per-rank");
    form_with(4, CKPT_ITEM_OPTIONAL, CKPT_ITEM_PER_RANK);
    assert_ok(ckpt_run_prune(ranks->at[0].run, POLICY(.keep_training = 1), 0, NULL, &err));
    assert_fails(resume(1), CKPT_MISMATCH, "stripped of its item \"rng");
}

static ssize_t counting_pread(int fd, void *buffer, size_t length, off_t offset)
{
    ssize_t got = real.pread(fd, buffer, length, offset);
    members[this_rank->index].bytes_read += got > 0 ? (uint64_t)got : 0;
    return got;
}

static int watching_open(const char *path, int flags, mode_t mode)
{
    members[this_rank->index].opened_attached |= strstr(path, "notes.txt") != NULL;
    const char *rank_file = strstr(path, "optimizer.rank-");
    if (rank_file)
        members[this_rank->index].opened_rank_files |=
            1U << strtoul(strchr(rank_file, '-') + 1, NULL, 10);
    return real.open(path, flags, mode);
}

/* Besides `stored_blocks` quarters of "m", a rank reads only headers and the manifest. */
static void assert_each_reads(uint64_t stored_blocks)
{
    os_calls.pread = counting_pread;
    os_calls.open = watching_open;
    assert_resumes(CKPT_LATEST, 2);
    os_calls = real;
    uint64_t least = stored_blocks * WHOLE_BYTES / 4;
    for (struct member *member = members; member < end; member++) {
        assert_in_range(member->bytes_read, least, least + WHOLE_BYTES / 8);
        assert_int_equal(member->opened_attached, member == members);
    }
}

static ckpt_status choose_rows(void *context, const ckpt_tensor *stored, uint64_t *start,
                               uint64_t *shape, ckpt_error *error)
{
    (void)error;
    const struct member *member = context;
    if (stored->rank) {
        start[0] = member->first;
        shape[0] = member->rows;
    }
    return CKPT_OK;
}

static void form_choosing(uint32_t count, uint32_t flags)
{
    form_with(count, flags, CKPT_ITEM_PER_RANK);
    for (struct member *member = members; member < end; member++)
        assert_ok(ckpt_state_choose_blocks(member->state, "optimizer", choose_rows, member, &err));
}

static void each_rank_reads_only_its_part(void **state)
{
    (void)state;
    assert_each_reads(1);
    form(2);
    assert_each_reads(2);
    form_choosing(4, CKPT_ITEM_ALLOCATE);
    assert_each_reads(1);
    /* An optional item is checked before it is filled. */
    form_with(4, CKPT_ITEM_OPTIONAL, CKPT_ITEM_PER_RANK);
    assert_each_reads(2);
    assert_all_at(2);
}

/* Makes the checkpoint of `step` what 1.0 would have written. */
static void remove_map(int step)
{
    char path[64], *text;
    struct manifest manifest;
    snprintf(path, sizeof path, "run/checkpoint-%d/ckpt.json", step);
    assert_ok(checkpoint_read_manifest_file(path, &manifest, &err));
    struct manifest_entry *entry =
        (struct manifest_entry *)manifest_find(&manifest, "optimizer", true);
    json_decref(entry->blocks);
    entry->blocks = NULL;
    json_object_del(json_object_get(json_object_get(manifest.original, "items"), "optimizer"),
                    "blocks");
    assert_ok(manifest_to_text(&manifest, &text, &err));
    put_text(path, text);
    mem_free(text);
    manifest_clear(&manifest);
}

/* Resumes `step`. The ranks in the mask `widely` open all four files, and the others two or one. */
static void assert_opens(int64_t step, unsigned widely)
{
    for (struct member *member = members; member < end; member++)
        member->opened_rank_files = 0;
    os_calls.open = watching_open;
    assert_resumes(CKPT_LATEST, step);
    os_calls = real;
    for (uint32_t i = 0; i < ranks->count; i++)
        assert_int_equal(members[i].opened_rank_files, widely >> i & 1 ? 0xF : 1 | 1U << i);
}

static void without_a_map_a_rank_opens_its_two_files_or_else_all(void **state)
{
    (void)state;
    remove_map(2);
    assert_opens(2, 0);
    assert_all_at(2);
    form(3);
    assert_opens(2, 0x7);

    static const uint32_t flags[] = {CKPT_ITEM_ALLOCATE, CKPT_ITEM_GROW};
    for (int i = 0; i < 2; i++) {
        form_choosing(4, flags[i]);
        members[0].rows = 0;
        members[1].first = 0;
        members[2].rows++;
        assert_opens(2, 0x4);
        for (struct member *member = members; member < end; member++)
            assert_true(holds_rows(member, ckpt_dict_find(member->optimizer, "m")->data, 2));
    }
}

/* Adds a block of the two `values` to each optimizer: all on rank 3, and else empty. */
static void add_far_tensor(const char *name, int64_t *values)
{
    for (uint32_t i = 0; i < 4; i++) {
        ckpt_tensor block = {.size = sizeof block,
                             .name = name,
                             .dtype = CKPT_I64,
                             .rank = 1,
                             .shape = (uint64_t[]){i == 3 ? 2 : 0},
                             .data = values,
                             .whole_shape = (uint64_t[]){2},
                             .start = (uint64_t[]){0}};
        assert_ok(ckpt_dict_add_tensor(members[i].optimizer, &block, &err));
    }
}

static void a_name_that_only_a_far_file_has_is_not_overlooked(void **state)
{
    (void)state;
    static const char *const names[] = {"far", "f\xC0\x80r"};
    static const unsigned widely[] = {0, 0xF, 0x7};
    for (int i = 0; i < 3; i++) {
        int64_t values[] = {7, 8};
        form(4);
        add_far_tensor(names[i % 2], values);
        save(3 + i);
        if (i == 2)
            remove_map(3 + i);
        values[1] = 0;
        assert_opens(3 + i, widely[i]);
        assert_int_equal(values[1], 8);
        form(4);
        assert_fails(resume(CKPT_LATEST), CKPT_MISMATCH, "rank 0: ");
        assert_contains(err.message, "1 unexpected tensor");
    }
}

static void a_reader_of_some_files_refuses_to_leave_gaps(void **state)
{
    (void)state;
    ckpt_checkpoint *found;
    ckpt_reader *reader;
    assert_ok(ckpt_run_find(ranks->at[0].run, 2, &found, &err));
    struct file_records files = manifest_find(&found->manifest, "optimizer", true)->files;
    files.count = 1;
    assert_ok(reader_open_partial(found->info.path, &files, NULL, &found->options, &reader, &err));
    assert_ok(ckpt_reader_read(reader, members[0].optimizer, &err));
    assert_true(holds_rows(members, members[0].moments, 2));

    ckpt_dict *dict;
    ckpt_tensor slice = *ckpt_dict_find(members[1].optimizer, "m");
    assert_fails(ckpt_reader_read(reader, members[1].optimizer, &err), CKPT_INVALID, "not opened");
    assert_fails(ckpt_reader_read_slice(reader, &slice, slice.start, NULL, &err), CKPT_INVALID,
                 "not opened");
    assert_fails(ckpt_reader_load(reader, &dict, &err), CKPT_INVALID, "not opened");
    assert_fails(ckpt_reader_map(reader, &dict, &err), CKPT_INVALID, "not opened");
    ckpt_reader_free(reader);
    ckpt_checkpoint_free(found);
}

static ckpt_status record_progress(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    struct member *member = &members[this_rank->index];
    member->done = done;
    member->total = total;
    return member->cancels ? CKPT_CANCELLED : CKPT_OK;
}

static void each_rank_has_its_own_progress_and_any_may_cancel(void **state)
{
    (void)state;
    ckpt_options io = {.threads = 1, .progress = record_progress};
    for (int choosing = 0; choosing < 2; choosing++) {
        if (choosing)
            form_choosing(3, CKPT_ITEM_GROW);
        else
            form_with(3, CKPT_ITEM_OPTIONAL, CKPT_ITEM_PER_RANK);
        ranks_open(ranks, "run", &(ckpt_run_options){.io = &io});
        members[1].cancels = true;
        assert_fails(resume(CKPT_LATEST), CKPT_CANCELLED, "rank 1: ");
        members[1].cancels = false;
        assert_resumes(CKPT_LATEST, 2);
        for (struct member *member = members; member < end; member++)
            assert_true(member->done == member->total && member->done >= WHOLE_BYTES / 3);
    }
}

static void what_is_allocated_is_the_chosen_block_and_can_be_saved_again(void **state)
{
    (void)state;
    static const uint32_t flags[] = {CKPT_ITEM_ALLOCATE, CKPT_ITEM_GROW};
    for (int i = 0; i < 2; i++) {
        form_choosing(3 + 2 * i, flags[i]);
        assert_resumes(CKPT_LATEST, 2 + i);
        for (struct member *member = members; member < end; member++) {
            const ckpt_tensor *block = ckpt_dict_find(member->optimizer, "m");
            assert_true(block->whole_shape[0] == ROWS && block->whole_shape[1] == COLUMNS);
            assert_true(block->start[0] == member->first && block->start[1] == 0);
            assert_true(block->shape[0] == member->rows && holds_rows(member, block->data, 2));
            const ckpt_tensor *step = ckpt_dict_find(member->optimizer, "step");
            assert_true(!step->whole_shape && *(int64_t *)step->data == 2);
        }
        save(3 + i);
    }
    form_choosing(1, CKPT_ITEM_ALLOCATE);
    assert_resumes(CKPT_LATEST, 4);
    const ckpt_tensor *whole = ckpt_dict_find(members[0].optimizer, "m");
    assert_true(!whole->whole_shape && holds_rows(members, whole->data, 2));
}

static void without_a_choice_every_rank_allocates_the_whole(void **state)
{
    (void)state;
    form_with(2, CKPT_ITEM_ALLOCATE, CKPT_ITEM_PER_RANK);
    assert_resumes(CKPT_LATEST, 2);
    const ckpt_tensor *whole = ckpt_dict_find(members[1].optimizer, "m");
    assert_true(!whole->whole_shape && whole->bytes == WHOLE_BYTES);
    assert_true(holds_rows(&(struct member){.rows = ROWS}, whole->data, 2));
}

static ckpt_status refuse_to_choose(void *context, const ckpt_tensor *stored, uint64_t *start,
                                    uint64_t *shape, ckpt_error *error)
{
    (void)context, (void)stored;
    start[0] = shape[0] = 0;
    return error_set(error, CKPT_DAMAGED, "no layout");
}

static void a_bad_choice_on_one_rank_changes_nothing_on_any(void **state)
{
    (void)state;
    form_choosing(3, CKPT_ITEM_ALLOCATE);
    members[2].first++;
    assert_fails(resume(CKPT_LATEST), CKPT_INVALID, "rank 2: tensor \"m\"");
    ckpt_state *other = members[1].state;
    assert_ok(ckpt_state_choose_blocks(other, "optimizer", refuse_to_choose, NULL, &err));
    assert_fails(resume(CKPT_LATEST), CKPT_INVALID, "of \"optimizer\": no layout");
    for (struct member *member = members; member < end; member++)
        assert_true(member->weight == UNSET && ckpt_dict_count(member->optimizer) == 0);

    assert_fails(ckpt_state_choose_blocks(other, "model", choose_rows, NULL, &err), CKPT_INVALID,
                 "allocates nothing");
    assert_fails(ckpt_state_choose_blocks(other, "lost", choose_rows, NULL, &err), CKPT_NOT_FOUND,
                 "no item \"lost\"");
    add_item(&members[1], "own", CKPT_ITEM_PER_RANK | CKPT_ITEM_GROW);
    assert_fails(ckpt_state_choose_blocks(other, "own", choose_rows, NULL, &err), CKPT_INVALID,
                 "all of its own");
}

static void damage_that_one_rank_finds_sends_all_back_and_is_saved_over(void **state)
{
    (void)state;
    static const char *const victims[] = {"run/checkpoint-2/optimizer.rank-00002.safetensors",
                                          "run/checkpoint-2/rng.rank-00003.safetensors",
                                          "run/checkpoint-2/notes.txt"};
    for (size_t i = 0; i < 3; i++) {
        flip_bit(victims[i], -1);
        assert_resumes(CKPT_LATEST, 1);
        assert_all_at(1);
        assert_one_warning(victims[i]);
        save(2);
        assert_resumes(CKPT_LATEST, 2);
        assert_all_at(2);
    }
}

static void a_missing_file_sends_all_back_until_nothing_is_left(void **state)
{
    (void)state;
    assert_int_equal(unlink("run/checkpoint-2/optimizer.rank-00003.safetensors"), 0);
    assert_resumes(CKPT_LATEST, 1);
    assert_all_at(1);
    assert_one_warning("rank-00003.safetensors is missing; resuming from step 1");
    assert_fails(resume(2), CKPT_DAMAGED, "is missing");
    flip_bit("run/checkpoint-1/optimizer.rank-00001.safetensors", -1);
    assert_fails(resume(1), CKPT_DAMAGED, "rank 1: ");
    assert_fails(resume(CKPT_LATEST), CKPT_DAMAGED, "every checkpoint");
}

static void nothing_stays_of_a_damaged_step_that_an_older_one_lacks(void **state)
{
    (void)state;
    form(6);
    save(3);
    flip_bit("run/checkpoint-3/optimizer.rank-00001.safetensors", -1);
    assert_resumes(CKPT_LATEST, 2);
    assert_true(members[4].generator == UNSET && members[5].generator == UNSET);

    form_choosing(6, CKPT_ITEM_ALLOCATE);
    assert_fails(resume(3), CKPT_DAMAGED, "rank 1: ");
    for (struct member *member = members; member < end; member++)
        assert_true(member->weight == UNSET && ckpt_dict_count(member->optimizer) == 0);
}

static void a_mismatch_on_one_rank_touches_no_target_anywhere(void **state)
{
    (void)state;
    int64_t extra = 0;
    add_scalar(members[2].rng, "y", &extra);
    assert_fails(resume(CKPT_LATEST), CKPT_MISMATCH, "rank 2: ");
    assert_contains(err.message, "\"y\"");
    assert_all_at(UNSET);
    add_scalar(members[3].optimizer, "v", &extra);
    assert_fails(resume(CKPT_LATEST), CKPT_MISMATCH, "rank 3: ");
    assert_all_at(UNSET);
}

static void a_rank_with_another_step_or_no_state_fails_all(void **state)
{
    (void)state;
    for (struct member *member = members; member < end; member++)
        member->step = member == &members[1] ? 1 : CKPT_LATEST;
    assert_fails(ranks_run(ranks, resume_job), CKPT_MISMATCH, "rank 1: ");
    ckpt_state_free(members[3].state);
    members[3].state = NULL;
    assert_fails(resume(CKPT_LATEST), CKPT_INVALID, "rank 3: ckpt_run_resume: state is NULL");
    assert_all_at(UNSET);
}

static void ranks_find_the_run_by_their_own_paths_but_must_share_it(void **state)
{
    (void)state;
    rank_open(&ranks->at[2], "elsewhere", NULL);
    assert_fails(resume(CKPT_LATEST), CKPT_NOT_FOUND, "must share the folder");
    assert_all_at(UNSET);
    assert_int_equal(symlink("run", "elsewhere"), 0);
    assert_resumes(CKPT_LATEST, 2);
    assert_all_at(2);
}

static uint32_t victim;
static int countdown;

static bool is_due(void)
{
    return this_rank && this_rank->index == victim && --countdown == 0;
}

static ssize_t failing_pread(int fd, void *buffer, size_t length, off_t offset)
{
    if (!is_due())
        return real.pread(fd, buffer, length, offset);
    errno = EIO;
    return -1;
}

static void a_read_that_fails_on_one_rank_fails_all_and_is_not_damage(void **state)
{
    (void)state;
    os_calls.pread = failing_pread;
    for (victim = 0; victim < 4; victim += 2) {
        int failures = 0;
        for (int nth = 1; countdown <= 0 || nth == 1; nth++) {
            set_values(UNSET);
            countdown = nth;
            ckpt_status status = resume(CKPT_LATEST);
            if (status == CKPT_OK) {
                assert_all_at(2);
            } else {
                assert_fails(status, CKPT_IO, victim ? "rank 2: " : "rank 0: ");
                failures++;
            }
        }
        assert_true(failures >= 8);
    }
}

static void a_channel_that_fails_ends_the_resume_on_every_rank(void **state)
{
    (void)state;
    flip_bit("run/checkpoint-2/optimizer.rank-00002.safetensors", -1);
    form(4);
    assert_resumes(CKPT_LATEST, 1);
    int exchanges = ranks->at[1].allgathers;
    for (int nth = 1; nth <= exchanges; nth++) {
        form(4);
        for (struct member *member = members; member < end; member++)
            member->step = CKPT_LATEST;
        ranks->at[1].failing_allgather = nth;
        ranks_try(ranks, resume_job);
        for (uint32_t i = 0; i < 4; i++)
            assert_true(ranks->at[i].status == CKPT_IO && members[i].found == UNSET);
    }
}

static int pruning_open(const char *path, int flags, mode_t mode)
{
    if (strstr(path, "/checkpoint-2/") && is_due()) {
        rename("run/checkpoint-2", "pruned");
        rename("newer", "run/checkpoint-3");
    }
    return real.open(path, flags, mode);
}

static void a_prune_at_any_moment_leads_all_to_the_save_that_caused_it(void **state)
{
    (void)state;
    save(3);
    os_calls.open = pruning_open;
    victim = 2;
    for (int nth = 1;; nth++) {
        assert_int_equal(rename("run/checkpoint-3", "newer"), 0);
        set_values(UNSET);
        countdown = nth;
        assert_ok(resume(CKPT_LATEST));
        if (countdown > 0) {
            assert_true(nth > 4);
            break;
        }
        assert_all_at(3);
        assert_string_equal(ranks->at[0].warnings, "");
        assert_int_equal(rename("pruned", "run/checkpoint-2"), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        GROUP_TEST(all_load_the_latest_the_best_or_a_numbered_step),
        GROUP_TEST(an_empty_run_touches_nothing),
        GROUP_TEST(any_number_of_ranks_gets_its_blocks_and_what_generators_there_are),
        GROUP_TEST(rank_0_takes_the_generator_of_a_lone_process),
        GROUP_TEST(a_per_rank_item_that_no_rank_saved_is_a_mismatch_unless_optional),
        GROUP_TEST(each_rank_reads_only_its_part),
        GROUP_TEST(without_a_map_a_rank_opens_its_two_files_or_else_all),
        GROUP_TEST(a_name_that_only_a_far_file_has_is_not_overlooked),
        GROUP_TEST(a_reader_of_some_files_refuses_to_leave_gaps),
        GROUP_TEST(each_rank_has_its_own_progress_and_any_may_cancel),
        GROUP_TEST(what_is_allocated_is_the_chosen_block_and_can_be_saved_again),
        GROUP_TEST(without_a_choice_every_rank_allocates_the_whole),
        GROUP_TEST(a_bad_choice_on_one_rank_changes_nothing_on_any),
        GROUP_TEST(damage_that_one_rank_finds_sends_all_back_and_is_saved_over),
        GROUP_TEST(a_missing_file_sends_all_back_until_nothing_is_left),
        GROUP_TEST(nothing_stays_of_a_damaged_step_that_an_older_one_lacks),
        GROUP_TEST(a_mismatch_on_one_rank_touches_no_target_anywhere),
        GROUP_TEST(a_rank_with_another_step_or_no_state_fails_all),
        GROUP_TEST(ranks_find_the_run_by_their_own_paths_but_must_share_it),
        GROUP_TEST(a_read_that_fails_on_one_rank_fails_all_and_is_not_damage),
        GROUP_TEST(a_channel_that_fails_ends_the_resume_on_every_rank),
        GROUP_TEST(a_prune_at_any_moment_leads_all_to_the_save_that_caused_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
