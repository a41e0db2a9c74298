/* Exporting a checkpoint as a model folder. */
#include <errno.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "format/foreign/model_config.h"
#include "format/run/marker.h"
#include "os/calls.h"
#include "os/folder.h"
#include "run_support.h"

#define OPTIONS(...) (&(ckpt_export_options){.size = sizeof(ckpt_export_options), __VA_ARGS__})
#define EXPORTED MARKER_NAME " config.json model.safetensors tokenizer"
#define CONFIG(dtype) "{\"dtype\": \"" dtype "\", \"limit\": Infinity}"

/* More than one chunk of the pipeline. */
enum { LARGE = 1200000 };

static ckpt_run *run;
static struct os_calls real;

/* "w" holds the step in each of its values, "tied" is the same memory, and "count" an integer. */
static void save_sized(int64_t step, uint64_t values)
{
    static float weights[LARGE];
    for (size_t i = 0; i < values; i++)
        weights[i] = (float)step;
    ckpt_dict *model = ckpt_dict_new(), *optimizer = ckpt_dict_new();
    ckpt_state *state = ckpt_state_new();
    assert_ok(ckpt_dict_add(model, "w", CKPT_F32, 1, &values, weights, &err));
    assert_ok(ckpt_dict_add(model, "tied", CKPT_F32, 1, &values, weights, &err));
    assert_ok(ckpt_dict_add(model, "count", CKPT_I64, 0, NULL, &step, &err));
    assert_ok(ckpt_dict_add(optimizer, "count", CKPT_I64, 0, NULL, &step, &err));
    assert_ok(ckpt_state_add(state, "model", model, 0, &err));
    assert_ok(ckpt_state_add(state, "optimizer", optimizer, 0, &err));
    assert_ok(ckpt_state_attach_bytes(state, "config.json", CONFIG("float32"),
                                      strlen(CONFIG("float32")), 0, &err));
    assert_ok(ckpt_state_attach_bytes(state, "tokenizer/vocab.txt", "a b", 3, 0, &err));
    assert_ok(ckpt_state_attach_bytes(state, "rng.bin", "7", 1, CKPT_ITEM_TRAINING, &err));
    assert_ok(ckpt_state_set_metric(state, "loss", (double)step, &err));
    assert_ok(ckpt_run_save(run, step, state, 0, &err));
    ckpt_state_free(state);
    ckpt_dict_free(optimizer);
    ckpt_dict_free(model);
}

static void reopen(const ckpt_policy *policy, ckpt_options io)
{
    ckpt_run_free(run);
    run = open_run_with("run", policy, io);
}

/* Each test starts with steps 1 and 2, of which 1 is the best. */
static int enter(void **state)
{
    int failed = enter_scratch(state);
    real = os_calls;
    run = open_run("run", POLICY(.metric = "loss", .mode = CKPT_MIN));
    save_sized(1, 100);
    save_sized(2, 100);
    return failed;
}

static int leave(void **state)
{
    ckpt_run_free(run);
    return leave_scratch(state);
}

#define EXPORT_TEST(name) cmocka_unit_test_setup_teardown(name, enter, leave)

static ckpt_status export_to(const char *destination, int64_t step)
{
    return ckpt_run_export(run, step, destination, NULL, &err);
}

static ckpt_dict *load(const char *folder)
{
    ckpt_reader *reader;
    ckpt_dict *dict;
    assert_ok(ckpt_reader_open(folder, NULL, &reader, &err));
    assert_true(ckpt_reader_has_checksums(reader));
    assert_ok(ckpt_reader_load(reader, &dict, &err));
    ckpt_reader_free(reader);
    return dict;
}

