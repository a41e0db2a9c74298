/* A hash table from names to positions, which stays fast whoever chose the names. */
#pragma once

#include <stddef.h>

#include "base/error.h"

#define NAME_ABSENT SIZE_MAX

/* Start from {0}. */
struct names {
    struct name_slot *slots;
    struct name_entry *entries;
    size_t capacity; /* of the slots: a power of two */
    size_t count;
    uint64_t key[2];
};

/* Makes room for `count` names in all. */
MUST_CHECK ckpt_status names_reserve(struct names *names, size_t count, ckpt_error *err);

/* The position that was last set for `name`, or NAME_ABSENT. */
size_t names_find(const struct names *names, const char *name);

/* Where the position of `name` is kept. A new one starts as NAME_ABSENT, needs room, and is
 * borrowed for as long as the table lives. */
size_t *names_enter(struct names *names, const char *name);

static inline void names_set(struct names *names, const char *name, size_t position)
{
    *names_enter(names, name) = position;
}

void names_clear(struct names *names);
