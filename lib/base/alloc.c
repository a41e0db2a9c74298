/* All of the library's own allocation. */
#include "base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"

bool (*mem_should_fail)(void);

static bool refused(size_t size)
{
    return size > PTRDIFF_MAX || (mem_should_fail && mem_should_fail());
}

void *mem_alloc(size_t size)
{
    return mem_resize(NULL, size);
}

void *mem_zeroed(size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || refused(bytes))
        return NULL;
    return calloc(1, bytes ? bytes : 1);
}

void *mem_aligned(size_t alignment, size_t size)
{
    void *block;
    if (refused(size) || posix_memalign(&block, alignment, size ? size : 1) != 0)
        return NULL;
    return block;
}

void *mem_resize(void *block, size_t size)
{
    return refused(size) ? NULL : realloc(block, size ? size : 1);
}

void *mem_copy(const void *bytes, size_t size)
{
    void *copy = mem_alloc(size);
    if (copy && size)
        memcpy(copy, bytes, size);
    return copy;
}

char *mem_string(const char *text)
{
    return mem_copy(text, strlen(text) + 1);
}

char *mem_format(const char *format, ...)
{
    char *string;
    va_list arguments;
    va_start(arguments, format);
    bool made = !refused(0) && vasprintf(&string, format, arguments) >= 0;
    va_end(arguments);
    return made ? string : NULL;
}

void mem_free(void *block)
{
    free(block);
}

ckpt_status mem_reserve(void *array_pointer, size_t *capacity, size_t needed, size_t element_size,
                        ckpt_error *err)
{
    if (needed <= *capacity)
        return CKPT_OK;
    size_t wanted = max_u64(needed, max_u64(*capacity * 2, 8));
    size_t bytes;
    void *array;
    memcpy(&array, array_pointer, sizeof array);
    if (__builtin_mul_overflow(wanted, element_size, &bytes))
        return error_no_memory(err);
    array = mem_resize(array, bytes);
    if (!array)
        return error_no_memory(err);
    memcpy(array_pointer, &array, sizeof array);
    *capacity = wanted;
    return CKPT_OK;
}
