/* Giving a run, or a lone checkpoint, its tier in a store, and the hooks that reach that. */
#include "remote/open.h"

#include <string.h>

#include "base/alloc.h"
#include "os/folder.h"
#include "os/monitor.h"
#include "os/process.h"
#include "remote/archive.h"
#include "remote/backlog.h"
#include "remote/commit.h"
#include "remote/copies.h"
#include "remote/prune.h"
#include "remote/rules.h"
#include "remote/score.h"
#include "remote/spare.h"
#include "remote/token.h"
#include "remote/uploader.h"
#include "remote/view.h"
#include "retention/plan.h"
#include "run/usage.h"
#include "store/location.h"

static ckpt_status record_damage(const ckpt_checkpoint *copy, ckpt_error *err)
{
    return remote_list_add(&remote_of(copy->tier)->damaged, copy->info.id, err);
}

/* The head alone. A folder that was opened without its store goes by its own files. */
static ckpt_status read_head(const ckpt_run *run, struct tiers *tiers, ckpt_error *err)
{
    struct remote *remote = remote_of(run->tier);
    struct io io = io_start(&run->options);
    struct watch watch;
    *tiers = (struct tiers){.remote = remote};
    if (remote->mode == REMOTE_RECALLED)
        return tiers_read_record(run->path, &tiers->head, err);
    watch_begin_io(&watch, &io);
    ckpt_status status = tiers_read(tiers, remote, NULL, err);
    watch_end(&watch);
    return status;
}

static ckpt_status read_policy(const ckpt_run *run, ckpt_policy **policy, ckpt_error *err)
{
    struct tiers tiers;
    *policy = NULL;
    ckpt_status status = read_head(run, &tiers, err);
    if (status == CKPT_OK && (tiers.head.policy || tiers.remote->mode == REMOTE_CACHED))
        status = head_rules_policy(&tiers.head, tiers.remote->url, policy, err);
    tiers_clear(&tiers);
    return status;
}

static ckpt_status add_former(const ckpt_run *run, const ckpt_policy *now, struct former *former,
                              ckpt_error *err)
{
    struct tiers tiers;
    ckpt_status status = read_head(run, &tiers, err);
    if (status == CKPT_OK)
        status = head_rules_add_former(&tiers.head, tiers.remote->url, now, former, err);
    tiers_clear(&tiers);
    return status;
}

static ckpt_status replay_history(ckpt_run *run, bool archived, struct history_replay *replay,
                                  ckpt_error *err)
{
    struct tiers tiers;
    if (archived)
        return run->settings.remote ? archive_replay(run->settings.remote, replay, err) : CKPT_OK;
    ckpt_status status = read_head(run, &tiers, err);
    /* The folder has the later word on its own checkpoints, and the caller replays those last. */
    if (status == CKPT_OK && run->settings.remote)
        status = archive_replay_head(&tiers.head, replay, err);
    tiers_clear(&tiers);
    return status;
}

static void add_up(const struct head_entries *entries, ckpt_usage *usage)
{
    for (size_t i = 0; i < entries->count; i++) {
        const struct head_entry *entry = &entries->at[i];
        uint64_t bytes = head_fate_keeps_data(entry->fate) ? entry->bytes : 0;
        usage->bytes += bytes;
        usage->rewound_count += bytes && entry->fate == HEAD_REWOUND;
        usage->rewound_bytes += entry->fate == HEAD_REWOUND ? bytes : 0;
        usage->damaged_count += bytes && entry->fate == HEAD_DAMAGED;
        usage->damaged_bytes += entry->fate == HEAD_DAMAGED ? bytes : 0;
    }
}

static ckpt_status measure(ckpt_run *run, ckpt_usage *usage, ckpt_error *err)
{
    struct tiers tiers;
    if (remote_of(run->tier)->mode != REMOTE_CACHED)
        return usage_measure(run->path, usage, err);
    ckpt_status status = read_head(run, &tiers, err);
    *usage = (ckpt_usage){.size = sizeof *usage};
    add_up(&tiers.head.live, usage);
    add_up(&tiers.head.retired, usage);
    tiers_clear(&tiers);
    return status;
}

