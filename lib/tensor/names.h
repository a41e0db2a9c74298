/* A hash table from names to positions, which stays fast whoever chose the names. */
#pragma once

#include <stddef.h>

#include "base/error.h"

#define NAME_ABSENT SIZE_MAX

/* Start from {0}. */
struct names {
    struct name_slot *slots;
    size_t capacity; /* a power of two */
    size_t count;
    uint64_t key[2];
};

/* Makes room for `count` names in all. */
MUST_CHECK ckpt_status names_reserve(struct names *names, size_t count, ckpt_error *err);

/* The position that was last set for `name`, or NAME_ABSENT. */
size_t names_find(const struct names *names, const char *name);

/* A new `name` needs room, and is borrowed for as long as the table lives. */
void names_set(struct names *names, const char *name, size_t position);

void names_clear(struct names *names);
