/* Models that are more than one file, or no item at all. */
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "fault_support.h"
#include "format/foreign/model_files.h"
#include "format/run/marker.h"
#include "os/folder.h"
#include "run_support.h"
#include "tensor/cast.h"

#define OPTIONS(...) (&(ckpt_export_options){.size = sizeof(ckpt_export_options), __VA_ARGS__})

static void put_model(const char *folder, const char *name, float value, uint64_t shard_size)
{
    struct path path, parent;
    float values[] = {value, 1e-9F};
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(path_join(&path, folder, name, &err));
    assert_ok(path_parent(&parent, path.text, &err));
    assert_ok(os_make_dirs(parent.text, false, &err));
    const char *const names[] = {"w", "tied"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_ok(ckpt_dict_add(dict, names[i], CKPT_F32, 1, &(uint64_t){2}, values, &err));
    ckpt_options options = {.size = sizeof options,
                            .flags = CKPT_NO_SYNC | (shard_size ? 0 : CKPT_DEDUPE),
                            .max_shard_size = shard_size};
    assert_ok(ckpt_dict_save(dict, path.text, &options, &err));
    ckpt_dict_free(dict);
}

static float value_in(const char *path)
{
    ckpt_reader *reader;
    ckpt_dict *dict;
    float value;
    assert_ok(ckpt_reader_open(path, NULL, &reader, &err));
    assert_ok(ckpt_reader_load(reader, &dict, &err));
    const ckpt_tensor *tensor = ckpt_dict_find(dict, "w");
    assert_ok(ckpt_dtype_cast(&value, CKPT_F32, tensor->data, tensor->dtype, 1, &err));
    ckpt_dict_free(dict);
    ckpt_reader_free(reader);
    return value;
}

static void a_gguf_file_beside_an_optimizer_is_the_model(void **state)
{
    (void)state;
    ckpt_run *run = open_run("run", NULL);
    ckpt_state *saved = ckpt_state_new();
    ckpt_dict *optimizer = ckpt_dict_new();
    assert_ok(ckpt_dict_add(optimizer, "count", CKPT_I64, 0, NULL, &(int64_t){1}, &err));
    assert_ok(ckpt_state_add(saved, "optimizer", optimizer, 0, &err));
    assert_ok(ckpt_state_attach_bytes(saved, "config.json", "{}", 2, 0, &err));
    assert_ok(ckpt_run_save(run, 1, saved, 0, &err));
    assert_fails(ckpt_run_export(run, 1, "out", NULL, &err), CKPT_NOT_FOUND, "no item \"model\"");

    assert_ok(ckpt_state_attach_bytes(saved, "model.gguf", "GGUF", 4, 0, &err));
    assert_ok(ckpt_run_save(run, 2, saved, 0, &err));
    assert_ok(ckpt_run_export(run, 2, "out", NULL, &err));
    assert_string_equal(listing("out"), MARKER_NAME " config.json model.gguf");
    flip_bit("run/checkpoint-2/model.gguf", 0);
    assert_fails(ckpt_run_export(run, 2, "out", NULL, &err), CKPT_DAMAGED, "model.gguf");
    ckpt_dict_free(optimizer);
    ckpt_state_free(saved);
    ckpt_run_free(run);
}

static void a_librarys_file_is_weights_unless_libckpt_1_0_saved_it(void **state)
{
    (void)state;
    assert_int_equal(ckpt_item_default_role("adapter_model"), CKPT_ITEM_WEIGHTS);
    assert_int_equal(ckpt_item_default_role("diffusion_pytorch_model.fp16"), CKPT_ITEM_WEIGHTS);
    assert_int_equal(ckpt_item_default_role("adapter_model_optimizer"), CKPT_ITEM_TRAINING);

    ckpt_run *run = open_run("run", NULL);
    ckpt_state *saved = ckpt_state_new();
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add(dict, "w", CKPT_F32, 0, NULL, &(float){1}, &err));
    assert_ok(ckpt_state_add(saved, "adapter_model", dict, CKPT_ITEM_TRAINING, &err));
    assert_ok(ckpt_run_save(run, 1, saved, 0, &err));
    assert_ok(ckpt_run_export(run, 1, "out", NULL, &err));
    assert_string_equal(listing("out"), MARKER_NAME " adapter_model.safetensors");

    assert_ok(ckpt_state_add(saved, "model", dict, 0, &err));
    assert_ok(ckpt_run_save(run, 2, saved, 0, &err));
    assert_ok(ckpt_run_export(run, 2, "out", NULL, &err));
    assert_string_equal(listing("out"), MARKER_NAME " model.safetensors");
    assert_contains(take_warnings(), "left out of out: adapter_model.safetensors\n");
    ckpt_dict_free(dict);
    ckpt_state_free(saved);
    ckpt_run_free(run);
}

