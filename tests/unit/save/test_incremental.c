/* Incremental saves: what is shared, what is written anew, and what a damaged old file does. */
#include "base/alloc.h"
#include "device_support.h"
#include "fault_support.h"
#include "group_support.h"
#include "io/pipeline.h"
#include "io/share.h"
#include "read/formats/formats.h"
#include "store_support.h"
#include "tensor/dict.h"
#include "tuning.h"

/* Three chunks, of which the last is short. */
#define LARGE (2 * PIPELINE_CHUNK + 1001)

static struct os_calls real;
static struct tuning tuning;

static ckpt_dict *load(const char *path)
{
    ckpt_reader *reader = NULL;
    ckpt_dict *loaded = NULL;
    assert_ok(ckpt_reader_open(path, NULL, &reader, &err));
    assert_ok(ckpt_reader_load(reader, &loaded, &err));
    ckpt_reader_free(reader);
    return loaded;
}

static void assert_tensor(const char *path, const char *name, const void *bytes, uint64_t length)
{
    ckpt_dict *loaded = load(path);
    const ckpt_tensor *tensor = ckpt_dict_find(loaded, name);
    assert_non_null(tensor);
    assert_int_equal(tensor->bytes, length);
    assert_true(memcmp(tensor->data, bytes, length) == 0);
    ckpt_dict_free(loaded);
}

static void assert_holds_tuning(int step)
{
    assert_tensor(file_at(step, ""), "base", tuning.base, tuning.base_bytes);
    assert_tensor(file_at(step, ""), "head", tuning.head, HEAD_BYTES);
}

static void end(ckpt_run *run)
{
    ckpt_run_free(run);
    tuning_stop(&tuning);
}

static void frozen_tensors_are_stored_once_and_without_metadata(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", NULL);
    tuning_start(&tuning, BASE_BYTES);
    for (int step = 1; step <= 3; step++) {
        assert_ok(ckpt_dict_set_metadata(tuning.model, "epoch", step < 3 ? "0" : "1", &err));
        assert_ok(dict_set_tree(tuning.model, step < 3 ? "[0]" : "[1]", &err));
        tune(run, &tuning, step, step);
    }
    assert_string_equal(listing("out/checkpoint-3"),
                        "ckpt.json " BASE_FILE " " HEAD_FILE " model.safetensors.index.json");
    assert_int_equal(stat_of(file_at(3, BASE_FILE)).st_nlink, 3);
    assert_int_equal(stat_of(file_at(3, BASE_FILE)).st_mode & 0222, 0);
    assert_true(stat_of(file_at(2, HEAD_FILE)).st_mode & 0200);
    assert_holds_tuning(3);

    ckpt_dict *whole = load(file_at(3, "model.safetensors.index.json"));
    assert_string_equal(ckpt_dict_metadata(whole, "epoch"), "1");
    assert_string_equal(dict_tree(whole), "[1]");
    assert_string_equal(take_warnings(), "");
    ckpt_dict_free(whole);
    end(run);
}

/* The contents of an attached file that is worth sharing. */
static unsigned char large[SHARE_SMALLEST];

static void the_mark_does_nothing_in_other_runs(void **state)
{
    (void)state;
    ckpt_run *run = open_run("out", NULL);
    tuning_start(&tuning, BASE_BYTES);
    assert_ok(ckpt_state_attach_bytes(tuning.state, "a.txt", large, sizeof large, 0, &err));
    tune(run, &tuning, 1, 2);
    assert_string_equal(listing("out/checkpoint-2"), "a.txt ckpt.json model.safetensors");
    assert_false(is_linked(1, 2, "a.txt"));
    end(run);
}

static void a_frozen_tensor_that_changes_by_one_bit_is_saved(void **state)
{
    (void)state;
    const uint64_t places[] = {0, PIPELINE_CHUNK - 1, PIPELINE_CHUNK, LARGE - 1};
    int step = 1;
    tuning_start(&tuning, LARGE);
    for (size_t i = 0; i < 4; i++) {
        ckpt_options io = {.io_mode = i % 2 ? CKPT_IO_DIRECT : CKPT_IO_AUTO, .flags = CKPT_NO_SYNC};
        ckpt_run *run = open_incremental_with("out", NULL, io);
        tune(run, &tuning, step, step + 1);
        assert_true(is_linked(step, step + 1, BASE_FILE));
        tuning.base[places[i]] ^= 1;
        tune(run, &tuning, step + 2, step + 2);
        assert_holds_tuning(step + 2);
        tuning.base[places[i]] ^= 1;
        assert_tensor(file_at(step + 1, ""), "base", tuning.base, LARGE);
        tuning.base[places[i]] ^= 1;
        assert_string_equal(take_warnings(), "");
        ckpt_run_free(run);
        step += 3;
    }
    tuning_stop(&tuning);
}