/* For saves in an outage; and a finished run that is given a store resumes, but saves nothing. */
static ckpt_status take_missing_token(ckpt_run *run, struct io *io, ckpt_error *err)
{
    struct remote *remote = remote_of(run->tier);
    os_monitor_enter();
    bool stranded = remote->role == ROLE_READER && remote->taken_up.has_backlog &&
                    remote->taken_up_by == os_process_id();
    int64_t next_step = remote->taken_up.next_step;
    bool may_claim = !remote->taken_up.writer.text[0] || remote->taken_up.folder_is_ahead;
    os_monitor_leave();
    bool is_owed = token_is_owed(remote, &next_step);
    if (stranded && !may_claim && !is_owed)
        remote_warn_once(remote, io, "stranded",
                         "the folder has checkpoints that its store lacks, and another trainer "
                         "has the store; a save or a push uploads them");
    if (!(is_owed || (stranded && may_claim)) || run_lock_is_held_by_thread())
        return CKPT_OK;
    struct watch watch;
    watch_begin_io(&watch, io);
    ckpt_status status = commit_take_token(run, next_step, true, io, err);
    watch_end(&watch);
    if (status == CKPT_OK)
        uploader_wake(remote->uploader);
    return status;
}

/* A save goes by the folder's record, and others may have scored in either tier since. */
static ckpt_status exchange_scores(ckpt_run *run, struct io *io, ckpt_error *err)
{
    struct remote *remote = remote_of(run->tier);
    os_monitor_enter();
    bool trains =
        remote->taken_up_by == os_process_id() || remote->token_taken_by == os_process_id();
    os_monitor_leave();
    if (!trains || run_lock_is_held_by_thread())
        return CKPT_OK;
    if (remote->mode == REMOTE_GIVEN)
        TRY(backlog_send_marks(remote, io, err));
    follower_catch_up(run->follower, RUN_TO_BE_PRUNED, -1, io);
    return CKPT_OK;
}

static ckpt_status wait_for_uploads(ckpt_run *run, ckpt_error *err)
{
    struct io io = io_start(&run->options);
    TRY(take_missing_token(run, &io, err));
    TRY(uploader_wait(remote_of(run->tier)->uploader, &io, err));
    return exchange_scores(run, &io, err);
}

static void destroy(struct tier *tier)
{
    struct remote *remote = remote_of(tier);
    strings_clear(&remote->damaged);
    strings_clear(&remote->deleted);
    strings_clear(&remote->deferred);
    strings_clear(&remote->held);
    strings_clear(&remote->warned);
    json_decref(remote->manifests);
    mem_free(remote->folder.path);
    mem_free(remote->url);
    mem_free(remote);
}

static const struct tier_calls calls = {
    .find_copy = copy_find,
    .record_damage = record_damage,
    .amend = score_in_tiers,
    .scan = view_scan,
    .policy = read_policy,
    .former = add_former,
    .history = replay_history,
    .measure = measure,
    .spare = spare_for_store,
    .prune = prune_tiers,
    .wait = wait_for_uploads,
    .destroy = destroy,
};

/* `folder` is optional. The caller releases `tier`, also on failure. */
static ckpt_status make(const char *url, const char *folder, enum remote_mode mode,
                        const ckpt_options *options, struct tier **tier, ckpt_error *err)
{
    struct os_id token;
    struct remote *remote = mem_zeroed(1, sizeof *remote);
    if (!remote)
        return error_no_memory(err);
    *tier = &remote->tier;
    remote->tier = (struct tier){1, &calls};
    remote->mode = mode;
    remote->url = mem_string(url);
    remote->manifests = json_object();
    remote->folder.path = folder ? mem_string(folder) : NULL;
    remote->folder.options = *options;
    remote->folder.options.log = NULL;
    remote->folder.options.progress = NULL;
    if (!remote->url || !remote->manifests || !remote->folder.path != !folder)
        return error_no_memory(err);
    TRY(os_random_id(&token, err));
    memcpy(remote->own_token.text, token.text, sizeof remote->own_token.text);
    return CKPT_OK;
}

/* Its checkpoints lie a level deeper, and would pass for damaged ones. */
static ckpt_status refuse_store_as_folder(const char *folder, ckpt_error *err)
{
    struct path path;
    struct os_info info;
    TRY(path_join(&path, folder, RUN_PRIVATE "/" HEAD_NAME, err));
    if (os_lstat(path.text, &info, NULL) != CKPT_OK || info.kind == OS_ABSENT)
        return CKPT_OK;
    return error_set(err, CKPT_INVALID,
                     "%s is a run's store, or a copy of one, and not its folder; name it file://%s",
                     folder, folder);
}

