/* The run that both tiers make up together. */
#include "remote/view.h"

#include "base/alloc.h"
#include "os/monitor.h"
#include "remote/copies.h"
#include "remote/marks.h"
#include "remote/token.h"
#include "store/location.h"
#include "store/objects.h"

/* To spoil one, a writer must delete a checkpoint within it. */
#define MAX_ROUNDS 8

enum purpose { FOR_READING, FOR_SAVE, FOR_STORE_ALONE };

struct merge {
    ckpt_run *run;
    struct tiers tiers;
    int64_t first, last;      /* the steps that are wanted of the store */
    ckpt_error unreachable;   /* why a folder that was opened alone has only its record to go by */
    ckpt_checkpoint **copies; /* for each live entry, or NULL */
    struct scan *scan;
};

static bool is_recalled(const struct merge *merge)
{
    return merge->tiers.remote->mode == REMOTE_RECALLED;
}

static bool is_shown(const struct merge *merge, const ckpt_checkpoint *local)
{
    enum copy_standing standing = tiers_standing(&merge->tiers, local);
    if (merge->tiers.remote->mode == REMOTE_CACHED)
        return standing == COPY_LIVE;
    return is_recalled(merge) || (standing != COPY_OUT && standing != COPY_REPLACED);
}

/* A folder that was opened alone shows what it has seen there, and not what came since. */
static bool needs_copy(const struct merge *merge, const struct head_entry *entry)
{
    const struct tiers *tiers = &merge->tiers;
    const ckpt_checkpoint *local = scan_find(&tiers->local, entry->facts.step);
    if (entry->facts.step < merge->first || entry->facts.step > merge->last)
        return false;
    if (is_recalled(merge))
        return !local && head_find_save(&tiers->record, &entry->facts);
    return !local || !is_shown(merge, local) || local->info.condition != CKPT_OK ||
           checkpoint_is_foreign(local);
}

static ckpt_status open_copy(void *context, size_t index, ckpt_error *err)
{
    struct merge *merge = context;
    struct remote *remote = merge->tiers.remote;
    const struct head_entry *entry = &merge->tiers.head.live.at[index];
    const ckpt_options *options = &merge->run->options;
    if (!needs_copy(merge, entry))
        return CKPT_OK;
    if (merge->unreachable.status != CKPT_OK)
        return copy_outline(remote, entry, options, &merge->unreachable, &merge->copies[index],
                            err);
    return copy_open(remote, entry, options, &merge->copies[index], err);
}

static ckpt_status show_local(struct merge *merge, ckpt_checkpoint *local, ckpt_error *err)
{
    const struct tiers *tiers = &merge->tiers;
    const struct head_entry *entry = head_at_step(&tiers->head, local->info.step);
    if (!is_shown(merge, local) || (entry && merge->copies[entry - tiers->head.live.at]))
        return CKPT_OK;
    enum copy_standing standing = tiers_standing(tiers, local);
    if (standing == COPY_PRUNED)
        entry = head_find_save(&tiers->head, &local->manifest);
    local->info.uploaded =
        standing == COPY_LIVE && !remote_list_has(&tiers->remote->damaged, local->info.id);
    if (entry && (standing == COPY_LIVE || standing == COPY_PRUNED)) {
        ckpt_status status = marks_take(&local->manifest, &tiers->head.run, &entry->facts, err);
        checkpoint_describe_marks(local);
        TRY(status);
    }
    return scan_add(merge->scan, local, err);
}

static ckpt_status gather(struct merge *merge, struct io *io, ckpt_error *err)
{
    const struct tiers *tiers = &merge->tiers;
    struct scan *scan = merge->scan;
    size_t count = tiers->head.live.count;
    bool any = false;
    for (size_t i = 0; i < count && !any; i++)
        any = needs_copy(merge, &tiers->head.live.at[i]);
    if (any)
        TRY(objects_in_parallel(count, open_copy, merge, io, err));
    for (size_t i = 0; i < tiers->local.count; i++)
        TRY(show_local(merge, tiers->local.at[i], err));
    for (size_t i = 0; i < count; i++) {
        if (!merge->copies[i])
            continue;
        merge->copies[i]->follower = follower_retain(merge->run->follower);
        TRY(scan_add(scan, merge->copies[i], err));
    }
    for (size_t i = 0; i < tiers->others.count; i++)
        if (!scan_find(&tiers->local, tiers->others.at[i]->info.step))
            TRY(scan_add(scan, tiers->others.at[i], err));
    scan_sort(scan);
    return CKPT_OK;
}

