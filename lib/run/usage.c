/* What takes up the space in a run's folder. */
#include "run/usage.h"

#include <errno.h>
#include <string.h>

#include "io/walk.h"
#include "run/aside.h"
#include "run/job.h"

/* One path serves the whole walk: each level adds its name to the end. */
struct survey {
    struct path path;
    size_t root_length;
    ckpt_usage *usage;
};

/* It is about to be renamed or deleted, so no checkpoint should give way to it. */
static bool is_work(const char *inside)
{
    const char *name = path_name(inside);
    return text_starts_with(inside, RUN_PRIVATE "/" WORKDIR_KIND) ||
           (name[0] == '.' && strstr(name, RUN_PRIVATE "-" WORKDIR_KIND));
}

/* A checkpoint that was set aside is a folder at .ckpt/KIND-ID/NAME. */
static void count(ckpt_usage *usage, const char *inside, unsigned depth, const struct os_info *info)
{
    uint64_t bytes = info->kind == OS_FILE ? info->size : 0;
    bool is_checkpoint = info->kind == OS_FOLDER && depth == 3 && path_name(inside)[0] != '.';
    usage->bytes += bytes;
    if (text_starts_with(inside, RUN_PRIVATE "/" ASIDE_REWOUND "-")) {
        usage->rewound_count += is_checkpoint;
        usage->rewound_bytes += bytes;
    } else if (text_starts_with(inside, RUN_PRIVATE "/" ASIDE_DAMAGED "-")) {
        usage->damaged_count += is_checkpoint;
        usage->damaged_bytes += bytes;
    } else if (text_starts_with(inside, RUN_PRIVATE "/" ASIDE_EXTRA "-")) {
        usage->extra_bytes += bytes;
    }
}

static ckpt_status visit_folder(struct survey *survey, unsigned depth, ckpt_error *err);

static ckpt_status visit(struct survey *survey, unsigned depth, ckpt_error *err)
{
    const char *inside = survey->path.text + survey->root_length;
    inside += *inside == '/';
    struct os_info info;
    if (is_work(inside))
        return CKPT_OK;
    TRY(os_lstat(survey->path.text, &info, err));
    count(survey->usage, inside, depth, &info);
    return info.kind == OS_FOLDER && depth < WALK_MAX_DEPTH ? visit_folder(survey, depth, err)
                                                            : CKPT_OK;
}

static ckpt_status visit_folder(struct survey *survey, unsigned depth, ckpt_error *err)
{
    size_t length = strlen(survey->path.text);
    struct strings names = {0};
    ckpt_status status = os_list(survey->path.text, &names, err);
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++) {
        survey->path.text[length] = '\0';
        status = path_join(&survey->path, survey->path.text, names.at[i], err);
        if (status == CKPT_OK)
            status = visit(survey, depth + 1, err);
    }
    strings_clear(&names);
    /* Writers come and go, and a run that has a disk to itself holds a lost+found. */
    bool out_of_sight = status == CKPT_NOT_FOUND || (status == CKPT_IO && err->os_error == EACCES);
    return out_of_sight ? CKPT_OK : status;
}

ckpt_status usage_measure(const char *root, ckpt_usage *usage, ckpt_error *err)
{
    *usage = (ckpt_usage){.size = sizeof *usage};
    struct survey survey = {.usage = usage};
    TRY(path_set(&survey.path, root, err));
    survey.root_length = strlen(survey.path.text);
    return visit_folder(&survey, 0, ERROR_OR_OWN(err));
}

ckpt_status ckpt_run_measure(ckpt_run *run, ckpt_usage *usage, ckpt_error *err)
{
    REQUIRE(run);
    REQUIRE(usage);
    if (usage->size < sizeof *usage)
        return error_set(err, CKPT_INVALID, "ckpt_usage.size is %u; set it to sizeof(ckpt_usage)",
                         usage->size);
    job_await_latest(run);
    uint32_t size = usage->size;
    ckpt_status status = run->tier ? run->tier->calls->measure(run, usage, err)
                                   : usage_measure(run->path, usage, err);
    usage->size = size;
    return status;
}
