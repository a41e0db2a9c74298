/*
 * The .ckptz container, to and from bytes: a preamble, the safetensors header, a table, and then
 * the chunks back to back. The first three are its front. See doc/internals/format-ckptz.md.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

#define CKPTZ_PREAMBLE_BYTES 32

/* The most that a chunk holds. */
#define CKPTZ_CHUNK (256u << 10)

struct ckptz_chunk {
    uint64_t offset;    /* in the safetensors file */
    uint64_t stored_at; /* in the container; only ckptz_parse_table sets it */
    uint32_t size;
    uint32_t stored_size; /* at most `size` */
    uint32_t width;       /* of an element, in bytes */
    uint32_t crc;         /* of the stored bytes */
};

struct ckptz_table {
    struct ckptz_chunk *chunks; /* by rising offset */
    size_t count;
    uint64_t data_start; /* of the safetensors file */
    uint64_t file_size;  /* likewise */
    uint32_t crc;        /* of the header and the table, as the preamble gives it */
};

/*
 * Cuts `tensors`, which lie back to back from `data_start`, into chunks: where the dtype changes,
 * and at each offset that is a multiple of CKPTZ_CHUNK. Clear the table, also on failure.
 */
MUST_CHECK ckpt_status ckptz_plan(const ckpt_tensor *const *tensors, size_t count,
                                  uint64_t data_start, struct ckptz_table *table, ckpt_error *err);
void ckptz_table_clear(struct ckptz_table *table);

/* The position of the chunk that holds `offset`, or of the first if that is in the header. */
size_t ckptz_find(const struct ckptz_table *table, uint64_t offset);

/* The size of the front, which is where the first chunk is stored. */
uint64_t ckptz_front_bytes(const struct ckptz_table *table);

/* Fills `front` from the sealed safetensors `header`, once every chunk is encoded. */
void ckptz_write_front(const struct ckptz_table *table, const void *header, void *front);

bool ckptz_has_magic(const void *start, size_t length);

/* Reads the preamble of a container of `size` bytes, which then is known to have room for the
 * front. `start` has CKPTZ_PREAMBLE_BYTES, if the container is that long. */
MUST_CHECK ckpt_status ckptz_parse_preamble(const void *start, uint64_t size,
                                            struct ckptz_table *table, ckpt_error *err);

/* Checks the whole `front` and completes `table`. Clear the table, also on failure. */
MUST_CHECK ckpt_status ckptz_parse_table(const void *front, uint64_t size,
                                         struct ckptz_table *table, ckpt_error *err);

/* Sets the chunk's `stored_size` and `crc`, and writes that many bytes to `stored`, which may
 * overlap `data`. Threads may work on different chunks. */
MUST_CHECK ckpt_status ckptz_encode(struct ckptz_chunk *chunk, const void *data, void *stored,
                                    ckpt_error *err);

/* Checks `stored`, and writes exactly chunk->size bytes to `data`, which does not overlap it. */
MUST_CHECK ckpt_status ckptz_decode(const struct ckptz_chunk *chunk, const void *stored, void *data,
                                    ckpt_error *err);