/* The step that every value of an F32 export holds. */
static int64_t step_in(const char *folder)
{
    ckpt_dict *dict = load(folder);
    int64_t step = *(int64_t *)ckpt_dict_find(dict, "count")->data;
    const ckpt_tensor *w = ckpt_dict_find(dict, "w");
    for (size_t i = 0; i < w->shape[0]; i++)
        assert_true(((float *)w->data)[i] == (float)step);
    assert_memory_equal(ckpt_dict_find(dict, "tied")->data, w->data, w->bytes);
    ckpt_dict_free(dict);
    return step;
}

static void assert_file_has(const char *path, const char *words)
{
    char *text = get_file(path, NULL);
    assert_contains(text, words);
    free(text);
}

static void the_weights_and_their_files_are_exported(void **state)
{
    (void)state;
    assert_ok(export_to("a/b/out", CKPT_BEST));
    assert_int_equal(step_in("a/b/out"), 1);
    assert_string_equal(listing("a/b"), "out");
    assert_string_equal(listing("a/b/out"), EXPORTED);
    assert_file_has("a/b/out/tokenizer/vocab.txt", "a b");
    assert_file_has("a/b/out/config.json", CONFIG("float32"));
    assert_file_has("a/b/out/" MARKER_NAME, "\"step\": 1");
    assert_file_has("a/b/out/" MARKER_NAME, "\"loss\": 1.0");
}

static void another_item_can_be_named(void **state)
{
    (void)state;
    assert_ok(ckpt_run_export(run, 2, "out", OPTIONS(.item = "optimizer"), &err));
    ckpt_dict *dict = load("out/model.safetensors");
    assert_int_equal(ckpt_dict_count(dict), 1);
    ckpt_dict_free(dict);
    assert_fails(ckpt_run_export(run, 2, "out", OPTIONS(.item = "ema"), &err), CKPT_NOT_FOUND,
                 "found: model, optimizer");
}

static void the_only_weights_item_is_the_default(void **state)
{
    (void)state;
    ckpt_dict *dict = load("run/checkpoint-1/model.safetensors");
    ckpt_state *saved = ckpt_state_new();
    assert_ok(ckpt_state_add(saved, "net", dict, CKPT_ITEM_WEIGHTS, &err));
    assert_ok(ckpt_run_save(run, 3, saved, 0, &err));
    assert_ok(export_to("out", 3));
    assert_int_equal(step_in("out"), 1);
    ckpt_checkpoint *checkpoint = NULL;
    ckpt_reader *reader = NULL;
    assert_ok(ckpt_run_find(run, 3, &checkpoint, &err));
    assert_ok(ckpt_checkpoint_open_item(checkpoint, NULL, &reader, &err));
    ckpt_reader_free(reader);
    ckpt_checkpoint_free(checkpoint);
    assert_ok(ckpt_state_add(saved, "ema", dict, CKPT_ITEM_WEIGHTS, &err));
    assert_ok(ckpt_run_save(run, 4, saved, 0, &err));
    assert_fails(export_to("out", 4), CKPT_NOT_FOUND, "name the item");
    ckpt_state_free(saved);
    ckpt_dict_free(dict);
}

static void aliases_and_shards_become_one_plain_file(void **state)
{
    (void)state;
    reopen(NULL, (ckpt_options){.flags = CKPT_DEDUPE, .max_shard_size = 1000});
    save_sized(3, LARGE);
    assert_true(exists("run/checkpoint-3/model.safetensors.index.json"));
    assert_ok(export_to("out", 3));
    assert_string_equal(listing("out"), EXPORTED);
    assert_true(size_of("out/model.safetensors") > 2 * sizeof(float) * LARGE);
    assert_int_equal(step_in("out"), 3);
}

static void shards_and_a_single_file_replace_each_other(void **state)
{
    (void)state;
    assert_ok(export_to("out", 1));
    assert_ok(ckpt_run_export(run, 2, "out", OPTIONS(.max_shard_size = 500), &err));
    assert_false(exists("out/model.safetensors"));
    assert_int_equal(step_in("out"), 2);
    assert_ok(export_to("out", 1));
    assert_string_equal(listing("out"), EXPORTED);
    assert_string_equal(listing("."), "out run");
}

