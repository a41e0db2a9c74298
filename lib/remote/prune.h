/* Pruning both tiers on demand. */
#pragma once

#include "remote/remote.h"

/* The hook prune. */
MUST_CHECK ckpt_status prune_tiers(ckpt_run *run, const ckpt_policy *overrides, uint32_t flags,
                                   ckpt_plan **plan, ckpt_error *err);
