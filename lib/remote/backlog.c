/* Working off what a store lacks: uploads, marks and deletions. */
#include "remote/backlog.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "io/watch.h"
#include "os/monitor.h"
#include "os/process.h"
#include "remote/collect.h"
#include "remote/commit.h"
#include "remote/files.h"
#include "remote/headless.h"
#include "remote/marks.h"
#include "remote/reconcile.h"
#include "remote/score.h"
#include "remote/swap.h"
#include "remote/verdicts.h"
#include "run/amend.h"
#include "run/aside.h"

struct round {
    struct backlog *backlog;
    struct remote *remote;
    struct io *io;
    struct tiers tiers;
    struct head_rules rules;
    struct verdicts verdicts;
    const ckpt_checkpoint *next;
    bool has_unsendable;
};

void backlog_clear(struct backlog *backlog)
{
    strings_clear(&backlog->unsendable);
}

static bool prunes(const struct round *round)
{
    return round->remote->prunes && !round->backlog->only_copies;
}

static void announce(struct backlog *backlog, const char *id, size_t waiting)
{
    os_monitor_enter();
    snprintf(backlog->sending.text, sizeof backlog->sending.text, "%s", id);
    backlog->waiting = waiting;
    os_monitor_leave();
}

static bool is_due(const struct round *round, const ckpt_checkpoint *local)
{
    return tiers_standing(&round->tiers, local) == COPY_PENDING &&
           verdicts_action(&round->verdicts, local->info.id) != CKPT_ACTION_DROP;
}

/* As the store's newest, one that has been stripped would leave a new machine nothing to resume. */
static bool must_wait(const struct round *round, const ckpt_checkpoint *local, bool whole_follows)
{
    const struct head_entry *newest = head_newest(&round->tiers.head);
    return whole_follows && !(entry_for(local).flags & HEAD_TRAINING) &&
           (!newest || newest->facts.step < local->info.step);
}

/* The newest is what a new machine needs, and the oldest that is kept is often the best. */
static void choose(struct round *round)
{
    struct backlog *backlog = round->backlog;
    const struct scan *local = &round->tiers.local;
    uint64_t bytes = 0;
    size_t waiting = 0;
    bool whole_follows = false;
    for (size_t i = local->count; i-- > 0;) {
        const ckpt_checkpoint *checkpoint = local->at[i];
        if (!is_due(round, checkpoint))
            continue;
        if (strings_contain(&backlog->unsendable, checkpoint->info.id)) {
            round->has_unsendable = true;
            continue;
        }
        if (!round->next ||
            (backlog->oldest_is_next && !must_wait(round, checkpoint, whole_follows)))
            round->next = checkpoint;
        whole_follows |= (entry_for(checkpoint).flags & HEAD_TRAINING) != 0;
        bytes += checkpoint->info.bytes;
        waiting++;
    }
    backlog->oldest_is_next = waiting > 1 && !backlog->oldest_is_next;
    round->io->total = round->io->done + bytes;
    announce(backlog, round->next ? round->next->info.id : "", waiting);
}

static ckpt_status write_new_id(struct run_lock *lock, const ckpt_checkpoint *local,
                                const struct io *io, ckpt_error *err)
{
    struct os_id id;
    struct manifest manifest;
    TRY(os_random_id(&id, err));
    ckpt_status status = checkpoint_read_manifest(local->info.path, &manifest, err);
    if (status == CKPT_OK && strcmp(manifest.id, local->info.id) == 0) {
        memcpy(manifest.id, id.text, sizeof manifest.id);
        json_object_del(manifest.original, MANIFEST_UPLOADED);
        status = amend_rewrite(lock, local->info.path, &manifest, io, err);
    }
    manifest_clear(&manifest);
    return status;
}

/* The store has given up its id, and a retired id is never used again. */
static ckpt_status give_new_id(struct round *round, ckpt_error *err)
{
    struct run_lock lock;
    ckpt_status status = run_lock(&lock, round->remote->folder.path, round->io, err);
    if (status == CKPT_OK)
        status = write_new_id(&lock, round->next, round->io, err);
    run_unlock(&lock);
    return status;
}

static ckpt_status upload_next(struct round *round, ckpt_error *err)
{
    struct backlog *backlog = round->backlog;
    const ckpt_checkpoint *next = round->next;
    if (!backlog->only_copies) /* whoever waits learns what is to go, even if no byte moves */
        TRY(io_advance(round->io, 0, err));
    bool is_retired = head_find(&round->tiers.head, next->info.id) ||
                      marks_are_noted(&next->manifest, &round->tiers.head.run);
    ckpt_status status =
        is_retired ? give_new_id(round, err) : files_upload(round->remote, next, round->io, err);
    if (status == CKPT_DAMAGED) {
        backlog->damage = *err;
        error_add(&backlog->damage, false, ", so that checkpoint cannot be uploaded");
        io_log(round->io, CKPT_LOG_WARNING, "%s", backlog->damage.message);
        return strings_add(&backlog->unsendable, next->info.id, err);
    }
    if (status != CKPT_OK || is_retired)
        return status == CKPT_NOT_FOUND ? CKPT_OK : status; /* another process has pruned it */
    TRY(commit_uploaded(round->remote, next, prunes(round), round->io, err));
    backlog->uploaded++;
    return CKPT_OK;
}

