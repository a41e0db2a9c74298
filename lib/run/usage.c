/* What takes up the space in a run's folder. */
#include "run/usage.h"

#include <errno.h>
#include <string.h>

#include "io/share.h"
#include "io/walk.h"
#include "run/aside.h"
#include "run/job.h"

/* One path serves the whole walk: each level adds its name to the end. */
struct survey {
    struct path path;
    size_t root_length;
    ckpt_usage *usage;
    struct shares *shares; /* whose bytes are counted at the end */
};

/* It is about to be renamed or deleted, so no checkpoint should give way to it. */
static bool is_work(const char *inside)
{
    const char *name = path_name(inside);
    return text_starts_with(inside, RUN_PRIVATE "/" WORKDIR_KIND) ||
           (name[0] == '.' && strstr(name, RUN_PRIVATE "-" WORKDIR_KIND));
}

/* A shared file counts for the first of these that has it, so clearing the last frees its figure.
 */
enum area { AREA_RUN, AREA_EXTRA, AREA_DAMAGED, AREA_REWOUND };

static enum area area_of(const char *inside)
{
    if (text_starts_with(inside, RUN_PRIVATE "/" ASIDE_REWOUND "-"))
        return AREA_REWOUND;
    if (text_starts_with(inside, RUN_PRIVATE "/" ASIDE_DAMAGED "-"))
        return AREA_DAMAGED;
    return text_starts_with(inside, RUN_PRIVATE "/" ASIDE_EXTRA "-") ? AREA_EXTRA : AREA_RUN;
}

static void count_bytes(ckpt_usage *usage, enum area area, uint64_t bytes)
{
    usage->bytes += bytes;
    usage->extra_bytes += area == AREA_EXTRA ? bytes : 0;
    usage->damaged_bytes += area == AREA_DAMAGED ? bytes : 0;
    usage->rewound_bytes += area == AREA_REWOUND ? bytes : 0;
}

/* A checkpoint that was set aside is a folder at .ckpt/KIND-ID/NAME. */
static ckpt_status count(struct survey *survey, const char *inside, unsigned depth,
                         const struct os_info *info, ckpt_error *err)
{
    enum area area = area_of(inside);
    bool is_checkpoint = info->kind == OS_FOLDER && depth == 3 && path_name(inside)[0] != '.';
    survey->usage->rewound_count += is_checkpoint && area == AREA_REWOUND;
    survey->usage->damaged_count += is_checkpoint && area == AREA_DAMAGED;
    if (share_is_possible(info))
        return shares_add(survey->shares,
                          (struct share){share_key(info, NULL), info->size, .holder = area}, err);
    count_bytes(survey->usage, area, info->kind == OS_FILE ? info->size : 0);
    return CKPT_OK;
}

/* Gives each reflink among the shares from `first` on, which are in `folder`, its origin's key. */
static ckpt_status resolve_reflinks(struct shares *shares, size_t first, const char *folder,
                                    ckpt_error *err)
{
    struct manifest manifest;
    if (checkpoint_read_manifest(folder, &manifest, NULL) == CKPT_NO_MEMORY)
        return error_no_memory(err);
    for (size_t e = 0; e < manifest.entry_count; e++) {
        const struct file_records *files = &manifest.entries[e].files;
        for (size_t f = 0; f < files->count; f++)
            for (size_t i = first; files->at[f].reflink.own && i < shares->count; i++)
                if (shares->at[i].key == files->at[f].reflink.own)
                    shares->at[i].key = files->at[f].reflink.origin;
    }
    manifest_clear(&manifest);
    return CKPT_OK;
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
    TRY(count(survey, inside, depth, &info, err));
    return info.kind == OS_FOLDER && depth < WALK_MAX_DEPTH ? visit_folder(survey, depth, err)
                                                            : CKPT_OK;
}

static ckpt_status visit_folder(struct survey *survey, unsigned depth, ckpt_error *err)
{
    size_t length = strlen(survey->path.text), first_share = survey->shares->count;
    struct strings names = {0};
    ckpt_status status = os_list(survey->path.text, &names, err);
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++) {
        survey->path.text[length] = '\0';
        status = path_join(&survey->path, survey->path.text, names.at[i], err);
        if (status == CKPT_OK)
            status = visit(survey, depth + 1, err);
    }
    survey->path.text[length] = '\0';
    if (status == CKPT_OK && survey->shares->count > first_share &&
        strings_contain(&names, MANIFEST_NAME))
        status = resolve_reflinks(survey->shares, first_share, survey->path.text, err);
    strings_clear(&names);
    /* Writers come and go, and a run that has a disk to itself holds a lost+found. */
    bool out_of_sight = status == CKPT_NOT_FOUND || (status == CKPT_IO && err->os_error == EACCES);
    return out_of_sight ? CKPT_OK : status;
}

ckpt_status usage_survey(const char *root, ckpt_usage *usage, struct shares *shares,
                         ckpt_error *err)
{
    *usage = (ckpt_usage){.size = sizeof *usage};
    struct survey survey = {.usage = usage, .shares = shares};
    TRY(path_set(&survey.path, root, err));
    survey.root_length = strlen(survey.path.text);
    TRY(visit_folder(&survey, 0, ERROR_OR_OWN(err)));
    shares_sort(shares);
    for (size_t i = 0; i < shares->count; i = shares_end_of_file(shares, i))
        count_bytes(usage, (enum area)shares->at[i].holder, shares->at[i].size);
    return CKPT_OK;
}

ckpt_status usage_measure(const char *root, ckpt_usage *usage, ckpt_error *err)
{
    struct shares shares = {0};
    ckpt_status status = usage_survey(root, usage, &shares, err);
    shares_clear(&shares);
    return status;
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
