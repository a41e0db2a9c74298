/* Finding the checkpoints of a run without a lock, while writers come and go. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "file/replace.h"
#include "os/folder.h"
#include "run/run.h"

/* To spoil one round, a writer must finish a save or a prune within it. */
#define MAX_ROUNDS 64

static int compare_step(const void *step, const void *element)
{
    int64_t ours = *(const int64_t *)step;
    int64_t theirs = (*(ckpt_checkpoint *const *)element)->info.step;
    return (ours > theirs) - (ours < theirs);
}

static int compare_checkpoints(const void *a, const void *b)
{
    return compare_step(&(*(ckpt_checkpoint *const *)a)->info.step, b);
}

static ckpt_status apply_known_damage(const ckpt_run *run, ckpt_checkpoint *checkpoint,
                                      ckpt_error *err)
{
    if (checkpoint->info.condition != CKPT_OK || !run_knows_damage(run, checkpoint))
        return CKPT_OK;
    ckpt_error problem = ERROR_INIT;
    error_fill(&problem, CKPT_DAMAGED, 0, "%s proved to be damaged when it was read",
               checkpoint->info.path);
    return checkpoint_condemn(checkpoint, &problem, err);
}

/* Adds `name` if it is a real folder. CKPT_NOT_FOUND if it has gone since it was listed. */
static ckpt_status add_folder(const ckpt_run *run, const char *name, int64_t step,
                              struct scan *scan, ckpt_error *err)
{
    struct workplace place = run_workplace(run);
    struct path path;
    struct os_info info;
    TRY(replace_locate(&place, name, &path, err));
    TRY(os_lstat(path.text, &info, err));
    if (info.kind == OS_SYMLINK && step > scan->linked_step)
        scan->linked_step = step;
    if (info.kind != OS_FOLDER)
        return info.kind == OS_ABSENT ? CKPT_NOT_FOUND : CKPT_OK;
    TRY(MEM_RESERVE(scan->at, scan->capacity, scan->count + 1, err));
    TRY(checkpoint_read(run->path, path.text, step, &run->options, &scan->at[scan->count], err));
    return apply_known_damage(run, scan->at[scan->count++], err);
}

/* Lists the run, and adds the steps that `scan` does not have yet. */
static ckpt_status scan_round(const ckpt_run *run, struct scan *scan, bool *changed,
                              ckpt_error *err)
{
    struct workplace place = run_workplace(run);
    struct strings names = {0};
    size_t known = scan->count;
    ckpt_status status = replace_list(&place, &names, err);
    if (status == CKPT_NOT_FOUND && !names.count)
        status = CKPT_OK;
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++) {
        int64_t step = checkpoint_step_of(names.at[i]);
        if (step < 0 || (known && bsearch(&step, (void *)scan->at, known, sizeof(ckpt_checkpoint *),
                                          compare_step)))
            continue;
        status = add_folder(run, names.at[i], step, scan, err);
        *changed |= status == CKPT_NOT_FOUND || scan->count > known;
        if (status == CKPT_NOT_FOUND)
            status = CKPT_OK;
    }
    strings_clear(&names);
    if (scan->count > known)
        qsort((void *)scan->at, scan->count, sizeof(ckpt_checkpoint *), compare_checkpoints);
    return status;
}

ckpt_status run_scan(ckpt_run *run, struct scan *scan, ckpt_error *err)
{
    *scan = (struct scan){.linked_step = -1};
    ckpt_status status = CKPT_OK;
    /*
     * A checkpoint that has vanished, or been stripped, has given way to one that the listing may
     * lack. So the last listing must come after all the reading.
     */
    bool changed = true;
    for (int round = 0; status == CKPT_OK && changed && round < MAX_ROUNDS; round++) {
        changed = false;
        status = scan_round(run, scan, &changed, err);
    }
    if (status != CKPT_OK)
        scan_clear(scan);
    return status;
}

const ckpt_checkpoint *scan_find(const struct scan *scan, int64_t step)
{
    if (!scan->count)
        return NULL;
    ckpt_checkpoint **found = (ckpt_checkpoint **)bsearch(&step, (void *)scan->at, scan->count,
                                                          sizeof(ckpt_checkpoint *), compare_step);
    return found ? *found : NULL;
}

void scan_clear(struct scan *scan)
{
    for (size_t i = 0; i < scan->count; i++)
        ckpt_checkpoint_free(scan->at[i]);
    mem_free((void *)scan->at);
    *scan = (struct scan){0};
}
