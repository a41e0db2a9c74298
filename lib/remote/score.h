/* Scoring and pinning a checkpoint in both tiers. It needs no token. */
#pragma once

#include "run/amend.h"

/* The hook amend. */
MUST_CHECK ckpt_status score_in_tiers(const ckpt_checkpoint *checkpoint,
                                      const struct amendment *change, ckpt_error *err);
