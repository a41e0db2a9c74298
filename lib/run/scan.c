/* Finding the checkpoints of a run without a lock, while writers come and go. */
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "file/replace.h"
#include "os/folder.h"
#include "run/notes.h"

/* To spoil one round, a writer must finish a save or a prune within it. */
#define MAX_ROUNDS 64

/* Plain folders can share a step, so the name decides among them. */
struct position {
    int64_t step;
    const char *name; /* NULL: any */
};

static struct position position_of(const void *element)
{
    const ckpt_checkpoint_info *info = &(*(ckpt_checkpoint *const *)element)->info;
    return (struct position){info->step, path_name(info->path)};
}

static int compare_position(const void *position, const void *element)
{
    const struct position *ours = position, theirs = position_of(element);
    if (ours->step != theirs.step)
        return ours->step > theirs.step ? 1 : -1;
    return ours->name ? strcmp(ours->name, theirs.name) : 0;
}

static int compare_checkpoints(const void *a, const void *b)
{
    struct position position = position_of(a);
    return compare_position(&position, b);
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
    ckpt_checkpoint *found;
    TRY(checkpoint_read_as(run->path, path.text, step,
                           run->prefix ? CKPT_LAYOUT_PLAIN : CKPT_LAYOUT_LIBCKPT, &run->options,
                           &found, err));
    if (found->info.layout == CKPT_LAYOUT_PLAIN && found->info.condition == CKPT_NOT_FOUND) {
        ckpt_checkpoint_free(found);
        return CKPT_OK;
    }
    scan->at[scan->count++] = found;
    return apply_known_damage(run, found, err);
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
        const char *name = names.at[i];
        int64_t step =
            run->prefix ? checkpoint_number_of(name, run->prefix) : checkpoint_step_of(name);
        struct position position = {step, run->prefix ? name : NULL};
        if (step < 0 || (known && bsearch(&position, (void *)scan->at, known,
                                          sizeof(ckpt_checkpoint *), compare_position)))
            continue;
        status = add_folder(run, name, step, scan, err);
        *changed |= status == CKPT_NOT_FOUND || scan->count > known;
        if (status == CKPT_NOT_FOUND)
            status = CKPT_OK;
    }
    strings_clear(&names);
    if (scan->count > known)
        qsort((void *)scan->at, scan->count, sizeof(ckpt_checkpoint *), compare_checkpoints);
    return status;
}

/* There is no telling which of them a step means, so neither is used or deleted. */
static ckpt_status condemn_twins(struct scan *scan, ckpt_error *err)
{
    for (size_t i = 1; i < scan->count; i++) {
        if (scan->at[i - 1]->info.step != scan->at[i]->info.step)
            continue;
        ckpt_error problem = ERROR_INIT;
        error_fill(&problem, CKPT_MISMATCH, 0, "%s and %s are of the same step; rename one",
                   scan->at[i - 1]->info.path, path_name(scan->at[i]->info.path));
        for (size_t twin = i - 1; twin <= i; twin++)
            if (scan->at[twin]->info.condition == CKPT_OK)
                TRY(checkpoint_condemn(scan->at[twin], &problem, err));
    }
    return CKPT_OK;
}

/* Trainer writes the files that give it away late. In a run of its own, the rest is its too. */
static ckpt_status attribute_bare(struct scan *scan, ckpt_error *err)
{
    bool trainers = false;
    for (size_t i = 0; i < scan->count; i++) {
        if (!checkpoint_is_foreign(scan->at[i]) && !scan->at[i]->bare)
            return CKPT_OK;
        trainers |= scan->at[i]->info.layout == CKPT_LAYOUT_TRAINER;
    }
    for (size_t i = 0; trainers && i < scan->count; i++) {
        ckpt_checkpoint *checkpoint = scan->at[i];
        if (!checkpoint->bare)
            continue;
        ckpt_error problem = ERROR_INIT;
        error_fill(&problem, CKPT_DAMAGED, 0, "%s is incomplete: it has no " TRAINER_STATE_NAME,
                   checkpoint->info.path);
        checkpoint->info.layout = CKPT_LAYOUT_TRAINER;
        TRY(checkpoint_condemn(checkpoint, &problem, err));
    }
    return CKPT_OK;
}

/* Settles what depends on more than one folder. */
static ckpt_status relate(struct scan *scan, ckpt_error *err)
{
    TRY(attribute_bare(scan, err));
    TRY(condemn_twins(scan, err));
    return notes_annotate(scan, err);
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
    if (status == CKPT_OK)
        status = relate(scan, err);
    if (status != CKPT_OK)
        scan_clear(scan);
    return status;
}

const ckpt_checkpoint *scan_find(const struct scan *scan, int64_t step)
{
    struct position position = {.step = step};
    if (!scan->count)
        return NULL;
    ckpt_checkpoint **found = (ckpt_checkpoint **)bsearch(
        &position, (void *)scan->at, scan->count, sizeof(ckpt_checkpoint *), compare_position);
    return found ? *found : NULL;
}

void scan_clear(struct scan *scan)
{
    for (size_t i = 0; i < scan->count; i++)
        ckpt_checkpoint_free(scan->at[i]);
    mem_free(scan->notes_problem);
    mem_free((void *)scan->at);
    *scan = (struct scan){0};
}
