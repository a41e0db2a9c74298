/* Taking the files that a caller wrote into a staging folder into its manifest. */
#pragma once

#include "save/stage.h"

/*
 * Checks, syncs and records all that is in the folder; `state` gives the roles. It announces its
 * own bytes to `io`. Call it before stage_write.
 */
MUST_CHECK ckpt_status adopt_staged(struct stage *stage, const ckpt_state *state, struct io *io,
                                    ckpt_error *err);
