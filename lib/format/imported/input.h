/* The bytes that a parser of another tool's file asks for, wherever its caller has them. */
#pragma once

#include <string.h>

#include "base/error.h"

struct input {
    const unsigned char *memory; /* all of them; or else, */
    ckpt_status (*read)(void *context, void *buffer, size_t length, uint64_t offset,
                        ckpt_error *err);
    void *context;
    uint64_t size;
    bool slow; /* each read is a request to a store */
};

static inline bool input_has(const struct input *input, uint64_t offset, uint64_t length)
{
    return offset <= input->size && length <= input->size - offset;
}

static inline ckpt_status input_cut_off(ckpt_error *err)
{
    return error_set(err, CKPT_DAMAGED, "the file is cut off; copy or download it again");
}

MUST_CHECK static inline ckpt_status input_read(const struct input *input, void *buffer,
                                                size_t length, uint64_t offset, ckpt_error *err)
{
    if (!input_has(input, offset, length))
        return input_cut_off(err);
    if (!input->memory)
        return input->read(input->context, buffer, length, offset, err);
    memcpy(buffer, input->memory + offset, length);
    return CKPT_OK;
}
