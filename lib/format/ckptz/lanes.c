/*
 * Decoding several parts of one stream of literals at once. In one part each look-up waits for the
 * one before, which leaves a processor mostly idle. Nothing says where the codes of a later part
 * begin, so its lane starts at a guess. A wrong start soon falls into step with the true codes, and
 * a lane's literals are used only from where it is seen to have done so.
 */
#include "format/ckptz/lanes.h"

#include "base/checked.h"
#include "format/ckptz/deflate.h"

/* Shorter lanes would not repay their joining. */
#define SHORTEST_LANE 128

/* A lane's last step starts within it, and loads a word from up to a word further on. */
#define LANE_OVERREACH (3 * sizeof(uint64_t))

/* Codes of nearly one length are slow to fall into step, and are better read without lanes. */
#define MOST_OUT_OF_STEP 1024

struct lane {
    uint64_t start, position, limit; /* in bits */
    unsigned char *out;
};

static inline uint64_t word_at(const unsigned char *stream, uint64_t position)
{
    uint64_t word;
    memcpy(&word, stream + position / 8, sizeof word);
    return word >> position % 8;
}

/* False, having moved nothing, if the symbol is not a literal. */
static inline bool read_literal(const unsigned char *stream, const struct prefix_code *code,
                                uint64_t *position, unsigned char **out)
{
    uint64_t after = *position;
    const unsigned symbol = prefix_code_read(code, word_at(stream, after), &after);
    if (symbol >= DEFLATE_END_OF_BLOCK)
        return false;
    *position = after;
    *(*out)++ = (unsigned char)symbol;
    return true;
}

/* Moves each of `count` lanes by a word. False once any is at its limit, or meets no literal. */
__attribute__((always_inline)) static inline bool step_lanes(struct lane *lanes, size_t count,
                                                             const unsigned char *stream,
                                                             const struct prefix_code *code,
                                                             struct batch_table table)
{
    uint64_t bits[LANES];
    unsigned char *out[LANES];
    bool has_batch[LANES], can_go_on = true;
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) {
        bits[i] = word_at(stream, lanes[i].position) | BATCH_MARK;
        out[i] = lanes[i].out;
    }
#pragma GCC unroll 8
    for (int step = 0; step < BATCHES_IN_WORD; step++) {
#pragma GCC unroll 8
        for (size_t i = 0; i < count; i++)
            has_batch[i] = batch_step(table, &bits[i], &out[i]);
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) {
        struct lane *lane = &lanes[i];
        lane->position += batch_bits_taken(bits[i]);
        lane->out = out[i];
        if (!has_batch[i] && !read_literal(stream, code, &lane->position, &lane->out))
            lane->limit = lane->position;
        can_go_on &= lane->position < lane->limit;
    }
    return can_go_on;
}

static void run_lanes(struct lane *lanes, const unsigned char *stream,
                      const struct prefix_code *code, struct batch_table table)
{
    while (step_lanes(lanes, LANES, stream, code, table))
        continue;
    for (struct lane *lane = lanes; lane < lanes + LANES; lane++)
        while (lane->position < lane->limit)
            step_lanes(lane, 1, stream, code, table);
}

/* Reads on from the cursor, and again from the lane's start, until the two meet at one code. */
static bool join_lane(struct inflate_cursor *cursor, const struct prefix_code *code,
                      const struct lane *lane, const unsigned char *literals)
{
    const unsigned char *last_chance = literals + MOST_OUT_OF_STEP;
    for (uint64_t guess = lane->start; guess != cursor->position;) {
        if (cursor->position < guess) {
            if (cursor->out == cursor->end ||
                !read_literal(cursor->stream, code, &cursor->position, &cursor->out))
                return false;
        } else {
            if (literals == lane->out || literals++ == last_chance)
                return false;
            prefix_code_read(code, word_at(cursor->stream, guess), &guess);
        }
    }
    const size_t count = (size_t)(lane->out - literals);
    if (count > (size_t)(cursor->end - cursor->out))
        return false;
    memcpy(cursor->out, literals, count);
    cursor->out += count;
    cursor->position = lane->position;
    return true;
}

void lanes_read(struct inflate_cursor *cursor, const struct prefix_code *code,
                struct batch_table table, struct lane_storage *storage)
{
    while (cursor->position / 8 + LANES * SHORTEST_LANE + LANE_OVERREACH <= cursor->length) {
        const uint64_t left = cursor->length - LANE_OVERREACH - cursor->position / 8;
        const uint64_t bits = 8 * min_u64(left / LANES, LANE_BYTES);
        struct lane lanes[LANES];
        for (size_t i = 0; i < LANES; i++) {
            const uint64_t start = cursor->position + i * bits;
            lanes[i] = (struct lane){start, start, start + bits, storage->literals[i]};
        }
        run_lanes(lanes, cursor->stream, code, table);
        for (size_t i = 0; i < LANES; i++)
            if (!join_lane(cursor, code, &lanes[i], storage->literals[i]))
                return;
    }
}
