/*
 * Opening only those files of a sharded item that a rank's blocks lie in, by the manifest's map.
 * Were each rank to read all the headers, a job's reads would grow as the square of its ranks.
 */
#pragma once

#include "checkpoint/checkpoint.h"

/*
 * Opens a partial reader on rank 0's file, and on those that have any part of `targets` or of
 * `more`; either may be NULL. It lists every tensor of the item. If the map is malformed, or is not
 * true of those files, there is a warning, and `reader` is NULL.
 */
MUST_CHECK ckpt_status needed_files_open(const ckpt_checkpoint *checkpoint,
                                         const struct manifest_entry *entry,
                                         const ckpt_dict *targets, const ckpt_dict *more,
                                         ckpt_reader **reader, ckpt_error *err);
