/* One tensor file that is being read, from the disk or from memory. */
#pragma once

#include "format/ckptz/ckptz.h"
#include "format/safetensors/header.h"
#include "io/call.h"
#include "os/file.h"

#define CHUNK_CACHE_SLOTS 8

/* Chunks of which only a part was wanted, kept for the read that wants the next part. A reader's
 * files and threads share one. Start from {0}. */
struct chunk_cache {
    struct decoded_chunk *_Atomic slots[CHUNK_CACHE_SLOTS];
};

void chunk_cache_clear(struct chunk_cache *cache);

struct stored_file;
struct stored_opening;

/* How one tensor differs from those of a safetensors file. */
enum stored_trait {
    STORED_SHARES_CRC = 1,       /* its file has no CRC of just its bytes: see `check_shared` */
    STORED_PREFERS_ONE_READ = 2, /* one read of all of it costs less than several of its ranges */
    STORED_SEQUENTIAL = 4,       /* its ranges are cheap only on one thread, in order */
};

/* How the files of one format are read. All but `open` may be NULL if they have nothing to do. */
struct stored_format {
    int32_t id; /* the ckpt_format, if libckpt writes it too */
    /* Sets `header` and `data_bytes`, and lowers `plain_end` if need be. */
    ckpt_status (*open)(struct stored_file *file, const struct stored_opening *opening,
                        ckpt_error *err);
    /* Gives a range from `plain_end` on. */
    ckpt_status (*decode)(struct stored_file *file, void *buffer, size_t length, uint64_t offset,
                          ckpt_error *err);
    /* The stored_trait bits of the tensor at `position` in the header. */
    unsigned (*describe)(const struct stored_file *file, size_t position);
    /* Checks the bytes that a tensor of the header is made from. */
    ckpt_status (*check_shared)(const struct stored_file *file, const ckpt_tensor *tensor,
                                ckpt_error *err);
    /* Checks what the file holds besides the tensors of its header. */
    ckpt_status (*check_rest)(const struct stored_file *file, struct io *io, ckpt_error *err);
    void (*close)(struct stored_file *file);
};

/* Start from {0} and a `cache`. Threads may share one once it is open. */
struct stored_file {
    const char *path;
    uint64_t size;               /* as it is stored */
    const unsigned char *memory; /* NULL for a file on disk */
    struct os_file disk;
    char *parked_name; /* if `disk` is closed and each read opens the file again: `path` */
    char *parked_at;   /* and the same from the root */
    bool direct;       /* it can be read past the page cache */
    const struct stored_format *format;
    struct header header;
    uint64_t data_bytes;       /* of its stored tensors */
    uint64_t plain_end;        /* an offset of the header is one in the file if it is below this */
    struct ckptz_table table;  /* of a compressed file */
    struct chunk_cache *cache; /* borrowed */
    struct imported_file *imported; /* of another tool's */
};

static inline bool stored_is_compressed(const struct stored_file *file)
{
    return file->format->id == CKPT_FORMAT_CKPTZ;
}

/* Whether the bytes that the header has at `offset` lie there as they are. */
static inline bool stored_is_plain(const struct stored_file *file, uint64_t offset)
{
    return offset < file->plain_end;
}

/* Whether it is in a store, where each read is a request. */
static inline bool stored_is_object(const struct stored_file *file)
{
    return file->disk.version != NULL;
}

/* Whether they are plain and on this machine, so that many small reads cost no more than one. */
static inline bool stored_is_local(const struct stored_file *file, uint64_t offset)
{
    return stored_is_plain(file, offset) && !stored_is_object(file);
}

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

/* Passes on the `status` of a step whose messages do not name the file. */
ckpt_status stored_name_failure(const struct stored_file *file, ckpt_status status,
                                ckpt_error *err);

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
 * The same for a large target and local bytes, by way of PIPELINE_STRIDE
 * bytes of `scratch`. The kernel's copy into such a target is slower than its copy into the CPU's
 * cache and ours from there together, and ours gives the checksum at no further cost.
 */
MUST_CHECK ckpt_status stored_fetch_by_strides(struct stored_file *file, char *to, size_t length,
                                               uint64_t offset, char *scratch, uint32_t *crc,
                                               ckpt_error *err);
