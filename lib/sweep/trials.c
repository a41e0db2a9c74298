/* The runs of a sweep: reading them, what ranks them, and which may be live. */
#include "sweep/trials.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "format/foreign/trainer_state.h"
#include "os/process.h"
#include "policy/rules.h"
#include "run/notes.h"
#include "run/scan.h"
#include "sweep/discover.h"

ckpt_status trial_set_standing(struct trial *trial, int32_t standing, char *reason, ckpt_error *err)
{
    mem_free((void *)trial->result.reason);
    trial->result.standing = standing;
    trial->result.reason = reason;
    return reason ? CKPT_OK : error_no_memory(err);
}

ckpt_status trial_fail(struct trial *trial, const ckpt_error *problem, const struct io *io,
                       ckpt_error *err)
{
    if (problem->status == CKPT_NO_MEMORY || problem->status == CKPT_CANCELLED)
        return error_copy(err, problem);
    io_log(io, CKPT_LOG_WARNING, "%s; %s is left as it is", problem->message, trial->result.name);
    return trial_set_standing(trial, CKPT_TRIAL_FAILED, mem_string(problem->message), err);
}

static ckpt_status add_trial(struct trials *trials, const char *name, ckpt_error *err)
{
    TRY(MEM_RESERVE(trials->at, trials->capacity, trials->count + 1, err));
    struct trial *trial = &trials->at[trials->count++];
    *trial = (struct trial){.plan = mem_zeroed(1, sizeof(ckpt_plan))};
    trial->result = (ckpt_trial){.size = sizeof(ckpt_trial),
                                 .name = mem_string(name),
                                 .score = NAN,
                                 .step = -1,
                                 .plan = trial->plan};
    return trial->plan && trial->result.name ? CKPT_OK : error_no_memory(err);
}

static ckpt_status scan(struct trial *trial, const char *root, const struct io *io, ckpt_error *err)
{
    struct path path;
    ckpt_run_options options = {.size = sizeof options, .io = &io->options};
    TRY(manifest_check_name(trial->result.name, "run", err));
    TRY(path_join(&path, root, trial->result.name, err));
    TRY(ckpt_run_open(path.text, &options, &trial->run, err));
    if (trial->run->tier)
        return error_set(err, CKPT_INVALID, "%s has a store, which a sweep does not reach",
                         path.text);
    TRY(run_scan(trial->run, &trial->plan->scan, err));
    TRY(notes_check(&trial->plan->scan, err));
    return plan_policy(trial->run, NULL, &trial->stored, err);
}

ckpt_status trials_scan(struct trials *trials, const char *root, const struct strings *names,
                        const struct io *io, ckpt_error *err)
{
    for (size_t i = 0; i < names->count; i++) {
        ckpt_error problem = ERROR_INIT;
        TRY(add_trial(trials, names->at[i], err));
        if (scan(&trials->at[i], root, io, &problem) != CKPT_OK)
            TRY(trial_fail(&trials->at[i], &problem, io, err));
    }
    return CKPT_OK;
}

/* Finds a trial whose stored policy fills what `options` leave open, unless another contradicts. */
static ckpt_status find_agreed(const struct trials *trials, const ckpt_sweep_options *options,
                               const struct trial **agreed, ckpt_error *err)
{
    *agreed = NULL;
    for (size_t i = 0; i < trials->count; i++) {
        const ckpt_policy *policy = trials->at[i].stored;
        if (!policy || !policy->metric ||
            (options->metric && strcmp(policy->metric, options->metric) != 0))
            continue;
        if (!*agreed)
            *agreed = &trials->at[i];
        const ckpt_policy *first = (*agreed)->stored;
        if (strcmp(policy->metric, first->metric) != 0 ||
            (!options->mode && policy->mode != first->mode))
            return error_set(err, CKPT_INVALID,
                             "%s ranks by %s %s, and %s by %s %s; give the metric and the mode",
                             (*agreed)->result.name, rules_modes[first->mode - 1], first->metric,
                             trials->at[i].result.name, rules_modes[policy->mode - 1],
                             policy->metric);
    }
    return CKPT_OK;
}

/* Trainer's best_metric only ever improves, so one that worsens shows the mode to be wrong. */
static ckpt_status check_direction(const struct trial *trial, int32_t mode, ckpt_error *err)
{
    const struct scan *scan = &trial->plan->scan;
    for (size_t i = 1; i < scan->count; i++) {
        const struct trainer_best *before = &scan->at[i - 1]->best, *after = &scan->at[i]->best;
        if (before->scored && after->scored && !isnan(after->score) &&
            retention_is_better(before->score, after->score, mode))
            return error_set(err, CKPT_INVALID,
                             "in %s, Trainer took %s for better than %s, so the mode is not %s; "
                             "give the other one, or name a metric",
                             trial->result.name, text_figure(after->score).text,
                             text_figure(before->score).text, rules_modes[mode - 1]);
    }
    return CKPT_OK;
}

