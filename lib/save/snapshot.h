/* A copy of a state that no longer depends on the caller's. */
#pragma once

#include "run/run.h"
#include "run/snapshot_buffer.h"
#include "tensor/devices.h"

/* Also after a failure, the caller frees `state`, and waits for `pending` and clears it. */
struct snapshot {
    ckpt_state *state;
    bool borrows;           /* some of its tensors are still the caller's */
    struct devices pending; /* those that are still copying others into it */
};

/* With `borrow`, copies only the tensors that CKPT_SAVE_NO_COPY reads at once. */
MUST_CHECK ckpt_status snapshot_take(struct snapshot *snapshot, const ckpt_run *run, int64_t step,
                                     const ckpt_state *state, bool borrow,
                                     struct snapshot_buffer *buffer, ckpt_error *err);
