/* What has become, in a run, of the checkpoint that an export was made from. */
#include "export/source.h"

#include <inttypes.h>
#include <string.h>

#include "os/folder.h"
#include "remote/tiers.h"
#include "run/aside.h"
#include "run/history.h"

bool source_is_superseded(const struct scan *scan, int64_t step, const char *id)
{
    const ckpt_checkpoint *same = scan_find(scan, step);
    if (same)
        return same->info.condition == CKPT_OK && strcmp(same->info.id, id) != 0;
    return scan->count && scan->at[scan->count - 1]->info.step < step;
}

/* A manifest that is damaged may have been its own. */
static ckpt_status holds_source(const char *aside, const struct marker *marker, bool *found,
                                ckpt_error *err)
{
    struct path path;
    struct manifest manifest = {0};
    TRY(path_format(&path, err, "%s/" CHECKPOINT_PREFIX "%" PRId64, aside, marker_step(marker)));
    struct os_info info;
    TRY(os_lstat(path.text, &info, err));
    if (info.kind != OS_FOLDER)
        return CKPT_OK;
    ckpt_status status = checkpoint_read_manifest(path.text, &manifest, err);
    bool damaged = status == CKPT_DAMAGED || status == CKPT_NOT_FOUND;
    *found = damaged || (status == CKPT_OK && marker_is_of(marker, &manifest));
    manifest_clear(&manifest);
    return damaged ? CKPT_OK : status;
}

static ckpt_status is_aside(const ckpt_run *run, const char *kind, const struct marker *marker,
                            bool *found, ckpt_error *err)
{
    struct workplace workplace = run_workplace(run);
    struct strings names = {0};
    *found = false;
    ckpt_status status = workplace_list(&workplace, kind, &names, err);
    for (size_t i = 0; status == CKPT_OK && !*found && i < names.count; i++) {
        struct path aside;
        status = workplace_path(&aside, &workplace, kind, names.at[i], err);
        if (status == CKPT_OK)
            status = holds_source(aside.text, marker, found, err);
    }
    strings_clear(&names);
    return status;
}

/* Nothing with a score is deleted before the history has it. */
static ckpt_status recall_scores(const ckpt_run *run, struct marker *marker, bool *recorded,
                                 ckpt_error *err)
{
    struct history_replay replay = {0};
    ckpt_status status = history_replay_file(&replay, run->path, err);
    json_t *scores = json_object_get(replay.seen, marker_id(marker));
    *recorded = scores != NULL;
    if (status == CKPT_OK && scores)
        status = marker_set_scores(marker, json_incref(scores), err);
    history_replay_clear(&replay);
    return status;
}

static ckpt_status was_given_up_in_store(const ckpt_run *run, const struct marker *marker,
                                         bool *given_up, ckpt_error *err)
{
    struct head record;
    TRY(tiers_read_record(run->path, &record, err));
    const struct head_entry *entry = head_find(&record, marker_id(marker));
    *given_up = entry && (entry->fate == HEAD_REWOUND || entry->fate == HEAD_REPLACED);
    head_clear(&record);
    return CKPT_OK;
}

ckpt_status source_trace(const ckpt_run *run, const struct scan *scan, struct marker *marker,
                         enum source_fate *fate, ckpt_error *err)
{
    const ckpt_checkpoint *same = scan_find(scan, marker_step(marker));
    if (same && same->recognised && marker_is_of(marker, &same->manifest)) {
        *fate = same->info.condition == CKPT_OK ? SOURCE_PRESENT : SOURCE_LOST;
        return *fate == SOURCE_PRESENT
                   ? CKPT_OK
                   : marker_set_scores(marker, manifest_metrics_to_json(&same->manifest), err);
    }
    bool recorded, damaged, rewound;
    *fate = SOURCE_UNKNOWN;
    TRY(recall_scores(run, marker, &recorded, err));
    if (!recorded)
        return CKPT_OK;
    TRY(is_aside(run, ASIDE_DAMAGED "-", marker, &damaged, err));
    TRY(is_aside(run, ASIDE_REWOUND "-", marker, &rewound, err));
    if (!rewound && run->tier)
        TRY(was_given_up_in_store(run, marker, &rewound, err));
    *fate = rewound && !damaged ? SOURCE_WITHDRAWN : SOURCE_LOST;
    return CKPT_OK;
}
