/* Files that hold no tensors: written, copied and checked whole. `record->name` is left alone. */
#pragma once

#include "format/run/record.h"
#include "io/call.h"

/* Makes the new file `path` and syncs it, but not its folder. `record` is optional. A failure
 * leaves no file. */
MUST_CHECK ckpt_status plain_write(const char *path, const void *bytes, size_t length,
                                   const struct io *io, struct file_record *record,
                                   ckpt_error *err);

/* The same, with the contents of `from`. Its checksum is of the bytes that reach `to`. */
MUST_CHECK ckpt_status plain_copy(const char *from, const char *to, struct io *io,
                                  struct file_record *record, ckpt_error *err);

/* Gives the size and checksum of a file. */
MUST_CHECK ckpt_status plain_measure(const char *path, struct io *io, struct file_record *record,
                                     ckpt_error *err);

/* CKPT_DAMAGED if the file is missing or is not the one recorded. */
MUST_CHECK ckpt_status plain_verify(const char *path, const struct file_record *expected,
                                    struct io *io, ckpt_error *err);

/*
 * Replaces or makes `path` atomically, keeping its mode, and syncs its folder. The bytes are first
 * written under a random name in `scratch`, a folder on the same filesystem. If only the last sync
 * fails, that is CKPT_NOT_DURABLE.
 */
MUST_CHECK ckpt_status plain_replace(const char *path, const char *scratch, const void *bytes,
                                     size_t length, const struct io *io, ckpt_error *err);
