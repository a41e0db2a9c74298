/* Small models that can be told apart, for the tests of what a save does to a folder. */
#pragma once

#include "support.h"

#include <string.h>
#include <sys/stat.h>

#define MODEL "model.safetensors"

enum { MODEL_TENSORS = 6, MODEL_TENSOR_BYTES = 100 };

/* Saves tensors "a" to "f", every byte of which is `value`. */
static inline ckpt_status save_model(const char *path, int value, ckpt_options options)
{
    char bytes[MODEL_TENSORS][MODEL_TENSOR_BYTES];
    memset(bytes, value, sizeof bytes);
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_status status = CKPT_OK;
    for (int i = 0; i < MODEL_TENSORS && status == CKPT_OK; i++)
        status = ckpt_dict_add(dict, (char[]){(char)('a' + i), '\0'}, CKPT_U8, 1,
                               (uint64_t[]){MODEL_TENSOR_BYTES}, bytes[i], &err);
    options.size = sizeof options;
    if (status == CKPT_OK)
        status = ckpt_dict_save(dict, path, &options, &err);
    ckpt_dict_free(dict);
    return status;
}

/* The value of the model at `path`, which must be whole. */
static inline int model_value(const char *path)
{
    ckpt_reader *reader;
    ckpt_dict *dict;
    assert_ok(ckpt_reader_open(path, NULL, &reader, &err));
    assert_ok(ckpt_reader_load(reader, &dict, &err));
    assert_int_equal(ckpt_dict_count(dict), MODEL_TENSORS);
    int value = *(unsigned char *)ckpt_dict_at(dict, 0)->data;
    for (int i = 1; i < MODEL_TENSORS; i++)
        assert_int_equal(*(unsigned char *)ckpt_dict_at(dict, i)->data, value);
    ckpt_dict_free(dict);
    ckpt_reader_free(reader);
    return value;
}

static inline unsigned mode_of(const char *path)
{
    struct stat info;
    assert_int_equal(lstat(path, &info), 0);
    return info.st_mode & 0777;
}
