/* Decoding several parts of one stream of literals at once. */
#pragma once

#include "format/ckptz/prefix_code.h"

#define LANES 4

/* The most of the stream that a lane is given. */
#define LANE_BYTES 2048

/* A literal takes at least a bit, and a lane's last step may take a word and a code more. */
struct lane_storage {
    unsigned char literals[LANES][8 * LANE_BYTES + 2 * BATCHES_ROOM];
};

/* Where the decoding of a stream stands. */
struct inflate_cursor {
    const unsigned char *stream;
    size_t length;
    uint64_t position; /* in bits */
    unsigned char *out, *end;
};

/* Moves `cursor` over literals, and may stop at any of them. It passes nothing else. */
void lanes_read(struct inflate_cursor *cursor, const struct prefix_code *code,
                struct batch_table table, struct lane_storage *storage);
