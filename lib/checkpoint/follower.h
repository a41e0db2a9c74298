/* What follows a run's best checkpoint: a hook that a run shares with its checkpoint handles. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

#include "io/call.h"

enum run_event { RUN_SAVED, RUN_SCORED, RUN_TO_BE_PRUNED };

struct follower {
    _Atomic size_t references;

    /*
     * Is told of an event at `step`, once the run's lock is released. It never fails. True if a
     * checkpoint that it had spared may go now.
     */
    bool (*catch_up)(struct follower *follower, enum run_event event, int64_t step,
                     const struct io *io);

    /* Is shown a plan, under the run's lock, and keeps in it what it has yet to read. */
    void (*spare)(struct follower *follower, ckpt_plan *plan);

    /* Is told, under the run's lock, that a save has replaced the checkpoint with this id. */
    void (*overwritten)(struct follower *follower, const char *id);

    void (*destroy)(struct follower *follower);
};

/* These accept NULL. */

static inline bool follower_catch_up(struct follower *follower, enum run_event event, int64_t step,
                                     const struct io *io)
{
    return follower && follower->catch_up(follower, event, step, io);
}

static inline void follower_spare(struct follower *follower, ckpt_plan *plan)
{
    if (follower)
        follower->spare(follower, plan);
}

static inline void follower_overwritten(struct follower *follower, const char *id)
{
    if (follower)
        follower->overwritten(follower, id);
}

static inline struct follower *follower_retain(struct follower *follower)
{
    if (follower)
        atomic_fetch_add(&follower->references, 1);
    return follower;
}

static inline void follower_release(struct follower *follower)
{
    if (follower && atomic_fetch_sub(&follower->references, 1) == 1)
        follower->destroy(follower);
}
