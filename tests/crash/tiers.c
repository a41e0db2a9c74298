/* The scenarios of a run whose store is a second folder, and their oracle. */
#include "tiers.h"

#include <string.h>

#include "observe.h"
#include "os/folder.h"

static struct path store_of(const char *folder)
{
    struct path url;
    ckpt_error err = ERROR_INIT;
    must(os_absolute(&url, folder, &err), &err);
    must(path_format(&url, &err, "file://%s/store", url.text), &err);
    return url;
}

struct manner {
    const char *name; /* of the local folder; NULL for "run" */
    bool local_only;
    int64_t keep_last;
    uint32_t flags;
};

static ckpt_status open_run(const char *folder, struct manner manner, ckpt_run **run,
                            ckpt_error *err)
{
    struct path url;
    ckpt_options io = filesystem_options();
    ckpt_policy policy = {.size = sizeof policy, .keep_last = manner.keep_last};
    ckpt_run_options options = {sizeof options, .policy = &policy, .io = &io,
                                .remote = manner.local_only ? NULL : url.text,
                                .keep_local = !manner.local_only};
    TRY(os_absolute(&url, folder, err));
    TRY(path_format(&url, err, "file://%s/store", url.text));
    return ckpt_run_open(path_in(folder, manner.name ? manner.name : "run").text, &options, run,
                         err);
}

/* After a failed wait, freeing would not try again. */
static ckpt_status save_through(ckpt_run *run, const char *version, uint32_t flags, ckpt_error *err)
{
    struct specimen specimen;
    ckpt_status status = specimen_open(&specimen, version, err);
    if (status == CKPT_OK)
        status = ckpt_run_save(run, specimen_step(version), specimen.state, flags, err);
    specimen_close(&specimen);
    return status == CKPT_OK ? ckpt_run_wait(run, err) : status;
}

static ckpt_status save(const char *folder, const char *version, struct manner manner,
                        ckpt_error *err)
{
    ckpt_run *run;
    TRY(open_run(folder, manner, &run, err));
    ckpt_status status = save_through(run, version, manner.flags, err);
    ckpt_run_free(run);
    return status;
}

static void save_two(const char *folder, struct manner manner)
{
    ckpt_error err = ERROR_INIT;
    must(save(folder, "1a", manner, &err), &err);
    must(save(folder, "2a", manner, &err), &err);
}

void tiers_one_local_step(const char *folder)
{
    ckpt_error err = ERROR_INIT;
    must(save(folder, "1a", (struct manner){.local_only = true}, &err), &err);
}

void tiers_two_steps(const char *folder)
{
    save_two(folder, (struct manner){0});
}

void tiers_two_steps_elsewhere(const char *folder)
{
    ckpt_error err = ERROR_INIT;
    save_two(folder, (struct manner){.name = "elsewhere"});
    must(os_remove_recursively(path_in(folder, "elsewhere").text, &err), &err);
}

ckpt_status tiers_save(const char *folder, ckpt_error *err)
{
    return save(folder, "3a", (struct manner){.keep_last = 2, .flags = CKPT_SAVE_SKIP}, err);
}

ckpt_status tiers_rewind(const char *folder, ckpt_error *err)
{
    return save(folder, "1b", (struct manner){.flags = CKPT_SAVE_REWIND | CKPT_SAVE_OVERWRITE},
                err);
}

/* Step 2 is what it must resume, or else the step 3 of an earlier attempt. */
ckpt_status tiers_resume_and_save(const char *folder, ckpt_error *err)
{
    struct specimen specimen;
    ckpt_run *run = NULL;
    ckpt_status status = specimen_open(&specimen, "0a", err);
    if (status == CKPT_OK)
        status = open_run(folder, (struct manner){0}, &run, err);
    if (status == CKPT_OK)
        status = ckpt_run_resume(run, CKPT_LATEST, specimen.state, NULL, err);
    if (status == CKPT_OK && specimen_step(specimen_version(&specimen, 3).text) < 2)
        status =
            error_set(err, CKPT_MISMATCH, "it resumed %s", specimen_version(&specimen, 3).text);
    if (status == CKPT_OK)
        status = save_through(run, "3a", CKPT_SAVE_SKIP, err);
    ckpt_run_free(run);
    specimen_close(&specimen);
    return status;
}

