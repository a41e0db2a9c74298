/* One look at both tiers: the folder's checkpoints, its record and the head, which must agree. */
#include "remote/tiers.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "os/file.h"
#include "os/monitor.h"
#include "remote/archive.h"
#include "remote/headless.h"
#include "remote/marks.h"
#include "run/aside.h"
#include "store/location.h"

void tiers_clear(struct tiers *tiers)
{
    scan_clear(&tiers->local);
    scan_clear(&tiers->others);
    head_clear(&tiers->record);
    head_clear(&tiers->head);
    mem_free(tiers->version);
    *tiers = (struct tiers){0};
}

ckpt_status tiers_read_record(const char *folder, struct head *record, ckpt_error *err)
{
    struct path path;
    char *bytes;
    size_t length;
    *record = (struct head){0};
    TRY(path_join(&path, folder, RECORD_PATH, err));
    ckpt_status status = os_read_whole(path.text, HEAD_MAX_BYTES, &bytes, &length, err);
    if (status != CKPT_OK)
        return status == CKPT_NOT_FOUND ? CKPT_OK : status;
    status = head_parse(bytes, length, path.text, record, err);
    mem_free(bytes);
    if (status == CKPT_DAMAGED)
        return error_append(err, status, "; remove it, and give the run its remote again");
    return status;
}

static bool is_ours(const ckpt_checkpoint *checkpoint)
{
    return checkpoint->recognised && !checkpoint_is_foreign(checkpoint);
}

const ckpt_checkpoint *tiers_local_copy(const struct tiers *tiers, const struct manifest *save)
{
    const ckpt_checkpoint *local = scan_find(&tiers->local, save->step);
    return local && strcmp(local->info.id, save->id) == 0 ? local : NULL;
}

bool tiers_have_diverged(const struct tiers *tiers)
{
    const struct head *head = &tiers->head, *record = &tiers->record;
    const struct head_entry *newest = head_newest(head);
    if (!head->committer.text[0] || !newest)
        return false;
    if (record->run.text[0])
        return !head_same_id(&head->committer, &record->committer) &&
               !head_same_id(&head->committer, &record->token);
    return !tiers_local_copy(tiers, &newest->facts);
}

/* Whoever has committed since went on from the record's newest, unless they went back. */
static bool leads_to_head(const struct tiers *tiers, int64_t step)
{
    const struct head_entry *shared = head_newest(&tiers->record);
    return !tiers_have_diverged(tiers) ||
           (shared && step < shared->facts.step && tiers->record.rewinds == tiers->head.rewinds &&
            !head_at_step(&tiers->head, step));
}

/* The store has pruned it without knowing of a pin or a score that the folder has given it. */
static bool was_marked_since(const ckpt_checkpoint *local, const struct head *head,
                             const struct head_entry *pruned)
{
    const struct manifest *manifest = &local->manifest;
    if (local->info.condition != CKPT_OK ||
        (pruned && manifest_is_marked_alike(manifest, &pruned->facts)))
        return false;
    return marks_are_noted(manifest, &head->run) ? !marks_match_note(manifest, &head->run, manifest)
                                                 : manifest->pinned;
}

enum copy_standing tiers_standing(const struct tiers *tiers, const ckpt_checkpoint *local)
{
    const struct head *head = &tiers->head;
    bool cached = tiers->remote->mode == REMOTE_CACHED;
    if (!is_ours(local))
        return cached ? COPY_OUT : COPY_OTHER;
    const struct head_entry *entry = head_find_save(head, &local->manifest);
    bool forgotten = !entry && marks_are_noted(&local->manifest, &head->run);
    if (forgotten || (entry && entry->fate == HEAD_PRUNED)) {
        bool went_back = tiers_have_diverged(tiers) && tiers->record.rewinds != head->rewinds;
        if (went_back || head_at_step(head, local->info.step))
            return COPY_OUT;
        return !cached && was_marked_since(local, head, entry) ? COPY_PENDING : COPY_PRUNED;
    }
    if (entry && entry->fate == HEAD_LIVE)
        return COPY_LIVE;
    if (entry && entry->fate == HEAD_REPLACED)
        return COPY_REPLACED;
    if (cached || (entry && entry->fate == HEAD_REWOUND) || !leads_to_head(tiers, local->info.step))
        return COPY_OUT;
    return local->info.condition == CKPT_OK ? COPY_PENDING : COPY_OTHER;
}

