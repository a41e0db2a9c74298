/* Writing a dict as new tensor files. */
#pragma once

#include "format/run/record.h"
#include "format/safetensors/index.h"
#include "io/call.h"

/* What the names of the files end in. */
const char *writer_suffix(const struct io *io);

/* Adds a name that is written as an alias of the tensor `stored_as`, which `dict` must have. */
MUST_CHECK ckpt_status writer_add_alias(ckpt_dict *dict, const char *name, const char *stored_as,
                                        ckpt_error *err);

/* Checks that every tensor can be saved, and gives the bytes that writing it adds to `io`. */
MUST_CHECK ckpt_status writer_measure(const ckpt_dict *dict, const struct io *io, uint64_t *bytes,
                                      ckpt_error *err);

/*
 * Writes `stem` and its suffix into `folder`, or shards and then their index, as the options say,
 * and adds each to `written`. The files must not exist. They are synced; the folder is not. On
 * failure the caller removes what is left.
 */
MUST_CHECK ckpt_status writer_write(const ckpt_dict *dict, const char *folder, const char *stem,
                                    struct io *io, struct file_records *written, ckpt_error *err);

/* What an earlier checkpoint has of an item. */
struct old_item {
    const char *folder;
    const struct file_records *files; /* may be empty */
};

/*
 * The same for an incremental save. Frozen tensors get shards of their own, and a file is shared
 * with the one in its position in `old` if they are equal.
 */
MUST_CHECK ckpt_status writer_write_changes(const ckpt_dict *dict, struct old_item old,
                                            const char *folder, const char *stem, struct io *io,
                                            struct file_records *written, ckpt_error *err);

/*
 * These two are for a sharded item, whose blocks the others refuse. `rank` writes exactly one file,
 * `stem`.rank-0000R and the suffix, even if it has nothing to put there. That holds its blocks, but
 * for the empty and the replicas. Rank 0's also holds the whole tensors, the metadata and the tree;
 * a tensor without any elements counts as whole.
 */
MUST_CHECK ckpt_status writer_measure_rank(const ckpt_dict *dict, uint32_t rank,
                                           const struct io *io, uint64_t *bytes, ckpt_error *err);
MUST_CHECK ckpt_status writer_write_rank(const ckpt_dict *dict, uint32_t rank, const char *folder,
                                         const char *stem, struct io *io,
                                         struct file_records *written, ckpt_error *err);

/*
 * Makes the new file `path` an index of the `shards` that writer_write added for this dict and
 * these options, as if they had been named for `stem`. `record` is optional.
 */
MUST_CHECK ckpt_status writer_write_index(const ckpt_dict *dict, const struct file_record *shards,
                                          const char *stem, const char *path, const struct io *io,
                                          struct file_record *record, ckpt_error *err);
