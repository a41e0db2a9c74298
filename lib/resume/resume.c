/* Choosing the checkpoint that a group resumes from, and falling back past damage. */
#include <inttypes.h>
#include <string.h>

#include "remote/download.h"
#include "remote/open.h"
#include "resume/fresh_start.h"
#include "resume/load.h"
#include "retention/alerts.h"
#include "run/damage.h"
#include "run/job.h"
#include "run/run.h"
#include "run/scan.h"
#include "state/metrics.h"
#include "state/pulse.h"

/* How often to choose again when a writer takes the chosen checkpoint away. */
#define MAX_ATTEMPTS 32

struct resume {
    ckpt_run *run;
    ckpt_state *state;
    int64_t step;
    int attempt;
    ckpt_checkpoint *chosen;

    /* These are the same on every rank. */
    bool raced;       /* the chosen checkpoint changed while it was read */
    bool no_fallback; /* an optional item has been touched, which another checkpoint might not
                         replace */

    /* These are rank 0's. */
    struct scan scan;      /* the checkpoints that are still to be tried */
    struct io *io;         /* for downloads */
    struct strings copies; /* the ids whose local copies have given way to the store's */
    struct strings damage; /* what is wrong with each that was passed over */
};

/* Identifies the checkpoint that rank 0 has chosen. */
struct proposal {
    int64_t step; /* -1: the run has none */
    uint64_t entry_count;
    char id[sizeof((struct manifest *)NULL)->id];
};

static ckpt_status check_usable(const ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    if (checkpoint_is_foreign(checkpoint))
        return error_set(err, CKPT_WRONG_FORMAT,
                         "%s is a checkpoint of %s, not of libckpt; restore its weights instead",
                         checkpoint->info.path,
                         checkpoint->info.layout == CKPT_LAYOUT_TRAINER ? "the Hugging Face Trainer"
                                                                        : "another tool");
    return checkpoint_condition(checkpoint, err);
}

static ckpt_status make_ready(struct resume *resume, ckpt_error *err)
{
    TRY(check_usable(resume->chosen, err));
    return resume->run->tier ? download_if_needed(resume->run, &resume->chosen, resume->io, err)
                             : CKPT_OK;
}

/* `status` is that of the last choice: CKPT_DAMAGED, or CKPT_OK if there has been none. */
static ckpt_status choose_older(struct resume *resume, ckpt_status status, ckpt_error *err)
{
    for (;;) {
        if (status == CKPT_DAMAGED)
            TRY(strings_add(&resume->damage, err->message, err));
        if (!resume->scan.count)
            break;
        ckpt_checkpoint_free(resume->chosen);
        resume->chosen = resume->scan.at[--resume->scan.count];
        status = make_ready(resume, err);
        if (status != CKPT_DAMAGED)
            return status;
    }
    return error_set(err, CKPT_DAMAGED,
                     "every checkpoint in %s is damaged; to start afresh, move them away: %s",
                     run_name(resume->run), resume->damage.at[0]);
}

static ckpt_status choose_latest(struct resume *resume, ckpt_error *err)
{
    struct scan *scan = &resume->scan;
    scan_clear(scan);
    strings_clear(&resume->damage);
    TRY(run_scan_tiers(resume->run, SCAN_ALL, scan, err));
    /* Passing over it would silently throw away the training that someone linked in. */
    if (scan->linked_step > (scan->count ? scan->at[scan->count - 1]->info.step : -1))
        return error_set(err, CKPT_WRONG_FORMAT,
                         "%s/" CHECKPOINT_PREFIX "%" PRId64 " is a symlink, which is never taken "
                         "for a checkpoint; put a copy in its place, or remove it",
                         resume->run->path, scan->linked_step);
    if (scan->count)
        return choose_older(resume, CKPT_OK, err);
    if (resume->attempt > 1)
        return error_set(err, CKPT_NOT_FOUND, "the checkpoints in %s were deleted during a resume",
                         resume->run->path);
    return CKPT_OK;
}

static ckpt_status choose(struct resume *resume, ckpt_status last, ckpt_error *err)
{
    if (last == CKPT_DAMAGED)
        return choose_older(resume, last, err);
    if (resume->step == CKPT_LATEST)
        return choose_latest(resume, err);
    TRY(ckpt_run_find(resume->run, resume->step, &resume->chosen, err));
    return make_ready(resume, err);
}

/* With a store, it may take as long as a download. */
static ckpt_status choose_on_rank_0(struct resume *resume, ckpt_status last, ckpt_error *err)
{
    ckpt_run *run = resume->run;
    struct group alone = {.ranks = 1};
    struct io io = io_start(&run->options);
    struct pulse pulse;
    pulse_begin(&pulse, run->settings.remote ? &run->group : &alone, &io);
    resume->io = &pulse.io;
    ckpt_status status = run->group.rank == 0 ? choose(resume, last, err) : CKPT_OK;
    resume->io = NULL;
    pulse_end(&pulse);
    return status;
}

