/* Choosing a checkpoint of a run and exporting it, in one call. */
#include <inttypes.h>

#include "export/best.h"
#include "export/export.h"
#include "store/location.h"

/* How often to choose again when a trainer keeps pruning the checkpoint that was chosen. */
#define MAX_CHOICES 8

/* What export_best has kept may be the only copy of a best that the run has pruned. */
static ckpt_status export_unless_worse(ckpt_run *run, const ckpt_checkpoint *best,
                                       const char *destination, const ckpt_export_options *options,
                                       ckpt_error *err)
{
    bool outranked = false;
    if (run->follower && !path_is_url(destination))
        TRY(best_outranks(run->follower, destination, best, &outranked, err));
    if (!outranked)
        return ckpt_checkpoint_export(best, destination, options, err);
    struct io io = io_start(&run->options);
    io_log(&io, CKPT_LOG_WARNING,
           "%s is left as it is: export_best keeps a model there that beats step %" PRId64
           ", the best that the run still has",
           destination, best->info.step);
    return CKPT_OK;
}

ckpt_status ckpt_run_export(ckpt_run *run, int64_t step, const char *destination,
                            const ckpt_export_options *options, ckpt_error *err)
{
    REQUIRE(run);
    REQUIRE_LOCATION(destination);
    for (int choices = 1;; choices++) {
        ckpt_checkpoint *checkpoint;
        TRY(ckpt_run_find(run, step, &checkpoint, err));
        ckpt_status status = step == CKPT_BEST
                                 ? export_unless_worse(run, checkpoint, destination, options, err)
                                 : ckpt_checkpoint_export(checkpoint, destination, options, err);
        bool vanished = status == CKPT_NOT_FOUND && export_has_vanished(checkpoint);
        ckpt_checkpoint_free(checkpoint);
        if (!vanished || choices == MAX_CHOICES)
            return status;
    }
}
