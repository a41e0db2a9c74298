/* What a trainer does to the head: taking the token, and committing what it has uploaded. */
#include "remote/commit.h"

#include <inttypes.h>
#include <string.h>

#include "remote/collect.h"
#include "remote/files.h"
#include "remote/headless.h"
#include "remote/reconcile.h"
#include "remote/swap.h"
#include "remote/token.h"
#include "remote/verdicts.h"
#include "retention/plan.h"

struct claim {
    ckpt_run *run;
    int64_t step;
};

static ckpt_status store_policy(struct tiers *tiers, const struct claim *claim, ckpt_error *err)
{
    struct remote *remote = tiers->remote;
    ckpt_policy *stored = NULL, *chosen = NULL;
    if (remote->mode == REMOTE_GIVEN)
        TRY(head_rules_adopt(&tiers->head, &remote->folder, err));
    ckpt_status status = head_rules_policy(&tiers->head, remote->url, &stored, err);
    if (status == CKPT_OK)
        status = plan_choose_policy(claim->run, stored, &chosen, err);
    if (status == CKPT_OK)
        status = head_rules_set(&tiers->head, remote->url, chosen, claim->step, err);
    ckpt_policy_free(chosen);
    ckpt_policy_free(stored);
    return status;
}

ckpt_status commit_retire_damaged(struct tiers *tiers, bool all, ckpt_error *err)
{
    struct head *head = &tiers->head;
    for (size_t i = head->live.count; i-- > 0;) {
        const struct manifest *facts = &head->live.at[i].facts;
        const ckpt_checkpoint *local = tiers_local_copy(tiers, facts);
        bool can_be_mended =
            tiers->remote->mode == REMOTE_GIVEN && local && local->info.condition == CKPT_OK;
        if ((all || can_be_mended) && remote_list_has(&tiers->remote->damaged, facts->id))
            TRY(head_retire(head, i, HEAD_DAMAGED, err));
    }
    return CKPT_OK;
}

static ckpt_status claim_head(struct tiers *tiers, void *claim, ckpt_error *err)
{
    struct remote *remote = tiers->remote;
    TRY(token_check_may_save(tiers, err));
    TRY(headless_check_adoptable(remote, &tiers->others, err));
    if (!tiers->head.run.text[0])
        tiers->head.run = remote->own_token;
    tiers->head.writer = remote->own_token;
    TRY(store_policy(tiers, claim, err));
    TRY(tiers_merge_marks(tiers, err));
    return commit_retire_damaged(tiers, true, err);
}

/* The record has the token before anything is committed under it, or that would look like
 * another's. */
ckpt_status commit_take_token(ckpt_run *run, int64_t step, bool deletes, const struct io *io,
                              ckpt_error *err)
{
    struct remote *remote = remote_of(run->tier);
    struct tiers tiers = {0};
    if (remote->in_step)
        return CKPT_OK;
    remote->is_taking_token = true;
    ckpt_status status = swap_head(&tiers, remote, claim_head, &(struct claim){run, step}, err);
    if (status == CKPT_OK)
        status = reconcile(
            &tiers, (struct reconciling){.token = &remote->own_token, .deletes = deletes}, io, err);
    tiers_clear(&tiers);
    TRY(status);
    token_hold(remote, ROLE_TRAINER, &remote->own_token);
    remote->in_step = true;
    return CKPT_OK;
}

ckpt_status commit_tidy(struct tiers *tiers, void *unused, ckpt_error *err)
{
    (void)unused;
    TRY(token_check_held(tiers, &(struct head_id){0}, err));
    TRY(tiers_merge_marks(tiers, err));
    return commit_retire_damaged(tiers, token_role(tiers->remote) == ROLE_TRAINER, err);
}

struct commit {
    const ckpt_checkpoint *checkpoint;
    uint32_t flags;
    bool is_staged;
    bool prunes;
    const struct io *io;
    struct verdicts verdicts; /* of the last edit that changed anything */
};

/* By its id, so that neither an upload that is under way nor another disk can bring it back. */
static ckpt_status retire_local(struct tiers *tiers, const ckpt_checkpoint *local,
                                enum head_fate fate, ckpt_error *err)
{
    struct head_entry *known = head_find_save(&tiers->head, &local->manifest);
    if (!known)
        return head_add(&tiers->head, (struct head_entry){.fate = fate}, &local->manifest, err);
    if (known->fate != HEAD_REWOUND && known->fate != HEAD_REPLACED)
        known->fate = known->fate == HEAD_DAMAGED ? HEAD_REWOUND : fate;
    return CKPT_OK;
}

static ckpt_status clear_the_way(struct tiers *tiers, const struct commit *commit, bool *pinned,
                                 ckpt_error *err)
{
    struct head *head = &tiers->head;
    int64_t step = commit->checkpoint->info.step;
    bool any = false;
    while (head->live.count && head_newest(head)->facts.step >= step) {
        const struct manifest *last = &head_newest(head)->facts;
        bool replaced = last->step == step;
        if (!(commit->flags & (replaced ? CKPT_SAVE_OVERWRITE : CKPT_SAVE_REWIND)))
            return error_set(err, CKPT_EXISTS,
                             "cannot save step %" PRId64 ": %s has just been given step %" PRId64,
                             step, tiers->remote->url, last->step);
        *pinned |= replaced && last->pinned;
        any = true;
        TRY(head_retire(head, head->live.count - 1, replaced ? HEAD_REPLACED : HEAD_REWOUND, err));
    }
    for (size_t i = 0; tiers->remote->mode == REMOTE_GIVEN && i < tiers->local.count; i++) {
        const ckpt_checkpoint *local = tiers->local.at[i];
        enum copy_standing standing = tiers_standing(tiers, local);
        if (local->info.step < step || (standing != COPY_PENDING && standing != COPY_PRUNED))
            continue;
        any = true;
        TRY(retire_local(tiers, local, local->info.step == step ? HEAD_REPLACED : HEAD_REWOUND,
                         err));
    }
    for (size_t i = 0; i < head->live.count; i++) /* the steps that it names are gone */
        if (head->live.at[i].after >= step)
            head->live.at[i].after = step - 1;
    head->rewinds += any;
    return CKPT_OK;
}