/* A missing manifest is damage only if the head still names it afterwards. */
static ckpt_status confirm_damage(struct merge *merge, bool *again, ckpt_error *err)
{
    struct remote *remote = merge->tiers.remote;
    struct tiers now = {0};
    ckpt_status status = CKPT_OK;
    for (size_t i = 0; status == CKPT_OK && i < merge->tiers.head.live.count; i++) {
        const ckpt_checkpoint *copy = merge->copies[i];
        if (!copy || copy->info.condition != CKPT_DAMAGED || copy->recognised)
            continue;
        if (!now.remote)
            status = tiers_read(&now, remote, NULL, err);
        const struct head_entry *entry = head_find_save(&now.head, &copy->manifest);
        if (status == CKPT_OK && entry && entry->fate == HEAD_LIVE)
            status = remote_list_add(&remote->damaged, copy->info.id, err);
        else
            *again = true;
    }
    tiers_clear(&now);
    return status;
}

static ckpt_status merge_tiers(struct merge *merge, struct io *io, bool *again, ckpt_error *err)
{
    struct scan *local = &merge->tiers.local, *scan = merge->scan;
    const struct scan *noted = local->notes_problem ? local : &merge->tiers.others;
    size_t count = merge->tiers.head.live.count;
    *scan = (struct scan){
        .linked_step = local->linked_step,
        .best_is_certain = local->best_is_certain || merge->tiers.others.best_is_certain,
        .notes_problem = noted->notes_problem ? mem_string(noted->notes_problem) : NULL,
        .notes_status = noted->notes_status,
        .of_tiers = true};
    merge->copies = (ckpt_checkpoint **)mem_zeroed(count, sizeof(ckpt_checkpoint *));
    if (!merge->copies || (noted->notes_problem && !scan->notes_problem)) {
        mem_free((void *)merge->copies);
        return error_no_memory(err);
    }
    ckpt_status status = gather(merge, io, err);
    if (status == CKPT_OK)
        status = confirm_damage(merge, again, err);
    for (size_t i = 0; i < count; i++)
        ckpt_checkpoint_free(merge->copies[i]);
    mem_free((void *)merge->copies);
    return status;
}

static void warn_if_outdated(const struct merge *merge)
{
    const struct tiers *tiers = &merge->tiers;
    const struct head_entry *newest = head_newest(&tiers->head);
    struct io io = io_start(&merge->run->options);
    ckpt_error warning = ERROR_INIT;
    if (!newest || head_find_save(&tiers->record, &newest->facts) ||
        head_same_id(&tiers->head.committer, &tiers->record.token))
        return;
    error_fill(&warning, CKPT_OK, 0,
               "the run has gone on in %s, so %s alone may lack its best and its latest; give that "
               "as the remote",
               tiers->remote->url, merge->run->path);
    remote_warn_once(tiers->remote, &io, "outdated", warning.message);
}

/* A folder that was opened alone goes to its store only for what it has no copy of. */
static ckpt_status read_if_needed(struct merge *merge, ckpt_error *err)
{
    struct remote *remote = remote_of(merge->run->tier);
    struct tiers *tiers = &merge->tiers, fresh;
    bool needed = false;
    TRY(tiers_recall(tiers, remote, merge->run, 0, err));
    for (size_t i = 0; i < tiers->head.live.count; i++)
        needed |= needs_copy(merge, &tiers->head.live.at[i]);
    if (!needed)
        return CKPT_OK;
    fresh = (struct tiers){0};
    ckpt_status status = location_check(remote->url, &merge->unreachable);
    if (status == CKPT_OK)
        status = tiers_read(&fresh, remote, merge->run, &merge->unreachable);
    tiers_clear(status == CKPT_OK ? tiers : &fresh);
    if (status == CKPT_CANCELLED || status == CKPT_NO_MEMORY)
        return error_copy(err, &merge->unreachable);
    if (status == CKPT_OK) {
        *tiers = fresh;
        warn_if_outdated(merge);
    }
    error_reclassify(&merge->unreachable, status == CKPT_OK ? CKPT_OK : CKPT_IO);
    return CKPT_OK;
}

/* Of a save that it has yet to upload, the store can tell a trainer nothing. */
static bool wants_own_pending(const struct merge *merge)
{
    const struct tiers *tiers = &merge->tiers;
    const struct scan *local = &tiers->local;
    const ckpt_checkpoint *wanted = scan_find(local, merge->first);
    const struct head_entry *newest = head_newest(&tiers->head);
    if (merge->first == CKPT_LATEST && local->count)
        wanted = local->at[local->count - 1];
    if (!wanted || tiers_standing(tiers, wanted) != COPY_PENDING)
        return false;
    return merge->first != CKPT_LATEST || !newest || newest->facts.step < wanted->info.step;
}

