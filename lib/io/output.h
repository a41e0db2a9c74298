/* A new file being written in the way that the options ask for: direct or buffered, synced or not.
 */
#pragma once

#include "io/call.h"
#include "os/file.h"

struct output {
    const char *path; /* borrowed */
    const struct io *io;
    struct os_file file;
    bool direct;
    bool writeback; /* buffered chunks start for the disk at once, so that the sync is short */
};

/* Makes `path`, which must not exist. After a success, output_finish must follow. */
MUST_CHECK ckpt_status output_create(struct output *output, const char *path, const struct io *io,
                                     ckpt_error *err);

/* Readies the still empty file for about `size` bytes, which come from a pipeline. */
void output_expect(struct output *output, uint64_t size);

/* The same for exactly `size` bytes, so that a full disk shows at once. */
MUST_CHECK ckpt_status output_reserve(struct output *output, uint64_t size, ckpt_error *err);

/* Writes from a pipeline's buffer, at a multiple of OS_BLOCK, on any thread. */
MUST_CHECK ckpt_status output_write_chunk(struct output *output, const void *buffer, size_t length,
                                          uint64_t offset, ckpt_error *err);

/* The same at any offset. It spoils the buffer. */
MUST_CHECK ckpt_status output_write_unaligned(struct output *output, char *buffer, size_t length,
                                              uint64_t offset, ckpt_error *err);

/* Syncs and closes the file if writing it gave a good `status`. On any failure, removes it. */
MUST_CHECK ckpt_status output_finish(struct output *output, ckpt_status status, ckpt_error *err);

/* Syncs a folder, unless the options say not to wait for the disk. */
MUST_CHECK ckpt_status output_sync_folder(const char *folder, const struct io *io, ckpt_error *err);

/* The same after a change that is already visible, so that a failure is CKPT_NOT_DURABLE. */
MUST_CHECK ckpt_status output_sync_published(const char *folder, const struct io *io,
                                             ckpt_error *err);
