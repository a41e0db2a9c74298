/* Retention over what a store holds, decided from the head alone. */
#include "remote/verdicts.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "remote/marks.h"
#include "remote/presence.h"
#include "retention/plan.h"

static void add(struct verdicts *verdicts, struct candidate candidate, const char *id)
{
    snprintf(verdicts->ids[verdicts->count].text, sizeof(struct head_id), "%s", id);
    verdicts->candidates[verdicts->count++] = candidate;
}

static void take_marks(struct candidate *candidate, const struct manifest *facts)
{
    candidate->pinned = facts->pinned;
    candidate->metric_count = facts->metric_count;
    candidate->metric_names = (const char *const *)facts->metric_names;
    candidate->metric_values = facts->metric_values;
}

static void add_entry(struct verdicts *verdicts, struct remote *remote,
                      const struct head_entry *entry)
{
    const struct manifest *facts = &entry->facts;
    struct candidate candidate = {
        .step = facts->step,
        .time = facts->time,
        .has_weights = entry->flags & HEAD_WEIGHTS,
        .has_training = entry->flags & HEAD_TRAINING,
        .has_training_item = entry->flags & HEAD_RESUMABLE,
        .unusable = remote_list_has(&remote->damaged, facts->id) ? "damaged" : NULL,
        .unseen_until = entry->after,
        .bytes = entry->bytes,
        .training_bytes = entry->training_bytes,
    };
    take_marks(&candidate, facts);
    add(verdicts, candidate, facts->id);
}

static ckpt_status add_local(struct verdicts *verdicts, const struct tiers *tiers, size_t position,
                             const struct strings *except, ckpt_error *err)
{
    const ckpt_checkpoint *local = tiers->local.at[position];
    enum copy_standing standing = tiers_standing(tiers, local);
    if ((standing != COPY_PENDING && standing != COPY_PRUNED) ||
        head_at_step(&tiers->head, local->info.step) ||
        (except && strings_contain(except, local->info.id)))
        return CKPT_OK;
    struct candidate candidate = plan_candidate(&tiers->local, position);
    candidate.bytes = local->info.bytes;
    candidate.training_bytes = manifest_bytes(&local->manifest, CKPT_ITEM_TRAINING);
    const struct head_entry *pruned = head_find_save(&tiers->head, &local->manifest);
    if (standing == COPY_PENDING)
        candidate.unseen_until = head_newest_above(&tiers->head, local->info.step);
    size_t at = verdicts->count;
    add(verdicts, candidate, local->info.id);
    if (!pruned)
        return CKPT_OK;
    TRY(manifest_copy_facts(&verdicts->marks[at], &pruned->facts, err));
    TRY(marks_merge(&local->manifest, &tiers->head.run, &verdicts->marks[at], err));
    take_marks(&verdicts->candidates[at], &verdicts->marks[at]);
    return CKPT_OK;
}

ckpt_status verdicts_make(struct verdicts *verdicts, const struct tiers *tiers,
                          const struct head_rules *rules, bool with_local,
                          const struct strings *except, ckpt_error *err)
{
    const struct head *head = &tiers->head;
    size_t locals = with_local ? tiers->local.count : 0, most = head->live.count + locals;
    verdicts->candidates = mem_zeroed(most, sizeof *verdicts->candidates);
    verdicts->ids = mem_zeroed(most, sizeof *verdicts->ids);
    verdicts->marks = mem_zeroed(most, sizeof *verdicts->marks);
    if (!verdicts->candidates || !verdicts->ids || !verdicts->marks)
        return error_no_memory(err);
    for (size_t live = 0, local = 0; live < head->live.count || local < locals;) {
        if (local == locals || (live < head->live.count &&
                                head->live.at[live].facts.step < tiers->local.at[local]->info.step))
            add_entry(verdicts, tiers->remote, &head->live.at[live++]);
        else
            TRY(add_local(verdicts, tiers, local++, except, err));
    }
    struct surroundings surroundings = {
        .run = tiers->remote->url, .former = rules->former.at, .former_count = rules->former.count};
    for (size_t i = 0; i < head->retired.count; i++) {
        const struct head_entry *entry = &head->retired.at[i];
        if (!head_fate_keeps_data(entry->fate) || entry->flags & HEAD_DELETING)
            continue;
        surroundings.other_bytes += entry->bytes;
        surroundings.rewound_bytes += entry->fate == HEAD_REWOUND ? entry->bytes : 0;
    }
    return retention_decide(rules->policy, verdicts->candidates, verdicts->count, &surroundings,
                            &verdicts->decisions, err);
}

/* What a verdict with the local ones drops of the store's is left to a later one, without them. */
static bool deletes_anything(const struct verdicts *verdicts, const struct head *head,
                             bool with_local)
{
    for (size_t i = 0; i < verdicts->count; i++) {
        int32_t action = verdicts->decisions.at[i].action;
        if (with_local
                ? action == CKPT_ACTION_DROP && !head_at_step(head, verdicts->candidates[i].step)
                : action != CKPT_ACTION_KEEP)
            return true;
    }
    return false;
}