/* Reads the folder alone where that will do, so that no save waits for the store. */
static ckpt_status try_record(struct merge *merge, enum purpose purpose, bool *enough,
                              ckpt_error *err)
{
    ckpt_run *run = merge->run;
    struct remote *remote = remote_of(run->tier);
    bool is_of_one = merge->first == merge->last || merge->first == CKPT_LATEST;
    bool is_trainer = remote->mode == REMOTE_GIVEN &&
                      (remote->in_step || (purpose != FOR_SAVE && token_is_owed(remote, NULL)));
    bool follows_rank_0 = run->group.rank > 0 && merge->first == merge->last;
    *enough = false;
    if (!follows_rank_0 && !(is_trainer && (purpose == FOR_SAVE || is_of_one)))
        return CKPT_OK;
    TRY(tiers_recall(&merge->tiers, remote, run, merge->first < 0 ? 0 : merge->first, err));
    const ckpt_checkpoint *local = scan_find(&merge->tiers.local, merge->first);
    *enough = merge->tiers.head.run.text[0] &&
              (follows_rank_0 ? local && is_shown(merge, local)
                              : purpose == FOR_SAVE || wants_own_pending(merge));
    return CKPT_OK;
}

static ckpt_status read_for(struct merge *merge, enum purpose purpose, ckpt_error *err)
{
    struct remote *remote = remote_of(merge->run->tier);
    struct tiers *tiers = &merge->tiers;
    bool enough;
    if (remote->mode == REMOTE_RECALLED)
        return read_if_needed(merge, err);
    if (purpose == FOR_STORE_ALONE)
        return tiers_read(tiers, remote, NULL, err);
    TRY(try_record(merge, purpose, &enough, err));
    if (!enough) {
        tiers_clear(tiers);
        TRY(tiers_read(tiers, remote, merge->run, err));
    }
    if (merge->first == CKPT_LATEST && tiers->head.live.count)
        merge->first = head_newest(&tiers->head)->facts.step;
    struct sighting sighting = tiers_sighting(tiers);
    os_monitor_enter();
    remote->scanned = sighting;
    os_monitor_leave();
    return purpose == FOR_SAVE ? token_check_may_save(tiers, err) : CKPT_OK;
}

static ckpt_status scan_range(ckpt_run *run, int64_t first, int64_t last, enum purpose purpose,
                              struct scan *scan, ckpt_error *err)
{
    struct io io = io_start(&run->options);
    struct watch watch;
    ckpt_status status = CKPT_OK;
    bool again = true;
    *scan = (struct scan){0};
    if (purpose ==
        FOR_SAVE) /* it may be on the thread of a background save, whose caller has a watch */
        io.options.progress = NULL;
    watch_begin_io(&watch, &io);
    for (int round = 0; status == CKPT_OK && again && round < MAX_ROUNDS; round++) {
        struct merge merge = {
            .run = run, .first = first, .last = last, .unreachable = ERROR_INIT, .scan = scan};
        again = false;
        scan_clear(scan);
        status = read_for(&merge, purpose, err);
        if (status == CKPT_OK)
            status = merge_tiers(&merge, &io, &again, err);
        tiers_clear(&merge.tiers);
    }
    watch_end(&watch);
    if (status != CKPT_OK)
        scan_clear(scan);
    return status;
}

ckpt_status view_scan(ckpt_run *run, int64_t step, struct scan *scan, ckpt_error *err)
{
    if (step != SCAN_ALL) {
        TRY(scan_range(run, step, step == CKPT_LATEST ? INT64_MAX : step, FOR_READING, scan, err));
        const ckpt_checkpoint *found =
            step == CKPT_LATEST && scan->count ? scan->at[scan->count - 1] : scan_find(scan, step);
        if (found && found->info.condition == CKPT_OK)
            return CKPT_OK;
        scan_clear(scan);
    }
    return scan_range(run, 0, INT64_MAX, FOR_READING, scan, err);
}

ckpt_status view_scan_for_save(ckpt_run *run, int64_t step, struct scan *scan, ckpt_error *err)
{
    return scan_range(run, step, INT64_MAX, FOR_SAVE, scan, err);
}

ckpt_status view_scan_store(ckpt_run *run, struct scan *scan, ckpt_error *err)
{
    return scan_range(run, 0, INT64_MAX, FOR_STORE_ALONE, scan, err);
}