/* These bytes are the CRC-32's polynomial, so adding them anywhere leaves a checksum as it is. */
static void change_unseen(unsigned char *bytes)
{
    static const unsigned char polynomial[] = {0x41, 0x06, 0x71, 0xdb, 0x01};
    for (size_t i = 0; i < sizeof polynomial; i++)
        bytes[i] ^= polynomial[i];
}

static void equal_checksums_are_no_proof(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", NULL);
    tuning_start(&tuning, BASE_BYTES);
    for (int step = 1; step <= 2; step++) {
        change_unseen(tuning.base + 5000);
        change_unseen(large);
        put_file("by_path", large, sizeof large);
        assert_ok(ckpt_state_attach(tuning.state, NULL, "by_path", 0, &err));
        assert_ok(ckpt_state_attach_bytes(tuning.state, "by_bytes", large, sizeof large, 0, &err));
        tune(run, &tuning, step, step);
    }
    char *headers[] = {get_file(file_at(1, BASE_FILE), NULL),
                       get_file(file_at(2, BASE_FILE), NULL)};
    assert_memory_equal(headers[0], headers[1], 4096);
    assert_holds_tuning(2);
    assert_false(is_linked(1, 2, "by_path") || is_linked(1, 2, "by_bytes"));
    assert_string_equal(take_warnings(), "");
    free(headers[0]);
    free(headers[1]);
    end(run);
}

static void frozen_shards_outlast_a_change_in_the_number_of_others(void **state)
{
    (void)state;
    static char more[BASE_BYTES];
    ckpt_run *run =
        open_incremental_with("out", NULL, (ckpt_options){.max_shard_size = BASE_BYTES});
    tuning_start(&tuning, BASE_BYTES);
    add_bytes(tuning.model, "base 2", more, sizeof more, CKPT_TENSOR_FROZEN);
    tune(run, &tuning, 1, 1);
    add_bytes(tuning.model, "head 2", more, sizeof more, 0);
    tune(run, &tuning, 2, 2);
    assert_int_equal(stat_of(file_at(2, "model-00001-of-00004.safetensors")).st_nlink, 2);
    assert_int_equal(stat_of(file_at(2, "model-00002-of-00004.safetensors")).st_nlink, 2);
    assert_holds_tuning(2);
    end(run);
}

static void tied_tensors_are_frozen_only_if_all_their_names_are(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental_with("out", NULL, (ckpt_options){.flags = CKPT_DEDUPE});
    tuning_start(&tuning, BASE_BYTES);
    add_bytes(tuning.model, "base again", tuning.base, BASE_BYTES, CKPT_TENSOR_FROZEN);
    add_bytes(tuning.model, "a head again", tuning.head, HEAD_BYTES, CKPT_TENSOR_FROZEN);
    tune(run, &tuning, 1, 2);
    assert_true(is_linked(1, 2, BASE_FILE));
    assert_int_equal(size_of(file_at(2, BASE_FILE)), 4096 + BASE_BYTES);
    assert_tensor(file_at(2, ""), "base again", tuning.base, BASE_BYTES);
    assert_holds_tuning(2);
    end(run);
}

static ckpt_dict *add_item(const char *name)
{
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_state_add(tuning.state, name, dict, 0, &err));
    ckpt_dict_free(dict);
    return dict;
}

static void whole_items_are_shared_with_or_without_the_mark(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", NULL);
    tuning_start(&tuning, BASE_BYTES);
    add_bytes(add_item("unmarked"), "w", tuning.base, BASE_BYTES, 0);
    add_bytes(add_item("marked"), "w", tuning.base, BASE_BYTES, CKPT_TENSOR_FROZEN);
    add_item("empty");
    ckpt_dict *noted = add_item("noted"), *adapter = add_item("adapter_model");
    add_bytes(noted, "small", tuning.base, 8, CKPT_TENSOR_FROZEN);
    add_bytes(noted, "w", tuning.base, BASE_BYTES, CKPT_TENSOR_FROZEN);
    add_bytes(adapter, "a", tuning.base, 8, CKPT_TENSOR_FROZEN);
    add_bytes(adapter, "b", tuning.head, 8, 0);
    for (int step = 1; step <= 2; step++) {
        assert_ok(ckpt_dict_set_metadata(noted, "step", step == 1 ? "1" : "2", &err));
        tune(run, &tuning, step, step);
    }
    assert_true(is_linked(1, 2, "unmarked.safetensors"));
    assert_true(is_linked(1, 2, "marked.safetensors"));
    assert_true(is_linked(1, 2, "noted-00001-of-00002.safetensors"));
    assert_int_equal(size_of(file_at(2, "noted-00002-of-00002.safetensors")), 4096 + 8);
    assert_true(exists(file_at(2, "adapter_model.safetensors")));

    ckpt_dict *loaded = load(file_at(2, "noted.safetensors.index.json"));
    assert_string_equal(ckpt_dict_metadata(loaded, "step"), "2");
    ckpt_dict_free(loaded);
    end(run);
}

static int starts;
static uint64_t next_offset;
static ckpt_status source_status;