/* What is not deleted now stays retired, for the next round or trainer. So it is only a warning. */
static ckpt_status delete_what_is_due(struct round *round, bool *any, ckpt_error *err)
{
    struct remote *remote = round->remote;
    ckpt_error failure = ERROR_INIT;
    ckpt_status status = collect_retired(&round->tiers, any, round->io, &failure);
    if (status == CKPT_OK && !*any && !round->next && !atomic_exchange(&remote->collected, true)) {
        status = collect_abandoned(&round->tiers, &failure);
        *any = true;
    }
    if (status == CKPT_CANCELLED)
        return error_copy(err, &failure);
    if (status != CKPT_OK) {
        *any = false;
        error_add(&failure, true, "the uploads go on, but deleting from the store failed: ");
        remote_warn_once(remote, round->io, "deleting", failure.message);
    }
    return CKPT_OK;
}

/* Nobody can be sure to have added a file before the upload, so this looks afterwards. */
static void warn_of_extras(const struct tiers *tiers, const struct io *io)
{
    struct remote *remote = tiers->remote;
    for (size_t i = 0; i < tiers->local.count && !remote_list_has(&remote->warned, "extras"); i++) {
        const ckpt_checkpoint *local = tiers->local.at[i];
        struct strings extras = {0};
        ckpt_error warning = ERROR_INIT;
        if (tiers_standing(tiers, local) == COPY_LIVE && local->info.condition == CKPT_OK &&
            aside_list_extras(local, &extras, NULL) == CKPT_OK && extras.count) {
            error_fill(&warning, CKPT_OK, 0,
                       "%s/%s was added after its save, and such files are not uploaded; give it "
                       "to the save, or under Trainer write it in save_model()",
                       local->info.path, extras.at[0]);
            remote_warn_once(remote, io, "extras", warning.message);
        }
        strings_clear(&extras);
    }
}

static bool has_unsent_marks(const struct tiers *tiers)
{
    for (size_t i = 0; i < tiers->local.count; i++)
        if (tiers->local.at[i]->info.condition == CKPT_OK &&
            marks_are_unsent(&tiers->local.at[i]->manifest, &tiers->record))
            return true;
    return false;
}

ckpt_status backlog_send_marks(struct remote *remote, struct io *io, ckpt_error *err)
{
    struct tiers tiers;
    struct watch watch;
    ckpt_status status = tiers_recall(&tiers, remote, &remote->folder, 0, err);
    if (status == CKPT_OK)
        warn_of_extras(&tiers, io);
    watch_begin_io(&watch, io);
    if (status == CKPT_OK && has_unsent_marks(&tiers))
        status = score_send_marks(&tiers, remote, io, err);
    watch_end(&watch);
    tiers_clear(&tiers);
    return status;
}

static size_t count_damaged(const struct remote *remote)
{
    os_monitor_enter();
    size_t count = remote->damaged.count;
    os_monitor_leave();
    return count;
}

/* One that could not be read just now may be waiting too. */
static ckpt_status check_nothing_is_left(const struct round *round, ckpt_error *err)
{
    const struct tiers *tiers = &round->tiers;
    for (size_t i = 0; i < tiers->local.count; i++) {
        const ckpt_checkpoint *local = tiers->local.at[i];
        if (local->info.condition == CKPT_IO && !head_at_step(&tiers->head, local->info.step))
            return checkpoint_condition(local, err);
    }
    return round->has_unsendable ? error_copy(err, &round->backlog->damage) : CKPT_OK;
}

static ckpt_status play(struct round *round, bool *again, ckpt_error *err)
{
    struct backlog *backlog = round->backlog;
    struct tiers *tiers = &round->tiers;
    size_t damaged = count_damaged(round->remote);
    TRY(swap_head(tiers, round->remote, commit_tidy, NULL, err));
    if (prunes(round)) {
        TRY(head_rules_read(&tiers->head, round->remote->url, &round->rules, err));
        struct verdict_scope scope = {.with_local = true, .except = &backlog->unsendable};
        TRY(verdicts_make_checked(&round->verdicts, tiers, &round->rules, &scope, round->io, err));
    }
    choose(round);
    struct reconciling how = {.deletes = !backlog->only_copies, .verdicts = &round->verdicts};
    TRY(reconcile(tiers, how, round->io, err));
    if (!backlog->only_copies)
        TRY(delete_what_is_due(round, again, err));
    *again |= round->next || count_damaged(round->remote) != damaged;
    if (round->next)
        return upload_next(round, err);
    if (*again)
        return CKPT_OK;
    warn_of_extras(tiers, round->io);
    return check_nothing_is_left(round, err);
}

ckpt_status backlog_drain(struct backlog *backlog, struct remote *remote, struct io *io,
                          ckpt_error *err)
{
    struct watch watch;
    ckpt_error failure = ERROR_INIT;
    ckpt_status status = CKPT_OK;
    watch_begin_io(&watch, io);
    for (bool again = true; status == CKPT_OK && again;) {
        struct round round = {.backlog = backlog, .remote = remote, .io = io};
        again = false;
        status = play(&round, &again, &failure);
        verdicts_clear(&round.verdicts);
        head_rules_clear(&round.rules);
        tiers_clear(&round.tiers);
    }
    watch_end(&watch);
    os_monitor_enter();
    backlog->sending.text[0] = '\0';
    os_monitor_leave();
    return status == CKPT_OK ? status : error_copy(err, &failure);
}
