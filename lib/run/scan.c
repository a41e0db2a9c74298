/* Finding the checkpoints of a run without a lock, while writers come and go. */
#include "run/scan.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "io/replace.h"
#include "os/folder.h"
#include "run/damage.h"
#include "run/notes.h"
#include "run/rewind.h"

/* To spoil one round, a writer must finish a save or a prune within it. */
#define MAX_ROUNDS 64

/* Which folders a scan reads. */
struct scope {
    int64_t step;               /* or CKPT_LATEST, for the highest that is listed */
    bool onwards;               /* also those above it, and those where the handle knew damage */
    const struct scan *earlier; /* optional: what need not be read again */
};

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

void scan_sort(struct scan *scan)
{
    if (scan->count)
        qsort((void *)scan->at, scan->count, sizeof(ckpt_checkpoint *), compare_checkpoints);
}

ckpt_status scan_add(struct scan *scan, const ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    TRY(MEM_RESERVE(scan->at, scan->capacity, scan->count + 1, err));
    scan->at[scan->count++] = checkpoint_retain(checkpoint);
    return CKPT_OK;
}

static ckpt_status apply_known_damage(const ckpt_run *run, ckpt_checkpoint *checkpoint,
                                      ckpt_error *err)
{
    if (checkpoint->info.condition != CKPT_OK || !damage_is_known(run, checkpoint))
        return CKPT_OK;
    ckpt_error problem = ERROR_INIT;
    error_fill(&problem, CKPT_DAMAGED, 0, "%s proved to be damaged when it was read",
               checkpoint->info.path);
    return checkpoint_mark_unusable(checkpoint, &problem, err);
}

static bool is_ours_and_usable(const ckpt_checkpoint *checkpoint)
{
    return checkpoint->info.condition == CKPT_OK && !checkpoint_is_foreign(checkpoint);
}

static ckpt_status reuse_or_read(const ckpt_run *run, const struct scan *earlier, const char *path,
                                 int64_t step, const struct os_info *folder,
                                 ckpt_checkpoint **found, ckpt_error *err)
{
    struct stamp stamp = earlier ? stamp_take(path, folder) : (struct stamp){0};
    const ckpt_checkpoint *known = earlier ? scan_find(earlier, step) : NULL;
    if (known && is_ours_and_usable(known) && strcmp(known->info.path, path) == 0 &&
        stamp_is_unchanged(&known->stamp, &stamp)) {
        *found = checkpoint_retain(known);
        return CKPT_OK;
    }
    TRY(checkpoint_read_as(run->path, path, step,
                           run->prefix ? CKPT_LAYOUT_PLAIN : CKPT_LAYOUT_LIBCKPT, &run->options,
                           found, err));
    (*found)->stamp = stamp;
    (*found)->follower = follower_retain(run->follower);
    (*found)->tier = tier_retain(run->tier);
    return CKPT_OK;
}

/* Adds `name` if it is a real folder. CKPT_NOT_FOUND if it has gone since it was listed. */
static ckpt_status add_folder(const ckpt_run *run, const struct scan *earlier, const char *name,
                              int64_t step, struct scan *scan, ckpt_error *err)
{
    struct workplace workplace = run_workplace(run);
    struct path path;
    struct os_info info;
    TRY(replace_locate(&workplace, name, &path, err));
    TRY(os_lstat(path.text, &info, err));
    if (info.kind == OS_SYMLINK && step > scan->linked_step)
        scan->linked_step = step;
    if (info.kind != OS_FOLDER)
        return info.kind == OS_ABSENT ? CKPT_NOT_FOUND : CKPT_OK;
    TRY(MEM_RESERVE(scan->at, scan->capacity, scan->count + 1, err));
    ckpt_checkpoint *found;
    TRY(reuse_or_read(run, earlier, path.text, step, &info, &found, err));
    if (found->info.layout == CKPT_LAYOUT_PLAIN && found->info.condition == CKPT_NOT_FOUND) {
        ckpt_checkpoint_free(found);
        return CKPT_OK;
    }
    scan->at[scan->count++] = found;
    return apply_known_damage(run, found, err);
}

