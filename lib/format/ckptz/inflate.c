/*
 * Inflating streams (RFC 1951) of literals and of runs of one byte. An exponent's code takes two or
 * three bits, so one look-up gives several literals, where zlib's gives one. This gives up on
 * stored blocks, on incomplete codes, and on matches that reach further back than a byte.
 */
#include "format/ckptz/inflate.h"

#include "base/alloc.h"
#include "format/ckptz/deflate.h"
#include "format/ckptz/lanes.h"

#define MOST_DISTANCES 32

/* A code may have two more of each, which a stream must not use. */
#define VALID_SYMBOLS 286
#define VALID_DISTANCES 30

#define RUN_STEP 32

struct inflater {
    struct inflate_cursor cursor;
    const unsigned char *first_out;
    uint8_t lengths[PREFIX_SYMBOLS + MOST_DISTANCES];
    struct prefix_code symbols, distances;
    struct batch_storage batches;
    struct lane_storage lanes;
};

/* The next 57 bits at least. Past the end of the stream they are zeros. */
static inline uint64_t peek_bits(const struct inflate_cursor *cursor)
{
    const uint64_t at = cursor->position / 8;
    uint64_t word = 0;
    if (__builtin_expect(at + sizeof word <= cursor->length, true))
        memcpy(&word, cursor->stream + at, sizeof word);
    else
        for (size_t i = cursor->length; i > at; i--)
            word = word << 8 | cursor->stream[i - 1];
    return word >> cursor->position % 8;
}

static inline unsigned take_bits(struct inflate_cursor *cursor, unsigned count)
{
    const unsigned value = (unsigned)peek_bits(cursor) & ((1U << count) - 1);
    cursor->position += count;
    return value;
}

static inline unsigned take_symbol(struct inflate_cursor *cursor, const struct prefix_code *code)
{
    return prefix_code_read(code, peek_bits(cursor), &cursor->position);
}

static bool build_codes(struct inflater *inflater, unsigned symbols, unsigned distances)
{
    return prefix_code_build(&inflater->symbols, inflater->lengths, symbols) &&
           prefix_code_build(&inflater->distances, inflater->lengths + symbols, distances);
}

static bool use_fixed_codes(struct inflater *inflater)
{
    for (unsigned symbol = 0; symbol < PREFIX_SYMBOLS; symbol++)
        inflater->lengths[symbol] = symbol < 144 || symbol >= 280 ? 8 : symbol < 256 ? 9 : 7;
    memset(inflater->lengths + PREFIX_SYMBOLS, 5, MOST_DISTANCES);
    return build_codes(inflater, PREFIX_SYMBOLS, MOST_DISTANCES);
}

/* In a header's own code, 16 repeats the length before it, and 17 and 18 are runs of zeros. */
static bool read_code_lengths(struct inflate_cursor *cursor, const struct prefix_code *code,
                              uint8_t *lengths, unsigned count)
{
    for (unsigned at = 0; at < count;) {
        const unsigned symbol = take_symbol(cursor, code);
        if (symbol <= PREFIX_LONGEST) {
            lengths[at++] = (uint8_t)symbol;
            continue;
        }
        const unsigned run =
            symbol == 18 ? 11 + take_bits(cursor, 7) : 3 + take_bits(cursor, symbol == 16 ? 2 : 3);
        if (run > count - at || (symbol == 16 && at == 0))
            return false;
        memset(lengths + at, symbol == 16 ? lengths[at - 1] : 0, run);
        at += run;
    }
    return true;
}

static bool read_own_codes(struct inflater *inflater)
{
    struct inflate_cursor *cursor = &inflater->cursor;
    const unsigned symbols = 257 + take_bits(cursor, 5);
    const unsigned distances = 1 + take_bits(cursor, 5);
    const unsigned listed = 4 + take_bits(cursor, 4);
    uint8_t lengths[sizeof deflate_header_order] = {0};
    for (unsigned i = 0; i < listed; i++)
        lengths[deflate_header_order[i]] = (uint8_t)take_bits(cursor, 3);
    struct prefix_code code;
    return symbols <= VALID_SYMBOLS && distances <= VALID_DISTANCES &&
           prefix_code_build(&code, lengths, sizeof lengths) &&
           read_code_lengths(cursor, &code, inflater->lengths, symbols + distances) &&
           build_codes(inflater, symbols, distances);
}