/* Gives the base as F6, whose units of three bytes straddle the chunks. */
static ckpt_status give_base(void *context, uint64_t offset, void *buffer, uint64_t length,
                             ckpt_error *error)
{
    (void)context;
    (void)error;
    if ((offset && offset != next_offset) || offset % 3 || length % 3)
        return CKPT_INVALID;
    starts += offset == 0;
    next_offset = offset + length;
    memcpy(buffer, tuning.base + offset, length);
    ckpt_status status = source_status;
    source_status = CKPT_OK;
    return status;
}

static void a_source_is_read_in_order_and_again_only_after_a_difference(void **state)
{
    (void)state;
    uint64_t units = LARGE / 3, elements = 4 * units;
    ckpt_run *run = open_incremental("out", NULL);
    tuning_start_bare(&tuning, 3 * units);
    ckpt_tensor base = {sizeof base, CKPT_TENSOR_FROZEN, "base", CKPT_F6_E2M3, 1,
                        &elements,   .source = give_base};
    assert_ok(ckpt_dict_add_tensor(tuning.model, &base, &err));
    tune(run, &tuning, 1, 2);
    assert_true(is_linked(1, 2, BASE_FILE));
    assert_int_equal(starts, 2);
    tuning.base[PIPELINE_CHUNK] ^= 1;
    tune(run, &tuning, 3, 3);
    assert_int_equal(starts, 4);
    assert_holds_tuning(3);

    source_status = CKPT_MISMATCH;
    assert_fails(ckpt_run_save(run, 4, tuning.state, 0, &err), CKPT_MISMATCH, "\"base\"");
    assert_string_equal(steps_of(run), "1 2 3");
    end(run);
}

static struct simulator simulator;

static void start_with_base_on_device(uint64_t size)
{
    static struct array array;
    simulator_start(&simulator);
    tuning_start_bare(&tuning, size);
    array = (struct array){&simulator, (char *)tuning.base, size};
    ckpt_tensor base = {sizeof base,       CKPT_TENSOR_FROZEN,         "base", CKPT_U8, 1, &size,
                        .context = &array, .device = &simulator.device};
    assert_ok(ckpt_dict_add_tensor(tuning.model, &base, &err));
}

static void strided_and_device_tensors_are_compared_by_their_values(void **state)
{
    (void)state;
    uint64_t size = BASE_BYTES, half = BASE_BYTES / 2;
    int64_t stride = 2;
    ckpt_run *run = open_incremental("out", NULL);
    start_with_base_on_device(size);
    ckpt_tensor even = {sizeof even, 0, "even", CKPT_U8, 1, &half, &stride, .data = tuning.base};
    assert_ok(ckpt_dict_add_tensor(add_item("view"), &even, &err));
    tune(run, &tuning, 1, 2);
    assert_true(is_linked(1, 2, BASE_FILE));
    tuning.base[size - 1] ^= 1;
    tune(run, &tuning, 3, 3);
    assert_true(is_linked(2, 3, "view.safetensors"));
    assert_holds_tuning(3);
    tuning.base[size - 2] ^= 1;
    tune(run, &tuning, 4, 4);
    assert_false(is_linked(3, 4, "view.safetensors"));
    assert_false(simulator.misused);
    end(run);
}

/* The chunks after the one that differs are under way when the comparison ends. */
static void a_difference_hides_no_failure_of_a_device(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", NULL);
    start_with_base_on_device(LARGE);
    tune(run, &tuning, 1, 1);
    tuning.base[0] ^= 1;
    for (int call = 1;; call++) {
        simulator.calls_to_failure = call;
        ckpt_status status = ckpt_run_save(run, 2, tuning.state, 0, &err);
        if (simulator.calls_to_failure > 0)
            break;
        assert_fails(status, CKPT_IO, "fell off the bus");
    }
    assert_holds_tuning(2);
    end(run);
}

static uint64_t last_done, last_total;
static bool went_on_after_the_end;

static int32_t watch(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    went_on_after_the_end |= done < last_done || (last_done && last_done == last_total);
    last_done = done;
    last_total = total;
    return 0;
}

/* The damaged header is found only when every byte of the tensor has been compared. */
static void progress_ends_only_when_the_tensors_are_needed_no_more(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental_with("out", NULL, (ckpt_options){.progress = watch});
    tuning_start(&tuning, BASE_BYTES);
    add_bytes(add_item("last"), "w", tuning.base, BASE_BYTES, 0);
    for (int step = 1; step <= 3; step++) {
        if (step == 3) {
            assert_int_equal(chmod(file_at(2, "last.safetensors"), 0644), 0);
            flip_bit(file_at(2, "last.safetensors"), 68);
            assert_int_equal(chmod(file_at(2, "last.safetensors"), 0444), 0);
        }
        last_done = last_total = 0;
        tune(run, &tuning, step, step);
        assert_false(went_on_after_the_end);
        assert_int_equal(last_done, last_total);
        if (step == 2)
            assert_int_equal(last_total, 2 * BASE_BYTES + HEAD_BYTES);
    }
    assert_true(last_total > 2 * BASE_BYTES + HEAD_BYTES);
    assert_contains(take_warnings(), "last.safetensors");
    end(run);
}

