/* What is inside a reader: its files, where each tensor lies in them, and what has been verified.
 */
#pragma once

#include <stdatomic.h>

#include "read/reader.h"
#include "read/stored.h"
#include "tensor/box.h"

/* The bytes of one tensor of one file. */
struct tile {
    const ckpt_tensor *tensor; /* in the file's header */
    struct stored_file *file;
    uint64_t offset;
    uint32_t crc;
    uint8_t traits;       /* any of stored_trait */
    atomic_bool verified; /* all of it has been seen to match `crc` */
};

/* Whether `crc` is that of its bytes. */
static inline bool tile_has_crc(const struct tile *tile)
{
    return tile->file->header.checksummed && !(tile->traits & STORED_SHARES_CRC);
}

/* A box of a tensor, and the tile that fills it. The parts of aliases share their tiles. */
struct part {
    struct box box;
    struct tile *tile;
};

/* Where the bytes of one tensor are: in one part, or in one from each rank, or none if it is empty.
 */
struct location {
    const ckpt_tensor *tensor; /* in the reader's contents */
    struct stored_file *file;  /* the first that has it, for messages */
    struct location *stored;   /* itself, unless the tensor is an alias */
    struct part *parts;        /* they tile it exactly, unless it has gaps */
    size_t part_count;
    bool checksummed; /* any of them is */
    bool has_gaps;    /* the rest is in files that a partial reader has not opened */
};

static inline bool location_is_sequential(const struct location *location)
{
    return location->part_count && location->parts->tile->traits & STORED_SEQUENTIAL;
}

/* Which part of its file's nested state a reader shows. All zero is the whole, as opened. */
struct reader_entry {
    bool chosen;              /* by the caller, so that no default applies */
    const ckpt_reader *whole; /* if set, this owns everything but `contents` and `locations` */
    ckpt_reader *owned;       /* `whole` again, if that goes with this reader */
    size_t *positions;        /* of each tensor among the contents of `whole` */
    uint64_t bytes;           /* of the stored tensors */
};

struct ckpt_reader {
    ckpt_options options;
    char *path;
    struct reader_origin origin;
    struct stored_file *files;
    size_t file_count;
    struct chunk_cache cache;
    ckpt_dict *contents;
    struct location
        *locations;     /* for each tensor of `contents`: by file and offset, then the aliases */
    struct part *parts; /* by location, and then by file */
    size_t part_count;
    struct tile *tiles; /* by file and offset */
    bool joins_blocks;  /* a file has blocks, and they stand for their wholes */
    bool partial;       /* it has only some of the ranks' files */
    struct reader_entry entry;
};

/* Lists the tensors of the reader's open files as one. A name in two files is CKPT_DAMAGED, unless
 * the reader joins blocks. */
MUST_CHECK ckpt_status catalog_build(ckpt_reader *reader, ckpt_error *err);

/* The same for a partial reader, which also lists the `known` tensors that its files lack. */
MUST_CHECK ckpt_status catalog_build_partial(ckpt_reader *reader, const ckpt_dict *known,
                                             ckpt_error *err);

/* A tensor of a header, with its place in the whole if it has one. */
const ckpt_tensor *catalog_block_or_tensor(const struct header *header, size_t index);

/* Refuses a `tensor` that is not a block of the whole that an earlier file has as `theirs`. */
MUST_CHECK ckpt_status catalog_check_joinable(const ckpt_tensor *theirs, const char *their_path,
                                              const ckpt_tensor *tensor, const char *path,
                                              ckpt_error *err);

/* These two give CKPT_DAMAGED, for blocks that do not tile `whole`. */
ckpt_status catalog_refuse_overlap(const char *path, const ckpt_tensor *whole, const char *file,
                                   const char *other_file, ckpt_error *err);
ckpt_status catalog_refuse_gap(const char *path, const ckpt_tensor *whole, uint64_t covered,
                               ckpt_error *err);

/* The location of the tensor called `name`, or NULL. */
struct location *catalog_find(const ckpt_reader *reader, const char *name);

/* Refuses a target of another dtype than the tensor at `location`. */
MUST_CHECK ckpt_status catalog_check_dtype(const struct location *location,
                                           const ckpt_tensor *target, ckpt_error *err);

/* Of a tensor with gaps, refuses a box that its parts do not cover. */
MUST_CHECK ckpt_status catalog_check_opened(const struct location *location, const struct box *box,
                                            ckpt_error *err);

/* Sets `equal` for two tensors of one shape. False if their checksums cannot tell. */
bool catalog_compare_checksums(const struct location *a, const struct location *b, bool *equal);

/* Refuses two stored tensors that differ, and so cannot fill the same memory. */
MUST_CHECK ckpt_status reader_check_tied(const ckpt_reader *reader, const struct location *a,
                                         const struct location *b, ckpt_error *err);

/* A new dict of the reader's metadata and tensors, for the caller to say where their bytes are. */
MUST_CHECK ckpt_status catalog_copy(const ckpt_reader *reader, ckpt_dict **dict, ckpt_error *err);

/* Passes on the `status` of making `dict`, which is freed and set to NULL after a failure. */
MUST_CHECK ckpt_status catalog_finish_copy(ckpt_status status, ckpt_dict **dict);

/* Whether an ordinary load checks the checksums that there are. */
static inline bool catalog_verifies(const ckpt_options *options)
{
    return !(options->flags & CKPT_NO_VERIFY);
}

/* The checksum of a tile so far, as threads bring its pieces in any order. Start from {0}. */
struct tile_crc {
    _Atomic uint32_t crc;
    _Atomic uint64_t bytes;
};

/*
 * Adds a piece with checksum `crc`. The last piece checks the tile's checksum, and resets
 * `running_crc`.
 */
MUST_CHECK ckpt_status catalog_add_to_crc(struct tile_crc *running_crc, struct tile *tile,
                                          uint64_t offset, uint64_t length, uint32_t crc,
                                          ckpt_error *err);
