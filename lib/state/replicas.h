/* Noticing that ranks disagree about an item of which only rank 0's is saved. */
#pragma once

#include "io/call.h"
#include "state/group.h"

/* Collective, after group_enter. Rank 0 warns of such items, once for each `group`. */
MUST_CHECK ckpt_status replicas_compare(struct group *group, const ckpt_state *state,
                                        const struct io *io, ckpt_error *err);
