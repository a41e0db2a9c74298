/* Deleting the local copies that a run with a store no longer needs. */
#include "remote/eviction.h"

#include "base/alloc.h"
#include "remote/marks.h"
#include "remote/presence.h"
#include "retention/prune.h"

static bool is_in_run(const struct tiers *tiers, const ckpt_checkpoint *local)
{
    enum copy_standing standing = tiers_standing(tiers, local);
    return local->info.condition == CKPT_OK && standing != COPY_OTHER && standing <= COPY_PRUNED;
}

/* Its pin came too late for the store. */
static bool is_only_whole_copy(const struct tiers *tiers, const ckpt_checkpoint *local)
{
    const struct head_entry *entry = head_find_save(&tiers->head, &local->manifest);
    return entry && entry->fate == HEAD_LIVE && !(entry->flags & HEAD_TRAINING) &&
           (local->info.pinned || entry->facts.pinned) &&
           manifest_bytes(&local->manifest, CKPT_ITEM_TRAINING);
}

static void warn_of_only_whole_copy(struct remote *remote, const ckpt_checkpoint *local,
                                    const struct io *io)
{
    ckpt_error warning = ERROR_INIT;
    error_fill(&warning, CKPT_OK, 0,
               "%s is pinned, but %s had deleted its training state by then, so this copy stays",
               local->info.path, remote->url);
    remote_warn_once(remote, io, warning.message, warning.message);
}

bool eviction_is_surplus(const struct tiers *tiers, const ckpt_checkpoint *local)
{
    int64_t wanted = tiers->remote->keep_local, newer = 0;
    for (size_t i = tiers->local.count; newer < wanted && tiers->local.at[--i] != local;)
        newer += is_in_run(tiers, tiers->local.at[i]);
    return wanted && newer == wanted && is_in_run(tiers, local) &&
           tiers_standing(tiers, local) == COPY_LIVE && !is_only_whole_copy(tiers, local);
}

/* Such a one may displace another, and be lost with the power. */
static bool has_unsynced(const struct tiers *tiers)
{
    for (size_t i = 0; i < tiers->local.count; i++)
        if (tiers->local.at[i]->manifest.unsynced &&
            tiers_standing(tiers, tiers->local.at[i]) == COPY_PENDING)
            return true;
    return false;
}

static const char *reason_to_drop(const struct tiers *tiers, const struct verdicts *verdicts,
                                  const ckpt_checkpoint *local)
{
    struct remote *remote = tiers->remote;
    enum copy_standing standing = tiers_standing(tiers, local);
    bool is_dropped = verdicts && verdicts_action(verdicts, local->info.id) == CKPT_ACTION_DROP;
    if (local->info.pinned || !is_in_run(tiers, local))
        return NULL;
    if (standing == COPY_PRUNED && (is_dropped || remote->mode == REMOTE_CACHED))
        return "pruned from the store";
    if (standing == COPY_PENDING && is_dropped &&
        remote_list_has(&remote->deferred, local->info.id) && !has_unsynced(tiers))
        return "displaced by those in the store";
    return NULL;
}

ckpt_status eviction_plan(struct eviction *eviction, const struct tiers *tiers,
                          const struct verdicts *verdicts, const struct io *io, ckpt_error *err)
{
    struct remote *remote = tiers->remote;
    eviction->tiers = tiers;
    eviction->reasons = (const char **)mem_zeroed(tiers->local.count, sizeof(const char *));
    if (!eviction->reasons)
        return error_no_memory(err);
    for (size_t i = 0; i < tiers->local.count; i++) {
        const ckpt_checkpoint *local = tiers->local.at[i];
        if (is_only_whole_copy(tiers, local))
            warn_of_only_whole_copy(remote, local, io);
        if (!eviction_is_surplus(tiers, local)) {
            eviction->reasons[i] = reason_to_drop(tiers, verdicts, local);
            continue;
        }
        bool present = !remote_list_has(&remote->damaged, local->info.id);
        if (remote->mode == REMOTE_GIVEN)
            TRY(presence_check(remote, head_find_save(&tiers->head, &local->manifest), io, &present,
                               err));
        eviction->reasons[i] = present ? "the store has it" : NULL;
    }
    return CKPT_OK;
}

/* Whether it has no pin or score that the store, or else the plan, did not know of. */
static bool has_no_news(const struct tiers *tiers, const ckpt_checkpoint *scanned,
                        const ckpt_checkpoint *now)
{
    const struct head_entry *entry = head_find_save(&tiers->head, &now->manifest);
    if (tiers_standing(tiers, scanned) == COPY_PENDING)
        return manifest_is_marked_alike(&scanned->manifest, &now->manifest);
    return marks_match_note(&now->manifest, &tiers->head.run, &now->manifest) ||
           (entry && manifest_is_marked_alike(&entry->facts, &now->manifest));
}

ckpt_status eviction_carry_out(const struct eviction *eviction, struct run_lock *lock,
                               const struct io *io, ckpt_error *err)
{
    const struct tiers *tiers = eviction->tiers;
    for (size_t i = eviction->reasons ? tiers->local.count : 0; i-- > 0;) {
        const ckpt_checkpoint *scanned = tiers->local.at[i];
        ckpt_checkpoint *now = NULL;
        if (eviction->reasons[i] && !remote_list_has(&tiers->remote->held, scanned->info.id))
            TRY(tiers_read_again(scanned, &now, err));
        ckpt_status status = now && has_no_news(tiers, scanned, now)
                                 ? prune_drop(lock, now, eviction->reasons[i], io, err)
                                 : CKPT_OK;
        ckpt_checkpoint_free(now);
        TRY(status);
    }
    return CKPT_OK;
}

void eviction_clear(struct eviction *eviction)
{
    mem_free((void *)eviction->reasons);
    *eviction = (struct eviction){0};
}