static void a_cast_changes_floats_and_the_config(void **state)
{
    (void)state;
    assert_ok(ckpt_run_export(run, 2, "out", OPTIONS(.dtype = CKPT_BF16), &err));
    ckpt_dict *dict = load("out");
    assert_int_equal(ckpt_dict_find(dict, "w")->dtype, CKPT_BF16);
    assert_int_equal(((uint16_t *)ckpt_dict_find(dict, "w")->data)[99], 0x4000);
    assert_int_equal(ckpt_dict_find(dict, "count")->dtype, CKPT_I64);
    ckpt_dict_free(dict);
    assert_file_has("out/config.json", CONFIG("bfloat16"));
    assert_string_equal(take_warnings(), "");
    assert_fails(ckpt_run_export(run, 2, "out", OPTIONS(.dtype = CKPT_I8), &err), CKPT_INVALID,
                 "only to F64");
}

static void a_cast_that_overflows_warns(void **state)
{
    (void)state;
    save_sized(70000, 5);
    assert_ok(ckpt_run_export(run, 70000, "out", OPTIONS(.dtype = CKPT_F16), &err));
    assert_contains(take_warnings(), "5 of the values of \"w\" became infinite as F16");
}

static void a_config_changes_in_its_float_dtypes_alone(void **state)
{
    (void)state;
#define NESTED(dtype)                                                                              \
    "{\"a\\\"\": NaN, \"torch_dtype\" :\r\n\"" dtype "\", \"text\": {\"dtype\":\"" dtype "\"},"    \
    " \"n\": 1000000000000000019884624838656, \"quant\": {\"dtype\": \"int8\"}, \"dtype\": null,"  \
    " \"list\": [\"dtype\", \"float32\"], \"note\": \"\\\"dtype\\\": \\\"float32\\\"\", \"cut\\"
    struct text text = {0};
    model_config_set_dtype(NESTED("float32"), strlen(NESTED("float32")), CKPT_F16, &text);
    assert_int_equal(text.length, strlen(NESTED("float16")));
    assert_memory_equal(text.bytes, NESTED("float16"), text.length);
    text_clear(&text);
}

static void damage_fails_the_export_and_spares_the_earlier_one(void **state)
{
    (void)state;
    static const char *const files[] = {"run/checkpoint-2/model.safetensors",
                                        "run/checkpoint-2/config.json",
                                        "run/checkpoint-2/tokenizer/vocab.txt"};
    reopen(NULL, (ckpt_options){.flags = CKPT_NO_VERIFY});
    assert_ok(export_to("out", 1));
    for (size_t i = 0; i < 3; i++) {
        flip_bit(files[i], -1);
        assert_fails(export_to("out", 2), CKPT_DAMAGED, files[i]);
        assert_fails(ckpt_run_export(run, 2, "out", OPTIONS(.dtype = CKPT_F16), &err), CKPT_DAMAGED,
                     files[i]);
        flip_bit(files[i], -1);
    }
    assert_int_equal(step_in("out"), 1);
    assert_string_equal(listing("."), "out run");
}

static void whole_weights_are_exported_beside_a_lost_optimizer(void **state)
{
    (void)state;
    assert_int_equal(unlink("run/checkpoint-2/optimizer.safetensors"), 0);
    assert_ok(export_to("out", 2));
    assert_int_equal(step_in("out"), 2);
}

static size_t cloned_bytes;

static int clone_by_copying(int to, int from)
{
    char bytes[8192];
    ssize_t length = pread(from, bytes, sizeof bytes, 0);
    cloned_bytes += (size_t)length;
    return pwrite(to, bytes, (size_t)length, 0) == length ? 0 : -1;
}

static void an_unchanged_file_is_reflinked_and_still_verified(void **state)
{
    (void)state;
    os_calls.reflink = clone_by_copying;
    assert_ok(export_to("out", 1));
    assert_true(cloned_bytes > size_of("out/model.safetensors"));
    flip_bit("run/checkpoint-2/model.safetensors", -1);
    assert_fails(export_to("out", 2), CKPT_DAMAGED, "checkpoint-2/model.safetensors");
    assert_int_equal(step_in("out"), 1);
}