static ckpt_status recall(ckpt_run *run, ckpt_error *err)
{
    struct head record;
    struct path path;
    struct os_info info;
    TRY(path_join(&path, run->path, RECORD_PATH, err));
    if (os_lstat(path.text, &info, NULL) == CKPT_OK && info.kind == OS_ABSENT)
        return CKPT_OK;
    TRY(tiers_read_record(run->path, &record, err));
    ckpt_status status =
        record.url ? make(record.url, run->path, REMOTE_RECALLED, &run->options, &run->tier, err)
                   : CKPT_OK;
    head_clear(&record);
    return status;
}

ckpt_status remote_open(ckpt_run *run, ckpt_error *err)
{
    bool cached = run->is_cache;
    ckpt_run_options *settings = &run->settings;
    if (path_is_url(run->path)) /* another tool's numbered folders, which are only read */
        return CKPT_OK;
    TRY(refuse_store_as_folder(run->path, err));
    if (settings->remote)
        TRY(make(settings->remote, run->path, cached ? REMOTE_CACHED : REMOTE_GIVEN, &run->options,
                 &run->tier, err));
    else if (!run->prefix)
        TRY(recall(run, err));
    struct remote *remote = remote_of(run->tier);
    if (!remote)
        return CKPT_OK;
    settings->remote = settings->remote ? remote->url : NULL;
    remote->keep_local = settings->keep_local || !cached ? settings->keep_local : 1;
    remote->prunes = rules_can_delete(run->policy);
    remote->uploader = uploader_new(remote);
    return remote->uploader ? CKPT_OK : error_no_memory(err);
}

void remote_close(ckpt_run *run, const struct io *io)
{
    struct remote *remote = remote_of(run->tier);
    ckpt_error failure = ERROR_INIT;
    struct io own = *io;
    if (remote && remote->uploader && take_missing_token(run, &own, &failure) != CKPT_OK)
        io_log(io, CKPT_LOG_WARNING, "%s", failure.message);
    bool caught_up = remote && remote->uploader && uploader_close(remote->uploader, io);
    if (remote)
        remote->uploader = NULL;
    if (caught_up && exchange_scores(run, &own, &failure) != CKPT_OK)
        io_log(io, CKPT_LOG_WARNING, "%s", failure.message);
    tier_release(run->tier);
}

bool remote_is_busy(const ckpt_run *run)
{
    const struct remote *remote = remote_of(run->tier);
    return remote && remote->uploader && uploader_is_busy(remote->uploader);
}

void remote_take_up_backlog(ckpt_run *run)
{
    struct remote *remote = remote_of(run->tier);
    os_monitor_enter();
    struct sighting seen = remote->taken_up = remote->scanned;
    remote->taken_up_by = os_process_id();
    os_monitor_leave();
    if (seen.folder_is_writer && seen.has_backlog && token_role(remote) == ROLE_READER) {
        token_hold(remote, ROLE_HEIR, &seen.writer);
        uploader_wake(remote->uploader);
    }
}

void remote_resumed(ckpt_run *run)
{
    struct remote *remote = remote_of(run->tier);
    if (!run->settings.remote || run->group.rank > 0)
        return;
    os_monitor_enter();
    remote->resumed = remote->scanned;
    remote->has_resumed = true;
    os_monitor_leave();
    remote_take_up_backlog(run);
}

static ckpt_status open_place(const char *url, const struct place_in_run *place,
                              const ckpt_options *resolved, ckpt_checkpoint **checkpoint,
                              ckpt_error *err)
{
    if (!place->entry || place->inside.text[0])
        return error_set(err, CKPT_NOT_FOUND,
                         "%s is not a checkpoint of its run; `ckpt ls` lists those", url);
    struct tier *tier = NULL;
    ckpt_status status = make(place->run.text, NULL, REMOTE_CACHED, resolved, &tier, err);
    if (status == CKPT_OK)
        status = copy_open(remote_of(tier), place->entry, resolved, checkpoint, err);
    tier_release(tier);
    return status;
}

ckpt_status remote_open_checkpoint(const char *url, const ckpt_options *resolved,
                                   ckpt_checkpoint **checkpoint, ckpt_error *err)
{
    struct place_in_run place;
    ckpt_status status = location_find_run(url, &place, err);
    if (status == CKPT_OK && place.head.run.text[0])
        status = open_place(url, &place, resolved, checkpoint, err);
    head_clear(&place.head);
    return status;
}