/* A rewind that is under way, or was interrupted, hides the folders from its step up. */
struct pending_rewind {
    int64_t step;     /* -1: none */
    const char *name; /* of its pending folder */
};

static struct pending_rewind find_pending_rewind(const ckpt_run *run, const struct strings *names)
{
    for (size_t i = 0; !run->prefix && i < names->count; i++)
        if (rewind_step_of(names->at[i]) >= 0)
            return (struct pending_rewind){rewind_step_of(names->at[i]), names->at[i]};
    return (struct pending_rewind){.step = -1};
}

/* An earlier round may have read what is hidden now. */
static void forget_hidden(struct scan *scan, struct pending_rewind rewind)
{
    while (rewind.name && scan->count) {
        const ckpt_checkpoint_info *last = &scan->at[scan->count - 1]->info;
        if (last->step < rewind.step || text_ends_with(last->path, rewind.name))
            return;
        ckpt_checkpoint_free(scan->at[--scan->count]);
    }
}

static int64_t step_of(const ckpt_run *run, struct pending_rewind rewind, const char *name)
{
    if (run->prefix)
        return checkpoint_number_of(name, run->prefix);
    if (name == rewind.name)
        return rewind.step;
    int64_t step = checkpoint_step_of(name);
    return rewind.name && step >= rewind.step ? -1 : step;
}

static int64_t highest_step(const ckpt_run *run, struct pending_rewind rewind,
                            const struct strings *names)
{
    int64_t highest = 0;
    for (size_t i = 0; i < names->count; i++) {
        int64_t step = step_of(run, rewind, names->at[i]);
        highest = step > highest ? step : highest;
    }
    return highest;
}

static bool covers(const struct scope *scope, const ckpt_run *run, int64_t step)
{
    return step == scope->step ||
           (scope->onwards && (step > scope->step || damage_is_known_at(run, step)));
}

/* Lists the run, and adds the steps that `scan` does not have yet. */
static ckpt_status scan_round(const ckpt_run *run, struct scope scope, struct scan *scan,
                              bool *changed, ckpt_error *err)
{
    struct workplace workplace = run_workplace(run);
    struct strings names = {0};
    ckpt_status status = replace_list(&workplace, &names, err);
    if (status == CKPT_NOT_FOUND && !names.count)
        status = CKPT_OK;
    struct pending_rewind rewind = find_pending_rewind(run, &names);
    forget_hidden(scan, rewind);
    size_t known = scan->count;
    if (scope.step == CKPT_LATEST)
        scope.step = highest_step(run, rewind, &names);
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++) {
        const char *name = names.at[i];
        int64_t step = step_of(run, rewind, name);
        struct position position = {step, run->prefix ? name : NULL};
        if (!covers(&scope, run, step) ||
            (known && bsearch(&position, (void *)scan->at, known, sizeof(ckpt_checkpoint *),
                              compare_position)))
            continue;
        status = add_folder(run, scope.earlier, name, step, scan, err);
        *changed |= status == CKPT_NOT_FOUND || scan->count > known;
        if (status == CKPT_NOT_FOUND)
            status = CKPT_OK;
    }
    strings_clear(&names);
    if (scan->count > known)
        scan_sort(scan);
    return status;
}

/* A step could mean either of two folders, so neither is used or deleted. */
static ckpt_status mark_duplicate_steps(struct scan *scan, ckpt_error *err)
{
    for (size_t i = 1; i < scan->count; i++) {
        if (scan->at[i - 1]->info.step != scan->at[i]->info.step)
            continue;
        ckpt_error problem = ERROR_INIT;
        error_fill(&problem, CKPT_MISMATCH, 0, "%s and %s are of the same step; rename one",
                   scan->at[i - 1]->info.path, path_name(scan->at[i]->info.path));
        for (size_t at = i - 1; at <= i; at++)
            if (scan->at[at]->info.condition == CKPT_OK)
                TRY(checkpoint_mark_unusable(scan->at[at], &problem, err));
    }
    return CKPT_OK;
}

