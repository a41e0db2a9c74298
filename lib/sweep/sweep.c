/* ckpt_sweep: deciding, verifying, exporting and recording, and only then deleting. */
#include <string.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "export/destination.h"
#include "export/model_folder.h"
#include "export/winner.h"
#include "format/json/json.h"
#include "io/local.h"
#include "io/plain.h"
#include "os/file.h"
#include "os/folder.h"
#include "policy/sweep_retention.h"
#include "retention/links.h"
#include "retention/prune.h"
#include "retention/sharing.h"
#include "run/scan.h"
#include "sweep/discover.h"
#include "sweep/trials.h"

enum { DEFAULT_PER_RUN = 1, DEFAULT_KEEP_BEST = 4, DEFAULT_SKIP_LAST = 2, DEFAULT_MIN_AGE = 600 };

struct sweep {
    ckpt_sweep_options options; /* with the defaults, and in time the metric, filled in */
    ckpt_export_options export_options;
    struct io io;
    struct path root;
    struct strings names;
    struct strings own;   /* the root's checkpoints, which are left alone */
    struct run_lock lock; /* the root's */
    struct ledger ledger;
    struct trials *trials;

    /* One sweep_run for each trial, and these for each checkpoint of them all. */
    struct sweep_retention retention;
    struct candidate *candidates;
    bool *verified;
};

static ckpt_status read_options(struct sweep *sweep, const ckpt_sweep_options *given,
                                ckpt_error *err)
{
    ckpt_sweep_options *options = &sweep->options;
    TRY(SIZED_READ(ckpt_sweep_options, options, given, err));
    TRY(sized_check_flags(options->flags, CKPT_SWEEP_DRY_RUN | CKPT_SWEEP_FINAL,
                          "ckpt_sweep_options.flags", err));
    TRY(sized_check_flags(options->reserved, 0, "ckpt_sweep_options.reserved", err));
    if (options->mode && options->mode != CKPT_MIN && options->mode != CKPT_MAX)
        return error_set(err, CKPT_INVALID, "the mode must be min or max");
    if (options->metric)
        TRY(manifest_check_name(options->metric, "metric", err));
    if (options->export_to)
        TRY(local_check_path(options->export_to, err));
    if (options->per_run < 0 || options->keep_best < 0)
        return error_set(err, CKPT_INVALID, "per_run and keep_best must be 1 or more");
    if (options->skip_last < CKPT_RULE_OFF ||
        !(options->min_age >= 0 || options->min_age == CKPT_RULE_OFF))
        return error_set(err, CKPT_INVALID, "skip_last and min_age must not be negative");
    options->per_run = options->per_run ? options->per_run : DEFAULT_PER_RUN;
    options->keep_best = options->keep_best ? options->keep_best : DEFAULT_KEEP_BEST;
    options->skip_last = options->skip_last ? options->skip_last : DEFAULT_SKIP_LAST;
    options->min_age = options->min_age != 0 ? options->min_age : DEFAULT_MIN_AGE;
    TRY(model_folder_read_options(&sweep->export_options, options->export_options, true, err));
    sweep->export_options.size = sizeof sweep->export_options;
    options->export_options = &sweep->export_options;
    TRY(io_resolve(&sweep->io.options, options->io, err));
    /* Deleting is never safe without syncs, or without knowing that what stays is sound. */
    sweep->io.options.flags &= ~(uint32_t)(CKPT_NO_SYNC | CKPT_NO_CHECKSUM | CKPT_NO_VERIFY);
    return CKPT_OK;
}

static bool is_dry(const struct sweep *sweep)
{
    return sweep->options.flags & CKPT_SWEEP_DRY_RUN;
}

/*
 * A first pass before the lock, so that a sweep which is refused for lack of a mode writes nothing.
 */
static ckpt_status require_mode(const struct sweep *sweep, ckpt_error *err)
{
    struct io quiet = io_start(&sweep->io.options);
    quiet.options.log = NULL;
    struct trials *trials = mem_zeroed(1, sizeof *trials);
    if (!trials)
        return error_no_memory(err);
    ckpt_status status = trials_scan(trials, sweep->root.text, &sweep->names, &quiet, err);
    if (status == CKPT_OK)
        status = trials_choose_metric(trials, &sweep->options, err);
    ckpt_leaderboard_free(&trials->result);
    return status;
}