static void background_saves_share_and_see_a_late_difference(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", NULL);
    tuning_start(&tuning, LARGE);
    put_file("notes.txt", large, sizeof large);
    assert_ok(ckpt_state_attach(tuning.state, NULL, "notes.txt", 0, &err));
    for (int step = 1; step <= 4; step++) {
        ckpt_job *job = NULL;
        tuning.head[0]++;
        tuning.base[LARGE - 1] ^= step == 4;
        assert_ok(ckpt_run_start_save(run, step, tuning.state, step > 2 ? CKPT_SAVE_NO_COPY : 0,
                                      &job, &err));
        ckpt_job_wait_captured(job);
        tuning.base[LARGE - 2] ^= 1;
        assert_ok(ckpt_job_wait(job, &err));
        tuning.base[LARGE - 2] ^= 1;
        ckpt_job_free(job);
        assert_holds_tuning(step);
    }
    assert_int_equal(stat_of(file_at(3, BASE_FILE)).st_nlink, 3);
    assert_int_equal(stat_of(file_at(4, "notes.txt")).st_nlink, 4);
    end(run);
}

static void attached_files_are_shared_but_never_with_their_sources(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", NULL);
    tuning_start(&tuning, BASE_BYTES);
    assert_int_equal(mkdir("tokenizer", 0777), 0);
    put_file("tokenizer/words", large, sizeof large);
    put_file("tokenizer/count", large, sizeof large);
    assert_ok(ckpt_state_attach_bytes(tuning.state, "table", large, sizeof large, 0, &err));
    assert_ok(ckpt_state_attach(tuning.state, NULL, "tokenizer", 0, &err));
    assert_ok(ckpt_state_attach_bytes(tuning.state, "config.json", "{}", 2, 0, &err));
    tune(run, &tuning, 1, 1);
    flip_bit("tokenizer/count", 2);
    tune(run, &tuning, 2, 2);
    assert_true(is_linked(1, 2, "tokenizer/words") && is_linked(1, 2, "table"));
    assert_false(is_linked(1, 2, "config.json")); /* an edit to it must not reach the others */
    assert_false(is_linked(1, 2, "tokenizer/count"));
    assert_int_equal(stat_of("tokenizer/words").st_nlink, 1);

    /* The same edit to the old copy and to the source must not inherit the old checksum. */
    flip_bit(file_at(2, "tokenizer/count"), 3);
    flip_bit("tokenizer/count", 3);
    tune(run, &tuning, 3, 3);
    assert_ok(ckpt_verify("out/checkpoint-3", NULL, NULL, NULL, &err));
    end(run);
}

static void commit_staged(ckpt_run *run, int step, uint32_t flags)
{
    char path[4200];
    ckpt_staging *staging = NULL;
    assert_ok(ckpt_run_begin(run, step, 0, &staging, &err));
    snprintf(path, sizeof path, "%s/encoder.safetensors", ckpt_staging_path(staging));
    ckpt_options io = {.size = sizeof io, .flags = flags};
    assert_ok(ckpt_dict_save(tuning.model, path, &io, &err));
    snprintf(path, sizeof path, "%s/vocabulary", ckpt_staging_path(staging));
    put_file(path, large, sizeof large);
    snprintf(path, sizeof path, "%s/state", ckpt_staging_path(staging));
    put_file(path, &step, sizeof step);
    assert_ok(ckpt_staging_commit(staging, NULL, &err));
    ckpt_staging_free(staging);
}

static void what_a_caller_writes_into_a_staging_is_shared(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", NULL);
    tuning_start(&tuning, BASE_BYTES);
    commit_staged(run, 1, 0);
    commit_staged(run, 2, 0);
    commit_staged(run, 3, CKPT_NO_CHECKSUM);
    assert_int_equal(stat_of(file_at(3, "encoder.safetensors")).st_nlink, 3);
    assert_int_equal(stat_of(file_at(3, "vocabulary")).st_nlink, 3);
    assert_int_equal(stat_of(file_at(3, "state")).st_nlink, 1);
    change_unseen(tuning.base);
    commit_staged(run, 4, 0);
    assert_tensor(file_at(4, "encoder.safetensors"), "base", tuning.base, BASE_BYTES);
    assert_string_equal(listing("out/.ckpt"), "lock");
    assert_ok(ckpt_verify("out", NULL, NULL, NULL, &err));
    end(run);
}

static void commit_table(ckpt_run *run, int step, mode_t mode, const char *also_at)
{
    char path[4200];
    ckpt_staging *staging = NULL;
    assert_ok(ckpt_run_begin(run, step, 0, &staging, &err));
    snprintf(path, sizeof path, "%s/table", ckpt_staging_path(staging));
    put_file(path, large, sizeof large);
    assert_int_equal(chmod(path, mode), 0);
    assert_int_equal(also_at ? link(path, also_at) : 0, 0);
    assert_ok(ckpt_staging_commit(staging, NULL, &err));
    ckpt_staging_free(staging);
}

