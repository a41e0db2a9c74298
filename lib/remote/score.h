/* Scoring and pinning a checkpoint in both tiers. It needs no token. */
#pragma once

#include "remote/tiers.h"
#include "run/amend.h"

/* The hook amend. */
MUST_CHECK ckpt_status score_in_tiers(const ckpt_checkpoint *checkpoint,
                                      const struct amendment *change, ckpt_error *err);

/* Gives the store those that were made in the folder alone. The caller clears `tiers`. */
MUST_CHECK ckpt_status score_send_marks(struct tiers *tiers, struct remote *remote,
                                        const struct io *io, ckpt_error *err);
