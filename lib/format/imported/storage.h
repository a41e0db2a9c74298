/* A run of bytes that arrays are views of, and how a file has encoded it. */
#pragma once

#include <stdatomic.h>

#include "format/imported/input.h"

/* What threads share the check of a CRC by. */
#define STORAGE_PIECE (4u << 20)

/* Deflate packs no tighter than this. */
#define STORAGE_MOST_DEFLATION 1032

enum storage_encoding {
    STORAGE_RAW,
    STORAGE_DEFLATED,
    STORAGE_LATIN1, /* each byte as a character of UTF-8 text: the way of pickle's protocol 2 */
    STORAGE_JOINED, /* `parts`, back to back */
};

struct storage {
    const struct input *input;
    uint64_t offset, stored_size; /* in the input */
    uint64_t size;                /* once decoded */
    enum storage_encoding encoding;
    const struct storage *parts;
    size_t users;  /* the arrays that are views of it */
    unsigned slot; /* where an array_cache holds it */

    const char *member; /* the name in its zip archive, if that has a `crc` for it */
    uint32_t crc;
    uint64_t prefix; /* bytes before the elements, and their checksum */
    uint32_t prefix_crc;
    _Atomic uint64_t *piece_crcs; /* optional; zeros at first, one for each STORAGE_PIECE */
    atomic_size_t next_piece;
    atomic_bool verified;
};

/* How far decoding has come. A read that goes on from there need not start again. */
struct cursor;

void cursor_free(struct cursor *cursor);

/* Whether a read at `offset` would have to decode `storage` from its start once more. */
bool cursor_is_past(const struct cursor *cursor, const struct storage *storage, uint64_t offset);

/* Reads a range that lies within `size`. `cursor` starts as NULL, and serves any storages. */
MUST_CHECK ckpt_status storage_read(const struct storage *storage, struct cursor **cursor,
                                    void *buffer, size_t length, uint64_t offset, ckpt_error *err);

/* Checks its CRC, if it has one and that has not been done. Threads may call it at once. */
MUST_CHECK ckpt_status storage_check(struct storage *storage, ckpt_error *err);
