/* Copying bytes that nobody will read soon, past the CPU's caches. */
#pragma once

#include <stddef.h>

/* Like memcpy. Where the processor can, a long copy does not first read what it overwrites. */
void uncached_copy(void *to, const void *from, size_t length);
