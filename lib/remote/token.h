/* The writer's token: who may commit to a run, and who has been displaced. */
#pragma once

#include "remote/tiers.h"

/* The token that this handle commits under; CKPT_MISMATCH unless the head has it. */
MUST_CHECK ckpt_status token_check_held(const struct tiers *tiers, struct head_id *token,
                                        ckpt_error *err);

/* CKPT_MISMATCH if a save through this handle would come from a trainer that has been displaced. */
MUST_CHECK ckpt_status token_check_may_save(const struct tiers *tiers, ckpt_error *err);

enum role token_role(struct remote *remote);
void token_hold(struct remote *remote, enum role role, const struct head_id *token);

/*
 * Whether a save may commit in the folder before the handle has the token, after this `failure`:
 * the store is only away, and the step comes after all that the folder has seen there.
 */
bool token_can_wait(struct remote *remote, int64_t step, const ckpt_error *failure);

/* Notes such a save. The next save, wait or close then takes the token. `since` is optional. */
void token_owe(struct remote *remote, int64_t step);
bool token_is_owed(const struct remote *remote, int64_t *since);
