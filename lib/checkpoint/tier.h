/*
 * A run's second tier, in a store: the hooks by which the lower folders reach lib/remote. A run
 * shares it with its checkpoint handles.
 */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

#include "base/error.h"

struct amendment;
struct former;
struct history_replay;
struct scan;

struct tier {
    _Atomic size_t references;
    const struct tier_calls *calls;
};

struct tier_calls {
    /* The store's copy of a checkpoint, as it is now; CKPT_NOT_FOUND if it has none. */
    ckpt_status (*find_copy)(const ckpt_checkpoint *checkpoint, ckpt_checkpoint **copy,
                             ckpt_error *err);
    ckpt_status (*record_damage)(const ckpt_checkpoint *copy, ckpt_error *err);
    ckpt_status (*amend)(const ckpt_checkpoint *checkpoint, const struct amendment *change,
                         ckpt_error *err);

    /* As run_scan_tiers. */
    ckpt_status (*scan)(ckpt_run *run, int64_t step, struct scan *scan, ckpt_error *err);

    /* The store's policy, or NULL if it has none; and adding its former rules that `now` lacks. */
    ckpt_status (*policy)(const ckpt_run *run, ckpt_policy **policy, ckpt_error *err);
    ckpt_status (*former)(const ckpt_run *run, const ckpt_policy *now, struct former *former,
                          ckpt_error *err);

    /* Replays the scores that have been moved out of the head, or else those that are in it. */
    ckpt_status (*history)(ckpt_run *run, bool archived, struct history_replay *replay,
                           ckpt_error *err);
    ckpt_status (*measure)(ckpt_run *run, ckpt_usage *usage, ckpt_error *err);

    /*
     * Is shown a plan for the folder, under its lock, and keeps in it what the store may yet need.
     * `is_current` says that the folder has just been given the store's scores.
     */
    void (*spare)(ckpt_run *run, ckpt_plan *plan, bool is_current);
    ckpt_status (*prune)(ckpt_run *run, const ckpt_policy *overrides, uint32_t flags,
                         ckpt_plan **plan, ckpt_error *err);
    ckpt_status (*wait)(ckpt_run *run, ckpt_error *err);
    void (*destroy)(struct tier *tier);
};

/* These two accept NULL. */
static inline struct tier *tier_retain(struct tier *tier)
{
    if (tier)
        atomic_fetch_add(&tier->references, 1);
    return tier;
}

static inline void tier_release(struct tier *tier)
{
    if (tier && atomic_fetch_sub(&tier->references, 1) == 1)
        tier->calls->destroy(tier);
}
