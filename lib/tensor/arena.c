/* Many small copies that never move and are freed together. */
#include "tensor/arena.h"

#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"

/* In words. Blocks double between the two, so that a small dict stays small. */
enum { FIRST_BLOCK = 128, LARGEST_BLOCK = 32768 };

struct arena_block {
    struct arena_block *older;
    size_t used;
    size_t capacity;
    uint64_t words[];
};

static bool add_block(struct arena *arena, size_t words)
{
    struct arena_block *older = arena->newest;
    size_t capacity =
        max_u64(words, older ? min_u64(2 * older->capacity, LARGEST_BLOCK) : FIRST_BLOCK);
    struct arena_block *block = mem_alloc(sizeof *block + capacity * sizeof(uint64_t));
    if (!block)
        return false;
    *block = (struct arena_block){.older = older, .capacity = capacity};
    arena->newest = block;
    return true;
}

static void *take(struct arena *arena, size_t size)
{
    size_t words = (size + sizeof(uint64_t) - 1) / sizeof(uint64_t);
    bool fits = arena->newest && words <= arena->newest->capacity - arena->newest->used;
    if (!fits && !add_block(arena, words))
        return NULL;
    void *room = arena->newest->words + arena->newest->used;
    arena->newest->used += words;
    return room;
}

void *arena_copy(struct arena *arena, const void *bytes, size_t size)
{
    void *copy = take(arena, size);
    return copy && size ? memcpy(copy, bytes, size) : copy;
}

void *arena_zeroed(struct arena *arena, size_t count, size_t size)
{
    void *room = count <= PTRDIFF_MAX / size ? take(arena, count * size) : NULL;
    return room ? memset(room, 0, count * size) : NULL;
}

char *arena_string(struct arena *arena, const char *string)
{
    return arena_copy(arena, string, strlen(string) + 1);
}

void arena_clear(struct arena *arena)
{
    while (arena->newest) {
        struct arena_block *block = arena->newest;
        arena->newest = block->older;
        mem_free(block);
    }
}
