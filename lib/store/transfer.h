/* Copying files between a folder and a store. */
#pragma once

#include "format/run/record.h"
#include "io/call.h"

/* Uploads a file, unless its CRC-32 differs from `crc` (optional), which is CKPT_DAMAGED. */
MUST_CHECK ckpt_status transfer_send(const char *path, const char *url, const uint32_t *crc,
                                     struct io *io, ckpt_error *err);

/* Copies the file that `record` describes, and adds its size to `io`. */
typedef ckpt_status (*transfer_fn)(const char *from, const char *to,
                                   const struct file_record *record, struct io *io,
                                   ckpt_error *err);

/* Copies `files` from one folder to another: the small ones side by side, and then the large. */
MUST_CHECK ckpt_status transfer_files(const char *from, const char *to,
                                      const struct file_records *files, transfer_fn copy,
                                      struct io *io, ckpt_error *err);
