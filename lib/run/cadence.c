/* When a run is due to be saved: by steps, by seconds, or on request. */
#include "run/cadence.h"

#include <stdatomic.h>

#include "os/process.h"

_Static_assert(ATOMIC_INT_LOCK_FREE == 2, "a signal handler must be able to request a save");

static bool is_due(const ckpt_run *run, int64_t step)
{
    if (step < 0 || step == run->started_step || step == run->last_step)
        return false;
    return run->requests != run->requests_met ||
           (run->settings.save_every_steps && step % run->settings.save_every_steps == 0) ||
           (run->settings.save_every_seconds > 0 &&
            os_monotonic_time() - run->last_save_time >= run->settings.save_every_seconds);
}

int32_t ckpt_run_should_save(ckpt_run *run, int64_t step)
{
    if (!run)
        return 0;
    struct group_call call = {.kind = GROUP_SHOULD_SAVE, .step = step, .wanted = is_due(run, step)};
    /* It has no way to report a failure, but the save that follows has. */
    return group_enter(&run->group, CKPT_OK, &call, NULL) != CKPT_OK || call.wanted;
}

void ckpt_run_request_save(ckpt_run *run)
{
    if (run)
        atomic_fetch_add(&run->requests, 1);
}

void cadence_reset(ckpt_run *run, int64_t step, uint32_t requests)
{
    run->last_step = step;
    run->last_save_time = os_monotonic_time();
    run->requests_met = requests;
}

struct cadence cadence_begin_save(ckpt_run *run, int64_t step, uint32_t requests)
{
    struct cadence before = {run->requests_met, run->last_save_time};
    run->started_step = step; /* the commit needs last_step as it is */
    run->last_save_time = os_monotonic_time();
    run->requests_met = requests;
    return before;
}

void cadence_end_save(ckpt_run *run, bool saved, struct cadence before)
{
    if (saved) {
        run->last_step = run->started_step;
    } else {
        run->requests_met = before.requests_met;
        run->last_save_time = before.last_save_time;
    }
    run->started_step = -1;
}
