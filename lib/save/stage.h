/* Filling a staging folder, and its manifest, without the run's lock. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "io/workdir.h"
#include "state/group.h"
#include "state/state.h"

struct stage {
    struct workplace workplace; /* the run */
    struct workdir work;
    struct manifest manifest; /* on a rank but 0, only of that rank's files */
    struct group *group;
    bool sealed; /* its manifest is written */
    bool incremental;
    const ckpt_checkpoint *previous; /* to share files with while it is written, or NULL */
};

/* The files of an entry that the previous checkpoint can share. There may be none. Those of a
 * sharded item are left out, since one cannot be verified alone. */
const struct file_records *stage_old_files(const struct stage *stage, const char *name,
                                           bool is_item);

/* Checks that `state` can be saved, and gives the bytes that stage_write adds to `io`. */
MUST_CHECK ckpt_status stage_measure(const struct stage *stage, const ckpt_state *state,
                                     const struct io *io, uint64_t *bytes, ckpt_error *err);

/* Is given a file that has either bytes or the path of a regular file. */
typedef ckpt_status (*stage_file_fn)(void *context, const struct state_file *file, ckpt_error *err);

/* Visits the attached files, and those in attached folders. `root` is the run's folder. */
MUST_CHECK ckpt_status stage_each_file(const char *root, const ckpt_state *state,
                                       stage_file_fn visit, void *context, ckpt_error *err);

/* Gives the manifest the metadata, and the metrics of its step. `last_step` is the run's. */
MUST_CHECK ckpt_status stage_describe(struct stage *stage, const ckpt_state *state,
                                      int64_t last_step, ckpt_error *err);

/* Writes this rank's part of the items of `state`. Rank 0 also writes its files. */
MUST_CHECK ckpt_status stage_write(struct stage *stage, const ckpt_state *state, struct io *io,
                                   ckpt_error *err);

/* Once the manifest has all its entries, gives each with CKPT_ITEM_AVERAGE one of the other roles.
 */
void stage_resolve_averages(struct stage *stage);

/* Syncs the subfolders. Then only the manifest and the folder itself are not yet durable. */
MUST_CHECK ckpt_status stage_sync(const struct stage *stage, const struct io *io, ckpt_error *err);

/* Gives the manifest its id and time, and writes it. */
MUST_CHECK ckpt_status stage_seal(struct stage *stage, const struct io *io, ckpt_error *err);

/* Adds the entry of an attached file. `record` needs no name. */
MUST_CHECK ckpt_status stage_add_file(struct stage *stage, const char *name, uint32_t role,
                                      struct file_record record, ckpt_error *err);

/* Adds the entry of an item, without its files. */
MUST_CHECK ckpt_status stage_add_item(struct stage *stage, const char *name, uint32_t role,
                                      struct manifest_entry **entry, ckpt_error *err);
