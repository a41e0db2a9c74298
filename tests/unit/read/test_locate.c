/* Opening sharded models and model folders. */
#include <stdio.h>
#include <unistd.h>

#include "reading.h"

#define MODEL "m/model.safetensors"
#define INDEX MODEL ".index.json"
#define FIRST "m/model-00001-of-00002.safetensors"
#define SECOND "m/model-00002-of-00002.safetensors"
#define SHARDED OPTIONS(.max_shard_size = 64)

/* "a" and "b", which fill a shard each. */
static ckpt_dict *make_model(uint64_t seed)
{
    ckpt_dict *dict = ckpt_dict_new();
    add_owned(dict, TENSOR("a", CKPT_U8, 64), seed);
    add_owned(dict, TENSOR("b", CKPT_U8, 64), seed + 100);
    return dict;
}

static void save_model(const char *path, uint64_t seed, const ckpt_options *options)
{
    ckpt_dict *dict = make_model(seed);
    mkdir("m", 0777);
    assert_ok(ckpt_dict_save(dict, path, options, &err));
    ckpt_dict_free(dict);
}

static void assert_model(const char *path, uint64_t seed)
{
    ckpt_dict *dict = make_model(seed);
    assert_holds(path, NULL, dict);
    ckpt_dict_free(dict);
}

static void assert_refused(const char *path, ckpt_status status, const char *words)
{
    ckpt_reader *reader = NULL;
    assert_fails(ckpt_reader_open(path, NULL, &reader, &err), status, words);
    assert_null(reader);
}

/* A shard from another tool, with the one-byte tensor `name` and the metadata `name`: "yes". */
static void put_shard(const char *path, const char *name)
{
    char header[200];
    snprintf(header, sizeof header,
             "{\"__metadata__\":{\"%s\":\"yes\"},"
             "\"%s\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]}}",
             name, name);
    put_foreign(path, header, name, 1);
}

static void shards_open_by_folder_index_or_saved_name(void **state)
{
    (void)state;
    save_model(MODEL, 1, SHARDED);
    assert_false(exists(MODEL));
    assert_model("m", 1);
    assert_model("m/", 1);
    assert_model(INDEX, 1);
    assert_model(MODEL, 1);
}

static void aliases_follow_the_stored_tensors_of_every_shard(void **state)
{
    (void)state;
    ckpt_dict *dict = make_model(1);
    assert_ok(ckpt_dict_add(dict, "a2", CKPT_U8, 1, DIMS(64), ckpt_dict_at(dict, 0)->data, &err));
    assert_ok(ckpt_dict_add(dict, "b2", CKPT_U8, 1, DIMS(64), ckpt_dict_at(dict, 1)->data, &err));
    assert_ok(ckpt_dict_save(dict, ".", OPTIONS(.max_shard_size = 64, .flags = CKPT_DEDUPE), &err));
    assert_holds(".", NULL, dict);
    ckpt_reader *reader = open_reader(".", NULL);
    assert_string_equal(ckpt_dict_at(ckpt_reader_contents(reader), 1)->name, "b");
    ckpt_reader_free(reader);
    ckpt_dict_free(dict);
}

static void single_file_wins_over_an_index(void **state)
{
    (void)state;
    save_model("m/adapter.safetensors", 1, SHARDED);
    save_model("single.safetensors", 2, NULL);
    assert_model("m", 1);
    assert_int_equal(link("single.safetensors", "m/adapter.safetensors"), 0);
    assert_model("m", 2);
    save_model(MODEL, 3, SHARDED);
    assert_model("m", 3);
    assert_int_equal(link("single.safetensors", MODEL), 0);
    assert_model("m", 2);
}

static void folder_without_one_model_says_what_it_holds(void **state)
{
    (void)state;
    assert_refused("m", CKPT_NOT_FOUND, "m: ");
    assert_int_equal(mkdir("m", 0777), 0);
    put_text("m/._model.safetensors", "hidden");
    assert_refused("m", CKPT_NOT_FOUND, "holds no .safetensors file");
    put_text("m/pytorch_model.bin", "");
    assert_refused("m", CKPT_WRONG_FORMAT, "only pytorch_model.bin");
    assert_int_equal(mkdir("m/checkpoint-5", 0777), 0);
    assert_refused("m", CKPT_NOT_FOUND, "run of checkpoints");
    put_shard(FIRST, "a");
    assert_refused("m", CKPT_DAMAGED, "not its index");
    save_model("m/unet.safetensors", 1, NULL);
    save_model("m/vae.safetensors", 2, SHARDED);
    assert_refused("m", CKPT_INVALID, ": unet.safetensors, vae.safetensors.index.json");
}

static void hub_cache_symlinks_are_followed_and_dangling_ones_named(void **state)
{
    (void)state;
    static const char *const files[][2] = {{SECOND, "../2"}, {FIRST, "../1"}, {INDEX, "../0"}};
    save_model(MODEL, 1, SHARDED);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(rename(files[i][0], files[i][1] + 3), 0);
        assert_int_equal(symlink(files[i][1], files[i][0]), 0);
    }
    assert_model("m", 1);
    assert_int_equal(unlink("2"), 0);
    assert_refused("m", CKPT_DAMAGED, SECOND);
    assert_refused("m", CKPT_DAMAGED, "symlink");
    assert_int_equal(unlink("0"), 0);
    assert_refused("m", CKPT_NOT_FOUND, "symlink");
}

static void shard_that_is_missing_or_of_another_save_is_damage(void **state)
{
    (void)state;
    save_model(MODEL, 1, SHARDED);
    assert_int_equal(rename(SECOND, "old"), 0);
    assert_refused("m", CKPT_DAMAGED, "a shard is missing: " SECOND);
    save_model(MODEL, 2, SHARDED);
    assert_int_equal(rename("old", SECOND), 0);
    assert_refused("m", CKPT_DAMAGED, SECOND ": is from another save");
}