/* A folder without runs may be the wrong one, and gets no private folder. */
static ckpt_status enter(struct sweep *sweep, const char *root, ckpt_error *err)
{
    TRY(os_absolute(&sweep->root, root, err));
    TRY(discover_runs(sweep->root.text, &sweep->names, &sweep->own, err));
    if (sweep->own.count)
        io_log(&sweep->io, CKPT_LOG_WARNING,
               "%s has checkpoints of its own, which are left alone; only the runs in it are swept",
               sweep->root.text);
    if (is_dry(sweep) || !sweep->names.count)
        return CKPT_OK;
    if (!sweep->options.mode)
        TRY(require_mode(sweep, err));
    TRY(run_lock(&sweep->lock, sweep->root.text, &sweep->io, err));
    workdir_reap(&sweep->lock.workplace, &sweep->io);
    const char *export_to = sweep->options.export_to;
    return export_to ? destination_finish(export_to, &sweep->io, err) : CKPT_OK;
}

static ckpt_status load_ledger(struct sweep *sweep, ckpt_error *err)
{
    struct path path;
    char *bytes;
    size_t length;
    TRY(path_join(&path, sweep->root.text, RUN_PRIVATE "/" LEDGER_NAME, err));
    ckpt_status status = os_read_whole(path.text, JSON_MAX_BYTES, &bytes, &length, err);
    if (status == CKPT_NOT_FOUND)
        return ledger_start(&sweep->ledger, err);
    if (status == CKPT_OK) {
        status = ledger_parse(bytes, length, path.text, &sweep->ledger, err);
        mem_free(bytes);
    }
    return status == CKPT_OK
               ? status
               : error_append(err, status, "; nothing is deleted until it is restored or moved");
}

static ckpt_status store_ledger(struct sweep *sweep, ckpt_error *err)
{
    struct path path;
    char *text;
    if (!sweep->ledger.changed)
        return CKPT_OK;
    TRY(workplace_path(&path, &sweep->lock.workplace, LEDGER_NAME, "", err));
    TRY(run_lock_scratch(&sweep->lock, err));
    TRY(json_to_text(sweep->ledger.root, JSON_INDENT(1), &text, err));
    ckpt_status status =
        plain_replace(path.text, sweep->lock.scratch.path, text, strlen(text), &sweep->io, err);
    mem_free(text);
    return status;
}

static ckpt_status scan_runs(struct sweep *sweep, ckpt_error *err)
{
    struct trials *trials = sweep->trials;
    TRY(load_ledger(sweep, err));
    TRY(trials_scan(trials, sweep->root.text, &sweep->names, &sweep->io, err));
    TRY(trials_record(trials, &sweep->ledger, err));
    TRY(trials_choose_metric(trials, &sweep->options, err));
    sweep->options.metric = trials->result.metric;
    sweep->options.mode = trials->result.mode;
    /* After the scan, so that a run which woke up during it counts as live. */
    return trials_find_live(trials, &sweep->options, &sweep->io, err);
}

static ckpt_status list_candidates(struct sweep *sweep, ckpt_error *err)
{
    const ckpt_sweep_options *options = &sweep->options;
    size_t count = sweep->trials->count, total = 0;
    for (size_t i = 0; i < count; i++)
        total += sweep->trials->at[i].plan->scan.count;
    sweep->candidates = mem_zeroed(total, sizeof *sweep->candidates);
    sweep->verified = mem_zeroed(total, sizeof *sweep->verified);
    struct sweep_retention *retention = &sweep->retention;
    *retention = (struct sweep_retention){.metric = options->metric,
                                          .mode = options->mode,
                                          .per_run = (uint64_t)options->per_run,
                                          .keep_best = (uint64_t)options->keep_best,
                                          .candidates = sweep->candidates,
                                          .runs = mem_zeroed(count, sizeof(struct sweep_run))};
    if (!sweep->candidates || !sweep->verified || !retention->runs)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        const struct trial *trial = &sweep->trials->at[i];
        const struct scan *scan = &trial->plan->scan;
        struct sweep_run *sweep_run = &retention->runs[retention->run_count++];
        *sweep_run = (struct sweep_run){.first = retention->candidate_count, .count = scan->count};
        if (trial->result.standing)
            sweep_run->exempt = trial->result.standing == CKPT_TRIAL_LIVE ? "its run may be live"
                                                                          : "its run is left alone";
        for (size_t c = 0; c < scan->count; c++)
            sweep->candidates[retention->candidate_count++] = plan_candidate(scan, c);
    }
    return CKPT_OK;
}