ckpt_status tiers_score(const char *folder, ckpt_error *err)
{
    ckpt_run *run;
    ckpt_checkpoint *checkpoint;
    TRY(open_run(folder, (struct manner){0}, &run, err));
    ckpt_status status = ckpt_run_find(run, 2, &checkpoint, err);
    if (status == CKPT_OK)
        status = ckpt_checkpoint_score_many(checkpoint, (const char *[]){"late", "later"},
                                            (double[]){0.5, 0.5}, 2, err);
    ckpt_checkpoint_free(checkpoint);
    ckpt_run_free(run);
    return status;
}

ckpt_status tiers_push(const char *folder, ckpt_error *err)
{
    ckpt_run *run;
    TRY(open_run(folder, (struct manner){0}, &run, err));
    ckpt_status status = ckpt_run_push(run, NULL, err);
    ckpt_run_free(run);
    return status;
}

static bool same(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

static struct words seen_through(const char *run, const char *fact_path)
{
    return observe_checkpoint(run, specimen_step(strchr(fact_path, '-') + 1));
}

/* `name` is the local folder. One that does not exist shows the store alone. */
static ckpt_status check_view(const struct scenario *scenario, const char *folder, const char *name,
                              enum outcome outcome, ckpt_error *err)
{
    struct path run = path_in(folder, name);
    struct words newest = {"absent"};
    for (const struct fact *fact = scenario->facts; fact->path; fact++) {
        struct words seen = seen_through(run.text, fact->path);
        bool is_new = same(seen.text, fact->after);
        bool is_old = same(
            seen.text, fact->flags & NOT_UPLOADED && !same(name, "run") ? "absent" : fact->before);
        if (!is_new && (!is_old || (fact->flags & PROMISED && outcome == ACKNOWLEDGED)))
            return error_set(err, CKPT_DAMAGED, "from %s, %s is %s", name, fact->path, seen.text);
        for (const struct fact *other = scenario->facts; !is_old && other->path; other++)
            if (same(fact->needs, other->path) &&
                !same(seen_through(run.text, other->path).text, other->after))
                return error_set(err, CKPT_DAMAGED, "from %s, %s is %s ahead of %s", name,
                                 fact->path, seen.text, other->path);
        if (specimen_step(seen.text))
            newest = seen;
    }
    struct words resumed = observe_resume(run.text);
    if (!text_starts_with(newest.text, resumed.text))
        return error_set(err, CKPT_DAMAGED, "from %s, a resume gives %s, not %s", name,
                         resumed.text, newest.text);
    return CKPT_OK;
}

/* A resume may take up the backlog, so the store alone is looked at first. */
static ckpt_status check_views(const struct scenario *scenario, const char *folder,
                               enum outcome outcome, ckpt_error *err)
{
    TRY(check_view(scenario, folder, "new", outcome, err));
    TRY(os_remove_recursively(path_in(folder, "new").text, err));
    return check_view(scenario, folder, "run", outcome, err);
}

static ckpt_status inquire(const struct scenario *scenario, const char *folder,
                           enum outcome outcome, ckpt_error *err)
{
    TRY(check_views(scenario, folder, outcome, err));
    TRY(scenario->act(folder, err));
    TRY(check_views(scenario, folder, ACKNOWLEDGED, err));
    TRY(save(folder, "100a", (struct manner){0}, err));
    struct words resumed = observe_resume(path_in(folder, "new").text);
    return same(resumed.text, "100a")
               ? CKPT_OK
               : error_set(err, CKPT_DAMAGED, "the next save resumes as %s", resumed.text);
}

const char *tiers_check(const struct scenario *scenario, const char *folder, enum outcome outcome)
{
    static ckpt_error objection;
    struct path url = store_of(folder);
    objection = ERROR_INIT;
    observe_remote = url.text;
    ckpt_status status = inquire(scenario, folder, outcome, &objection);
    observe_remote = NULL;
    return status == CKPT_OK ? NULL : objection.message;
}
