/* Publishing a staging folder as a step: what may stand in the way, and what is done about it. */
#pragma once

#include "run/run.h"
#include "save/stage.h"

/*
 * Tells, without the lock, whether a commit with these ckpt_save_flag would be refused, or would
 * `skip` the step of `manifest`, which need not have entries yet. A skip may warn.
 */
MUST_CHECK ckpt_status commit_check(ckpt_run *run, const struct manifest *manifest, uint32_t flags,
                                    bool *skip, const struct io *io, ckpt_error *err);

/*
 * Takes the lock, checks again, publishes a stage that has been through stage_sync, and prunes. The
 * caller then closes the stage's folder and reaps.
 */
MUST_CHECK ckpt_status commit_publish(ckpt_run *run, struct stage *stage, uint32_t flags,
                                      struct io *io, ckpt_error *err);