static void every_form_of_a_name_gives_the_same_stem(void **state)
{
    (void)state;
    static const char *const names[] = {"a.b/model.fp16.safetensors",
                                        "a.b/model.fp16.ckptz.index.json",
                                        "a.b/model.safetensors.index.fp16.json",
                                        "a.b/model.fp16-00001-of-00002.safetensors",
                                        "a.b/model-00001-of-00002.fp16.safetensors",
                                        "a.b/model.fp16.safetensors-1-of-2.safetensors"};
    struct tensor_name parsed;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_true(model_file_parse(names[i], &parsed));
        assert_string_equal(parsed.stem.text, "a.b/model.fp16");
    }
    assert_false(model_file_parse("a.safetensors/pytorch_model.bin.index.json", &parsed));
    assert_false(model_file_parse("model.safetensors.indexed.json", &parsed));
    assert_false(model_file_parse(".safetensors", &parsed));
}

static void values_that_become_zero_are_counted_at_any_length(void **state)
{
    (void)state;
    enum { MOST = 300 };
    static const double kinds[] = {0, -0.0, 1, -1e-9, 1e-42, -1e-60, 6e-8, NAN};
    static const ckpt_dtype dtypes[] = {CKPT_F64, CKPT_F32, CKPT_BF16, CKPT_F16};
    double values[MOST], from[MOST], to[MOST], before[MOST], after[MOST];
    uint64_t seed = 1, total = 0;
    for (size_t i = 0; i < MOST; i++)
        values[i] = kinds[next_random(&seed) % COUNT_OF(kinds)];
    for (size_t pair = 0; pair < 16; pair++) {
        ckpt_dtype old = dtypes[pair / 4], new = dtypes[pair % 4];
        cast_elements(from, old, values, CKPT_F64, MOST);
        cast_elements(to, new, from, old, MOST);
        cast_elements(before, CKPT_F64, from, old, MOST);
        cast_elements(after, CKPT_F64, to, new, MOST);
        for (size_t count = 0, lost = 0; count < MOST; count++) {
            assert_int_equal(cast_count_underflows(to, new, from, old, count), lost);
            lost += before[count] != 0 && after[count] == 0;
            total += lost;
        }
    }
    assert_true(total > 0);
}

static size_t allocations_left;

static bool fail_one(void)
{
    return allocations_left-- == 0;
}

static ckpt_status average_folders(uint32_t flags)
{
    const ckpt_options options = {.size = sizeof options, .flags = flags, .threads = 1};
    ckpt_reader *readers[2] = {0};
    ckpt_status status = ckpt_reader_open_item("a", "/", &options, &readers[0], &err);
    if (status == CKPT_OK)
        status = ckpt_reader_open_item("b", "/", &options, &readers[1], &err);
    if (status == CKPT_OK)
        status = ckpt_average((const ckpt_reader *const *)readers, NULL, 2, "out",
                              OPTIONS(.dtype = CKPT_F16), &err);
    ckpt_reader_free(readers[0]);
    ckpt_reader_free(readers[1]);
    return status;
}

static void put_pipelines(void)
{
    put_model("a", "unet/model.safetensors", 1, 8);
    put_model("b", "unet/model.safetensors", 3, 0);
    put_model("a", "vae/model.safetensors", 4, 0);
    put_model("b", "vae/model.safetensors", 6, 0);
    put_model("b", "checkpoint-1/model.safetensors", 0, 0);
    put_text("a/model_index.json", "{}");
    put_text("b/model_index.json", "{}");
}

static void assert_is_mean_of_pipelines(void)
{
    assert_string_equal(listing("out"), MARKER_NAME " model_index.json unet vae");
    assert_true(value_in("out/unet") == 2 && value_in("out/vae") == 5);
}

static void a_pipeline_is_averaged_whole_or_not_at_all_when_memory_is_short(void **state)
{
    (void)state;
    put_pipelines();
    ckpt_reader *reader;
    assert_fails(ckpt_reader_open_item("a", NULL, NULL, &reader, &err), CKPT_NOT_FOUND, "holds no");
    for (size_t spared = 0; !exists("out"); spared++) {
        allocations_left = spared;
        mem_should_fail = fail_one;
        ckpt_status status = average_folders(CKPT_NO_SYNC);
        mem_should_fail = NULL;
        assert_true(status == CKPT_NO_MEMORY || (status == CKPT_OK && exists("out")));
    }
    assert_is_mean_of_pipelines();
}

static void every_part_is_on_disk_before_the_folder_is_replaced(void **state)
{
    (void)state;
    put_pipelines();
    record_changes();
    assert_ok(average_folders(0));
    assert_true(happened_in_order("sync model.safetensors,sync model.safetensors,sync unet,"
                                  "sync vae,sync " MARKER_NAME));
    stop_failing();
    for (int nth = 1;; nth++) {
        fail_change(nth, false);
        ckpt_status status = average_folders(0);
        bool failed = stop_failing();
        assert_is_mean_of_pipelines();
        if (!failed) {
            assert_ok(status);
            break;
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_gguf_file_beside_an_optimizer_is_the_model),
        TEST(a_librarys_file_is_weights_unless_libckpt_1_0_saved_it),
        TEST(every_form_of_a_name_gives_the_same_stem),
        TEST(values_that_become_zero_are_counted_at_any_length),
        TEST(a_pipeline_is_averaged_whole_or_not_at_all_when_memory_is_short),
        TEST(every_part_is_on_disk_before_the_folder_is_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
