/* libFuzzer's entry points, and what the targets share. */
#include "fuzz.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/crc32.h"
#include "base/path.h"
#include "os/calls.h"
#include "tensor/dtype.h"

ckpt_error err = {.size = sizeof err};

/* The last argument, unless that is no folder, as when a finding is run again. */
static const char *corpus;

static void put_seed(const char *kind, size_t kind_size, const void *bytes, size_t size)
{
    static unsigned count;
    if (!corpus)
        return;
    struct path path;
    CHECK_OK(path_format(&path, &err, "%s/seed-%u", corpus, count++));
    FILE *file = fopen(path.text, "wb");
    CHECK(file && fwrite(kind, 1, kind_size, file) == kind_size);
    CHECK(fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

void seed_of_kind(char kind, const void *bytes, size_t size)
{
    put_seed(&kind, 1, bytes, size);
}

void seed(const char *text)
{
    put_seed("", 0, text, strlen(text));
}

/* The keys of hash tables steer the coverage, and so the mutations. */
static int count_for_entropy(void *buffer, size_t length)
{
    static unsigned char next;
    for (size_t i = 0; i < length; i++)
        ((unsigned char *)buffer)[i] = next++;
    return 0;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    struct stat info;
    const char *last = (*argv)[*argc - 1];
    corpus = stat(last, &info) == 0 && S_ISDIR(info.st_mode) ? last : NULL;
    json_object_seed(1);
    os_calls.getentropy = count_for_entropy;
    fuzz_start();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    err.message[0] = '\0';
    if (size > 0)
        fuzz_one((const char *)data, size);
    return 0;
}

void fuzz_fail(const char *what, const char *file, int line)
{
    fprintf(stderr, "%s:%d: not true: %s\nthe last error: %s\n", file, line, what, err.message);
    abort();
}

bool accepted(ckpt_status status)
{
    if (status == CKPT_OK)
        return true;
    CHECK(err.status == status && err.message[0]);
    CHECK(status != CKPT_NO_MEMORY && status != CKPT_IO);
    return false;
}

char *copy_of(const void *bytes, size_t size, size_t spare)
{
    char *copy = calloc(size + spare, 1);
    CHECK(copy);
    return memcpy(copy, bytes, size);
}

void repair_checksum(char *bytes, size_t size, const char *opening)
{
    char digits[sizeof "00000000"];
    size_t at = strlen(opening), rest = at + sizeof digits - 1;
    if (size < rest)
        return;
    snprintf(digits, sizeof digits, "%08" PRIx32, crc32_update(0, bytes + rest, size - rest));
    memcpy(bytes + at, digits, rest - at);
}

bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool same_number(double a, double b)
{
    return a == b || (isnan(a) && isnan(b));
}

bool same_tensor(const ckpt_tensor *a, const ckpt_tensor *b)
{
    return a && b && a->dtype == b->dtype && shape_equal(a, b) && a->bytes == b->bytes &&
           (!a->bytes || memcmp(a->data, b->data, a->bytes) == 0);
}

void add_sample(ckpt_dict *dict, const char *name, ckpt_dtype dtype, uint64_t rows,
                uint64_t columns)
{
    ckpt_tensor tensor = {.size = sizeof tensor,
                          .flags = CKPT_TENSOR_OWNED,
                          .name = name,
                          .dtype = dtype,
                          .rank = 2,
                          .shape = (uint64_t[]){rows, columns}};
    CHECK_OK(ckpt_dict_add_tensor(dict, &tensor, &err));
    const ckpt_tensor *added = ckpt_dict_find(dict, name);
    uint32_t crc = 0;
    for (size_t i = 0; i < added->bytes; i++) {
        crc = crc32_update(crc, name, strlen(name) + 1);
        ((unsigned char *)added->data)[i] = (unsigned char)(1 + crc % (i % 2 ? 1 : 7));
    }
}

char *serialized(const ckpt_dict *dict, uint32_t flags, size_t *size)
{
    uint64_t length = 0;
    CHECK_OK(ckpt_dict_serialize(dict, OPTIONS(flags), NULL, 0, &length, &err));
    char *file = copy_of("", 0, length);
    CHECK_OK(ckpt_dict_serialize(dict, OPTIONS(flags), file, length, &length, &err));
    *size = length;
    return file;
}

uint64_t header_length(const char *file)
{
    uint64_t length;
    memcpy(&length, file, sizeof length);
    return length;
}

void set_header_length(char *file, uint64_t length)
{
    memcpy(file, &length, sizeof length);
}