/* Finds rank 0's choice by this rank's own path to the run. */
static ckpt_status follow(struct resume *resume, const struct proposal *proposal, ckpt_error *err)
{
    struct scan scan;
    damage_forget(resume->run, proposal->id); /* rank 0 has then replaced it */
    TRY(run_scan_for(resume->run, proposal->step, &scan, err));
    const ckpt_checkpoint *seen = scan_find(&scan, proposal->step);
    ckpt_status status = CKPT_OK;
    if (seen && strcmp(seen->info.id, proposal->id) == 0 &&
        seen->manifest.entry_count == proposal->entry_count)
        resume->chosen = checkpoint_retain(seen);
    else if (seen && seen->info.condition != CKPT_OK && seen->info.condition != CKPT_DAMAGED)
        status = checkpoint_condition(seen, err);
    else
        status = error_set(err, CKPT_NOT_FOUND,
                           "%s does not hold the step %" PRId64 " that rank 0 found; all ranks "
                           "must share the folder",
                           resume->run->path, proposal->step);
    scan_clear(&scan);
    return status;
}

/* Gives every rank a handle on the next checkpoint to try, or none if the run has none. */
static ckpt_status choose_together(struct resume *resume, ckpt_status last, ckpt_error *err)
{
    struct group *group = &resume->run->group;
    ckpt_checkpoint_free(resume->chosen);
    resume->chosen = NULL;
    ckpt_status status = choose_on_rank_0(resume, last, err);
    struct proposal proposal;
    memset(&proposal, 0, sizeof proposal);
    proposal.step = resume->chosen ? resume->chosen->info.step : -1;
    if (resume->chosen) {
        proposal.entry_count = resume->chosen->manifest.entry_count;
        memcpy(proposal.id, resume->chosen->manifest.id, sizeof proposal.id);
    }
    TRY(group_broadcast(group, status, &proposal, sizeof proposal, err));
    if (group->rank > 0 && proposal.step >= 0)
        status = follow(resume, &proposal, err);
    status = group_agree(group, status, err);
    resume->raced = status == CKPT_NOT_FOUND;
    return status;
}

/* A damaged local copy gives way, once, to the store's. The choice then starts again. */
static ckpt_status try_copy_in_store(struct resume *resume, ckpt_error *err)
{
    ckpt_run *run = resume->run;
    const ckpt_checkpoint_info *info = &resume->chosen->info;
    bool again =
        run->group.rank == 0 && info->uploaded && !strings_contain(&resume->copies, info->id);
    ckpt_status status = again ? strings_add(&resume->copies, info->id, err) : CKPT_OK;
    struct io io = io_start(&run->options);
    if (again && status == CKPT_OK)
        io_log(&io, CKPT_LOG_WARNING, "%s; taking the copy in %s", err->message,
               run->settings.remote);
    TRY(group_broadcast(&run->group, status, &again, sizeof again, err));
    resume->raced = again;
    return CKPT_DAMAGED;
}

/*
 * Some rank has met damage, as `err` says. It is recorded, unless any rank finds that a race caused
 * it.
 */
static ckpt_status confirm_damage(struct resume *resume, bool touched_optional, ckpt_error *err)
{
    struct group *group = &resume->run->group;
    TRY(group_gather(group, CKPT_OK, &touched_optional, sizeof touched_optional, err));
    for (uint32_t rank = 0; rank < group->ranks; rank++)
        resume->no_fallback |= *(const bool *)group_part(group, rank);

    ckpt_status status = checkpoint_detect_race(resume->chosen, CKPT_DAMAGED, err);
    status = group_agree(group, status == CKPT_DAMAGED ? CKPT_OK : status, err);
    resume->raced = status == CKPT_NOT_FOUND;
    TRY(status);
    TRY(group_agree(group, damage_record(resume->run, resume->chosen, err), err));
    return resume->run->settings.remote ? try_copy_in_store(resume, err) : CKPT_DAMAGED;
}

static ckpt_status load_chosen(struct resume *resume, ckpt_error *err)
{
    bool touched_optional = false;
    ckpt_status status =
        load_checkpoint(&resume->run->group, resume->chosen, resume->state, &touched_optional, err);
    return status == CKPT_DAMAGED ? confirm_damage(resume, touched_optional, err) : status;
}

/* Chooses and loads, until a checkpoint loads or fails for another reason than damage. */
static ckpt_status attempt(struct resume *resume, ckpt_error *err)
{
    ckpt_status status = CKPT_OK;
    do {
        TRY(choose_together(resume, status, err));
        status = resume->chosen ? load_chosen(resume, err) : CKPT_OK;
    } while (status == CKPT_DAMAGED && resume->step == CKPT_LATEST && !resume->no_fallback &&
             !resume->raced);
    return status;
}

