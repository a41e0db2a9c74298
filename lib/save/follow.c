/* What follows a save that succeeded: rank 0 brings export_best up to date. */
#include "save/follow.h"

#include "retention/prune.h"
#include "state/pulse.h"

void follow_save(ckpt_run *run, struct group *group, int64_t step, const struct io *io)
{
    if (!run->rank_0_exports)
        return;
    struct pulse pulse;
    pulse_begin(&pulse, group, io);
    if (group->rank == 0 && follower_catch_up(run->follower, RUN_SAVED, step, &pulse.io))
        prune_spared(run, step, &pulse.io);
    pulse_end(&pulse);
}
