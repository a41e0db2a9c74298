/* Bringing a run's folder into step with a head, under the folder's lock. */
#include "remote/reconcile.h"

#include <string.h>

#include "base/alloc.h"
#include "io/plain.h"
#include "os/folder.h"
#include "remote/archive.h"
#include "remote/eviction.h"
#include "remote/marks.h"
#include "retention/prune.h"
#include "run/amend.h"
#include "run/aside.h"
#include "run/history.h"

struct job {
    const struct tiers *tiers;
    struct reconciling how;
    struct io io;
    struct run_lock lock;
    struct head record; /* as it is under the lock */
    struct aside out;
    struct eviction eviction;
};

static bool has_nothing_to_merge(const struct job *job, const ckpt_checkpoint *local)
{
    return marks_match_note(&local->manifest, &job->tiers->head.run, &local->manifest);
}

/* A cache holds nothing that the store has not had. An overwrite keeps a pin that it knew of. */
static bool may_go(const struct job *job, const ckpt_checkpoint *local, enum copy_standing standing)
{
    const struct head *head = &job->tiers->head;
    if (!job->how.deletes || !job->lock.may_delete || local->info.condition != CKPT_OK)
        return false;
    if (job->tiers->remote->mode == REMOTE_CACHED)
        return head_find_save(head, &local->manifest) || has_nothing_to_merge(job, local);
    const struct head_entry *successor = head_at_step(head, local->info.step);
    return standing == COPY_REPLACED &&
           (!local->info.pinned || (successor && successor->facts.pinned));
}

static ckpt_status take_out(struct job *job, const ckpt_checkpoint *scanned, ckpt_error *err)
{
    enum copy_standing standing = tiers_standing(job->tiers, scanned);
    ckpt_checkpoint *now = NULL;
    if (standing == COPY_OUT || standing == COPY_REPLACED)
        TRY(tiers_read_again(scanned, &now, err));
    ckpt_status status = CKPT_OK;
    if (now && may_go(job, now, standing))
        status = prune_drop(&job->lock, now, "the store has moved on", &job->io, err);
    else if (now)
        status = strings_add(&job->out.names, path_name(now->info.path), err);
    ckpt_checkpoint_free(now);
    return status;
}

static ckpt_status move_out(struct job *job, ckpt_error *err)
{
    const struct tiers *tiers = job->tiers;
    for (size_t i = tiers->local.count; i-- > 0;)
        TRY(take_out(job, tiers->local.at[i], err));
    TRY(aside_move(&job->out, &job->lock, ASIDE_REWOUND, err));
    bool by_another = tiers_have_diverged(tiers) || !tiers->record.run.text[0];
    for (size_t i = 0; i < job->out.names.count; i++)
        io_log(&job->io, by_another ? CKPT_LOG_WARNING : CKPT_LOG_INFO,
               "%s has gone on without this folder's %s, which is now in %s", tiers->remote->url,
               job->out.names.at[i], job->out.path);
    return CKPT_OK;
}

static bool is_news(const struct job *job, const struct manifest *facts)
{
    const struct head_entry *before = head_find_save(&job->record, facts);
    const ckpt_checkpoint *local = tiers_local_copy(job->tiers, facts);
    if (before)
        return !manifest_is_marked_alike(&before->facts, facts);
    return !local || !manifest_is_marked_alike(&local->manifest, facts);
}

static ckpt_status extend_history(struct job *job, ckpt_error *err)
{
    const struct head_entry **entries;
    size_t count;
    TRY(archive_scored_entries(&job->tiers->head, &entries, &count, err));
    for (size_t i = 0; i < count; i++)
        if (is_news(job, &entries[i]->facts))
            history_append_at(&job->lock, &entries[i]->facts, entries[i]->facts.time, &job->io);
    mem_free((void *)entries);
    return CKPT_OK;
}

static ckpt_status write_record(struct job *job, const struct head *head, ckpt_error *err)
{
    const struct head *old = &job->record;
    struct head record = *head;
    record.url = job->tiers->remote->url;
    record.token = job->how.token ? *job->how.token : old->token;
    if (old->url && strcmp(old->url, record.url) == 0 && old->sequence == record.sequence &&
        head_same_id(&old->token, &record.token))
        return CKPT_OK;
    struct path path;
    char *text;
    TRY(path_join(&path, job->lock.workplace.folder, RECORD_PATH, err));
    TRY(run_lock_scratch(&job->lock, err));
    if (!old->url)
        TRY(os_sync_parents(job->lock.scratch.path, err));
    TRY(head_to_text(&record, &text, err));
    ckpt_status status =
        plain_replace(path.text, job->lock.scratch.path, text, strlen(text), &job->io, err);
    mem_free(text);
    return status;
}

static ckpt_status take_marks(struct job *job, const ckpt_checkpoint *scanned, ckpt_error *err)
{
    const struct head *head = &job->tiers->head;
    const struct head_entry *entry = head_find_save(head, &scanned->manifest);
    enum copy_standing standing = tiers_standing(job->tiers, scanned);
    if (!entry || (standing != COPY_LIVE && standing != COPY_PRUNED) ||
        scanned->info.condition != CKPT_OK)
        return CKPT_OK;
    const struct manifest *stored = &entry->facts;
    ckpt_checkpoint *now = NULL;
    if (!marks_match_note(&scanned->manifest, &head->run, stored))
        TRY(tiers_read_again(scanned, &now, err));
    ckpt_status status = now ? marks_take(&now->manifest, &head->run, stored, err) : CKPT_OK;
    if (now && status == CKPT_OK)
        status = amend_rewrite(&job->lock, now->info.path, &now->manifest, &job->io, err);
    ckpt_checkpoint_free(now);
    return status;
}

static ckpt_status catch_up(struct job *job, ckpt_error *err)
{
    const struct tiers *tiers = job->tiers;
    TRY(tiers_read_record(job->lock.workplace.folder, &job->record, err));
    if (!head_same_id(&job->record.run, &tiers->head.run))
        head_clear(&job->record);
    if (job->record.sequence > tiers->head.sequence)
        return write_record(job, &job->record, err);
    TRY(move_out(job, err));
    TRY(extend_history(job, err));
    TRY(write_record(job, &tiers->head, err));
    for (size_t i = 0; i < tiers->local.count; i++)
        TRY(take_marks(job, tiers->local.at[i], err));

    ckpt_error failure = ERROR_INIT;
    if (eviction_carry_out(&job->eviction, &job->lock, &job->io, &failure) != CKPT_OK)
        remote_warn_once(tiers->remote, &job->io, failure.message, failure.message);
    return CKPT_OK;
}

ckpt_status reconcile(const struct tiers *tiers, struct reconciling how, const struct io *io,
                      ckpt_error *err)
{
    if (!tiers->head.run.text[0])
        return CKPT_OK;
    struct job job = {.tiers = tiers, .how = how, .io = *io};
    job.io.options.flags &= ~(uint32_t)CKPT_NO_SYNC;
    ckpt_error failure = ERROR_INIT;
    if (how.deletes &&
        eviction_plan(&job.eviction, tiers, how.verdicts, &job.io, &failure) != CKPT_OK)
        remote_warn_once(tiers->remote, io, failure.message, failure.message);
    ckpt_status status = run_lock(&job.lock, tiers->remote->folder.path, &job.io, err);
    bool locked = status == CKPT_OK;
    if (locked)
        status = catch_up(&job, err);
    run_unlock(&job.lock);
    if (locked)
        workdir_reap(&job.lock.workplace, &job.io);
    eviction_clear(&job.eviction);
    aside_clear(&job.out);
    head_clear(&job.record);
    return status;
}
