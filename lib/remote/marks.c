/* Merging a checkpoint's pin and scores between its local manifest and the head. */
#include "remote/marks.h"

#include <math.h>

#include "format/json/json.h"

static const json_t *note_of(const struct manifest *local, const struct head_id *run)
{
    const json_t *note = json_object_get(local->original, MANIFEST_UPLOADED);
    return json_has_text(json_object_get(note, "run"), run->text) ? note : NULL;
}

bool marks_are_noted(const struct manifest *local, const struct head_id *run)
{
    return note_of(local, run) != NULL;
}

static const json_t *noted_score(const json_t *note, const char *metric)
{
    return json_object_get(json_object_get(note, "metrics"), metric);
}

static bool is_as_noted(const json_t *note, const char *metric, double score)
{
    double noted;
    return json_to_score(noted_score(note, metric), &noted) &&
           (noted == score || (isnan(noted) && isnan(score)));
}

static bool pin_is_as_noted(const json_t *note, bool pinned)
{
    const json_t *noted = json_object_get(note, "pinned");
    return !json_is_null(noted) && json_is_true(noted) == pinned;
}

bool marks_match_note(const struct manifest *local, const struct head_id *run,
                      const struct manifest *stored)
{
    const json_t *note = note_of(local, run);
    bool same = note && pin_is_as_noted(note, stored->pinned) &&
                json_object_size(json_object_get(note, "metrics")) == stored->metric_count;
    for (size_t i = 0; same && i < stored->metric_count; i++)
        same = is_as_noted(note, stored->metric_names[i], stored->metric_values[i]);
    return same;
}

bool marks_are_unsent(const struct manifest *local, const struct head *record)
{
    const struct head_entry *entry = head_find_save(record, local);
    if (!entry || entry->fate != HEAD_LIVE)
        return false;
    return marks_are_noted(local, &record->run) ? !marks_match_note(local, &record->run, local)
                                                : !manifest_is_marked_alike(&entry->facts, local);
}

/* Without a note, every local mark counts as a change. */
ckpt_status marks_merge(const struct manifest *local, const struct head_id *run,
                        struct manifest *stored, ckpt_error *err)
{
    const json_t *note = note_of(local, run);
    if (!pin_is_as_noted(note, local->pinned))
        stored->pinned = local->pinned;
    for (size_t i = 0; i < local->metric_count; i++) {
        const char *metric = local->metric_names[i];
        const double *theirs = manifest_score(stored, metric);
        if (!note || !theirs || json_is_null(noted_score(note, metric)) ||
            is_as_noted(note, metric, *theirs))
            TRY(manifest_set_metric(stored, metric, local->metric_values[i], err));
    }
    return CKPT_OK;
}

static ckpt_status write_note(struct manifest *local, const struct head_id *run,
                              const struct manifest *stored, ckpt_error *err)
{
    json_t *note = json_pack("{s:s, s:b}", "run", run->text, "pinned", stored->pinned);
    if (json_object_set_new(local->original, MANIFEST_UPLOADED, note) != 0 ||
        json_object_set_new(note, "metrics", manifest_metrics_to_json(stored)) != 0)
        return error_no_memory(err);
    return CKPT_OK;
}

ckpt_status marks_take(struct manifest *local, const struct head_id *run,
                       const struct manifest *stored, ckpt_error *err)
{
    struct manifest merged = {0};
    ckpt_status status = manifest_copy_facts(&merged, stored, err);
    if (status == CKPT_OK)
        status = marks_merge(local, run, &merged, err);
    if (status == CKPT_OK)
        status = manifest_copy_facts(local, &merged, err);
    manifest_clear(&merged);
    return status == CKPT_OK && run->text[0] ? write_note(local, run, stored, err) : status;
}

void marks_forget_copy(struct manifest *manifest)
{
    json_object_del(manifest->original, MANIFEST_UPLOADED);
    json_object_del(manifest->original, "unsynced");
    manifest->unsynced = false;
    manifest_end_strip(manifest);
}
