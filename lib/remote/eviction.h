/* Deleting the local copies that a run with a store no longer needs. */
#pragma once

#include "remote/verdicts.h"
#include "run/lock.h"

/* Start from {0}. */
struct eviction {
    const struct tiers *tiers;
    const char **reasons; /* for each local checkpoint: why it may go, or NULL */
};

/* Whether keep_local leaves a live copy to the store. */
bool eviction_is_surplus(const struct tiers *tiers, const ckpt_checkpoint *local);

/*
 * It asks the store, so it comes before the lock. `verdicts` (optional) are on both tiers. What it
 * has planned before a failure still holds.
 */
MUST_CHECK ckpt_status eviction_plan(struct eviction *eviction, const struct tiers *tiers,
                                     const struct verdicts *verdicts, const struct io *io,
                                     ckpt_error *err);
MUST_CHECK ckpt_status eviction_carry_out(const struct eviction *eviction, struct run_lock *lock,
                                          const struct io *io, ckpt_error *err);
void eviction_clear(struct eviction *eviction);