const struct head_entry *verdicts_next_displacer(const struct verdicts *verdicts,
                                                 const struct head *head, bool with_local,
                                                 const struct strings *checked)
{
    if (!deletes_anything(verdicts, head, with_local))
        return NULL;
    for (size_t i = verdicts->count; i-- > 0;) {
        const struct decision *decision = &verdicts->decisions.at[i];
        const struct head_entry *entry = head_at_step(head, verdicts->candidates[i].step);
        if (entry && decision->displaces && decision->action != CKPT_ACTION_DROP &&
            !strings_contain(checked, entry->facts.id))
            return entry;
    }
    return NULL;
}

static ckpt_status check_displacers(struct verdicts *verdicts, const struct tiers *tiers,
                                    const struct head_rules *rules,
                                    const struct verdict_scope *scope, struct strings *checked,
                                    const struct io *io, ckpt_error *err)
{
    if (scope->just_uploaded)
        TRY(strings_add(checked, scope->just_uploaded, err));
    TRY(verdicts_make(verdicts, tiers, rules, scope->with_local, scope->except, err));
    for (const struct head_entry *entry;
         (entry = verdicts_next_displacer(verdicts, &tiers->head, scope->with_local, checked));) {
        bool present;
        TRY(strings_add(checked, entry->facts.id, err));
        TRY(presence_check(tiers->remote, entry, io, &present, err));
        if (present)
            continue;
        verdicts_clear(verdicts);
        TRY(verdicts_make(verdicts, tiers, rules, scope->with_local, scope->except, err));
    }
    return CKPT_OK;
}

ckpt_status verdicts_make_checked(struct verdicts *verdicts, const struct tiers *tiers,
                                  const struct head_rules *rules, const struct verdict_scope *scope,
                                  const struct io *io, ckpt_error *err)
{
    struct strings checked = {0};
    ckpt_status status = check_displacers(verdicts, tiers, rules, scope, &checked, io, err);
    strings_clear(&checked);
    return status;
}

void verdicts_clear(struct verdicts *verdicts)
{
    decisions_clear(&verdicts->decisions);
    mem_free(verdicts->candidates);
    mem_free(verdicts->ids);
    for (size_t i = 0; i < verdicts->count; i++)
        manifest_clear(&verdicts->marks[i]);
    mem_free(verdicts->marks);
    *verdicts = (struct verdicts){0};
}

int32_t verdicts_action(const struct verdicts *verdicts, const char *id)
{
    for (size_t i = verdicts->decisions.count; i-- > 0;)
        if (strcmp(verdicts->ids[i].text, id) == 0)
            return verdicts->decisions.at[i].action;
    return CKPT_ACTION_KEEP;
}

ckpt_status verdicts_apply(const struct verdicts *verdicts, struct head *head, ckpt_error *err)
{
    for (size_t i = 0, position = 0; i < verdicts->decisions.count; i++) {
        int32_t action = verdicts->decisions.at[i].action;
        if (action == CKPT_ACTION_DROP) {
            TRY(head_retire(head, position, HEAD_PRUNED, err));
            continue;
        }
        struct head_entry *entry = &head->live.at[position++];
        if (action != CKPT_ACTION_STRIP)
            continue;
        entry->flags &= ~(uint32_t)(HEAD_TRAINING | HEAD_RESUMABLE);
        entry->flags |= HEAD_STRIPPED | HEAD_DELETING;
        entry->bytes -= entry->training_bytes - (entry->training_bytes == entry->bytes);
        entry->training_bytes = 0;
    }
    return CKPT_OK;
}

void verdicts_log(const struct verdicts *verdicts, struct remote *remote, const struct io *io)
{
    const struct decisions *decisions = &verdicts->decisions;
    for (size_t i = 0; i < decisions->count; i++)
        if (decisions->at[i].action != CKPT_ACTION_KEEP)
            io_log(io, CKPT_LOG_INFO, "deleted %s%s/" CHECKPOINT_PREFIX "%" PRId64 " (%s)",
                   decisions->at[i].action == CKPT_ACTION_DROP ? "" : "the training state of ",
                   remote->url, verdicts->candidates[i].step, decisions->at[i].reason);
    for (size_t i = 0; i < decisions->warnings.count; i++)
        remote_warn_once(remote, io, decisions->warnings.at[i], decisions->warnings.at[i]);
    /* The save itself has told of a divergence. */
    for (int kind = NOTICE_DIVERGED + 1; kind < NOTICE_KINDS; kind++) {
        char key[32];
        snprintf(key, sizeof key, "%d %" PRId64, kind, decisions->notices[kind].step);
        if (decisions->notices[kind].message)
            remote_warn_once(remote, io, key, decisions->notices[kind].message);
    }
}