bool tiers_have_pending(const struct tiers *tiers)
{
    for (size_t i = 0; i < tiers->local.count; i++)
        if (tiers_standing(tiers, tiers->local.at[i]) == COPY_PENDING)
            return true;
    return false;
}

ckpt_status tiers_merge_marks(struct tiers *tiers, ckpt_error *err)
{
    for (size_t i = 0; i < tiers->local.count; i++) {
        const struct manifest *local = &tiers->local.at[i]->manifest;
        if (tiers_standing(tiers, tiers->local.at[i]) == COPY_LIVE)
            TRY(marks_merge(local, &tiers->head.run, &head_find_save(&tiers->head, local)->facts,
                            err));
    }
    return CKPT_OK;
}

ckpt_status tiers_read_again(const ckpt_checkpoint *scanned, ckpt_checkpoint **now, ckpt_error *err)
{
    ckpt_status status = checkpoint_read_again(scanned, now, err);
    if (status != CKPT_OK)
        return status == CKPT_NOT_FOUND ? CKPT_OK : status;
    if ((*now)->info.condition == CKPT_IO)
        status = checkpoint_condition(*now, err);
    if (status != CKPT_OK || strcmp((*now)->info.id, scanned->info.id) != 0) {
        ckpt_checkpoint_free(*now);
        *now = NULL;
    }
    return status;
}

static bool is_ahead(const struct tiers *tiers)
{
    const struct head_entry *stored = head_newest(&tiers->head);
    const struct scan *local = &tiers->local;
    const ckpt_checkpoint *newest = local->count ? local->at[local->count - 1] : NULL;
    return newest && tiers_standing(tiers, newest) == COPY_PENDING &&
           (!stored || stored->facts.step < newest->info.step) &&
           head_same_id(&tiers->head.writer, &tiers->record.writer);
}

struct sighting tiers_sighting(const struct tiers *tiers)
{
    const struct head *head = &tiers->head;
    const struct scan *local = &tiers->local;
    int64_t newest = local->count ? local->at[local->count - 1]->info.step : -1;
    return (struct sighting){.run = head->run,
                             .writer = head->writer,
                             .sequence = head->sequence,
                             .rewinds = head->rewinds,
                             .next_step = newest + (newest < INT64_MAX),
                             .folder_is_writer = head->writer.text[0] &&
                                                 head_same_id(&head->writer, &tiers->record.token),
                             .has_backlog = tiers_have_pending(tiers),
                             .folder_is_ahead = is_ahead(tiers)};
}

void tiers_remember(const struct tiers *tiers)
{
    struct sighting now = tiers_sighting(tiers);
    os_monitor_enter();
    if (now.sequence >= tiers->remote->seen.sequence)
        tiers->remote->seen = now;
    os_monitor_leave();
}

/* `run` and `sequence` were seen before the head was read, by the folder or else by the handle. */
static ckpt_status check_same_run(const struct tiers *tiers, const struct head_id *run,
                                  int64_t sequence, bool by_folder, ckpt_error *err)
{
    const struct remote *remote = tiers->remote;
    const struct head *head = &tiers->head;
    if (!run->text[0] || (head_same_id(run, &head->run) && head->sequence >= sequence))
        return CKPT_OK;
    const char *problem = !head->run.text[0]              ? "has no run any more"
                          : head_same_id(run, &head->run) ? "has gone back to an earlier state"
                                                          : "holds another run";
    if (!by_folder)
        return error_set(err, CKPT_MISMATCH, "%s %s; something has deleted or replaced its head",
                         remote->url, problem);
    const char *recorded = tiers->record.url ? tiers->record.url : remote->url;
    if (strcmp(recorded, remote->url) != 0)
        problem = head->run.text[0] ? problem : "has no run";
    return error_set(err, CKPT_MISMATCH,
                     "%s %s, but %s belongs to the one at %s; correct the URL and the endpoint, or "
                     "to part them pull from there and then remove %s/" RECORD_PATH,
                     remote->url, problem, remote->folder.path, recorded, remote->folder.path);
}

