/* The formats of tensor files, and opening a file in whichever it has. */
#pragma once

#include "read/stored.h"

extern const struct stored_format safetensors_format, compressed_format;

/* Those of torch, NumPy and Paddle. Only what names this links their parsers. */
extern const struct stored_format imported_format;

/* Asks for a file to be read even if another tool's format is its own. */
struct stored_import {
    const struct stored_format *format; /* &imported_format */
    const char *item;                   /* as in struct imported */
    const ckpt_options *resolved;       /* to log what is chosen and what is left out */
};

struct stored_opening {
    const struct stored_import *import;
    int32_t detected; /* a ckpt_format */
    char probe[HEADER_PROBE_BYTES];
    size_t probed;
};

/*
 * These two read the header. Close the file whether or not they succeed. `name` is borrowed.
 * Without `import`, another tool's format is CKPT_WRONG_FORMAT.
 */
MUST_CHECK ckpt_status stored_open(struct stored_file *file, const char *path, int32_t io_mode,
                                   const struct stored_import *import, ckpt_error *err);
MUST_CHECK ckpt_status stored_open_memory(struct stored_file *file, const char *name,
                                          const void *bytes, uint64_t length,
                                          const struct stored_import *import, ckpt_error *err);

/* If an imported file stands for its weights, and has other entries that may hold tensors: their
 * names, for a message. Else NULL. */
const char *imported_passed_over(const struct stored_file *file);

/* Whether it is imported, and holds more than its header shows. */
bool imported_is_partial(const struct stored_file *file);

/* Checks the CRC of every member, if `path` is a zip archive. It adds the file's size to `io`. */
MUST_CHECK ckpt_status imported_verify_archive(const char *path, struct io *io, ckpt_error *err);
