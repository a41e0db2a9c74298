/* Making a local copy of a checkpoint in the store. That is no save, and prunes nothing. */
#pragma once

#include "remote/remote.h"

/*
 * Publishes `copy` in the run's folder, in place of a damaged or stripped one, and opens that.
 * Damage to the copy is recorded.
 */
MUST_CHECK ckpt_status download(ckpt_run *run, const ckpt_checkpoint *copy, struct io *io,
                                ckpt_checkpoint **local, ckpt_error *err);

/*
 * Replaces the handle that a resume has chosen by one that is local and has all that either tier
 * has. On failure it may be left as the store's copy.
 */
MUST_CHECK ckpt_status download_if_needed(ckpt_run *run, ckpt_checkpoint **chosen, struct io *io,
                                          ckpt_error *err);
