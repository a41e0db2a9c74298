/* From the RUN and STEP that a person typed to the library's handles. */
#include "runs.h"

#include <ctype.h>
#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "text.h"

/* It fails only if the library will have nothing to do with `path`, as with a URL. */
static ckpt_status is_checkpoint(const char *path, bool *found, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint = NULL;
    ckpt_status status = *path ? ckpt_checkpoint_open(path, NULL, &checkpoint, err) : CKPT_OK;
    *found = checkpoint && *ckpt_checkpoint_describe(checkpoint)->id;
    ckpt_checkpoint_free(checkpoint);
    return status == CKPT_INVALID ? status : CKPT_OK;
}

/* To a trainer, a missing folder is a run that has not begun. Here it is a typing mistake. */
static ckpt_status check_run_folder(const char *path, ckpt_error *err)
{
    struct stat facts;
    bool one_checkpoint;
    TRY(is_checkpoint(path, &one_checkpoint, err));
    if (stat(path, &facts) != 0)
        return fail_system(err, path);
    if (!S_ISDIR(facts.st_mode))
        return fail(err, CKPT_WRONG_FORMAT, "%s is a file, not a run; see `ckpt inspect %s`", path,
                    path);
    if (one_checkpoint)
        return fail(err, CKPT_WRONG_FORMAT,
                    "%s is one checkpoint, not a run; name the folder that holds it", path);
    return CKPT_OK;
}

ckpt_status open_run(const struct call *call, const ckpt_policy *policy, ckpt_run **run,
                     ckpt_error *err)
{
    TRY(check_run_folder(call->operands[0], err));
    ckpt_run_options how = {.size = sizeof how,
                            .policy = policy,
                            .io = &call->settings.io,
                            .prefix = call->settings.prefix,
                            .export_best = call->settings.export_best};
    return ckpt_run_open(call->operands[0], &how, run, err);
}

/* Lists the run at `path` without a warning; NULL if that fails. */
static ckpt_plan *peek_at_run(const char *path, const char *prefix)
{
    ckpt_run_options how = {.size = sizeof how, .prefix = prefix};
    ckpt_run *run = NULL;
    ckpt_plan *plan = NULL;
    bool listed = ckpt_run_open(path, &how, &run, NULL) == CKPT_OK &&
                  ckpt_run_list(run, &plan, NULL) == CKPT_OK;
    ckpt_run_free(run);
    return listed ? plan : NULL;
}

uint64_t count_checkpoints(const char *path)
{
    ckpt_plan *plan = peek_at_run(path, NULL);
    uint64_t count = plan ? ckpt_plan_count(plan) : 0;
    ckpt_plan_free(plan);
    return count;
}

/* The length of `name` before the number that ends it, or -1. */
static int prefix_length(const char *name)
{
    size_t length = strlen(name);
    while (length && isdigit((unsigned char)name[length - 1]))
        length--;
    return name[length] ? (int)length : -1;
}

/* What a folder without checkpoints has in their place. */
struct contents {
    bool has_run;
    char numbered[NAME_MAX + 1];
    char lightning[NAME_MAX + 1];
};

static void find_lightning(const char *path, struct contents *contents)
{
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (fnmatch("*.ckpt", entry->d_name, FNM_PERIOD) == 0 &&
            strcmp(entry->d_name, contents->lightning) > 0)
            snprintf(contents->lightning, sizeof contents->lightning, "%s", entry->d_name);
    closedir(folder);
}

static void look_at(const char *path, const char *name, struct contents *contents)
{
    char inner[PATH_MAX];
    struct stat facts;
    snprintf(inner, sizeof inner, "%s/%s", path, name);
    if (*name == '.' || lstat(inner, &facts) != 0)
        return;
    if (!S_ISDIR(facts.st_mode))
        return;
    contents->has_run = count_checkpoints(inner) > 0;
    snprintf(inner, sizeof inner, "%s/%s/checkpoints", path, name); /* as in version_0 */
    find_lightning(inner, contents);
    if (prefix_length(name) >= 0)
        snprintf(contents->numbered, sizeof contents->numbered, "%s", name);
}

bool hint_at_contents(const char *path)
{
    struct contents contents = {0};
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    for (const struct dirent *entry; !contents.has_run && (entry = readdir(folder));)
        look_at(path, entry->d_name, &contents);
    closedir(folder);
    find_lightning(path, &contents);
    int length = prefix_length(contents.numbered);
    if (contents.has_run)
        complain("%s is a folder of runs; list one of them, or see `ckpt sweep --help`", path);
    else if (*contents.lightning)
        complain("%s has Lightning's checkpoints, such as %s, which make no run and are never "
                 "deleted here; Lightning prunes them by ModelCheckpoint's save_top_k",
                 path, contents.lightning);
    else if (length >= 0)
        complain("if folders such as %s are checkpoints, add --prefix %.*s%s", contents.numbered,
                 length, contents.numbered, length ? "" : "\"\"");
    return contents.has_run || *contents.lightning || length >= 0;
}

/* The direction in which `policy` ranks `metric`, or 0. */
static int32_t direction_of(const ckpt_policy *policy, const char *metric)
{
    if (strcmp(policy->metric, metric) == 0)
        return policy->mode;
    for (const ckpt_ranking *ranking = policy->also; ranking; ranking = ranking->next)
        if (strcmp(ranking->metric, metric) == 0)
            return ranking->mode;
    return 0;
}

ckpt_status open_ranked_run(const struct call *call, ckpt_run **run, ckpt_error *err)
{
    ckpt_policy ranking = call->settings.policy;
    bool lacks_mode = ranking.metric && !ranking.mode;
    ckpt_plan *plan = lacks_mode ? peek_at_run(call->operands[0], call->settings.prefix) : NULL;
    const ckpt_policy *stored = plan ? ckpt_plan_policy(plan) : NULL;
    if (stored && stored->metric)
        ranking.mode = direction_of(stored, ranking.metric);
    ckpt_plan_free(plan);
    return open_run(call, &ranking, run, err);
}

ckpt_status find_checkpoint(const struct call *call, int64_t step, const char *step_flag,
                            ckpt_checkpoint **checkpoint, ckpt_error *err)
{
    ckpt_run *run = NULL;
    TRY(open_ranked_run(call, &run, err));
    ckpt_status status = ckpt_run_find(run, step, checkpoint, err);
    ckpt_run_free(run);
    const ckpt_policy *flags = &call->settings.policy;
    bool lacks_metric = status == CKPT_INVALID || (status == CKPT_NOT_FOUND && flags->mode);
    if (lacks_metric && step == CKPT_BEST && !flags->metric)
        return fail(err, status, "%s (--metric NAME --mode min|max, or %slatest)", err->message,
                    step_flag);
    return status;
}
