/* Saving compressed files: their bytes, their names, and what they replace. */
#include "models.h"

#include <errno.h>
#include <stdlib.h>

#include "os/calls.h"

#define OPTIONS(...) (&(ckpt_options){.size = sizeof(ckpt_options), __VA_ARGS__})
#define PLAIN(shard) ((ckpt_options){.max_shard_size = (shard)})
#define COMPRESSED(shard) ((ckpt_options){.flags = CKPT_COMPRESS, .max_shard_size = (shard)})

enum { WEIGHT_BYTES = 9 << 20 };

static unsigned char weights[WEIGHT_BYTES];
static struct os_calls real;

static void add_vector(ckpt_dict *dict, const char *name, ckpt_dtype dtype, uint64_t count)
{
    assert_ok(ckpt_dict_add(dict, name, dtype, 1, &count, weights, &err));
}

/* It spans several buffers, with dtypes that change in mid-chunk. */
static ckpt_dict *mixed_dict(void)
{
    ckpt_dict *dict = ckpt_dict_new();
    add_vector(dict, "f32", CKPT_F32, 300001);
    add_vector(dict, "bf16", CKPT_BF16, WEIGHT_BYTES / 2 - 3);
    add_vector(dict, "empty", CKPT_F16, 0);
    add_vector(dict, "u8", CKPT_U8, 7);
    return dict;
}

static void assert_same_file(const char *path, const char *other)
{
    size_t length;
    char *bytes = get_file(path, &length);
    char *other_bytes = get_file(other, NULL);
    assert_int_equal(size_of(other), length);
    assert_int_equal(memcmp(bytes, other_bytes, length), 0);
    free(bytes);
    free(other_bytes);
}

static void assert_converts_to(const char *compressed, const char *plain)
{
    ckpt_reader *reader;
    assert_ok(ckpt_reader_open(compressed, NULL, &reader, &err));
    assert_ok(ckpt_reader_convert(reader, "back.safetensors", NULL, NULL, NULL, &err));
    ckpt_reader_free(reader);
    assert_same_file("back.safetensors", plain);
}

static void bytes_do_not_depend_on_threads_or_io_mode(void **state)
{
    (void)state;
    ckpt_dict *dict = mixed_dict();
    assert_ok(ckpt_dict_save(dict, MODEL, NULL, &err));
    assert_ok(
        ckpt_dict_save(dict, "a.ckptz", OPTIONS(.threads = 1, .io_mode = CKPT_IO_BUFFERED), &err));
    assert_ok(
        ckpt_dict_save(dict, "b.ckptz", OPTIONS(.threads = 5, .io_mode = CKPT_IO_DIRECT), &err));
    assert_same_file("a.ckptz", "b.ckptz");
    assert_true(size_of("a.ckptz") < size_of(MODEL) * 4 / 5);
    assert_converts_to("a.ckptz", MODEL);
    ckpt_dict_free(dict);
}

static void an_empty_dict_converts_back(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_save(dict, MODEL, NULL, &err));
    assert_ok(ckpt_dict_save(dict, "a.ckptz", NULL, &err));
    assert_converts_to("a.ckptz", MODEL);
    ckpt_dict_free(dict);
}

static ssize_t fill_disk_at_4_mb(int fd, const void *bytes, size_t length, off_t offset)
{
    if (offset < 4 << 20)
        return real.pwrite(fd, bytes, length, offset);
    errno = ENOSPC;
    return -1;
}

static void a_full_disk_leaves_the_old_file(void **state)
{
    (void)state;
    assert_ok(save_model("a.ckptz", 1, PLAIN(0)));
    ckpt_dict *dict = mixed_dict();
    real = os_calls;
    os_calls.pwrite = fill_disk_at_4_mb;
    assert_int_not_equal(ckpt_dict_save(dict, "a.ckptz", OPTIONS(.threads = 4), &err), CKPT_OK);
    assert_int_equal(err.os_error, ENOSPC);
    assert_string_equal(listing("."), "a.ckptz");
    assert_int_equal(model_value("a.ckptz"), 1);
    ckpt_dict_free(dict);
}

