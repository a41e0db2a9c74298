/* The tables that turn the bits of a deflate stream into symbols. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define PREFIX_LONGEST 15
#define PREFIX_SYMBOLS 288

/* The bits that find a symbol in one step. */
#define PREFIX_SHORT_BITS 8

/* The bits that find a batch. Its table then takes half of a first-level cache. */
#define BATCH_BITS 11

/* How many batches a word of the stream always holds, and the room that they need to be stored. */
#define BATCHES_IN_WORD (57 / BATCH_BITS)
#define BATCHES_ROOM (BATCHES_IN_WORD * sizeof(uint64_t))

struct prefix_code {
    uint16_t of_length[PREFIX_LONGEST + 1];
    uint16_t sorted[PREFIX_SYMBOLS];          /* the symbols in use, by length and then by value */
    uint16_t bits[PREFIX_SYMBOLS];            /* of each of `sorted`, in the order of reading */
    uint16_t by_bits[1 << PREFIX_SHORT_BITS]; /* 16 * symbol + length, or 0 for a longer code */
};

/*
 * A batch is all the literals that some bits hold in full. From its low end it has a byte for the
 * bits that they take, six for themselves, and one for their number. 0 means that there is none.
 */
struct batch_table {
    const uint64_t *batches;
    uint64_t mask;
};

/* The table for N bits starts at 2^N. */
struct batch_storage {
    uint64_t batches[2 << BATCH_BITS];
};

/* False unless the code is complete, which means that any bits begin with a symbol. */
bool prefix_code_build(struct prefix_code *code, const uint8_t *lengths, unsigned symbols);

/* `lengths` are those that `code` was built from, and `width` is at most BATCH_BITS. */
struct batch_table batch_table_build(struct batch_storage *storage, const struct prefix_code *code,
                                     const uint8_t *lengths, unsigned width);

/* The symbol that `bits` begin with. Adds its length to `position`. */
static inline unsigned prefix_code_read(const struct prefix_code *code, uint64_t bits,
                                        uint64_t *position)
{
    const unsigned found = code->by_bits[bits % (1 << PREFIX_SHORT_BITS)];
    if (found) {
        *position += found % 16;
        return found / 16;
    }
    /* Codes of a length count upwards, and come before the beginnings of all longer ones. */
    unsigned shorter = 0, rank = bits & 1, length = 1;
    for (; rank >= code->of_length[length]; length++) {
        shorter += code->of_length[length];
        rank = 2 * (rank - code->of_length[length]) + (bits >> length & 1);
    }
    *position += length;
    return code->sorted[shorter + rank];
}

/*
 * Stores the batch that `bits` begin with, as a word, which like every tensor here is
 * little-endian. False if it is empty. It then moves nothing, so of several steps only the last
 * needs a test.
 */
static inline bool batch_step(struct batch_table table, uint64_t *bits, unsigned char **out)
{
    const uint64_t batch = table.batches[*bits & table.mask], literals = batch >> 8;
    memcpy(*out, &literals, sizeof literals);
    *bits >>= batch % 64;
    *out += batch >> 56;
    return batch != 0;
}

/* Set in a word before its steps, this shows afterwards how many bits they took. */
#define BATCH_MARK ((uint64_t)1 << 63)

static inline unsigned batch_bits_taken(uint64_t marked)
{
    return (unsigned)__builtin_clzll(marked);
}