static ckpt_status add_entry(struct tiers *tiers, const struct commit *commit, ckpt_error *err)
{
    const ckpt_checkpoint *checkpoint = commit->checkpoint;
    const ckpt_checkpoint *now = scan_find(&tiers->local, checkpoint->info.step);
    bool pinned = false;
    if (commit->is_staged)
        TRY(clear_the_way(tiers, commit, &pinned, err));
    if (head_at_step(&tiers->head, checkpoint->info.step))
        return error_set(err, CKPT_MISMATCH, "%s has another save of step %" PRId64 " than %s",
                         tiers->remote->url, checkpoint->info.step, checkpoint->info.path);
    /* It may have been scored during its upload. */
    if (!now || strcmp(now->info.id, checkpoint->info.id) != 0)
        now = checkpoint;
    struct head_entry entry = entry_for(checkpoint);
    entry.after = head_newest_above(&tiers->head, checkpoint->info.step);
    TRY(head_add(&tiers->head, entry, &now->manifest, err));
    head_at_step(&tiers->head, checkpoint->info.step)->facts.pinned |= pinned;
    return CKPT_OK;
}

static ckpt_status prune(struct tiers *tiers, struct commit *commit, ckpt_error *err)
{
    struct verdicts *verdicts = &commit->verdicts;
    struct head_rules rules = {0};
    ckpt_status status = head_rules_read(&tiers->head, tiers->remote->url, &rules, err);
    if (status == CKPT_OK)
        status = verdicts_make_checked(
            verdicts, tiers, &rules,
            &(struct verdict_scope){.just_uploaded = commit->checkpoint->info.id}, commit->io, err);
    head_rules_clear(&rules);
    return status == CKPT_OK ? verdicts_apply(verdicts, &tiers->head, err) : status;
}

static ckpt_status add_to_head(struct tiers *tiers, void *context, ckpt_error *err)
{
    struct commit *commit = context;
    struct head_id token;
    if (head_find(&tiers->head, commit->checkpoint->info.id))
        return CKPT_OK;
    verdicts_clear(&commit->verdicts);
    TRY(token_check_held(tiers, &token, err));
    TRY(commit_tidy(tiers, NULL, err));
    TRY(add_entry(tiers, commit, err));
    tiers->head.committer = token;
    return commit->prunes ? prune(tiers, commit, err) : CKPT_OK;
}

static ckpt_status commit_to_head(struct remote *remote, struct commit *commit, struct tiers *tiers,
                                  const struct io *io, ckpt_error *err)
{
    commit->io = io;
    ckpt_status status = swap_head(tiers, remote, add_to_head, commit, err);
    if (status == CKPT_OK) {
        io_log(io, CKPT_LOG_INFO, "uploaded step %" PRId64 " to %s", commit->checkpoint->info.step,
               remote->url);
        verdicts_log(&commit->verdicts, remote, io);
    }
    verdicts_clear(&commit->verdicts);
    return status;
}

ckpt_status commit_uploaded(struct remote *remote, const ckpt_checkpoint *local, bool prunes,
                            struct io *io, ckpt_error *err)
{
    struct tiers tiers = {0};
    ckpt_status status = commit_to_head(
        remote, &(struct commit){.checkpoint = local, .prunes = prunes}, &tiers, io, err);
    /* If it was retired meanwhile with no data to its name, nothing else would delete that today.
     */
    const struct head_entry *entry = head_find(&tiers.head, local->info.id);
    if (status == CKPT_OK && entry && entry->fate != HEAD_LIVE && !entry->bytes)
        status = collect_entry(remote, entry, io, err);
    tiers_clear(&tiers);
    return status;
}

ckpt_status commit_staged(struct remote *remote, const char *folder, uint32_t flags,
                          struct tiers *tiers, struct io *io, ckpt_error *err)
{
    ckpt_checkpoint *staged;
    TRY(checkpoint_read(remote->folder.path, folder, -1, &remote->folder.options, &staged, err));
    struct commit commit = {staged, flags, .is_staged = true, .prunes = remote->prunes};
    io_expect(io, staged->info.bytes);
    ckpt_status status = checkpoint_condition(staged, err);
    if (status == CKPT_OK)
        status = files_upload(remote, staged, io, err);
    if (status == CKPT_OK) {
        remote->in_step = false; /* until the caller has reconciled, whatever comes of the swap */
        status = commit_to_head(remote, &commit, tiers, io, err);
    }
    const struct head_entry *entry = head_find(&tiers->head, staged->info.id);
    if (status == CKPT_OK && entry && entry->fate == HEAD_ABANDONED)
        status = error_set(err, CKPT_IO, "the upload to %s took so long that it was given up",
                           remote->url);
    ckpt_checkpoint_free(staged);
    return status;
}
