/* What the tests of readers share: seeded tensors, foreign files, and a meter on reads. */
#pragma once

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "os/calls.h"
#include "support.h"

#define OPTIONS(...) (&(ckpt_options){.size = sizeof(ckpt_options), __VA_ARGS__})
#define DIMS(...) ((const uint64_t[]){__VA_ARGS__})

/* A tensor of the given dimensions, whose place in memory is still to be set. */
#define TENSOR(tensor_name, type, ...)                                                             \
    ((ckpt_tensor){.size = sizeof(ckpt_tensor),                                                    \
                   .name = (tensor_name),                                                          \
                   .dtype = (type),                                                                \
                   .rank = sizeof DIMS(__VA_ARGS__) / sizeof(uint64_t),                            \
                   .shape = DIMS(__VA_ARGS__)})

/* Adds a tensor that the dict owns, and returns its bytes: zeros for `seed` 0, else random. */
static inline unsigned char *add_owned(ckpt_dict *dict, ckpt_tensor tensor, uint64_t seed)
{
    tensor.flags = CKPT_TENSOR_OWNED;
    assert_ok(ckpt_dict_add_tensor(dict, &tensor, &err));
    const ckpt_tensor *added = ckpt_dict_find(dict, tensor.name);
    if (seed)
        fill_random(added->data, added->bytes, seed);
    return added->data;
}

static inline ckpt_dict *zeros_like(const ckpt_dict *dict)
{
    ckpt_dict *zeros = ckpt_dict_new();
    for (uint64_t i = 0; i < ckpt_dict_count(dict); i++) {
        ckpt_tensor tensor = *ckpt_dict_at(dict, i);
        tensor.data = NULL;
        add_owned(zeros, tensor, 0);
    }
    return zeros;
}

static inline bool same_tensors(const ckpt_dict *a, const ckpt_dict *b)
{
    for (uint64_t i = 0; i < ckpt_dict_count(a); i++) {
        const ckpt_tensor *left = ckpt_dict_at(a, i);
        const ckpt_tensor *right = ckpt_dict_find(b, left->name);
        if (!right || left->dtype != right->dtype || left->rank != right->rank ||
            left->bytes != right->bytes ||
            (left->bytes && memcmp(left->data, right->data, left->bytes) != 0))
            return false;
    }
    return ckpt_dict_count(a) == ckpt_dict_count(b);
}

static inline ckpt_reader *open_reader(const char *path, const ckpt_options *options)
{
    ckpt_reader *reader = NULL;
    assert_ok(ckpt_reader_open(path, options, &reader, &err));
    return reader;
}

static inline void assert_holds(const char *path, const ckpt_options *options,
                                const ckpt_dict *expected)
{
    ckpt_reader *reader = open_reader(path, options);
    ckpt_dict *loaded = NULL;
    assert_ok(ckpt_reader_load(reader, &loaded, &err));
    ckpt_reader_free(reader);
    assert_true(same_tensors(expected, loaded));
    ckpt_dict_free(loaded);
}

/* Writes a file as another tool might: no checksums, and no padding after `header`. */
static inline void put_foreign(const char *path, const char *header, const void *data,
                               size_t length)
{
    uint64_t header_length = strlen(header);
    char *bytes = malloc(8 + header_length + 1 + length);
    assert_non_null(bytes);
    memcpy(bytes, &header_length, 8);
    memcpy(bytes + 8, header, header_length + 1);
    memcpy(bytes + 8 + header_length, data, length);
    put_file(path, bytes, 8 + header_length + length);
    free(bytes);
}

/* The library's reads since the meter was last reset. */
struct meter {
    _Atomic uint64_t reads;
    _Atomic uint64_t bytes;
    ssize_t (*pread)(int, void *, size_t, off_t);
};

static inline struct meter *meter(void)
{
    static struct meter only;
    return &only;
}

static inline ssize_t metered_pread(int fd, void *buffer, size_t length, off_t offset)
{
    meter()->reads++;
    meter()->bytes += length;
    return meter()->pread(fd, buffer, length, offset);
}

static inline void reset_meter(void)
{
    if (os_calls.pread != metered_pread)
        meter()->pread = os_calls.pread;
    os_calls.pread = metered_pread;
    meter()->reads = 0;
    meter()->bytes = 0;
}