/*
 * Trainer writes its identifying files late. In a run that has only its checkpoints, a folder of an
 * unknown writer is an incomplete one of them.
 */
static ckpt_status mark_incomplete_trainer_folders(struct scan *scan, ckpt_error *err)
{
    bool by_trainer = false;
    for (size_t i = 0; i < scan->count; i++) {
        if (!checkpoint_is_foreign(scan->at[i]) && !scan->at[i]->unknown_writer)
            return CKPT_OK;
        by_trainer |= scan->at[i]->info.layout == CKPT_LAYOUT_TRAINER;
    }
    for (size_t i = 0; by_trainer && i < scan->count; i++) {
        ckpt_checkpoint *checkpoint = scan->at[i];
        if (!checkpoint->unknown_writer)
            continue;
        ckpt_error problem = ERROR_INIT;
        error_fill(&problem, CKPT_DAMAGED, 0, "%s is incomplete: it has no " TRAINER_STATE_NAME,
                   checkpoint->info.path);
        checkpoint->info.layout = CKPT_LAYOUT_TRAINER;
        TRY(checkpoint_mark_unusable(checkpoint, &problem, err));
    }
    return CKPT_OK;
}

/* Works out what depends on more than one folder. */
static ckpt_status cross_check(struct scan *scan, ckpt_error *err)
{
    TRY(mark_incomplete_trainer_folders(scan, err));
    TRY(mark_duplicate_steps(scan, err));
    return notes_annotate(scan, err);
}

static ckpt_status scan_scope(const ckpt_run *run, struct scope scope, struct scan *scan,
                              ckpt_error *err)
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
        status = scan_round(run, scope, scan, &changed, err);
    }
    if (status == CKPT_OK)
        status = cross_check(scan, err);
    if (status != CKPT_OK)
        scan_clear(scan);
    return status;
}

ckpt_status run_rescan(ckpt_run *run, const struct scan *earlier, struct scan *scan,
                       ckpt_error *err)
{
    return scan_scope(run, (struct scope){.onwards = true, .earlier = earlier}, scan, err);
}

ckpt_status run_scan(ckpt_run *run, struct scan *scan, ckpt_error *err)
{
    return run_rescan(run, NULL, scan, err);
}

/* Only a usable libckpt checkpoint can be judged alone. Any other needs a scan of the whole run. */
static ckpt_status scan_part(ckpt_run *run, struct scope scope, struct scan *scan, ckpt_error *err)
{
    TRY(scan_scope(run, scope, scan, err));
    bool enough = scope.onwards || scan->count == 1;
    for (size_t i = 0; i < scan->count; i++)
        enough &= is_ours_and_usable(scan->at[i]);
    if (enough)
        return CKPT_OK;
    scan_clear(scan);
    return run_scan(run, scan, err);
}

ckpt_status run_scan_from(ckpt_run *run, int64_t first, struct scan *scan, ckpt_error *err)
{
    return scan_part(run, (struct scope){.step = first, .onwards = true}, scan, err);
}

ckpt_status run_scan_for(ckpt_run *run, int64_t step, struct scan *scan, ckpt_error *err)
{
    return scan_part(run, (struct scope){.step = step}, scan, err);
}

ckpt_status run_scan_tiers(ckpt_run *run, int64_t step, struct scan *scan, ckpt_error *err)
{
    if (run->tier)
        return run->tier->calls->scan(run, step, scan, err);
    return step == SCAN_ALL ? run_scan(run, scan, err) : run_scan_for(run, step, scan, err);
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