static void no_link_is_made_to_the_callers_own_file_or_to_other_permissions(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", NULL);
    commit_table(run, 1, 0644, "mine");
    commit_table(run, 2, 0644, NULL);
    commit_table(run, 3, 0700, NULL);
    commit_table(run, 4, 0700, NULL);
    assert_false(is_linked(1, 2, "table") || is_linked(2, 3, "table"));
    assert_int_equal(stat_of("mine").st_mode & 0777, 0644);
    assert_true(is_linked(3, 4, "table"));
    assert_int_equal(stat_of(file_at(4, "table")).st_mode & 0777, 0500);
    os_calls.reflink = imitate_reflink;
    commit_table(run, 5, 0750, NULL);
    assert_int_equal(stat_of(file_at(5, "table")).st_mode & 0777, 0550);
    ckpt_run_free(run);
}

static void compressed_shards_are_shared_once_written(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental_with("out", NULL, (ckpt_options){.flags = CKPT_COMPRESS});
    tuning_start(&tuning, BASE_BYTES);
    tune(run, &tuning, 1, 2);
    assert_true(is_linked(1, 2, "model-00001-of-00002.ckptz"));
    assert_holds_tuning(2);
    end(run);
}

static void restarts_overwrites_and_rewinds_find_a_previous_checkpoint(void **state)
{
    (void)state;
    tuning_start(&tuning, BASE_BYTES);
    const struct {
        int step;
        uint32_t flags;
    } saves[] = {
        {10, 0}, {20, 0}, {20, CKPT_SAVE_OVERWRITE}, {15, CKPT_SAVE_REWIND}, {5, CKPT_SAVE_REWIND}};
    ino_t inode = 0;
    for (size_t i = 0; i < sizeof saves / sizeof *saves; i++) {
        ckpt_run *run = open_incremental("out", NULL);
        tune_with(run, &tuning, saves[i].step, saves[i].flags);
        ckpt_run_free(run);
        inode = i ? inode : stat_of(file_at(10, BASE_FILE)).st_ino;
        assert_int_equal(stat_of(file_at(saves[i].step, BASE_FILE)).st_ino, inode);
        assert_holds_tuning(saves[i].step);
    }
    tuning_stop(&tuning);
}

static void symlinks_are_not_shared(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", NULL);
    tuning_start(&tuning, BASE_BYTES);
    tune(run, &tuning, 1, 1);
    assert_int_equal(rename(file_at(1, BASE_FILE), "elsewhere"), 0);
    assert_int_equal(symlink("../../elsewhere", file_at(1, BASE_FILE)), 0);
    tune(run, &tuning, 2, 2);
    assert_true(S_ISREG(stat_of(file_at(2, BASE_FILE)).st_mode));
    assert_int_equal(stat_of("elsewhere").st_nlink, 1);
    end(run);
}

static int link_error, links;

static int failing_link(const char *from, const char *to)
{
    links++;
    errno = link_error;
    return link_error ? -1 : real.link(from, to);
}

static void without_links_files_are_written_and_sharing_starts_again(void **state)
{
    (void)state;
    const int errors[] = {EPERM, EMLINK, EXDEV, EIO};
    ckpt_run *run = open_incremental("out", NULL);
    tuning_start(&tuning, BASE_BYTES);
    real = os_calls;
    os_calls.link = failing_link;
    tune(run, &tuning, 0, 0);
    for (int i = 0; i < 4; i++) {
        link_error = errors[i];
        tune(run, &tuning, 2 * i + 1, 2 * i + 1);
        link_error = 0;
        tune(run, &tuning, 2 * i + 2, 2 * i + 2);
        assert_int_equal(stat_of(file_at(2 * i + 1, BASE_FILE)).st_nlink, 2);
        assert_holds_tuning(2 * i + 2);
    }
    assert_string_equal(take_warnings(), "");
    end(run);
}

static bool prunes_before_the_link;

static int link_beside_a_prune(const char *from, const char *to)
{
    int result = prunes_before_the_link ? 0 : real.link(from, to);
    remove_tree(prunes_before_the_link ? "out/checkpoint-1" : "out/checkpoint-2");
    return prunes_before_the_link ? real.link(from, to) : result;
}

static void a_prune_may_take_the_previous_checkpoint_at_any_moment(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", NULL);
    tuning_start(&tuning, BASE_BYTES);
    tune(run, &tuning, 1, 1);
    real = os_calls;
    os_calls.link = link_beside_a_prune;
    for (int step = 2; step <= 3; step++) {
        prunes_before_the_link = step == 2;
        tune(run, &tuning, step, step);
        assert_false(exists(file_at(step - 1, "")));
        assert_holds_tuning(step);
    }
    assert_string_equal(take_warnings(), "");
    end(run);
}

static _Atomic uint64_t bytes_read;