/* For a folder without a record: if both have checkpoints, they must have one in common. */
static ckpt_status check_related(const struct tiers *tiers, ckpt_error *err)
{
    bool any = false;
    for (size_t i = 0; i < tiers->local.count; i++) {
        const struct manifest *local = &tiers->local.at[i]->manifest;
        if (!is_ours(tiers->local.at[i]))
            continue;
        if (head_find_save(&tiers->head, local) || marks_are_noted(local, &tiers->head.run))
            return CKPT_OK;
        any = true;
    }
    if (!any || !tiers->head.live.count)
        return CKPT_OK;
    return error_set(err, CKPT_MISMATCH,
                     "%s and %s both have checkpoints, and none in common, so they are two runs; "
                     "give an empty folder, or another URL",
                     tiers->remote->folder.path, tiers->remote->url);
}

/* It takes a save by libckpt 1.0, or one into a folder without its record. */
static ckpt_status check_no_clash(const struct tiers *tiers, ckpt_error *err)
{
    for (size_t i = 0; i < tiers->local.count; i++) {
        const ckpt_checkpoint *local = tiers->local.at[i];
        const struct head_entry *entry = head_at_step(&tiers->head, local->info.step);
        if (entry && tiers_standing(tiers, local) == COPY_PENDING &&
            !remote_list_has(&tiers->remote->damaged, entry->facts.id))
            return error_set(err, CKPT_MISMATCH,
                             "%s is another save of step %" PRId64 " than the one in %s; move it "
                             "away to go on from the store, or give another URL",
                             local->info.path, local->info.step, tiers->remote->url);
    }
    return CKPT_OK;
}

/* A copy of a prefix has the run's id too. Only a long run forgets what its head has named. */
static ckpt_status check_no_fork(const struct tiers *tiers, ckpt_error *err)
{
    const struct head *record = &tiers->record;
    const struct remote *remote = tiers->remote;
    const char *recorded = record->url ? record->url : remote->url;
    if (tiers->head.retired.count >= ARCHIVE_BATCH && strcmp(recorded, remote->url) == 0)
        return CKPT_OK;
    for (size_t i = 0; i < record->live.count; i++)
        if (!head_find_save(&tiers->head, &record->live.at[i].facts))
            return error_set(err, CKPT_MISMATCH,
                             "%s is a copy of the run that does not know the step %" PRId64
                             " which %s has seen in %s; give that URL, or an empty folder",
                             remote->url, record->live.at[i].facts.step, remote->folder.path,
                             recorded);
    return CKPT_OK;
}

static ckpt_status check_not_in(const struct tiers *tiers, const char *aside, ckpt_error *err)
{
    for (size_t i = 0; i < tiers->head.live.count; i++) {
        const struct manifest *facts = &tiers->head.live.at[i].facts;
        struct path path;
        struct manifest manifest = {0};
        TRY(path_format(&path, err, "%s/" CHECKPOINT_PREFIX "%" PRId64, aside, facts->step));
        ckpt_status status = checkpoint_read_manifest(path.text, &manifest, err);
        bool same = status == CKPT_OK && strcmp(manifest.id, facts->id) == 0;
        manifest_clear(&manifest);
        if (status != CKPT_OK && status != CKPT_NOT_FOUND && status != CKPT_DAMAGED)
            return status;
        if (same)
            return error_set(err, CKPT_MISMATCH,
                             "%s still has step %" PRId64 ", which %s has gone back from; give "
                             "another URL, or to go on from the store an empty folder",
                             tiers->remote->url, facts->step, tiers->remote->folder.path);
    }
    return CKPT_OK;
}

