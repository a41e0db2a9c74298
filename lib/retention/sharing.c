/* Which files the checkpoints of a plan share, and what that means for their sizes. */
#include "retention/sharing.h"

#include "base/checked.h"
#include "io/share.h"
#include "run/usage.h"

/* A file that cannot be looked at counts as the checkpoint's own. */
static ckpt_status add_names(const ckpt_checkpoint *checkpoint, size_t holder,
                             struct shares *shares, ckpt_error *err)
{
    for (size_t e = 0; checkpoint->info.local && e < checkpoint->manifest.entry_count; e++) {
        const struct manifest_entry *entry = &checkpoint->manifest.entries[e];
        for (size_t i = 0; i < entry->files.count; i++) {
            const struct file_record *file = &entry->files.at[i];
            struct path path;
            struct os_info info;
            if (path_join(&path, checkpoint->info.path, file->name, NULL) != CKPT_OK ||
                os_lstat(path.text, &info, NULL) != CKPT_OK || !share_is_possible(&info))
                continue;
            struct share share = {.key = share_key(&info, file),
                                  .size = info.size,
                                  .holder = holder,
                                  .training = entry->role == CKPT_ITEM_TRAINING};
            TRY(shares_add(shares, share, err));
        }
    }
    return CKPT_OK;
}

static ckpt_status add_own_names(const ckpt_plan *plan, struct shares *shares, ckpt_error *err)
{
    size_t count = plan->scan.count;
    for (size_t i = 0; i < count; i++)
        TRY(add_names(plan->scan.at[i], i, shares, err));
    for (size_t i = 0; plan->rewound && i < plan->rewound->count; i++)
        TRY(add_names(plan->rewound->scan.at[i], count + i, shares, err));
    shares_sort(shares);
    return CKPT_OK;
}

static ckpt_status add_other_names(const struct shares *in_run, struct shares *shares,
                                   ckpt_error *err)
{
    size_t own = shares->count;
    for (size_t first = 0, end; first < own; first = end) {
        end = min_u64(own, shares_end_of_file(shares, first));
        struct share other = {shares->at[first].key, shares->at[first].size, .holder = SIZE_MAX};
        if (shares_count_names(in_run, &other) > end - first)
            TRY(shares_add(shares, other, err));
    }
    shares_sort(shares);
    return CKPT_OK;
}

ckpt_status sharing_find(const ckpt_plan *plan, const struct shares *in_run, struct shares *shares,
                         ckpt_error *err)
{
    if (!in_run->count)
        return CKPT_OK;
    TRY(add_own_names(plan, shares, err));
    return add_other_names(in_run, shares, err);
}

/* NULL for a name outside the plan. */
static ckpt_verdict *verdict_of(const ckpt_plan *plan, const struct share *share)
{
    if (share->holder == SIZE_MAX)
        return NULL;
    return share->holder < plan->count ? &plan->verdicts[share->holder]
                                       : &plan->rewound->verdicts[share->holder - plan->count];
}

/* Tells whether the verdicts remove any of the plan's own names. */
static bool apply_verdicts(const ckpt_plan *plan, struct shares *shares)
{
    bool any = false;
    for (size_t i = 0; i < shares->count; i++) {
        share_apply(&shares->at[i], verdict_of(plan, &shares->at[i])->action);
        any |= shares->at[i].removed;
    }
    return any;
}

static void correct_for_file(ckpt_plan *plan, const struct share *names, size_t count)
{
    bool stays = false;
    for (size_t i = 0; i < count; i++)
        stays |= !names[i].removed;
    for (size_t i = 0; i < count; i++) {
        ckpt_verdict *verdict = verdict_of(plan, &names[i]);
        if (verdict && i > 0)
            verdict->bytes_shared =
                min_u64(verdict->bytes_shared + names[i].size, verdict->checkpoint->info.bytes);
        if (verdict && names[i].removed && (stays || i + 1 < count))
            verdict->bytes_freed -= min_u64(verdict->bytes_freed, names[i].size);
    }
}

/* What has been moved aside may hold on to a file too. A figure is not worth failing for. */
static ckpt_status add_names_in_run(const ckpt_run *run, struct shares *shares, ckpt_error *err)
{
    ckpt_usage usage;
    struct shares in_run = {0};
    ckpt_status status = usage_survey(run->path, &usage, &in_run, NULL);
    if (status == CKPT_OK)
        status = add_other_names(&in_run, shares, NULL);
    shares_clear(&in_run);
    return status == CKPT_NO_MEMORY ? error_no_memory(err) : CKPT_OK;
}

ckpt_status sharing_correct_sizes(const ckpt_run *run, ckpt_plan *plan, ckpt_error *err)
{
    if (run->settings.remote)
        return CKPT_OK;
    struct shares shares = {0};
    ckpt_status status = add_own_names(plan, &shares, err);
    if (status == CKPT_OK && apply_verdicts(plan, &shares))
        status = add_names_in_run(run, &shares, err);
    for (size_t first = 0, end; status == CKPT_OK && first < shares.count; first = end) {
        end = shares_end_of_file(&shares, first);
        correct_for_file(plan, shares.at + first, end - first);
    }
    shares_clear(&shares);
    return status;
}