static void the_flag_is_refused_where_bytes_must_be_standard(void **state)
{
    (void)state;
    assert_fails(save_model(MODEL, 1, COMPRESSED(0)), CKPT_INVALID, "end the name in .ckptz");
    assert_string_equal(listing("."), "");
    uint64_t length;
    ckpt_dict *dict = ckpt_dict_new();
    assert_fails(ckpt_dict_serialize(dict, OPTIONS(.flags = CKPT_COMPRESS), NULL, 0, &length, &err),
                 CKPT_INVALID, "CKPT_COMPRESS");
    ckpt_dict_free(dict);
}

static void a_save_to_a_folder_replaces_every_other_form(void **state)
{
    (void)state;
    const struct {
        ckpt_options options;
        const char *listing;
    } forms[] = {
        {PLAIN(0), MODEL},
        {COMPRESSED(0), "model.ckptz"},
        {PLAIN(300), "model-00001-of-00002.safetensors model-00002-of-00002.safetensors "
                     "model.safetensors.index.json"},
        {COMPRESSED(300),
         "model-00001-of-00002.ckptz model-00002-of-00002.ckptz model.ckptz.index.json"},
    };
    for (int i = 0; i < 16; i++) {
        assert_ok(save_model(".", 1, forms[i / 4].options));
        assert_ok(save_model(".", 2, forms[i % 4].options));
        assert_string_equal(listing("."), forms[i % 4].listing);
        assert_int_equal(model_value("."), 2);
    }
}

static void the_new_form_keeps_the_mode_of_the_old(void **state)
{
    (void)state;
    assert_ok(save_model(".", 1, PLAIN(0)));
    chmod(MODEL, 0600);
    assert_ok(save_model(".", 2, COMPRESSED(0)));
    assert_int_equal(mode_of("model.ckptz"), 0600);
}

static void a_save_by_name_leaves_the_other_form(void **state)
{
    (void)state;
    assert_ok(save_model(MODEL, 1, PLAIN(300)));
    assert_ok(save_model("model.ckptz", 2, PLAIN(200)));
    assert_int_equal(model_value(MODEL), 1);
    assert_int_equal(model_value("."), 1);
    assert_ok(save_model(MODEL, 3, PLAIN(0)));
    assert_int_equal(model_value("model.ckptz"), 2);
}

static void an_attachment_cannot_take_a_compressed_name(void **state)
{
    (void)state;
    ckpt_state *saved = ckpt_state_new();
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_state_add(saved, "model", dict, 0, &err));
    const char *names[] = {"model.ckptz", "model.ckptz.index.json", "model-00001-of-00002.ckptz"};
    for (size_t i = 0; i < 3; i++)
        assert_fails(ckpt_state_attach_bytes(saved, names[i], "", 0, 0, &err), CKPT_EXISTS,
                     "collides");
    ckpt_dict_free(dict);
    ckpt_state_free(saved);
}

int main(void)
{
    fill_random(weights, sizeof weights, 1);
    for (size_t i = 1; i < sizeof weights; i += 2)
        weights[i] = 0x3c | (weights[i] & 1);
    const struct CMUnitTest tests[] = {
        TEST(bytes_do_not_depend_on_threads_or_io_mode),
        TEST(an_empty_dict_converts_back),
        TEST(a_full_disk_leaves_the_old_file),
        TEST(the_flag_is_refused_where_bytes_must_be_standard),
        TEST(a_save_to_a_folder_replaces_every_other_form),
        TEST(the_new_form_keeps_the_mode_of_the_old),
        TEST(a_save_by_name_leaves_the_other_form),
        TEST(an_attachment_cannot_take_a_compressed_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
