/* What the targets for other tools' files share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "read/reader.h"
#include "tensor/dtype.h"

/* A few bytes may rightly stand for a gigabyte, which is not worth the time. */
#define MOST_LOADED (1 << 20)

static inline void seed_sample(const char *name)
{
    char path[4096], bytes[4096];
    snprintf(path, sizeof path, SAMPLE_FOLDER "/%s", name);
    FILE *file = fopen(path, "rb");
    CHECK(file);
    size_t size = fread(bytes, 1, sizeof bytes, file);
    CHECK(feof(file) && fclose(file) == 0);
    seed_of_kind(0, bytes, size);
}

/* In two ranges, and the later one first. */
static inline void check_streamed(const ckpt_tensor *stream, const ckpt_tensor *loaded)
{
    size_t half = dtype_round_down(loaded->dtype, loaded->bytes / 2);
    char *bytes = copy_of("", 0, loaded->bytes + 1);
    if (loaded->bytes)
        CHECK_OK(stream->source(stream->context, half, bytes + half, loaded->bytes - half, &err));
    if (half)
        CHECK_OK(stream->source(stream->context, 0, bytes, half, &err));
    CHECK(!loaded->bytes || memcmp(bytes, loaded->data, loaded->bytes) == 0);
    free(bytes);
}

/* What loads also streams, with the same values. The first of `bytes` is not part of the file. */
static inline void try_imported(const char *bytes, size_t size)
{
    ckpt_reader *reader;
    ckpt_dict *dict = NULL, *stream = NULL;
    if (!accepted(ckpt_reader_open_memory(bytes + 1, size - 1, NULL, OPTIONS(0), &reader, &err)))
        return;
    if (reader_bytes(reader) <= MOST_LOADED && accepted(ckpt_reader_load(reader, &dict, &err))) {
        CHECK_OK(reader_stream(reader, &stream, &err));
        for (size_t i = 0; i < ckpt_dict_count(dict); i++)
            check_streamed(ckpt_dict_at(stream, i), ckpt_dict_at(dict, i));
        struct io io = io_start(reader_options(reader));
        accepted(reader_verify(reader, &io, &err));
    }
    ckpt_dict_free(stream);
    ckpt_dict_free(dict);
    ckpt_reader_free(reader);
}
