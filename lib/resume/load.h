/* Loading one checkpoint into a state, on all the ranks of a group together. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "state/group.h"

/*
 * Collective. `touched_optional` is set if this rank began to fill an item that another checkpoint
 * might not replace. CKPT_DAMAGED may still be due to a race: see checkpoint_detect_race.
 */
MUST_CHECK ckpt_status load_checkpoint(struct group *group, const ckpt_checkpoint *checkpoint,
                                       ckpt_state *state, bool *touched_optional, ckpt_error *err);

/* The item that holds what `rank` saved of the per-rank `item`, or NULL. */
const struct manifest_entry *load_find_rank_item(const ckpt_checkpoint *checkpoint,
                                                 const char *item, uint32_t rank);
