/* The checkpoint that an incremental save shares files with. */
#pragma once

#include "run/run.h"
#include "save/stage.h"

/*
 * The one that the handle last saved or resumed, or else the nearest to `step` in the run's folder.
 * It may be damaged, or NULL. Any would be safe, since nothing is shared without a comparison.
 */
MUST_CHECK ckpt_status previous_find(const ckpt_run *run, int64_t step, ckpt_checkpoint **previous,
                                     ckpt_error *err);

/*
 * Shares those files of a written stage that could not be compared beforehand: the caller's own,
 * the compressed ones and the indexes. It also warns of, and records, the damage that has kept any
 * file from being shared.
 */
MUST_CHECK ckpt_status previous_share_written(ckpt_run *run, struct stage *stage,
                                              const struct io *io, ckpt_error *err);