static void shard_rewritten_by_another_tool_is_merely_unverified(void **state)
{
    (void)state;
    save_model(MODEL, 1, SHARDED);
    put_shard(SECOND, "b");
    ckpt_reader *reader = open_reader("m", NULL);
    assert_false(ckpt_reader_has_checksums(reader));
    ckpt_reader_free(reader);
}

static void foreign_shards_merge_their_metadata(void **state)
{
    (void)state;
    put_shard("1", "a");
    put_shard("2", "b");
    put_text("model.safetensors.index.json", "{\"weight_map\":{\"a\":\"1\",\"b\":\"2\"}}");
    ckpt_reader *reader = open_reader(".", NULL);
    assert_string_equal(ckpt_dict_metadata(ckpt_reader_contents(reader), "a"), "yes");
    assert_string_equal(ckpt_dict_metadata(ckpt_reader_contents(reader), "b"), "yes");
    ckpt_reader_free(reader);
}

static void stale_alias_yields_to_the_tensor_in_another_shard(void **state)
{
    (void)state;
    put_foreign(
        "1",
        "{\"__metadata__\":{\"ckpt.aliases\":\"{\\\"b\\\":\\\"a\\\",\\\"c\\\":\\\"a\\\"}\"},"
        "\"a\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]}}",
        "a", 1);
    put_shard("2", "b");
    put_text("model.safetensors.index.json", "{\"weight_map\":{\"a\":\"1\",\"b\":\"2\"}}");
    ckpt_dict *expected = ckpt_dict_new();
    *add_owned(expected, TENSOR("a", CKPT_U8, 1), 0) = 'a';
    *add_owned(expected, TENSOR("b", CKPT_U8, 1), 0) = 'b';
    *add_owned(expected, TENSOR("c", CKPT_U8, 1), 0) = 'a';
    assert_holds(".", NULL, expected);
    ckpt_dict_free(expected);
}

static void saving_over_an_index_is_refused(void **state)
{
    (void)state;
    save_model(MODEL, 1, SHARDED);
    ckpt_dict *dict = make_model(2);
    assert_fails(ckpt_dict_save(dict, INDEX, SHARDED, &err), CKPT_INVALID, "shard index");
    assert_fails(ckpt_dict_save(dict, INDEX, NULL, &err), CKPT_INVALID, "shard index");
    assert_model("m", 1);
    ckpt_dict_free(dict);
}

static void bad_index_is_damage(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{\"weight_map\":{\"a\":\"../outside\"}}", "outside the index's folder"},
        {"{\"weight_map\":{\"a\":\"/outside\"}}", "outside the index's folder"},
        {"{\"weight_map\":{\"a\":\"1\",\"ghost\":\"1\"}}", "\"ghost\""},
        {"{\"weight_map\":{\"a\":\"1\",\"b\":\"2\"}}", "\"a\" is in both m/1 and m/2"},
        {"{\"weight_map\":{}}", "names no shard"},
        {"{\"weight_map\":{\"a\":\"1\"", INDEX},
        {"{}", "weight_map"},
    };
    assert_int_equal(mkdir("m", 0777), 0);
    put_shard("outside", "a");
    put_shard("m/1", "a");
    put_shard("m/2", "a");
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        put_text(INDEX, cases[i][0]);
        assert_refused("m", CKPT_DAMAGED, cases[i][1]);
    }
}

static int (*real_open)(const char *, int, mode_t);
static const ckpt_options *intruding_options;

static int save_before_second_shard(const char *path, int flags, mode_t mode)
{
    if (strcmp(path, SECOND) == 0) {
        os_calls.open = real_open;
        save_model(MODEL, 2, intruding_options);
    }
    return real_open(path, flags, mode);
}

static void save_during_an_open_gives_the_new_model(void **state)
{
    (void)state;
    const ckpt_options *forms[] = {SHARDED, NULL,
                                   OPTIONS(.max_shard_size = 64, .flags = CKPT_NO_CHECKSUM)};
    real_open = os_calls.open;
    for (size_t i = 0; i < 3; i++) {
        save_model(MODEL, 1, SHARDED);
        intruding_options = forms[i];
        os_calls.open = save_before_second_shard;
        assert_model("m", 2);
    }
    intruding_options = NULL;
}

static void reader_keeps_the_shards_that_it_opened(void **state)
{
    (void)state;
    save_model(MODEL, 1, SHARDED);
    ckpt_reader *reader = open_reader("m", NULL);
    save_model(MODEL, 2, NULL);
    ckpt_dict *old = make_model(1);
    ckpt_dict *mapped = NULL;
    assert_ok(ckpt_reader_map(reader, &mapped, &err));
    assert_true(same_tensors(mapped, old));
    ckpt_dict_free(mapped);
    ckpt_dict_free(old);
    ckpt_reader_free(reader);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(shards_open_by_folder_index_or_saved_name),
        TEST(aliases_follow_the_stored_tensors_of_every_shard),
        TEST(single_file_wins_over_an_index),
        TEST(folder_without_one_model_says_what_it_holds),
        TEST(hub_cache_symlinks_are_followed_and_dangling_ones_named),
        TEST(shard_that_is_missing_or_of_another_save_is_damage),
        TEST(shard_rewritten_by_another_tool_is_merely_unverified),
        TEST(foreign_shards_merge_their_metadata),
        TEST(stale_alias_yields_to_the_tensor_in_another_shard),
        TEST(saving_over_an_index_is_refused),
        TEST(bad_index_is_damage),
        TEST(save_during_an_open_gives_the_new_model),
        TEST(reader_keeps_the_shards_that_it_opened),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
