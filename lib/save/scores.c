/* What becomes of scores when a save meets a checkpoint of its own step. */
#include "save/scores.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

static const double *find_score(const struct manifest *manifest, const char *metric)
{
    for (size_t i = 0; i < manifest->metric_count; i++)
        if (strcmp(manifest->metric_names[i], metric) == 0)
            return &manifest->metric_values[i];
    return NULL;
}

void scores_warn_of_skip(ckpt_run *run, const struct manifest *given,
                         const ckpt_checkpoint *existing, const struct io *io)
{
    for (size_t i = 0; i < given->metric_count; i++) {
        const char *metric = given->metric_names[i];
        const double value = given->metric_values[i];
        const double *stored = find_score(&existing->manifest, metric);
        if (stored && (*stored == value || (isnan(*stored) && isnan(value))))
            continue;
        if (!atomic_exchange(&run->warned_of_skip, true))
            io_log(io, CKPT_LOG_WARNING,
                   "%s exists, so the save is skipped, and its metric \"%s\" (%s) is not recorded; "
                   "score the checkpoint if it holds the weights that were measured, or else "
                   "choose overwrite",
                   existing->info.path, metric, text_figure(value).text);
        return;
    }
}

static bool has_same_files(const struct manifest_entry *entry, const struct manifest_entry *twin)
{
    bool same = twin && twin->files.count == entry->files.count;
    for (size_t i = 0; same && i < entry->files.count; i++)
        same = entry->files.at[i].crc == twin->files.at[i].crc &&
               entry->files.at[i].size == twin->files.at[i].size;
    return same;
}

/* Training state counts too: what was measured may live in any item. */
static bool has_same_contents(const struct manifest *ours, const struct manifest *theirs)
{
    bool same = ours->entry_count == theirs->entry_count;
    for (size_t i = 0; same && i < ours->entry_count; i++) {
        const struct manifest_entry *entry = &ours->entries[i];
        same = has_same_files(entry, manifest_find(theirs, entry->name, entry->is_item));
    }
    return same;
}

ckpt_status scores_inherit(struct manifest *overwrite, const ckpt_checkpoint *existing,
                           ckpt_error *err)
{
    const struct manifest *old = &existing->manifest;
    if (!old->metric_count || !has_same_contents(overwrite, old))
        return CKPT_OK;
    for (size_t i = 0; i < old->metric_count; i++)
        if (!find_score(overwrite, old->metric_names[i]))
            TRY(manifest_append_metric(overwrite, old->metric_names[i], old->metric_values[i],
                                       err));
    return CKPT_OK;
}

void scores_warn_of_overwrite(ckpt_run *run, const struct manifest *overwrite,
                              const ckpt_checkpoint *replaced, const struct io *io)
{
    const struct manifest *old = &replaced->manifest;
    for (size_t i = 0; i < old->metric_count; i++) {
        if (find_score(overwrite, old->metric_names[i]))
            continue;
        if (!atomic_exchange(&run->warned_of_overwrite, true))
            io_log(io, CKPT_LOG_WARNING,
                   "%s was overwritten with other contents, and no longer has the metric \"%s\"; "
                   "give it to the save, or score the checkpoint again",
                   replaced->info.path, old->metric_names[i]);
        return;
    }
}