static ssize_t counting_pread(int fd, void *buffer, size_t length, off_t offset)
{
    bytes_read += length;
    return real.pread(fd, buffer, length, offset);
}

static void a_file_that_is_trained_is_neither_linked_nor_read(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", NULL);
    tuning_start_bare(&tuning, LARGE);
    add_bytes(tuning.model, "base", tuning.base, LARGE, 0);
    tune(run, &tuning, 1, 1);
    real = os_calls;
    os_calls.pread = counting_pread;
    os_calls.link = failing_link;
    links = 0;
    tune(run, &tuning, 2, 2);
    assert_int_equal(links, 0);
    assert_true(bytes_read < 50000);
    end(run);
}

static void a_link_is_synced_before_its_checkpoint_appears(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental_with("out", NULL, (ckpt_options){.flags = CKPT_NO_SYNC});
    tuning_start(&tuning, BASE_BYTES);
    tune(run, &tuning, 1, 1);
    ckpt_run_free(run);
    run = open_incremental("out", NULL);
    record_changes();
    tune(run, &tuning, 2, 2);
    assert_true(is_linked(1, 2, BASE_FILE));
    assert_true(happened_in_order("sync " BASE_FILE ",rename checkpoint-2"));
    end(run);
}

static void damage(int step, const char *name)
{
    assert_int_equal(chmod(file_at(step, name), 0644), 0);
    flip_bit(file_at(step, name), -1);
    assert_int_equal(chmod(file_at(step, name), 0444), 0);
}

static void damage_is_reported_and_neither_inherited_nor_deleted(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", POLICY(.keep_last = 3));
    tuning_start(&tuning, BASE_BYTES);
    tune(run, &tuning, 1, 1);
    tuning.base[0] ^= 1;
    tune(run, &tuning, 2, 3);
    damage(3, BASE_FILE);
    tune(run, &tuning, 4, 4);
    assert_contains(take_warnings(), "checkpoint-3/" BASE_FILE ": tensor \"base\" fails its "
                                     "checksum; step 4 gets a new copy");
    assert_holds_tuning(4);
    assert_string_equal(steps_of(run), "1 4");
    assert_string_equal(listing(only_match("out/.ckpt", "damaged-", "")),
                        "checkpoint-2 checkpoint-3");
    tune(run, &tuning, 5, 5);
    assert_true(is_linked(4, 5, BASE_FILE));
    assert_string_equal(take_warnings(), "");
    end(run);
}

static void damage_is_found_beside_a_change_and_in_attached_files(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", NULL);
    tuning_start(&tuning, BASE_BYTES);
    assert_ok(ckpt_state_attach_bytes(tuning.state, "config.json", large, sizeof large, 0, &err));
    tune(run, &tuning, 1, 2);
    damage(2, BASE_FILE);
    tuning.base[0] ^= 1;
    tune(run, &tuning, 3, 3);
    assert_contains(take_warnings(), "tensor \"base\" fails its checksum");
    damage(3, "config.json");
    tune(run, &tuning, 4, 4);
    assert_contains(take_warnings(), "checkpoint-3/config.json fails its checksum");
    assert_int_equal(chmod(file_at(4, BASE_FILE), 0644), 0);
    assert_int_equal(truncate(file_at(4, BASE_FILE), 5000), 0);
    tune(run, &tuning, 5, 5);
    assert_contains(take_warnings(), "step 5 gets a new copy");
    assert_ok(ckpt_verify("out/checkpoint-5", NULL, NULL, NULL, &err));
    end(run);
}

static void a_resume_or_a_prune_that_meets_shared_damage_deletes_nothing(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", NULL);
    tuning_start(&tuning, BASE_BYTES);
    tune(run, &tuning, 1, 1);
    tuning.base[0] ^= 1;
    tune(run, &tuning, 2, 4);
    damage(4, BASE_FILE);
    assert_ok(ckpt_run_prune(run, POLICY(.keep_last = 1), 0, NULL, &err));
    assert_string_equal(steps_of(run), "1 2 3 4");
    ckpt_run_free(run);

    run = open_incremental("out", NULL);
    assert_ok(ckpt_run_resume(run, CKPT_LATEST, tuning.state, NULL, &err));
    assert_int_equal(ckpt_run_first_step(run, 0), 2);
    tune(run, &tuning, 5, 5);
    assert_true(is_linked(1, 5, BASE_FILE));
    assert_string_equal(listing(only_match("out/.ckpt", "damaged-", "")),
                        "checkpoint-2 checkpoint-3 checkpoint-4");
    end(run);
}

