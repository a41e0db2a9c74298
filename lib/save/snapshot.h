/* A copy of a state that no longer depends on the caller's. */
#pragma once

#include "run/run.h"
#include "run/snapshot_buffer.h"

struct snapshot {
    ckpt_state *state; /* for the caller to free, also on failure */
    bool borrows;      /* some of its tensors are still the caller's */
};

/* With `borrow`, copies only the tensors that CKPT_SAVE_NO_COPY reads at once. */
MUST_CHECK ckpt_status snapshot_take(struct snapshot *snapshot, const ckpt_run *run, int64_t step,
                                     const ckpt_state *state, bool borrow,
                                     struct snapshot_buffer *buffer, ckpt_error *err);