static void only_an_earlier_export_is_replaced(void **state)
{
    (void)state;
    assert_int_equal(mkdir("out", 0777), 0);
    put_text("out/model.safetensors", "mine");
    assert_fails(export_to("out", 1), CKPT_EXISTS, "out/model.safetensors is not from");
    assert_int_equal(rename("out/model.safetensors", "file"), 0);
    assert_fails(export_to("file", 1), CKPT_EXISTS, "is not a folder");
    assert_ok(export_to("out", 1));

    assert_int_equal(unlink("file"), 0);
    assert_ok(os_make_dirs("out/tuned/.ckpt", false, &err));
    assert_fails(export_to("out", 2), CKPT_EXISTS, "out/tuned/.ckpt is part of a run");
    assert_ok(os_remove_recursively("out/tuned", &err));

    put_text("out/" MARKER_NAME, "{\"version\": 2}");
    assert_fails(export_to("out", 2), CKPT_TOO_NEW, "later libckpt");
    put_text("out/" MARKER_NAME, "{");
    assert_fails(export_to("out", 2), CKPT_EXISTS, "cannot be replaced safely");
    assert_int_equal(step_in("out"), 1);
    assert_string_equal(listing("."), "out run");
}

static int refuse_link(const char *from, const char *to)
{
    (void)from, (void)to;
    errno = EPERM;
    return -1;
}

static void what_the_owner_added_goes_on_into_the_next_export(void **state)
{
    (void)state;
    assert_ok(export_to("out", 1));
    assert_ok(os_make_dirs("out/assets/empty", false, &err));
    const char *const added[] = {"out/README.md", "out/.DS_Store", "out/assets/plot.svg",
                                 "out/tokenizer/notes"};
    for (size_t i = 0; i < COUNT_OF(added); i++)
        put_text(added[i], added[i]);
    assert_int_equal(chmod("out/assets", 0750) | chmod("out/README.md", 0600), 0);
    assert_int_equal(symlink("README.md", "out/link"), 0);
    assert_ok(export_to("out", 2));
    assert_file_has("out/link", "out/README.md");

    os_calls.link = refuse_link;
    assert_fails(export_to("out", 1), CKPT_EXISTS, "out/link can be neither linked nor copied");
    assert_int_equal(unlink("out/link"), 0);
    assert_ok(export_to("out", 1));
    assert_int_equal(step_in("out"), 1);
    for (size_t i = 0; i < COUNT_OF(added); i++)
        assert_file_has(added[i], added[i]);
    struct stat folder, file;
    assert_int_equal(stat("out/assets", &folder) | stat("out/README.md", &file), 0);
    assert_true((folder.st_mode & 0777) == 0750 && (file.st_mode & 0777) == 0600);
    assert_true(exists("out/assets/empty"));
    assert_string_equal(listing("."), "out run");
    assert_string_equal(take_warnings(), "");
}

static void a_conversion_in_place_leaves_the_owners_files_theirs(void **state)
{
    (void)state;
    assert_ok(export_to("out", 1));
    put_text("out/LICENSE", "mine");
    ckpt_reader *reader;
    assert_ok(ckpt_reader_open("out", NULL, &reader, &err));
    assert_ok(ckpt_reader_convert(reader, "out", NULL, NULL, NULL, &err));
    ckpt_reader_free(reader);
    assert_ok(export_to("out", 2));
    assert_string_equal(listing("out"),
                        MARKER_NAME " LICENSE config.json model.safetensors tokenizer");
}

