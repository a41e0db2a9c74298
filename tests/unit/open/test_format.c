/* Telling a file's format by its bytes. The framework tests do so for real files of other tools. */
#include "support.h"

static int32_t format_of(const char *path)
{
    int32_t format = -1;
    assert_ok(ckpt_format_detect(path, &format, &err));
    return format;
}

static void our_own_files_are_told_apart_under_any_name(void **state)
{
    (void)state;
    ckpt_dict *dict = ckpt_dict_new();
    assert_ok(ckpt_dict_add(dict, "w", CKPT_F32, 0, NULL, &(float){1}, &err));
    assert_ok(ckpt_dict_save(dict, "plain.pt", NULL, &err));
    ckpt_options compress = {sizeof compress, .flags = CKPT_COMPRESS};
    assert_ok(ckpt_dict_save(dict, "small.npz", &compress, &err));
    ckpt_dict_free(dict);
    assert_int_equal(format_of("plain.pt"), CKPT_FORMAT_SAFETENSORS);
    assert_int_equal(format_of("small.npz"), CKPT_FORMAT_CKPTZ);
}

#define CASE(bytes, format)                                                                        \
    {                                                                                              \
        bytes, sizeof(bytes) - 1, CKPT_FORMAT_##format                                             \
    }

static void each_signature_gives_its_format(void **state)
{
    (void)state;
    static const struct {
        const char *bytes;
        size_t length;
        int32_t format;
    } cases[] = {
        CASE("", UNKNOWN),
        CASE("{\"weight_map\": {}}", UNKNOWN),
        CASE("version https://git-lfs", UNKNOWN),
        CASE("\x80\2\0\0\0\0\0\0 {", SAFETENSORS), /* a header of 640 bytes */
        CASE("\x80\2}q\0.", PICKLE),
        CASE("\x80\4\x95\5\0\0\0\0\0\0\0}\x94.", PICKLE),
        CASE("\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.", TORCH_PICKLE),
        CASE("PK\3\4", ZIP),
        CASE("model_checkpoint_path: \"ckpt-1\"\n", TF_STATE),
        CASE("\0\0\6\x08\1\x1a\x57\xfb\x80\x8b\x24\x75\x47\xdb", TF_INDEX),
        CASE("\x93NUMPY\1\0", NPY),
        CASE("GGUF\3\0\0\0", GGUF),
        CASE("\x89HDF\r\n\x1a\n", HDF5),
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        put_file("model.safetensors", cases[i].bytes, cases[i].length);
        assert_int_equal(format_of("model.safetensors"), cases[i].format);
    }
}

static void only_a_file_has_a_format(void **state)
{
    (void)state;
    int32_t format;
    assert_fails(ckpt_format_detect("absent", &format, &err), CKPT_NOT_FOUND, "absent");
    assert_fails(ckpt_format_detect(".", &format, &err), CKPT_WRONG_FORMAT, "folder");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(our_own_files_are_told_apart_under_any_name),
        TEST(each_signature_gives_its_format),
        TEST(only_a_file_has_a_format),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