static void strips_and_exports_leave_shared_files_alone(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", POLICY(.keep_training = 1));
    tuning_start(&tuning, BASE_BYTES);
    add_bytes(add_item("optimizer"), "m", tuning.base, BASE_BYTES, 0);
    assert_ok(ckpt_state_attach_bytes(tuning.state, "config.json", large, sizeof large, 0, &err));
    tune(run, &tuning, 1, 3);
    assert_false(exists(file_at(2, "optimizer.safetensors")));
    assert_ok(ckpt_verify("out", NULL, NULL, NULL, &err));

    ckpt_checkpoint *newest = NULL;
    assert_ok(ckpt_run_find(run, CKPT_LATEST, &newest, &err));
    assert_ok(ckpt_checkpoint_export(newest, "export", NULL, &err));
    ckpt_checkpoint_free(newest);
    const char *exported[] = {"export/model.safetensors", "export/config.json"};
    for (int i = 0; i < 2; i++)
        assert_true(stat_of(exported[i]).st_nlink == 1 && stat_of(exported[i]).st_mode & 0200);
    assert_tensor("export", "base", tuning.base, BASE_BYTES);
    end(run);
}

static void a_reader_without_descriptors_outlasts_new_links(void **state)
{
    (void)state;
    ckpt_run *run = open_incremental("out", NULL);
    tuning_start(&tuning, BASE_BYTES);
    tune(run, &tuning, 1, 1);
    struct stored_file file = {0};
    assert_ok(stored_open(&file, file_at(1, BASE_FILE), CKPT_IO_BUFFERED, NULL, &err));
    file.parked_at = mem_string(file.path);
    file.disk.identity.changed_s--; /* the save may come within one tick of the clock */
    tune(run, &tuning, 2, 2);
    char byte;
    assert_ok(stored_read(&file, &byte, 1, 4096, &err));
    file.disk.identity.modified_s--;
    assert_fails(stored_read(&file, &byte, 1, 4096, &err), CKPT_IO, "changed or removed");
    stored_close(&file);
    end(run);
}

static ckpt_status save_twice(struct rank *rank)
{
    ckpt_status status = ckpt_run_save(rank->run, 1, rank->context, 0, &rank->err);
    return status == CKPT_OK ? ckpt_run_save(rank->run, 2, rank->context, 0, &rank->err) : status;
}

static void a_group_shares_the_whole_items(void **state)
{
    (void)state;
    struct tuning each[2];
    struct ranks *ranks = ranks_new(2);
    ranks_open(ranks, "out", &(ckpt_run_options){.flags = CKPT_RUN_INCREMENTAL});
    for (int i = 0; i < 2; i++) {
        tuning_start(&each[i], BASE_BYTES);
        assert_ok(ckpt_state_add(each[i].state, "own", each[i].model, CKPT_ITEM_PER_RANK, &err));
        ranks->at[i].context = each[i].state;
    }
    assert_ok(ranks_run(ranks, save_twice));
    assert_true(is_linked(1, 2, BASE_FILE));
    assert_ok(ckpt_verify("out", NULL, NULL, NULL, &err));
    ranks_free(ranks);
    tuning_stop(&each[0]);
    tuning_stop(&each[1]);
}

static ckpt_status save_thrice(struct rank *rank)
{
    struct tuning *own = rank->context;
    ckpt_status status = CKPT_OK;
    for (int step = 1; step <= 3 && status == CKPT_OK; step++) {
        own->head[0] = (unsigned char)step;
        own->base[0] ^= step == 3;
        status = ckpt_run_save(rank->run, step, own->state, 0, &rank->err);
    }
    return status;
}

static void no_file_of_a_sharded_item_is_shared(void **state)
{
    (void)state;
    struct tuning each[2];
    uint64_t size = BASE_BYTES, whole = 2 * size, starts_at[] = {0, size};
    struct ranks *ranks = ranks_new(2);
    ckpt_dict *blocks[2];
    ranks_open(ranks, "out", &(ckpt_run_options){.flags = CKPT_RUN_INCREMENTAL});
    for (int i = 0; i < 2; i++) {
        tuning_start(&each[i], size);
        ckpt_tensor block = {sizeof block,
                             CKPT_TENSOR_FROZEN,
                             "w",
                             CKPT_U8,
                             1,
                             &size,
                             .data = each[i].base,
                             .whole_shape = &whole,
                             .start = &starts_at[i]};
        blocks[i] = ckpt_dict_new();
        assert_ok(ckpt_dict_add_tensor(blocks[i], &block, &err));
        assert_ok(ckpt_state_add(each[i].state, "split", blocks[i], 0, &err));
        ranks->at[i].context = &each[i];
    }
    assert_ok(ranks_run(ranks, save_thrice));
    assert_true(is_linked(1, 2, BASE_FILE));
    assert_false(is_linked(1, 2, "split.rank-00000.safetensors"));
    assert_ok(ckpt_verify("out", NULL, NULL, NULL, &err));
    ranks_free(ranks);
    for (int i = 0; i < 2; i++) {
        tuning_stop(&each[i]);
        ckpt_dict_free(blocks[i]);
    }
}

static ckpt_run *open_with_store(void)
{
    ckpt_run_options options = {sizeof options, CKPT_RUN_INCREMENTAL, .remote = url_of("store"),
                                .keep_local = 2};
    ckpt_run *run = NULL;
    assert_ok(ckpt_run_open("out", &options, &run, &err));
    return run;
}