/* Makes the plans, and finds the winner and what it means for the export. */
static ckpt_status decide(struct sweep *sweep, ckpt_error *err)
{
    struct sweep_retention *retention = &sweep->retention;
    ckpt_leaderboard *board = &sweep->trials->result;
    ckpt_policy policy = {
        .size = sizeof policy, .mode = retention->mode, .metric = retention->metric};
    TRY(sweep_retention_decide(retention, err));
    board->winner = NULL;
    for (size_t i = 0; i < retention->run_count; i++) {
        struct sweep_run *sweep_run = &retention->runs[i];
        ckpt_plan *plan = sweep->trials->at[i].plan;
        TRY(plan_set_verdicts(plan, &policy, sweep->candidates + sweep_run->first,
                              &sweep_run->decisions, err));
        if (retention->winner >= sweep_run->first &&
            retention->winner < sweep_run->first + sweep_run->count)
            board->winner = &plan->verdicts[retention->winner - sweep_run->first];
    }
    board->export_outcome = CKPT_EXPORT_NONE;
    if (!board->winner || !sweep->options.export_to)
        return CKPT_OK;
    return winner_check_export(board->winner->checkpoint, &sweep->options, &sweep->io,
                               &board->export_outcome, err);
}

static bool deletes_anything(const struct sweep *sweep)
{
    for (size_t i = 0; i < sweep->trials->count; i++)
        if (plan_deletes_anything(sweep->trials->at[i].plan))
            return true;
    return false;
}

/* A symlink may lead from any run, live ones too, into any other. */
static ckpt_status keep_linked(struct sweep *sweep, ckpt_error *err)
{
    size_t count = sweep->trials->count;
    ckpt_plan **plans = (ckpt_plan **)mem_zeroed(count, sizeof(ckpt_plan *));
    if (!plans)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++)
        plans[i] = sweep->trials->at[i].plan;
    ckpt_status status = links_keep_targets(plans, count, &sweep->own, err);
    mem_free((void *)plans);
    return status;
}

/* Checks one checkpoint of `scan`, the candidate at `index`. If it fails, it becomes unusable. */
static ckpt_status verify(struct sweep *sweep, const struct scan *scan, size_t position,
                          size_t index, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint = scan->at[position];
    ckpt_error problem = ERROR_INIT;
    io_expect(&sweep->io, checkpoint->info.bytes);
    ckpt_status status = checkpoint_verify(checkpoint, &sweep->io, &problem);
    sweep->verified[index] = status == CKPT_OK;
    if (status == CKPT_OK)
        return CKPT_OK;
    if (status == CKPT_NO_MEMORY || status == CKPT_CANCELLED)
        return error_copy(err, &problem);
    io_log(&sweep->io, CKPT_LOG_WARNING, "%s; it is kept, and fills no slot", problem.message);
    TRY(checkpoint_mark_unusable(checkpoint, &problem, err));
    sweep->candidates[index] = plan_candidate(scan, position);
    return CKPT_OK;
}

static ckpt_status verify_survivors(struct sweep *sweep, bool *sound, ckpt_error *err)
{
    *sound = true;
    for (size_t i = 0; i < sweep->trials->count; i++) {
        const struct sweep_run *sweep_run = &sweep->retention.runs[i];
        const ckpt_plan *plan = sweep->trials->at[i].plan;
        for (size_t c = 0, at = sweep_run->first; sweep_run->decided && c < plan->count;
             c++, at++) {
            if (plan->verdicts[c].action != CKPT_ACTION_KEEP || sweep->candidates[at].unusable ||
                sweep->verified[at])
                continue;
            TRY(verify(sweep, &plan->scan, c, at, err));
            *sound &= sweep->verified[at];
        }
    }
    return CKPT_OK;
}

/*
 * A kept checkpoint that proves bad is replaced by the next best, which is then verified in turn.
 */
static ckpt_status decide_and_verify(struct sweep *sweep, ckpt_error *err)
{
    for (bool sound = false; !sound;) {
        TRY(decide(sweep, err));
        if (deletes_anything(sweep))
            TRY(keep_linked(sweep, err));
        if (!deletes_anything(sweep) && sweep->trials->result.export_outcome != CKPT_EXPORT_WRITTEN)
            break;
        TRY(verify_survivors(sweep, &sound, err));
    }
    return CKPT_OK;
}

/* Live runs count here: that they alone have scores so far is no sign of a mistake. */
static ckpt_status warn_without_scores(struct sweep *sweep, ckpt_error *err)
{
    const struct sweep_retention *retention = &sweep->retention;
    if (!retention->candidate_count ||
        retention_best(retention->candidates, retention->candidate_count, retention->metric,
                       retention->mode) != RETENTION_NONE)
        return CKPT_OK;
    char *warning;
    TRY(retention_explain_no_best(retention->candidates, retention->candidate_count,
                                  retention->metric, sweep->root.text, &warning, err));
    io_log(&sweep->io, CKPT_LOG_WARNING, "%s; nothing was deleted", warning);
    mem_free(warning);
    return CKPT_OK;
}

