/* The named arrays that a parser has found in another tool's file, and a header made of them. */
#pragma once

#include "base/text.h"
#include "format/imported/array.h"
#include "format/safetensors/header.h"
#include "tensor/arena.h"

#define ARRAYS_MAX_COUNT 1000000

/* The first few of many names, for a message. Start from {0}. */
struct sample {
    struct text text;
    size_t count;
};

/* `kind` (optional) follows the name in brackets. */
void sample_add(struct sample *sample, const char *name, const char *kind);

/* Ends it, and gives text that lasts until text_clear. */
const char *sample_finish(struct sample *sample);

/* Start from {0}. */
struct arrays {
    struct array *at; /* after arrays_to_header, in the header's order */
    size_t count, capacity;
    uint64_t described; /* the bytes of their names, shapes and strides */
    uint64_t bytes;     /* of their values, without the aliases */
    struct arena arena; /* also for the storages that nothing else owns */
    struct sample left_out;
};

void arrays_clear(struct arrays *arrays);

/* Checks `array`, and adds a copy. It is an array of bytes for F4, as torch has it. */
MUST_CHECK ckpt_status arrays_add(struct arrays *arrays, const char *name, struct array array,
                                  ckpt_error *err);

/*
 * Lists them as a safetensors file would. Those that lie in `file` as they are have their real
 * offsets. The others get offsets past its end, which array_read has to stand in for.
 */
MUST_CHECK ckpt_status arrays_to_header(struct arrays *arrays, const struct input *file,
                                        struct header *header, ckpt_error *err);