/* For a folder without a record, which may have been rewound since it was copied to the store. */
static ckpt_status check_none_rewound(const struct tiers *tiers, ckpt_error *err)
{
    struct workplace workplace = run_workplace(&tiers->remote->folder);
    struct strings names = {0};
    if (!tiers->local.count || !tiers->head.live.count)
        return CKPT_OK;
    ckpt_status status = workplace_list(&workplace, ASIDE_REWOUND "-", &names, err);
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++) {
        struct path aside;
        status = workplace_path(&aside, &workplace, ASIDE_REWOUND "-", names.at[i], err);
        if (status == CKPT_OK)
            status = check_not_in(tiers, aside.text, err);
    }
    strings_clear(&names);
    return status;
}

static ckpt_status check_folder(struct tiers *tiers, ckpt_error *err)
{
    const struct head *record = &tiers->record;
    if (tiers->remote->mode == REMOTE_CACHED && !head_same_id(&record->run, &tiers->head.run))
        head_clear(&tiers->record);
    TRY(check_same_run(tiers, &record->run, record->sequence, true, err));
    if (tiers->remote->mode != REMOTE_GIVEN)
        return CKPT_OK;
    if (record->run.text[0]) {
        TRY(check_no_fork(tiers, err));
    } else {
        TRY(check_related(tiers, err));
        TRY(check_none_rewound(tiers, err));
    }
    return check_no_clash(tiers, err);
}

/* A trainer may have started the run since its head was looked for. */
static ckpt_status read_headless(struct tiers *tiers, ckpt_error *err)
{
    struct head late;
    ckpt_error failure = ERROR_INIT;
    ckpt_status status = headless_read(tiers->remote, &tiers->head, &tiers->others, err);
    if (status == CKPT_NOT_FOUND) { /* all that it held was that trainer's probe */
        scan_clear(&tiers->others);
        head_clear(&tiers->head);
        status = headless_read(tiers->remote, &tiers->head, &tiers->others, err);
    }
    if (status != CKPT_DAMAGED && status != CKPT_NOT_FOUND && !tiers->others.count)
        return status;
    if (location_read_head(tiers->remote->url, &late, &tiers->version, &failure) != CKPT_OK)
        return error_copy(err, &failure);
    if (!late.run.text[0])
        return status;
    scan_clear(&tiers->others);
    head_clear(&tiers->head);
    tiers->head = late;
    return CKPT_OK;
}

/* In this order: what the folder has lost by the scan is in the record, and that in the head. */
ckpt_status tiers_read(struct tiers *tiers, struct remote *remote, ckpt_run *scanner,
                       ckpt_error *err)
{
    *tiers = (struct tiers){.remote = remote, .local.linked_step = -1};
    os_monitor_enter();
    struct sighting seen = remote->seen;
    os_monitor_leave();
    if (remote->folder.path && scanner)
        TRY(run_scan(scanner, &tiers->local, err));
    if (remote->folder.path)
        TRY(tiers_read_record(remote->folder.path, &tiers->record, err));
    TRY(location_read_head(remote->url, &tiers->head, &tiers->version, err));
    TRY(check_same_run(tiers, &seen.run, seen.sequence, false, err));
    if (!tiers->head.run.text[0])
        TRY(read_headless(tiers, err));
    TRY(check_folder(tiers, err));
    tiers_remember(tiers);
    return CKPT_OK;
}

ckpt_status tiers_recall(struct tiers *tiers, struct remote *remote, ckpt_run *scanner,
                         int64_t first, ckpt_error *err)
{
    *tiers = (struct tiers){.remote = remote};
    TRY(run_scan_from(scanner, first, &tiers->local, err));
    TRY(tiers_read_record(remote->folder.path, &tiers->record, err));
    return tiers_read_record(remote->folder.path, &tiers->head, err);
}
