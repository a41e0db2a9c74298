/* Many small copies that never move and are freed together. */
#pragma once

#include <stddef.h>

/* Start from {0}. */
struct arena {
    struct arena_block *newest;
};

/* A copy aligned to 8, or NULL without memory. `bytes` may be NULL if `size` is 0. */
void *arena_copy(struct arena *arena, const void *bytes, size_t size);
void *arena_zeroed(struct arena *arena, size_t count, size_t size);
char *arena_string(struct arena *arena, const char *string);
void arena_clear(struct arena *arena);
