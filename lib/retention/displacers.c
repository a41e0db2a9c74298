/* Verifying the checkpoints on whose account a prune would delete others. */
#include "retention/displacers.h"

#include "run/damage.h"

/*
 * The newest of those that are still to be read, or NULL. Another tool's have no checksums, so only
 * the newest of them, which may be half written, is worth the time.
 */
static ckpt_checkpoint *next_unverified(const ckpt_plan *plan, const struct strings *verified)
{
    bool deletes = plan_deletes_anything(plan), newest = true;
    for (size_t i = plan->count; i-- > 0;) {
        ckpt_checkpoint *checkpoint = plan->scan.at[i];
        if (checkpoint->info.condition != CKPT_OK)
            continue;
        bool displaces = deletes && plan->decisions.at[i].displaces &&
                         plan->verdicts[i].action != CKPT_ACTION_DROP &&
                         !checkpoint_is_foreign(checkpoint);
        if ((newest || displaces) && !strings_contain(verified, checkpoint->info.id))
            return checkpoint;
        newest = false;
    }
    return NULL;
}

ckpt_status displacers_verify(ckpt_run *run, ckpt_plan *plan, struct strings *verified,
                              struct io *io, ckpt_error *err)
{
    for (ckpt_checkpoint *checkpoint; (checkpoint = next_unverified(plan, verified));) {
        ckpt_error problem = ERROR_INIT;
        io_expect(io, checkpoint->info.bytes);
        ckpt_status status = checkpoint_verify(checkpoint, io, &problem);
        if (status == CKPT_OK) {
            TRY(strings_add(verified, checkpoint->info.id, err));
            continue;
        }
        /* Before the lock is taken, a trainer may have pruned it. */
        if (status != CKPT_DAMAGED && status != CKPT_NOT_FOUND)
            return error_copy(err, &problem);
        if (status == CKPT_DAMAGED) {
            io_log(io, CKPT_LOG_WARNING, "%s; it is kept, and fills no slot", problem.message);
            TRY(damage_record(run, checkpoint, err));
        }
        TRY(checkpoint_mark_unusable(checkpoint, &problem, err));
        TRY(plan_decide_again(plan, run, err));
    }
    return CKPT_OK;
}
