/* One tensor file that is being read, from the disk or from memory. */
#pragma once

#include "format/ckptz/ckptz.h"
#include "format/safetensors/header.h"
#include "os/file.h"

#define CHUNK_CACHE_SLOTS 8

/* Chunks of which only a part was wanted, kept for the read that wants the next part. A reader's
 * files and threads share one. Start from {0}. */
struct chunk_cache {
    struct decoded_chunk *_Atomic slots[CHUNK_CACHE_SLOTS];
};

void chunk_cache_clear(struct chunk_cache *cache);

/* Start from {0} and a `cache`. Threads may share one once it is open. */
struct stored_file {
    const char *path;
    uint64_t size;               /* as it is stored */
    const unsigned char *memory; /* NULL for a file on disk */
    struct os_file disk;
    char *parked_name; /* if `disk` is closed and each read opens the file again: `path` */
    char *parked_at;   /* and the same from the root */
    bool direct;       /* it can be read past the page cache */
    struct header header;
    bool compressed;
    struct ckptz_table table;  /* if it is */
    struct chunk_cache *cache; /* borrowed */
};

/* Whether it is in a store, where each read is a request. */
static inline bool stored_is_object(const struct stored_file *file)
{
    return file->disk.version != NULL;
}

/* These two read the header. Close the file whether or not they succeed. `name` is borrowed. */
MUST_CHECK ckpt_status stored_open(struct stored_file *file, const char *path, int32_t io_mode,
                                   ckpt_error *err);
MUST_CHECK ckpt_status stored_open_memory(struct stored_file *file, const char *name,
                                          const void *bytes, uint64_t length, ckpt_error *err);
void stored_close(struct stored_file *file);

/*
 * Closes the descriptors of a file that was just opened, if they lie past `percent` of the
 * process's limit. Reading it still works, and is CKPT_IO once the file has changed or gone.
 */
MUST_CHECK ckpt_status stored_park_if_scarce(struct stored_file *file, unsigned percent,
                                             ckpt_error *err);

/* os_is_cached and os_map, for a file on disk. */
bool stored_is_cached(struct stored_file *file, uint64_t offset, uint64_t length);
MUST_CHECK ckpt_status stored_map(struct stored_file *file, void **address, ckpt_error *err);

/* Passes on the `status` of opening `path`, with a better message for a dangling symlink. */
ckpt_status stored_explain_absence(const char *path, ckpt_status status, ckpt_error *err);

/* Reads bytes as they are stored. */
MUST_CHECK ckpt_status stored_read(struct stored_file *file, void *buffer, size_t length,
                                   uint64_t offset, ckpt_error *err);

/* The one way to a tensor's bytes, at the offsets that the header gives. With `direct`, the rules
 * of os_read_direct apply. */
MUST_CHECK ckpt_status stored_fetch(struct stored_file *file, void *buffer, size_t length,
                                    uint64_t offset, bool direct, ckpt_error *err);

/* Fetches through the page cache and, if `crc` is given, checksums the bytes as they arrive. */
MUST_CHECK ckpt_status stored_fetch_summed(struct stored_file *file, void *buffer, size_t length,
                                           uint64_t offset, uint32_t *crc, ckpt_error *err);

/*
 * The same for a large target and a local file that is not compressed, by way of PIPELINE_STRIDE
 * bytes of `scratch`. The kernel's copy into such a target is slower than its copy into the CPU's
 * cache and ours from there together, and ours gives the checksum at no further cost.
 */
MUST_CHECK ckpt_status stored_fetch_by_strides(struct stored_file *file, char *to, size_t length,
                                               uint64_t offset, char *scratch, uint32_t *crc,
                                               ckpt_error *err);
