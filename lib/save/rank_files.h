/* How rank 0 learns what the other ranks have written into a staging folder, and checks it. */
#pragma once

#include "save/stage.h"

/* For a rank but 0: finds the work folder `name` that rank 0 has opened. */
MUST_CHECK ckpt_status rank_files_join(struct stage *stage, const char *name, ckpt_error *err);

/*
 * An exchange, given the `status` of stage_write, that adds every rank's files to rank 0's
 * manifest. When it returns no rank is writing, unless the group is broken.
 */
MUST_CHECK ckpt_status rank_files_collect(struct stage *stage, const ckpt_state *state,
                                          ckpt_status status, const struct io *io, ckpt_error *err);

/* For rank 0: makes sure that a resume could open those files, and maps their blocks. */
MUST_CHECK ckpt_status rank_files_check(struct stage *stage, const ckpt_state *state,
                                        ckpt_error *err);