static ckpt_status enter(struct resume *resume, ckpt_error *err)
{
    ckpt_state *state = resume->state;
    state_forget_loads(state);
    struct group_call call = {.kind = GROUP_RESUME,
                              .step = resume->step,
                              .io_flags = resume->run->settings.remote ? GROUP_HAS_STORE : 0,
                              .state = state};
    return group_enter(&resume->run->group,
                       state ? CKPT_OK
                             : error_set(err, CKPT_INVALID, "ckpt_run_resume: state is NULL"),
                       &call, err);
}

static ckpt_status choose_and_load(struct resume *resume, ckpt_error *err)
{
    TRY(enter(resume, err));
    for (resume->attempt = 1;; resume->attempt++) {
        resume->raced = false;
        ckpt_status status = attempt(resume, err);
        if (!resume->raced || resume->no_fallback || resume->attempt == MAX_ATTEMPTS)
            return status;
    }
}

/* One warning, however many per-rank items were saved by another number of ranks. */
static void warn_of_other_ranks(const struct resume *resume, const struct io *io)
{
    const ckpt_checkpoint_info *info = &resume->chosen->info;
    uint32_t ranks = resume->run->group.ranks;
    for (size_t i = 0; i < resume->state->item_count; i++) {
        const struct state_item *item = &resume->state->items[i];
        if (!(item->flags & CKPT_ITEM_PER_RANK) || !item->loaded)
            continue;
        uint32_t savers = load_find_rank_item(resume->chosen, item->name, 1) ? info->ranks : 1;
        if (ranks > 1 && savers > 1 && manifest_find(&resume->chosen->manifest, item->name, true)) {
            io_log(io, CKPT_LOG_WARNING,
                   "%s has only rank 0's \"%s\", which was not per-rank then; every rank resumes "
                   "with that",
                   info->path, item->name);
            continue;
        }
        if (savers == ranks)
            continue;
        io_log(io, CKPT_LOG_WARNING,
               "%s has \"%s\" for %" PRIu32 " rank%s, not %" PRIu32
               "; the per-rank items of ranks from %" PRIu32 " up %s",
               info->path, item->name, savers, savers == 1 ? "" : "s", ranks,
               savers < ranks ? savers : ranks,
               savers < ranks ? "stay as they are" : "are not loaded");
        return;
    }
}

static void log_outcome(const struct resume *resume, ckpt_status status)
{
    struct io io = io_start(&resume->run->options);
    const ckpt_checkpoint_info *loaded = resume->chosen ? &resume->chosen->info : NULL;
    for (size_t i = 0; i < resume->damage.count; i++) {
        if (loaded)
            io_log(&io, CKPT_LOG_WARNING, "%s; resuming from step %" PRId64, resume->damage.at[i],
                   loaded->step);
        else
            io_log(&io, CKPT_LOG_WARNING, "%s", resume->damage.at[i]);
    }
    if (!loaded && status == CKPT_OK)
        fresh_start_warn(resume->run, &io);
    if (!loaded)
        return;
    warn_of_other_ranks(resume, &io);
    alert_if_diverged(resume->run, resume->chosen,
                      resume->step == CKPT_LATEST ? &resume->scan : NULL, &io);
    io_log(&io, CKPT_LOG_INFO, "resumed step %" PRId64 " from %s", loaded->step, loaded->path);
}

ckpt_status ckpt_run_resume(ckpt_run *run, int64_t step, ckpt_state *state, ckpt_checkpoint **found,
                            ckpt_error *err)
{
    if (found)
        *found = NULL;
    REQUIRE(run);
    job_await_latest(run);
    /* Warnings quote the messages of failures, even if the caller passed no `err`. */
    ckpt_error failure = ERROR_INIT;
    struct resume resume = {.run = run, .state = state, .step = step};
    ckpt_status status = choose_and_load(&resume, &failure);
    if (status != CKPT_OK) {
        ckpt_checkpoint_free(resume.chosen);
        resume.chosen = NULL;
    }
    if (resume.chosen) {
        run->last_step = resume.chosen->info.step;
        run->resumed_step = resume.chosen->info.step;
        metrics_forget_measured(state);
    }
    if (status == CKPT_OK)
        remote_resumed(run);
    if (run->group.rank == 0)
        log_outcome(&resume, status);
    strings_clear(&resume.copies);
    strings_clear(&resume.damage);
    scan_clear(&resume.scan);
    if (found)
        *found = resume.chosen;
    else
        ckpt_checkpoint_free(resume.chosen);
    return status == CKPT_OK ? CKPT_OK : error_copy(err, &failure);
}

int64_t ckpt_run_first_step(const ckpt_run *run, int64_t fresh)
{
    int64_t resumed = run ? run->resumed_step : -1;
    if (resumed < 0)
        return fresh;
    return resumed < INT64_MAX ? resumed + 1 : INT64_MAX;
}