static void stale_weights_are_kept_with_a_warning_and_never_pass_for_the_model(void **state)
{
    (void)state;
    const ckpt_export_options *sharded = OPTIONS(.max_shard_size = 400);
    assert_ok(ckpt_run_export(run, 1, "out", sharded, &err));
    put_text("out/model.onnx", "old");
    put_text("out/model.safetensors", "merged by hand");
    assert_ok(ckpt_run_export(run, 2, "out", sharded, &err));
    const char *warnings = take_warnings();
    assert_contains(warnings, "out/model.onnx is kept, but looks like weights");
    assert_contains(warnings, "is now model.safetensors.edited");
    assert_file_has("out/model.onnx", "old");
    assert_file_has("out/model.safetensors.edited", "merged by hand");
    assert_int_equal(step_in("out"), 2);
}

static void the_owners_model_card_beats_a_generated_one(void **state)
{
    (void)state;
    struct trainer trainer;
    trainer_start(&trainer, 3);
    assert_ok(ckpt_state_attach_bytes(trainer.state, "README.md", "generated", 9, 0, &err));
    assert_ok(ckpt_run_save(run, 3, trainer.state, 0, &err));
    trainer_stop(&trainer);
    assert_ok(export_to("out", 3));
    assert_file_has("out/README.md", "generated");
    put_text("out/README.md", "mine");
    for (int i = 0; i < 2; i++)
        assert_ok(export_to("out", 3));
    assert_file_has("out/README.md", "mine");
    assert_string_equal(listing("out"), MARKER_NAME " README.md model.safetensors");
    assert_ok(ckpt_verify("out", NULL, NULL, NULL, &err));
    assert_string_equal(take_warnings(), "");
}

static void an_edited_file_is_not_lost(void **state)
{
    (void)state;
    assert_ok(ckpt_run_export(run, 1, "out", OPTIONS(.dtype = CKPT_BF16), &err));
    put_text("out/config.json", "first edit");
    assert_ok(export_to("out", 2));
    assert_contains(take_warnings(), "your version is now config.json.edited\n");
    put_text("out/config.json", "second edit");
    assert_ok(export_to("out", 1));
    assert_file_has("out/config.json", "float32");
    assert_file_has("out/config.json.edited", "first edit");
    assert_file_has("out/config.json.edited-2", "second edit");

    ckpt_dict *tuned = load("run/checkpoint-2/model.safetensors");
    assert_ok(ckpt_dict_save(tuned, "out/model.safetensors", NULL, &err));
    ckpt_dict_free(tuned);
    assert_fails(export_to("out", 1), CKPT_EXISTS, "out/model.safetensors has changed");
    assert_int_equal(step_in("out"), 2);
    assert_int_equal(unlink("out/model.safetensors"), 0);
    assert_ok(export_to("out", 1));
}

static unsigned mode_of(const char *path)
{
    struct stat info;
    assert_int_equal(stat(path, &info), 0);
    return info.st_mode & 0777;
}

static int32_t record_staged_mode(void *mode, uint64_t done, uint64_t total)
{
    (void)done;
    (void)total;
    glob_t found;
    assert_int_equal(glob(".out.ckpt-work-*[!k]", 0, NULL, &found), 0);
    *(unsigned *)mode |= mode_of(found.gl_pathv[0]);
    globfree(&found);
    return 0;
}

static void a_private_folder_stays_private_throughout(void **state)
{
    (void)state;
    unsigned staged = 0;
    assert_int_equal(mkdir("out", 0700), 0);
    reopen(NULL, (ckpt_options){.progress = record_staged_mode, .context = &staged});
    assert_ok(export_to("out", 1));
    assert_ok(export_to("out", 2));
    assert_int_equal(staged, 0700);
    assert_int_equal(mode_of("out"), 0700);
}

