/* All of the library's own allocation, behind one switch that tests can make fail. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* When set, it is asked before each allocation, which fails if it answers true. */
extern bool (*mem_should_fail)(void);

/* Each returns NULL on failure or overflow, and never for a size of zero. Free with mem_free. */
void *mem_alloc(size_t size);
void *mem_zeroed(size_t count, size_t size);
void *mem_aligned(size_t alignment, size_t size);
void *mem_resize(void *block, size_t size);
void *mem_copy(const void *bytes, size_t size);
char *mem_string(const char *text);
PRINTF_LIKE(1, 2) char *mem_format(const char *format, ...);
void mem_free(void *block);

MUST_CHECK ckpt_status mem_reserve(void *array_pointer, size_t *capacity, size_t needed,
                                   size_t element_size, ckpt_error *err);

/* Grows the heap array `array`, which has room for `capacity` elements, to hold `needed`. */
#define MEM_RESERVE(array, capacity, needed, err)                                                  \
    mem_reserve((void *)&(array), &(capacity), (needed), sizeof(__typeof__(*(array))), (err))