ckpt_status trials_choose_metric(struct trials *trials, const ckpt_sweep_options *options,
                                 ckpt_error *err)
{
    const struct trial *agreed;
    TRY(find_agreed(trials, options, &agreed, err));
    const char *metric = agreed ? agreed->stored->metric : options->metric;
    trials->result.mode = agreed && !options->mode ? agreed->stored->mode : options->mode;
    if (!trials->count)
        return CKPT_OK;
    if (!metric)
        metric = TRAINER_BEST_METRIC;
    if (!trials->result.mode)
        return error_set(err, CKPT_INVALID,
                         "no run says which end of \"%s\" is good; give the mode, min or max",
                         metric);
    for (size_t i = 0; i < trials->count && strcmp(metric, TRAINER_BEST_METRIC) == 0; i++)
        TRY(check_direction(&trials->at[i], trials->result.mode, err));
    trials->result.metric = mem_string(metric);
    return trials->result.metric ? CKPT_OK : error_no_memory(err);
}

static bool has_usable(const struct scan *scan)
{
    for (size_t i = 0; i < scan->count; i++)
        if (scan->at[i]->info.condition == CKPT_OK)
            return true;
    return false;
}

/*
 * Only a run with a usable checkpoint counts towards `count`: one that a sweep has emptied, or that
 * has just started, must not take the protection from one that is still training.
 */
static ckpt_status mark_last_live(struct trials *trials, int64_t count, ckpt_error *err)
{
    int64_t left = count;
    for (size_t i = trials->count; left > 0 && i-- > 0;) {
        struct trial *trial = &trials->at[i];
        if (trial->result.standing || !trial->plan->scan.count)
            continue;
        left -= has_usable(&trial->plan->scan);
        TRY(trial_set_standing(trial, CKPT_TRIAL_LIVE,
                               mem_format("may be live: among the last %" PRId64, count), err));
    }
    return CKPT_OK;
}

static ckpt_status mark_live_if_recent(struct trial *trial, double age, const struct io *io,
                                       ckpt_error *err)
{
    ckpt_error problem = ERROR_INIT;
    bool recent;
    if (discover_writes(trial->run->path, os_time() - age, &recent, &problem) != CKPT_OK)
        return trial_fail(trial, &problem, io, err);
    if (!recent)
        return CKPT_OK;
    return trial_set_standing(trial, CKPT_TRIAL_LIVE,
                              mem_format("may be live: written to in the last %.0f s", ceil(age)),
                              err);
}

ckpt_status trials_find_live(struct trials *trials, const ckpt_sweep_options *options,
                             const struct io *io, ckpt_error *err)
{
    if (options->flags & CKPT_SWEEP_FINAL)
        return CKPT_OK;
    TRY(mark_last_live(trials, options->skip_last, err));
    for (size_t i = 0; options->min_age > 0 && i < trials->count; i++)
        if (!trials->at[i].result.standing && trials->at[i].run)
            TRY(mark_live_if_recent(&trials->at[i], options->min_age, io, err));
    return CKPT_OK;
}

static ckpt_status record(const struct trial *trial, struct ledger *ledger, ckpt_error *err)
{
    const struct scan *scan = &trial->plan->scan;
    if (!has_usable(scan))
        return CKPT_OK;
    const char *parameters = NULL;
    bool restarted = false;
    for (size_t i = 0; i < scan->count; i++) {
        const ckpt_checkpoint *checkpoint = scan->at[i];
        parameters = checkpoint->parameters ? checkpoint->parameters : parameters;
        restarted |= checkpoint->recognised &&
                     ledger_contradicts(ledger, trial->result.name, &checkpoint->manifest);
    }
    TRY(ledger_record_run(ledger, trial->result.name, parameters, restarted, err));
    for (size_t i = 0; i < scan->count; i++)
        if (scan->at[i]->manifest.metric_count)
            TRY(ledger_record_checkpoint(ledger, trial->result.name, &scan->at[i]->manifest, err));
    return CKPT_OK;
}

ckpt_status trials_record(struct trials *trials, struct ledger *ledger, ckpt_error *err)
{
    json_t *gone = json_copy(ledger->runs);
    ckpt_status status =
        json_object_size(gone) == json_object_size(ledger->runs) ? CKPT_OK : error_no_memory(err);
    for (size_t i = 0; status == CKPT_OK && i < trials->count; i++) {
        json_object_del(gone, trials->at[i].result.name);
        status = record(&trials->at[i], ledger, err);
    }
    for (void *at = json_object_iter(gone); status == CKPT_OK && at;
         at = json_object_iter_next(gone, at))
        status = add_trial(trials, json_object_iter_key(at), err);
    json_decref(gone);
    return status;
}
