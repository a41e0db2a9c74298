/* A hash table from names to positions: SipHash-1-3 under a secret key, and linear probing. */
#include "tensor/names.h"

#include <string.h>

#include "base/alloc.h"

struct name_slot {
    const char *name; /* NULL in a free slot */
    size_t hash;
    size_t position;
};

static uint64_t rotate(uint64_t word, int bits)
{
    return word << bits | word >> (64 - bits);
}

static inline void sip_round(uint64_t v[4])
{
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static inline void sip_absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

static size_t hash_name(const uint64_t key[2], const char *name)
{
    uint64_t v[4] = {key[0] ^ 0x736f6d6570736575, key[1] ^ 0x646f72616e646f6d,
                     key[0] ^ 0x6c7967656e657261, key[1] ^ 0x7465646279746573};
    size_t length = strlen(name);
    size_t whole = length - length % 8;
    uint64_t word = 0;
    for (size_t at = 0; at < whole; at += 8) {
        memcpy(&word, name + at, 8);
        sip_absorb(v, word);
    }
    word = (uint64_t)length << 56;
    for (size_t at = whole; at < length; at++)
        word |= (uint64_t)(unsigned char)name[at] << (at % 8 * 8);
    sip_absorb(v, word);
    v[2] ^= 0xff;
    for (int i = 0; i < 3; i++)
        sip_round(v);
    return (size_t)(v[0] ^ v[1] ^ v[2] ^ v[3]);
}

/* The slot that holds `name`, or else the free one where it belongs. */
static struct name_slot *probe(const struct names *names, const char *name, size_t hash)
{
    for (size_t at = hash;; at++) {
        struct name_slot *slot = &names->slots[at & (names->capacity - 1)];
        if (!slot->name || (slot->hash == hash && strcmp(slot->name, name) == 0))
            return slot;
    }
}

ckpt_status names_reserve(struct names *names, size_t count, ckpt_error *err)
{
    if (count <= names->capacity / 2)
        return CKPT_OK;
    struct names old = *names;
    size_t capacity = 16;
    while (capacity / 2 < count && capacity <= SIZE_MAX / 2)
        capacity *= 2;
    struct name_slot *slots = mem_zeroed(capacity, sizeof *slots);
    if (!slots)
        return error_no_memory(err);
    names->slots = slots;
    names->capacity = capacity;
    if (!old.slots) {
        /* The author of a file cannot know where the heap, the stack and this code were placed,
         * and asking for these, unlike asking for random bytes, cannot fail. */
        names->key[0] = (uintptr_t)slots ^ rotate((uintptr_t)&old, 32);
        names->key[1] = (uintptr_t)names_reserve;
        return CKPT_OK;
    }
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].name)
            *probe(names, old.slots[i].name, old.slots[i].hash) = old.slots[i];
    mem_free(old.slots);
    return CKPT_OK;
}

size_t names_find(const struct names *names, const char *name)
{
    if (names->count == 0)
        return NAME_ABSENT;
    const struct name_slot *slot = probe(names, name, hash_name(names->key, name));
    return slot->name ? slot->position : NAME_ABSENT;
}

void names_set(struct names *names, const char *name, size_t position)
{
    size_t hash = hash_name(names->key, name);
    struct name_slot *slot = probe(names, name, hash);
    if (!slot->name) {
        slot->name = name;
        slot->hash = hash;
        names->count++;
    }
    slot->position = position;
}

void names_clear(struct names *names)
{
    mem_free(names->slots);
    *names = (struct names){0};
}