/* After the first eight, each four symbols have one more extra bit, but for the last. */
static inline unsigned take_run_length(struct inflate_cursor *cursor, unsigned symbol)
{
    const unsigned rank = symbol - (DEFLATE_END_OF_BLOCK + 1);
    if (rank < 8)
        return 3 + rank;
    if (symbol == VALID_SYMBOLS - 1)
        return 258;
    const unsigned extra = rank / 4 - 1;
    return 3 + ((4 + rank % 4) << extra) + take_bits(cursor, extra);
}

/* Most runs are short, and a constant length is set without a call or a branch. */
static inline void put_run(struct inflate_cursor *cursor, size_t run)
{
    const unsigned char value = cursor->out[-1];
    size_t at = 0;
    for (; at < run && (size_t)(cursor->end - cursor->out) - at >= RUN_STEP; at += RUN_STEP)
        memset(cursor->out + at, value, RUN_STEP);
    for (; at < run; at++)
        cursor->out[at] = value;
    cursor->out += run;
}

/* False if it met a symbol that no batch holds. */
static inline bool take_batches(struct inflate_cursor *cursor, struct batch_table table)
{
    uint64_t bits = peek_bits(cursor) | BATCH_MARK;
    int steps = 0;
    while (steps < BATCHES_IN_WORD && batch_step(table, &bits, &cursor->out))
        steps++;
    cursor->position += batch_bits_taken(bits);
    return steps == BATCHES_IN_WORD;
}

static bool finish_block(struct inflater *inflater, struct batch_table table)
{
    /* A copy, so that the compiler need not fear that a store of bytes changes it. */
    struct inflate_cursor cursor = inflater->cursor;
    for (;;) {
        while ((size_t)(cursor.end - cursor.out) >= BATCHES_ROOM && take_batches(&cursor, table))
            continue;
        const unsigned symbol = take_symbol(&cursor, &inflater->symbols);
        if (symbol == DEFLATE_END_OF_BLOCK)
            break;
        if (cursor.out == cursor.end || symbol >= VALID_SYMBOLS)
            return false;
        if (symbol < DEFLATE_END_OF_BLOCK) {
            *cursor.out++ = (unsigned char)symbol;
            continue;
        }
        const size_t run = take_run_length(&cursor, symbol);
        if (take_symbol(&cursor, &inflater->distances) != 0 || cursor.out == inflater->first_out ||
            run > (size_t)(cursor.end - cursor.out))
            return false;
        put_run(&cursor, run);
    }
    inflater->cursor = cursor;
    return true;
}

static bool inflate_blocks(struct inflater *inflater)
{
    enum { FIXED_CODES = 1, OWN_CODES = 2 };
    struct inflate_cursor *cursor = &inflater->cursor;
    /* A short stream would not repay a wide table. */
    unsigned width = BATCH_BITS;
    while (width > 1 && cursor->length < 1U << width)
        width--;
    for (bool is_last = false; !is_last;) {
        is_last = take_bits(cursor, 1);
        const unsigned kind = take_bits(cursor, 2);
        if (!(kind == FIXED_CODES && use_fixed_codes(inflater)) &&
            !(kind == OWN_CODES && read_own_codes(inflater)))
            return false;
        const struct batch_table table =
            batch_table_build(&inflater->batches, &inflater->symbols, inflater->lengths, width);
        /* Only the last block is known to reach as far as the lanes do. */
        if (is_last)
            lanes_read(cursor, &inflater->symbols, table, &inflater->lanes);
        if (!finish_block(inflater, table))
            return false;
    }
    return cursor->out == cursor->end && (cursor->position + 7) / 8 == cursor->length;
}

ckpt_status inflate_quickly(const unsigned char *stream, uint32_t length, unsigned char *bytes,
                            uint32_t size, bool *is_done, ckpt_error *err)
{
    struct inflater *inflater = mem_alloc(sizeof *inflater);
    if (!inflater)
        return error_no_memory(err);
    inflater->cursor = (struct inflate_cursor){.stream = stream, .length = length};
    inflater->first_out = inflater->cursor.out = bytes;
    inflater->cursor.end = bytes + size;
    *is_done = inflate_blocks(inflater);
    mem_free(inflater);
    return CKPT_OK;
}