static void what_belongs_to_a_run_is_no_destination(void **state)
{
    (void)state;
    static const char *const places[] = {"run/checkpoint-1", "run/checkpoint-2/a/b",
                                         "run/checkpoint-9", "run/.ckpt/out",
                                         "link/out",         "new/../run/checkpoint-1/out"};
    assert_int_equal(symlink("run/checkpoint-1", "link"), 0);
    for (size_t i = 0; i < sizeof places / sizeof places[0]; i++)
        assert_fails(export_to(places[i], 1), CKPT_INVALID, "part of a run");
    assert_false(exists("run/checkpoint-2/a"));
    assert_ok(export_to("run/checkpoint-best", 1));
    assert_ok(export_to("elsewhere/checkpoint-1", 1));
}

static void every_spelling_of_a_folder_means_that_folder(void **state)
{
    (void)state;
    struct stat link;
    assert_int_equal(symlink("out", "link"), 0);
    assert_fails(export_to("link", 1), CKPT_EXISTS, "is not a folder");
    assert_ok(export_to(".//out/", 1));
    assert_ok(export_to("link/", 2));
    assert_int_equal(step_in("out"), 2);
    assert_ok(export_to("link/.", 1));
    assert_int_equal(step_in("out"), 1);
    assert_true(lstat("link", &link) == 0 && S_ISLNK(link.st_mode));

    assert_int_equal(chdir("out"), 0);
    assert_fails(export_to(".", 2), CKPT_INVALID, "the current one");
    assert_int_equal(chdir(".."), 0);
}

static int32_t drop_a_file_in(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    assert_true(done <= total);
    put_text("out/README.md", "mine");
    return 0;
}

static int write_before_rename(const char *from, const char *to, unsigned flags)
{
    os_calls.rename = real.rename;
    put_text("out/LICENSE", "at the last moment");
    return real.rename(from, to, flags);
}

static void a_file_that_arrives_meanwhile_is_not_lost(void **state)
{
    (void)state;
    assert_ok(export_to("out", 1));
    reopen(NULL, (ckpt_options){.progress = drop_a_file_in});
    os_calls.rename = write_before_rename;
    assert_ok(export_to("out", 2));
    assert_int_equal(step_in("out"), 2);
    assert_file_has("out/README.md", "mine");
    assert_file_has("out/LICENSE", "at the last moment");
}

static int prune_before_mkdir(const char *path, mode_t mode)
{
    os_calls.mkdir = real.mkdir;
    ckpt_run *trainer = open_run("run", POLICY(.keep_last = 1));
    assert_ok(ckpt_run_prune(trainer, NULL, 0, NULL, &err));
    ckpt_run_free(trainer);
    return real.mkdir(path, mode);
}

static void a_choice_that_is_pruned_meanwhile_is_made_again(void **state)
{
    (void)state;
    ckpt_checkpoint *best;
    assert_ok(ckpt_run_find(run, CKPT_BEST, &best, &err));
    os_calls.mkdir = prune_before_mkdir;
    assert_ok(export_to("out", CKPT_BEST));
    assert_int_equal(step_in("out"), 2);
    assert_fails(ckpt_checkpoint_export(best, "out", NULL, &err), CKPT_NOT_FOUND, "deleted");
    ckpt_checkpoint_free(best);
}

static void *export_repeatedly(void *step)
{
    for (int i = 0; i < 10; i++)
        if (ckpt_run_export(run, *(int64_t *)step, "out", OPTIONS(.max_shard_size = 500), NULL))
            return step;
    return NULL;
}

static void simultaneous_exports_both_succeed(void **state)
{
    (void)state;
    int64_t steps[] = {1, 2};
    pthread_t other;
    void *failed;
    ckpt_run_free(run);
    assert_ok(ckpt_run_open("run", NULL, &run, &err));
    assert_int_equal(pthread_create(&other, NULL, export_repeatedly, &steps[0]), 0);
    assert_null(export_repeatedly(&steps[1]));
    assert_int_equal(pthread_join(other, &failed), 0);
    assert_null(failed);
    assert_in_range(step_in("out"), 1, 2);
    assert_string_equal(listing("."), "out run");
}

static int renames_left;

