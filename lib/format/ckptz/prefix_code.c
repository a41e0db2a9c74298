/* Building the tables that turn the bits of a deflate stream into symbols. */
#include "format/ckptz/prefix_code.h"

#include "base/checked.h"
#include "format/ckptz/deflate.h"

#define BATCH_LITERALS 6

bool prefix_code_build(struct prefix_code *code, const uint8_t *lengths, unsigned symbols)
{
    memset(code->of_length, 0, sizeof code->of_length);
    for (unsigned symbol = 0; symbol < symbols; symbol++)
        if (lengths[symbol])
            code->of_length[lengths[symbol]]++;
    uint32_t place[PREFIX_LONGEST + 1], next[PREFIX_LONGEST + 1], used = 0, taken = 0;
    for (unsigned length = 1; length <= PREFIX_LONGEST; length++) {
        place[length] = used;
        next[length] = 2 * taken;
        used += code->of_length[length];
        taken = next[length] + code->of_length[length];
    }
    if (taken != 1U << PREFIX_LONGEST)
        return false;

    memset(code->by_bits, 0, sizeof code->by_bits);
    for (unsigned symbol = 0; symbol < symbols; symbol++) {
        const unsigned length = lengths[symbol];
        if (length == 0)
            continue;
        const uint32_t bits = deflate_reversed(next[length]++, length);
        code->bits[place[length]] = (uint16_t)bits;
        code->sorted[place[length]++] = (uint16_t)symbol;
        if (length <= PREFIX_SHORT_BITS)
            for (size_t i = bits; i < COUNT_OF(code->by_bits); i += 1U << length)
                code->by_bits[i] = (uint16_t)(16 * symbol + length);
    }
    return true;
}

/* A full batch loses its last literal. */
static uint64_t prepend_literal(const uint8_t *lengths, unsigned literal, uint64_t batch)
{
    uint64_t count = batch >> 56, bits = (batch & 0xFF) + lengths[literal];
    if (count == BATCH_LITERALS)
        bits -= lengths[batch >> 48 & 0xFF];
    else
        count++;
    return count << 56 | (batch & 0xFFFFFFFFFF00) << 8 | literal << 8 | bits;
}

/* A batch is a literal before a batch of fewer bits, so each table is made from narrower ones. */
static void build_one_width(uint64_t *batches, const struct prefix_code *code,
                            const uint8_t *lengths, unsigned width)
{
    uint64_t *table = batches + (1U << width);
    memset(table, 0, sizeof *table << width);
    for (unsigned length = 1, i = 0; length <= width; length++) {
        const size_t rests = (size_t)1 << (width - length);
        for (unsigned last = i + code->of_length[length]; i < last; i++)
            for (size_t rest = 0; code->sorted[i] < DEFLATE_END_OF_BLOCK && rest < rests; rest++)
                table[rest << length | code->bits[i]] =
                    prepend_literal(lengths, code->sorted[i], batches[rests + rest]);
    }
}

struct batch_table batch_table_build(struct batch_storage *storage, const struct prefix_code *code,
                                     const uint8_t *lengths, unsigned width)
{
    const unsigned shortest = lengths[code->sorted[0]];
    for (unsigned narrower = 0; narrower + shortest <= width; narrower++)
        build_one_width(storage->batches, code, lengths, narrower);
    build_one_width(storage->batches, code, lengths, width);
    return (struct batch_table){storage->batches + (1U << width), (1U << width) - 1};
}
