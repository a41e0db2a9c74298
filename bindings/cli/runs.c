/* From the RUN and STEP that a person typed to the library's handles. */
#include "runs.h"

#include <ctype.h>
#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "progress.h"
#include "text.h"
#include "urls.h"

/* Each name that a hint looks at in a store costs requests. */
enum { NAMES_FOR_A_HINT = 8 };

/* It fails only if the library will have nothing to do with `path`, as with "~/out". */
static ckpt_status is_checkpoint(const char *path, bool *found, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint = NULL;
    ckpt_status status =
        *path ? ckpt_checkpoint_open(path, &progress_quiet, &checkpoint, err) : CKPT_OK;
    *found = checkpoint && *ckpt_checkpoint_describe(checkpoint)->id;
    ckpt_checkpoint_free(checkpoint);
    bool store_failed = is_url(path) && (status == CKPT_IO || status == CKPT_CANCELLED);
    return status == CKPT_INVALID || store_failed ? status : CKPT_OK;
}

static ckpt_status is_local_folder(const char *path, bool *found, ckpt_error *err)
{
    struct stat facts;
    if (stat(path, &facts) != 0)
        return fail_system(err, path);
    *found = S_ISDIR(facts.st_mode);
    return CKPT_OK;
}

/* In a store, a folder exists as long as something lies below it. */
static ckpt_status is_store_folder(const char *url, bool *found, ckpt_error *err)
{
    struct words names = {0};
    ckpt_status status = url_list(url, 1, &names, err);
    *found = names.count > 0;
    words_clear(&names);
    if (status == CKPT_OK && !*found)
        status = url_measure(url, &(uint64_t){0}, err);
    return status == CKPT_NOT_FOUND ? fail(err, status, "%s: nothing is stored there", url)
                                    : status;
}

/* To a trainer, a missing folder is a run that has not begun. Here it is a typing mistake. */
ckpt_status check_run(const char *path, ckpt_error *err)
{
    bool one_checkpoint, folder = false;
    TRY(is_checkpoint(path, &one_checkpoint, err));
    if (one_checkpoint)
        return fail(err, CKPT_WRONG_FORMAT,
                    "%s is one checkpoint, not a run; name the folder that holds it", path);
    TRY((is_url(path) ? is_store_folder : is_local_folder)(path, &folder, err));
    if (!folder)
        return fail(err, CKPT_WRONG_FORMAT, "%s is a file, not a run; see `ckpt inspect %s`", path,
                    path);
    return CKPT_OK;
}

ckpt_status open_run(const struct call *call, const ckpt_policy *policy, ckpt_run **run,
                     ckpt_error *err)
{
    const struct settings *settings = &call->settings;
    const char *path = call->operands[0];
    if (settings->remote && is_url(path))
        return fail(err, CKPT_INVALID, "--remote is for a RUN that is a folder, and this is a URL");
    if (settings->keep_local && !settings->remote && !is_url(path))
        return fail(err, CKPT_INVALID, "--keep-local needs --remote URL");
    TRY(check_run(path, err));
    ckpt_run_options how = {.size = sizeof how,
                            .policy = policy,
                            .io = &settings->io,
                            .prefix = settings->prefix,
                            .export_best = settings->export_best,
                            .remote = settings->remote,
                            .keep_local = settings->keep_local};
    return ckpt_run_open(path, &how, run, err);
}

ckpt_status peek_at_run(const char *path, const char *prefix, ckpt_plan **plan, ckpt_error *err)
{
    ckpt_run_options how = {.size = sizeof how, .io = &progress_quiet, .prefix = prefix};
    ckpt_run *run = NULL;
    TRY(ckpt_run_open(path, &how, &run, err));
    ckpt_status status = ckpt_run_list(run, plan, err);
    ckpt_run_free(run);
    return status;
}

uint64_t count_checkpoints(const char *path)
{
    ckpt_plan *plan = NULL;
    uint64_t count = peek_at_run(path, NULL, &plan, NULL) == CKPT_OK ? ckpt_plan_count(plan) : 0;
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

static bool hint_at_runs_in_store(const char *url)
{
    struct words names = {0};
    ckpt_error ignored = {.size = sizeof ignored};
    bool listed = url_list(url, NAMES_FOR_A_HINT, &names, &ignored) == CKPT_OK, has_run = false;
    for (size_t i = 0; listed && !has_run && i < names.count; i++) {
        char *inner = text_join(url, names.at[i]);
        has_run = count_checkpoints(inner) > 0;
        if (has_run)
            complain("%s holds runs; name one of them, such as %s", url, inner);
        free(inner);
    }
    words_clear(&names);
    return has_run;
}

bool hint_at_contents(const char *path)
{
    if (is_url(path))
        return hint_at_runs_in_store(path);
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
    ckpt_plan *plan = NULL;
    bool listed =
        lacks_mode && peek_at_run(call->operands[0], call->settings.prefix, &plan, NULL) == CKPT_OK;
    const ckpt_policy *stored = listed ? ckpt_plan_policy(plan) : NULL;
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