static int die_at_a_rename(const char *from, const char *to, unsigned flags)
{
    if (flags == OS_RENAME_EXCHANGE || (flags && !LINUX_LAYER)) {
        errno = EINVAL;
        return -1;
    }
    if (renames_left-- == 0)
        _exit(1);
    return real.rename(from, to, flags);
}

static void the_next_export_finishes_an_interrupted_one(void **state)
{
    (void)state;
    for (int renames = 0, result = 1; result; renames++) {
        assert_ok(export_to("out", 1));
        pid_t child = fork();
        if (!child) {
            renames_left = renames;
            os_calls.rename = die_at_a_rename;
            _exit(export_to("out", 2) != CKPT_OK);
        }
        assert_int_equal(waitpid(child, &result, 0), child);
        assert_in_range(renames, 0, 3);

        flip_bit("run/checkpoint-1/config.json", 0);
        assert_fails(export_to("out", 1), CKPT_DAMAGED, "config.json");
        flip_bit("run/checkpoint-1/config.json", 0);
        assert_int_equal(step_in("out"), renames < 2 ? 1 : 2);
        assert_string_equal(listing("."), "out run");
    }
}

static int allocations_left;

static bool fail_one_allocation(void)
{
    return __atomic_fetch_sub(&allocations_left, 1, __ATOMIC_RELAXED) == 0;
}

static void running_out_of_memory_leaves_a_whole_export(void **state)
{
    (void)state;
    reopen(NULL, (ckpt_options){.flags = CKPT_NO_SYNC});
    for (int allowed = 0; allocations_left <= 0; allowed++) {
        assert_ok(export_to("out", 1));
        allocations_left = allowed;
        mem_should_fail = fail_one_allocation;
        ckpt_status status = ckpt_run_export(run, 2, "out", OPTIONS(.dtype = CKPT_F32), &err);
        mem_should_fail = NULL;
        assert_true(status == CKPT_OK || status == CKPT_NO_MEMORY);
        assert_int_equal(step_in("out"), status == CKPT_OK ? 2 : 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        EXPORT_TEST(the_weights_and_their_files_are_exported),
        EXPORT_TEST(another_item_can_be_named),
        EXPORT_TEST(the_only_weights_item_is_the_default),
        EXPORT_TEST(aliases_and_shards_become_one_plain_file),
        EXPORT_TEST(shards_and_a_single_file_replace_each_other),
        EXPORT_TEST(a_cast_changes_floats_and_the_config),
        EXPORT_TEST(a_cast_that_overflows_warns),
        EXPORT_TEST(a_config_changes_in_its_float_dtypes_alone),
        EXPORT_TEST(damage_fails_the_export_and_spares_the_earlier_one),
        EXPORT_TEST(whole_weights_are_exported_beside_a_lost_optimizer),
        EXPORT_TEST(an_unchanged_file_is_reflinked_and_still_verified),
        EXPORT_TEST(only_an_earlier_export_is_replaced),
        EXPORT_TEST(what_the_owner_added_goes_on_into_the_next_export),
        EXPORT_TEST(a_conversion_in_place_leaves_the_owners_files_theirs),
        EXPORT_TEST(stale_weights_are_kept_with_a_warning_and_never_pass_for_the_model),
        EXPORT_TEST(the_owners_model_card_beats_a_generated_one),
        EXPORT_TEST(an_edited_file_is_not_lost),
        EXPORT_TEST(a_private_folder_stays_private_throughout),
        EXPORT_TEST(what_belongs_to_a_run_is_no_destination),
        EXPORT_TEST(every_spelling_of_a_folder_means_that_folder),
        EXPORT_TEST(a_file_that_arrives_meanwhile_is_not_lost),
        EXPORT_TEST(a_choice_that_is_pruned_meanwhile_is_made_again),
        EXPORT_TEST(simultaneous_exports_both_succeed),
        EXPORT_TEST(the_next_export_finishes_an_interrupted_one),
        EXPORT_TEST(running_out_of_memory_leaves_a_whole_export),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
