/* Scoring and pinning a checkpoint in both tiers. */
#include "remote/score.h"

#include <inttypes.h>
#include <string.h>

#include "remote/reconcile.h"
#include "remote/swap.h"
#include "store/location.h"

struct job {
    const ckpt_checkpoint *checkpoint;
    const struct amendment *change;
    struct remote *remote;
    struct io io;
    struct tiers tiers;
    bool is_in_store;
};

static ckpt_status amend_head(struct tiers *tiers, void *context, ckpt_error *err)
{
    struct job *job = context;
    struct head_entry *entry = head_find_save(&tiers->head, &job->checkpoint->manifest);
    bool has_head = tiers->head.run.text[0];
    job->is_in_store =
        entry && entry->fate == HEAD_LIVE &&
        (has_head || job->remote->mode != REMOTE_GIVEN || !job->checkpoint->info.local);
    if (!job->is_in_store)
        return CKPT_OK;
    TRY(swap_require_head(tiers, err));
    TRY(tiers_merge_marks(tiers, err));
    return amend_manifest(&entry->facts, job->change, err);
}

static const ckpt_checkpoint *local_copy(const struct job *job)
{
    const ckpt_checkpoint *local = scan_find(&job->tiers.local, job->checkpoint->info.step);
    return local && strcmp(local->info.id, job->checkpoint->info.id) == 0 ? local : NULL;
}

/* The store has the change, and the next look at it brings the folder into step if this fails. */
static void follow_in_folder(struct job *job)
{
    const ckpt_checkpoint *local = local_copy(job);
    struct amendment change = *job->change;
    change.is_in_store = true;
    if (local && amend_in_folder(local, &change, &job->io, NULL) != CKPT_OK)
        return;
    if (job->tiers.record.run.text[0] && job->remote->mode != REMOTE_RECALLED) {
        ckpt_status ignored = reconcile(&job->tiers, (struct reconciling){0}, &job->io, NULL);
        (void)ignored;
    }
}

static ckpt_status refuse(const struct job *job, ckpt_error *err)
{
    const ckpt_checkpoint_info *info = &job->checkpoint->info;
    if (head_at_step(&job->tiers.head, info->step))
        return error_set(err, CKPT_MISMATCH,
                         "step %" PRId64 " of %s has been saved anew since it was opened, so "
                         "nothing was recorded",
                         info->step, job->remote->url);
    return error_set(err, CKPT_NOT_FOUND, "%s has been deleted or moved", info->path);
}

static ckpt_status amend_through_store(struct job *job, ckpt_error *err)
{
    TRY(location_check(job->remote->url, err));
    TRY(swap_head(&job->tiers, job->remote, amend_head, job, err));
    const ckpt_checkpoint *local = local_copy(job);
    if (job->is_in_store) {
        follow_in_folder(job);
        return CKPT_OK;
    }
    if (!local || job->remote->mode == REMOTE_CACHED ||
        tiers_standing(&job->tiers, local) > COPY_PRUNED)
        return refuse(job, err);
    return amend_in_folder(local, job->change, &job->io, err);
}

/* Whether the store may have it by now. If not, its upload takes the change along. */
static bool may_be_in_store(const struct job *job)
{
    struct manifest now;
    struct head record = {0};
    const char *folder = job->remote->folder.path;
    bool may = checkpoint_read_manifest(job->checkpoint->info.path, &now, NULL) != CKPT_OK ||
               tiers_read_record(folder, &record, NULL) != CKPT_OK || head_find_save(&record, &now);
    manifest_clear(&now);
    head_clear(&record);
    return may;
}

static ckpt_status amend(struct job *job, ckpt_error *err)
{
    const ckpt_checkpoint *checkpoint = job->checkpoint;
    enum remote_mode mode = job->remote->mode;
    if (!checkpoint->info.local || mode == REMOTE_CACHED ||
        (mode == REMOTE_GIVEN && checkpoint->info.uploaded))
        return amend_through_store(job, err);
    ckpt_status status = amend_in_folder(checkpoint, job->change, &job->io, err);
    if (status == CKPT_NOT_FOUND ||
        (status == CKPT_OK && mode == REMOTE_GIVEN && may_be_in_store(job)))
        return amend_through_store(job, err);
    return status;
}

ckpt_status score_in_tiers(const ckpt_checkpoint *checkpoint, const struct amendment *change,
                           ckpt_error *err)
{
    struct job job = {checkpoint, change, remote_of(checkpoint->tier),
                      .io = io_start(&checkpoint->options)};
    struct watch watch;
    watch_begin_io(&watch, &job.io);
    ckpt_status status = amend(&job, err);
    watch_end(&watch);
    tiers_clear(&job.tiers);
    return status;
}

static ckpt_status merge_marks(struct tiers *tiers, void *unused, ckpt_error *err)
{
    (void)unused;
    return tiers->head.run.text[0] ? tiers_merge_marks(tiers, err) : CKPT_OK;
}

ckpt_status score_send_marks(struct tiers *tiers, struct remote *remote, const struct io *io,
                             ckpt_error *err)
{
    TRY(swap_head(tiers, remote, merge_marks, NULL, err));
    return reconcile(tiers, (struct reconciling){0}, io, err);
}
