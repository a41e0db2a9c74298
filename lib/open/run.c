/* Opening and freeing a run handle. */
#include "run/run.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "checkpoint/identify.h"
#include "open/environment.h"
#include "open/export_best.h"
#include "os/folder.h"
#include "os/process.h"
#include "policy/rules.h"
#include "remote/open.h"
#include "retention/plan.h"
#include "run/cadence.h"
#include "run/damage.h"
#include "run/job.h"
#include "store/cache.h"
#include "store/location.h"

static ckpt_status copy_prefix(ckpt_run *run, ckpt_error *err)
{
    const char *prefix = run->settings.prefix;
    if (!prefix)
        return CKPT_OK;
    if (strchr(prefix, '/'))
        return error_set(err, CKPT_INVALID,
                         "the prefix \"%s\" must be the start of a folder's name, such as model_",
                         prefix);
    run->settings.prefix = run->prefix = mem_string(prefix);
    return run->prefix ? CKPT_OK : error_no_memory(err);
}

static ckpt_status join_group(ckpt_run *run, ckpt_error *err)
{
    const ckpt_group *members = &run->members;
    TRY(group_import(&run->members, run->settings.group, err));
    if (run->settings.group)
        run->settings.group = members;
    TRY(group_open(&run->group, members, members->context, err));
    if (members->ranks > 1 && !members->background_context)
        return CKPT_OK;
    return group_open(&run->background, members, members->background_context, err);
}

static ckpt_status configure(ckpt_run *run, const ckpt_run_options *given, bool *mode_alone,
                             ckpt_error *err)
{
    ckpt_run_options *settings = &run->settings;
    ckpt_policy policy;
    TRY(SIZED_READ(ckpt_run_options, settings, given, err));
    TRY(sized_check_flags(settings->flags, CKPT_RUN_FROM_ENV | CKPT_RUN_INCREMENTAL,
                          "ckpt_run_options.flags", err));
    TRY(SIZED_READ(ckpt_policy, &policy, settings->policy, err));
    policy.size = sizeof policy;
    if (settings->flags & CKPT_RUN_FROM_ENV)
        TRY(environment_override(settings, &policy, err));
    if (settings->save_every_steps < 0 || settings->save_every_seconds < 0 ||
        isnan(settings->save_every_seconds))
        return error_set(err, CKPT_INVALID,
                         "save_every_steps and save_every_seconds must be 0 or more");
    TRY(io_resolve(&run->options, settings->io, err));
    if (run->options.flags & CKPT_NO_CHECKSUM)
        return error_set(err, CKPT_INVALID,
                         "a run needs checksums to tell damage; leave out CKPT_NO_CHECKSUM");
    TRY(copy_prefix(run, err));
    TRY(join_group(run, err));
    *mode_alone = policy.mode && !policy.metric;
    TRY(rules_merge(&policy, NULL, &run->policy, err));
    /* A program of 1.0 may hand back a copy of its own length, with this size still in it. */
    settings->size = offsetof(ckpt_run_options, export_best);
    settings->policy = run->policy;
    settings->io = &run->options;
    return CKPT_OK;
}

/* `url` is set if the run has a store. */
static ckpt_status find_folder(const ckpt_run *run, const char *path, struct path *folder,
                               struct path *url, ckpt_error *err)
{
    const char *remote = run->settings.remote;
    if (remote)
        TRY(location_check(remote, err));
    if (remote && !path_is_url(remote))
        return error_set(err, CKPT_INVALID,
                         "the remote \"%s\" is not a URL, such as s3://bucket/run or, for a second "
                         "folder, file:///data/run",
                         remote);
    if (remote)
        TRY(path_set(url, remote, err));
    TRY(os_absolute(folder, path, err));
    if (remote && (run->prefix || (path_is_url(path) && strcmp(folder->text, url->text) != 0)))
        return error_set(err, CKPT_INVALID, "a run with a remote needs a local folder%s",
                         run->prefix ? " of libckpt's own, and takes no prefix"
                                     : ", not a second URL");
    if (path_is_url(path) && !run->prefix) {
        *url = *folder;
        return cache_of_run(folder, url->text, err);
    }
    enum path_kind kind = PATH_ABSENT;
    TRY(identify_path(folder->text, &kind, err));
    return identify_check_run(folder->text, kind, run->prefix != NULL, err);
}