/* Before anything is deleted, makes durable the export, the ledger and the kept checkpoints. */
static ckpt_status sync_what_stays(struct sweep *sweep, ckpt_error *err)
{
    const ckpt_leaderboard *board = &sweep->trials->result;
    if (board->export_outcome == CKPT_EXPORT_WRITTEN)
        TRY(ckpt_checkpoint_export(board->winner->checkpoint, sweep->options.export_to,
                                   &sweep->export_options, err));
    else if (board->export_outcome == CKPT_EXPORT_UNCHANGED ||
             board->export_outcome == CKPT_EXPORT_BETTER)
        TRY(destination_sync(sweep->options.export_to, &sweep->io, err));
    TRY(store_ledger(sweep, err));
    if (!deletes_anything(sweep))
        return CKPT_OK;
    struct path folder;
    TRY(path_join(&folder, sweep->root.text, RUN_PRIVATE, err));
    if (!sweep->ledger.changed) /* the sweep that wrote it may have died before this sync */
        TRY(os_sync_dir(folder.text, err));
    TRY(os_sync_parents(folder.text, err));
    for (size_t i = 0; i < sweep->trials->count; i++)
        if (sweep->retention.runs[i].decided)
            TRY(prune_sync_survivors(sweep->trials->at[i].run, sweep->trials->at[i].plan, err));
    return CKPT_OK;
}

/* A sweep that was killed may have left some, in a run that it has no more to delete from. */
static ckpt_status empty_trash(const ckpt_run *run, const struct io *io, ckpt_error *err)
{
    struct workplace workplace = run_workplace(run);
    struct path folder;
    struct os_info info;
    if (path_join(&folder, run->path, RUN_PRIVATE, NULL) != CKPT_OK ||
        os_lstat(folder.text, &info, NULL) != CKPT_OK || info.kind != OS_FOLDER)
        return CKPT_OK;
    workdir_reap(&workplace, io);
    return run_finish_pending(run->path, io, err);
}

static ckpt_status carry_out(struct sweep *sweep, ckpt_error *err)
{
    ckpt_status status = sync_what_stays(sweep, err);
    if (status != CKPT_OK)
        return error_append(err, status, "; nothing was deleted");
    for (size_t i = 0; i < sweep->trials->count; i++) {
        struct trial *trial = &sweep->trials->at[i];
        ckpt_error problem = ERROR_INIT;
        if (!trial->run || trial->result.standing)
            continue;
        status = plan_deletes_anything(trial->plan)
                     ? prune_as_planned(trial->run, trial->plan, &sweep->io, &problem)
                     : empty_trash(trial->run, &sweep->io, &problem);
        if (status != CKPT_OK)
            TRY(trial_fail(trial, &problem, &sweep->io, err));
    }
    return CKPT_OK;
}

static ckpt_status correct_sizes(const struct trials *trials, ckpt_error *err)
{
    for (size_t i = 0; i < trials->count; i++)
        if (trials->at[i].run)
            TRY(sharing_correct_sizes(trials->at[i].run, trials->at[i].plan, err));
    return CKPT_OK;
}

static ckpt_status perform(struct sweep *sweep, const char *root, const ckpt_sweep_options *options,
                           ckpt_error *err)
{
    sweep->trials->result.size = sizeof(ckpt_leaderboard);
    TRY(read_options(sweep, options, err));
    TRY(enter(sweep, root, err));
    TRY(scan_runs(sweep, err));
    TRY(list_candidates(sweep, err));
    TRY(decide_and_verify(sweep, err));
    TRY(warn_without_scores(sweep, err));
    TRY(correct_sizes(sweep->trials, err));
    if (!is_dry(sweep))
        TRY(carry_out(sweep, err));
    return leaderboard_fill(sweep->trials, &sweep->ledger, err);
}

ckpt_status ckpt_sweep(const char *root, const ckpt_sweep_options *options,
                       ckpt_leaderboard **leaderboard, ckpt_error *err)
{
    if (leaderboard)
        *leaderboard = NULL;
    REQUIRE_PATH(root);
    struct sweep sweep = {.trials = mem_zeroed(1, sizeof(struct trials))};
    if (!sweep.trials)
        return error_no_memory(err);
    ckpt_status status = perform(&sweep, root, options, err);
    run_unlock(&sweep.lock);
    for (size_t i = 0; i < sweep.retention.run_count; i++)
        decisions_clear(&sweep.retention.runs[i].decisions);
    mem_free(sweep.retention.runs);
    mem_free(sweep.verified);
    mem_free(sweep.candidates);
    ledger_clear(&sweep.ledger);
    strings_clear(&sweep.names);
    strings_clear(&sweep.own);
    if (status == CKPT_OK && leaderboard)
        *leaderboard = &sweep.trials->result;
    else
        ckpt_leaderboard_free(&sweep.trials->result);
    return status;
}
