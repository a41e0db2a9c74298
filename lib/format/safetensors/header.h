/* The header of a safetensors file, to and from bytes. Messages start with `path`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

#define HEADER_MAX_BYTES 100000000
#define HEADER_ALIGNMENT 4096

/* How much of a file's start header_measure wants to see, if the file is that long. */
#define HEADER_PROBE_BYTES 512

/* Where one tensor's bytes are. */
struct extent {
    uint64_t offset; /* from the start of the file */
    uint32_t crc;
    uint32_t stored_as; /* the position of the tensor that has the bytes: its own unless an alias */
};

struct header {
    ckpt_dict *dict;        /* tensors without data, by rising offset and then the aliases; the
                               user's metadata; the tree */
    struct extent *extents; /* one for each tensor of `dict` */
    ckpt_dict *blocks; /* NULL, or those of `dict` that "ckpt.blocks" places, aliases too, again
                          and with `whole_shape` and `start`, which none has in `dict` */
    size_t stored;     /* how many are not aliases */
    uint64_t data_start;
    bool checksummed;
    uint32_t crc; /* of the header's bytes; it identifies the file, if that is checksummed */
};

/* Finds where the data starts, which is within the file. Other kinds of file are named. */
MUST_CHECK ckpt_status header_measure(const void *start, size_t length, uint64_t file_size,
                                      const char *path, uint64_t *data_start, ckpt_error *err);

/* Parses and checks the first `data_start` bytes of a file. It writes over them, and over one byte
 * more. On failure `header` is left clear. */
MUST_CHECK ckpt_status header_parse(char *bytes, uint64_t data_start, uint64_t file_size,
                                    const char *path, struct header *header, ckpt_error *err);
void header_clear(struct header *header);

/* A name that shares the bytes of a stored tensor. */
struct alias {
    const char *name;
    const ckpt_tensor *stored_as;
};

/* What a new file is to hold. Blocks among the tensors go into "ckpt.blocks" too. */
struct header_request {
    const ckpt_tensor **tensors; /* header_draft sorts these into their stored order */
    size_t count;
    struct alias *aliases; /* and these by name */
    size_t alias_count;
    const ckpt_dict *metadata; /* the dict to take metadata and the tree from */
    bool checksummed;
};

/* A header that has its final length. Tensors follow it back to back. */
struct header_draft {
    char *bytes;
    uint64_t data_start; /* the number of bytes: a multiple of HEADER_ALIGNMENT */
    uint64_t file_size;
    bool checksummed;
    size_t count;
};

MUST_CHECK ckpt_status header_draft(const struct header_request *request,
                                    struct header_draft *draft, ckpt_error *err);

/* Writes in the tensors' checksums, in stored order. Returns what header.crc will be. */
uint32_t header_seal(struct header_draft *draft, const uint32_t *crcs);

/* Whether the `data_start` bytes of another header differ from it in no more than checksums. */
bool header_draft_resembles(const struct header_draft *draft, const char *bytes);
void header_draft_clear(struct header_draft *draft);