static void a_store_gets_whole_checkpoints_and_a_download_is_shared(void **state)
{
    (void)state;
    os_calls.reflink = refuse_reflink;
    upload_at_once();
    ckpt_run *run = open_with_store();
    tuning_start(&tuning, BASE_BYTES);
    tune(run, &tuning, 1, 3);
    assert_ok(ckpt_run_wait(run, &err));
    assert_string_equal(places_of(run), "1u 2lu 3lu");
    assert_true(is_linked(2, 3, BASE_FILE));
    assert_int_equal(stat_of(stored_file(3, BASE_FILE)).st_nlink, 1);
    ckpt_run_free(run);

    remove_tree("out");
    run = open_with_store();
    assert_ok(ckpt_run_resume(run, CKPT_LATEST, tuning.state, NULL, &err));
    tune(run, &tuning, 4, 4);
    assert_true(is_linked(3, 4, BASE_FILE));

    damage(4, BASE_FILE);
    assert_ok(ckpt_run_resume(run, CKPT_LATEST, tuning.state, NULL, &err));
    assert_int_equal(ckpt_run_first_step(run, 0), 5);
    tune(run, &tuning, 5, 5);
    assert_holds_tuning(5);
    end(run);
}

static uint32_t flags_with_variable(const char *value, uint32_t flags, ckpt_status status)
{
    ckpt_run *run = NULL;
    ckpt_run_options options = {.size = sizeof options, .flags = flags};
    setenv("CKPT_INCREMENTAL", value, 1);
    assert_int_equal(ckpt_run_open("out", &options, &run, &err), status);
    unsetenv("CKPT_INCREMENTAL");
    flags = run ? ckpt_run_describe(run)->flags & CKPT_RUN_INCREMENTAL : 0;
    ckpt_run_free(run);
    return flags;
}

static void the_variable_overrides_the_flag(void **state)
{
    (void)state;
    assert_true(flags_with_variable("1", CKPT_RUN_FROM_ENV, CKPT_OK));
    assert_false(flags_with_variable("0", CKPT_RUN_FROM_ENV | CKPT_RUN_INCREMENTAL, CKPT_OK));
    assert_false(flags_with_variable("1", 0, CKPT_OK));
    flags_with_variable("yes", CKPT_RUN_FROM_ENV, CKPT_INVALID);
    assert_contains(err.message, "CKPT_INCREMENTAL is \"yes\"; set it to 1 or 0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LINK_TEST(frozen_tensors_are_stored_once_and_without_metadata),
        LINK_TEST(the_mark_does_nothing_in_other_runs),
        LINK_TEST(a_frozen_tensor_that_changes_by_one_bit_is_saved),
        LINK_TEST(equal_checksums_are_no_proof),
        LINK_TEST(frozen_shards_outlast_a_change_in_the_number_of_others),
        LINK_TEST(tied_tensors_are_frozen_only_if_all_their_names_are),
        LINK_TEST(whole_items_are_shared_with_or_without_the_mark),
        LINK_TEST(a_source_is_read_in_order_and_again_only_after_a_difference),
        LINK_TEST(strided_and_device_tensors_are_compared_by_their_values),
        LINK_TEST(a_difference_hides_no_failure_of_a_device),
        LINK_TEST(progress_ends_only_when_the_tensors_are_needed_no_more),
        LINK_TEST(background_saves_share_and_see_a_late_difference),
        LINK_TEST(attached_files_are_shared_but_never_with_their_sources),
        LINK_TEST(no_link_is_made_to_the_callers_own_file_or_to_other_permissions),
        LINK_TEST(what_a_caller_writes_into_a_staging_is_shared),
        LINK_TEST(compressed_shards_are_shared_once_written),
        LINK_TEST(restarts_overwrites_and_rewinds_find_a_previous_checkpoint),
        LINK_TEST(symlinks_are_not_shared),
        LINK_TEST(without_links_files_are_written_and_sharing_starts_again),
        LINK_TEST(a_prune_may_take_the_previous_checkpoint_at_any_moment),
        LINK_TEST(a_file_that_is_trained_is_neither_linked_nor_read),
        LINK_TEST(a_link_is_synced_before_its_checkpoint_appears),
        LINK_TEST(damage_is_reported_and_neither_inherited_nor_deleted),
        LINK_TEST(damage_is_found_beside_a_change_and_in_attached_files),
        LINK_TEST(a_resume_or_a_prune_that_meets_shared_damage_deletes_nothing),
        LINK_TEST(strips_and_exports_leave_shared_files_alone),
        LINK_TEST(a_reader_without_descriptors_outlasts_new_links),
        LINK_TEST(a_group_shares_the_whole_items),
        LINK_TEST(no_file_of_a_sharded_item_is_shared),
        STORE_TEST(a_store_gets_whole_checkpoints_and_a_download_is_shared),
        LINK_TEST(the_variable_overrides_the_flag),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