static ckpt_status locate(ckpt_run *run, const char *path, ckpt_error *err)
{
    ckpt_run_options *settings = &run->settings;
    bool from_env = !path && settings->flags & CKPT_RUN_FROM_ENV;
    if (from_env && !(path = os_variable("CKPT_DIR")) && !(path = os_variable("CKPT_REMOTE")))
        return error_set(err, CKPT_INVALID, "CKPT_DIR is not set; set it to the run's folder");
    if (!path)
        return error_set(err, CKPT_INVALID, "ckpt_run_open: path is NULL");
    if (location_check(path, err) != CKPT_OK)
        return error_prepend(err, CKPT_INVALID, "%s", from_env ? "CKPT_DIR: " : "");
    struct path folder, url = {""};
    TRY(find_folder(run, path, &folder, &url, err));
    if (settings->keep_local < 0 || (settings->keep_local && !url.text[0]))
        return error_set(err, CKPT_INVALID, "keep_local must be 1 or more, and needs a remote");
    if (!(run->path = mem_string(folder.text)))
        return error_no_memory(err);
    run->is_cache = path_is_url(path) && !run->prefix;
    settings->remote = url.text[0] ? url.text : NULL; /* until the tier has its own copy */
    if (settings->remote || settings->export_best)
        settings->size = sizeof *settings;
    ckpt_status status = remote_open(run, err);
    if (status != CKPT_OK)
        settings->remote = NULL;
    return status;
}

ckpt_status ckpt_run_open(const char *path, const ckpt_run_options *options, ckpt_run **run,
                          ckpt_error *err)
{
    REQUIRE(run);
    *run = NULL;
    ckpt_run *made = mem_zeroed(1, sizeof(*made));
    if (!made)
        return error_no_memory(err);
    cadence_reset(made, -1, 0);
    made->resumed_step = -1;
    made->started_step = -1;
    bool mode_alone = false;
    ckpt_status status = configure(made, options, &mode_alone, err);
    if (status == CKPT_OK)
        status = locate(made, path, err);
    if (status == CKPT_OK && mode_alone)
        status = plan_use_stored_metric(made, err);
    if (status == CKPT_OK)
        status = export_best_open(made, err);
    if (status == CKPT_OK)
        *run = made;
    else
        ckpt_run_free(made);
    return status;
}

static void free_now(void *handle, const struct io *io)
{
    ckpt_run *run = handle;
    job_retire_latest(run, io);
    remote_close(run, io);
    export_best_close(run, io);
    damage_clear(run);
    ckpt_plan_free(run->last_plan);
    ckpt_policy_free(run->policy);
    group_close(&run->group);
    group_close(&run->background);
    mem_free(run->prefix);
    mem_free(run->path);
    mem_free(run);
}

void ckpt_run_free(ckpt_run *run)
{
    if (!run)
        return;
    /* In a callback, this thread may hold the lock that the save needs: waiting would never end. */
    bool at_work = !ckpt_job_is_done(run->job) || remote_is_busy(run);
    struct run_lock *lock = at_work ? run_lock_held_on(run->path) : NULL;
    if (lock) {
        if (run->job)
            job_detach(run->job);
        run->late_free = (struct unlock_hook){.call = free_now, .context = run};
        run_lock_add_hook(lock, &run->late_free);
        return;
    }
    struct io io = io_start(&run->options);
    free_now(run, &io);
}

const char *ckpt_run_path(const ckpt_run *run)
{
    return run ? run_name(run) : NULL;
}

const ckpt_run_options *ckpt_run_describe(const ckpt_run *run)
{
    return run ? &run->settings : NULL;
}
