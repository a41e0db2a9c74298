/* A hash table from names to positions: SipHash-1-3 under a secret key, and linear probing. */
#include "tensor/names.h"

#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"

/* Slots are visited at random, so they are small enough for a large table to stay in the cache. */
struct name_slot {
    uint32_t hash;
    uint32_t entry; /* counts from 1; 0 in a free slot */
};

struct name_entry {
    const char *name;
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

static uint32_t hash_name(const uint64_t key[2], const char *name)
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
    return (uint32_t)(v[0] ^ v[1] ^ v[2] ^ v[3]);
}

/* The slot that holds `name`, or else the free one where it belongs. */
static struct name_slot *probe(const struct names *names, const char *name, uint32_t hash)
{
    for (size_t at = hash;; at++) {
        struct name_slot *slot = &names->slots[at & (names->capacity - 1)];
        if (!slot->entry ||
            (slot->hash == hash && strcmp(names->entries[slot->entry - 1].name, name) == 0))
            return slot;
    }
}

ckpt_status names_reserve(struct names *names, size_t count, ckpt_error *err)
{
    if (count <= names->capacity / 2)
        return CKPT_OK;
    if (count > min_u64(UINT32_MAX / 2, SIZE_MAX / 64))
        return error_no_memory(err);
    struct names old = *names;
    size_t capacity = 16;
    while (capacity / 2 < count)
        capacity *= 2;
    struct name_entry *entries = mem_resize(names->entries, capacity / 2 * sizeof *entries);
    if (!entries)
        return error_no_memory(err);
    names->entries = entries;
    struct name_slot *slots = mem_alloc(capacity * sizeof *slots);
    if (!slots)
        return error_no_memory(err);
    /* Not mem_zeroed: a fresh page that is read before it is written faults twice. */
    names->slots = memset(slots, 0, capacity * sizeof *slots);
    names->capacity = capacity;
    if (!old.slots) {
        /* The author of a file cannot know where the heap, the stack and this code were placed,
         * and asking for these, unlike asking for random bytes, cannot fail. */
        names->key[0] = (uintptr_t)slots ^ rotate((uintptr_t)&old, 32);
        names->key[1] = (uintptr_t)names_reserve;
        return CKPT_OK;
    }
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].entry)
            *probe(names, entries[old.slots[i].entry - 1].name, old.slots[i].hash) = old.slots[i];
    mem_free(old.slots);
    return CKPT_OK;
}

size_t names_find(const struct names *names, const char *name)
{
    if (names->count == 0)
        return NAME_ABSENT;
    const struct name_slot *slot = probe(names, name, hash_name(names->key, name));
    return slot->entry ? names->entries[slot->entry - 1].position : NAME_ABSENT;
}

size_t *names_enter(struct names *names, const char *name)
{
    uint32_t hash = hash_name(names->key, name);
    struct name_slot *slot = probe(names, name, hash);
    if (!slot->entry) {
        names->entries[names->count++] = (struct name_entry){name, NAME_ABSENT};
        *slot = (struct name_slot){hash, (uint32_t)names->count};
    }
    return &names->entries[slot->entry - 1].position;
}

void names_clear(struct names *names)
{
    mem_free(names->slots);
    mem_free(names->entries);
    *names = (struct names){0};
}
