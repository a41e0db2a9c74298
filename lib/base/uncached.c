/* Copying bytes that nobody will read soon, past the CPU's caches. */
#include "base/uncached.h"

#include <stdint.h>
#include <string.h>

#if defined(__SSE2__)

#include <emmintrin.h>

#define LINE ((size_t)64)
#define SHORTEST_STREAM 4096

static void stream_line(char *to, const char *from)
{
#pragma GCC unroll 4
    for (size_t at = 0; at < LINE; at += sizeof(__m128i))
        _mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
}

/* memcpy streams too, but only when a single call outgrows the cache, which a chunk does not. */
void uncached_copy(void *to, const void *from, size_t length)
{
    if (length < SHORTEST_STREAM || (uintptr_t)to % LINE) {
        memcpy(to, from, length);
        return;
    }
    char *target = to;
    const char *source = from;
    /* Two halves at once keep more reads in flight, since a prefetcher stops at each page. */
    size_t half = length / (2 * LINE) * LINE;
    for (size_t at = 0; at < half; at += LINE) {
        stream_line(target + at, source + at);
        stream_line(target + half + at, source + half + at);
    }
    _mm_sfence(); /* not even a mutex is promised to order these stores */
    memcpy(target + 2 * half, source + 2 * half, length - 2 * half);
}

#else

void uncached_copy(void *to, const void *from, size_t length)
{
    memcpy(to, from, length);
}

#endif
