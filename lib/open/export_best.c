/* Checking a run's export_best when it is opened, and giving the run its follower. */
#include "open/export_best.h"

#include <string.h>

#include "base/alloc.h"
#include "export/best.h"
#include "export/destination.h"
#include "export/model_folder.h"
#include "io/local.h"
#include "io/replace.h"
#include "os/folder.h"
#include "retention/plan.h"

/* What follows `folder` in `path`: "" for the same one, and NULL if it lies outside. */
static const char *part_inside(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    if (!text_starts_with(path, folder) || (path[length] && path[length] != '/'))
        return NULL;
    return path + length + (path[length] == '/');
}

/* By the names alone, since the run need not exist yet. */
static ckpt_status check_clear_of_run(const ckpt_run *run, const char *folder, ckpt_error *err)
{
    struct path root, name;
    TRY(destination_resolve(run->path, &root, err));
    if (part_inside(root.text, folder))
        return error_set(err, CKPT_INVALID,
                         "an export replaces its whole folder, and %s holds the run; choose "
                         "another, such as %s/best",
                         folder, run->path);
    const char *inside = part_inside(folder, root.text);
    if (!inside)
        return CKPT_OK;
    TRY(path_format(&name, err, "%.*s", (int)strcspn(inside, "/"), inside));
    if ((run->prefix ? checkpoint_number_of(name.text, run->prefix)
                     : checkpoint_step_of(name.text)) >= 0)
        return error_set(err, CKPT_INVALID,
                         "%s/%s is the name of a checkpoint; choose another folder", run->path,
                         name.text);
    return CKPT_OK;
}

static ckpt_status check_destination(const ckpt_run *run, const char *given, struct path *absolute,
                                     ckpt_error *err)
{
    struct path folder;
    struct os_info info;
    TRY(local_check_path(given, err));
    TRY(os_absolute(absolute, given, err));
    TRY(destination_locate(absolute->text, &folder, err));
    TRY(check_clear_of_run(run, folder.text, err));
    TRY(os_stat(folder.text, &info, err));
    if (info.kind != OS_FOLDER && model_folder_is_named_as_file(absolute->text))
        return error_set(err, CKPT_INVALID, "%s is named like a file, but an export is a folder",
                         absolute->text);
    struct stand_in
        stand_in; /* after a crash, what is left of the old export may lack its marker */
    TRY(replace_find_stand_in(folder.text, &stand_in, err));
    return stand_in.found ? CKPT_OK : destination_check_kind(folder.text, err);
}

static ckpt_status follow(ckpt_run *run, const ckpt_policy *policy, ckpt_error *err)
{
    if (!policy->metric)
        return error_set(err, CKPT_INVALID, "%s has no metric to rank by; give a metric and a mode",
                         run->path);
    if (run->group.rank > 0)
        return CKPT_OK;
    return best_follow(run, run->export_best, policy->metric, policy->mode, &run->follower, err);
}

static ckpt_status set_up(ckpt_run *run, ckpt_error *err)
{
    struct path absolute;
    TRY(check_destination(run, run->settings.export_best, &absolute, err));
    run->settings.export_best = run->export_best = mem_string(absolute.text);
    if (!run->export_best)
        return error_no_memory(err);
    if (run->policy->metric)
        return follow(run, run->policy, err);
    ckpt_policy *policy;
    TRY(plan_policy(run, NULL, &policy, err));
    ckpt_status status = follow(run, policy, err);
    ckpt_policy_free(policy);
    return status;
}

ckpt_status export_best_open(ckpt_run *run, ckpt_error *err)
{
    ckpt_status status = run->settings.export_best ? set_up(run, err) : CKPT_OK;
    return status == CKPT_OK ? status : error_prepend(err, status, "export_best: ");
}

void export_best_close(ckpt_run *run, const struct io *io)
{
    if (run->follower && !run->policy->keep_best) /* which has warned already */
        best_warn_if_unscored(run->follower, io);
    follower_release(run->follower);
    mem_free(run->export_best);
}
