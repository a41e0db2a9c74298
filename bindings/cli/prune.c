/* ckpt prune: deletes what a policy does not keep, and shows what and why. */
#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "figures.h"
#include "progress.h"
#include "report.h"
#include "runs.h"
#include "table.h"
#include "text.h"

struct outcome {
    uint64_t counts[CKPT_ACTION_DROP + 1]; /* by action */
    uint64_t bytes_freed;
    uint64_t evicted; /* kept, but no longer in the folder */
    bool any_uploaded;
};

static bool was_evicted(const ckpt_verdict *verdict)
{
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(verdict->checkpoint);
    return verdict->action != CKPT_ACTION_DROP && info->uploaded && info->local &&
           access(info->path, F_OK) != 0 && errno == ENOENT;
}

static struct outcome outcome_of(const ckpt_plan *plan)
{
    struct outcome outcome = {0};
    for (uint64_t i = 0; i < ckpt_plan_count(plan); i++) {
        const ckpt_verdict *verdict = ckpt_plan_at(plan, i);
        outcome.counts[verdict->action]++;
        outcome.bytes_freed += verdict->bytes_freed;
        outcome.evicted += was_evicted(verdict);
        outcome.any_uploaded |= ckpt_checkpoint_describe(verdict->checkpoint)->uploaded != 0;
    }
    return outcome;
}

static void print_verdicts(const ckpt_plan *plan)
{
    struct table table = {.layout = "><><", .headings = {"STEP", "ACTION", "FREES", "WHY"}};
    for (uint64_t i = 0; i < ckpt_plan_count(plan); i++) {
        const ckpt_verdict *verdict = ckpt_plan_at(plan, i);
        table_add(&table, "%" PRId64, ckpt_checkpoint_describe(verdict->checkpoint)->step);
        table_add(&table, "%s", action_name(verdict->action));
        table_add(&table, "%s",
                  verdict->bytes_freed ? figure_bytes(verdict->bytes_freed).text : "");
        table_add(&table, "%s", verdict->reason);
    }
    table_finish(&table);
}

/* Someone who types --keep-last 0 may well expect it to keep none. */
static void explain_keeping_all(const ckpt_policy *flags, const ckpt_policy *policy)
{
    if (policy_selects(policy) || policy->max_bytes)
        return;
    if (flags->keep_last < 0 || flags->keep_best < 0 || flags->keep_every < 0 ||
        flags->keep_hours < 0)
        complain("0 turns a rule off, and with no rule left every checkpoint is kept; "
                 "--keep-last 1 keeps the fewest");
    else if (!policy->keep_training)
        complain("there are no rules, so nothing is deleted; give some, such as --keep-last 3, "
                 "--keep-best 2 --metric NAME --mode min, or --policy FILE");
}

static void print_outcome(const struct settings *settings, const struct outcome *outcome)
{
    uint64_t dropped = outcome->counts[CKPT_ACTION_DROP];
    uint64_t stripped = outcome->counts[CKPT_ACTION_STRIP];
    bool may_evict = settings->dry_run && settings->keep_local;
    if (dropped || stripped || !(may_evict || outcome->evicted))
        print_deletions(dropped, stripped, outcome->bytes_freed, settings->dry_run);
    if (may_evict)
        say("Dry run: of those that the store has, only the newest %" PRIu32 " would stay local.",
            settings->keep_local);
    else if (outcome->evicted)
        say("Removed the local copies of %s that the store has.",
            figure_count_of(outcome->evicted, "checkpoint").text);
}

static void show_plan(const struct call *call, const ckpt_run *run, const ckpt_plan *plan)
{
    struct outcome outcome = outcome_of(plan);
    bool hinted = !ckpt_plan_count(plan) && hint_at_contents(call->operands[0]);
    if (call->json) {
        report_plan(call->json, plan);
        json_put_bool(call->json, "dry_run", call->settings.dry_run);
        json_put_count(call->json, "bytes_freed", outcome.bytes_freed);
    } else if (!hinted) {
        print_verdicts(plan);
        print_policy(ckpt_plan_policy(plan));
        print_outcome(&call->settings, &outcome);
    }
    if (outcome.any_uploaded && !ckpt_run_describe(run)->remote)
        complain("the run's store is left alone; to prune it too, add --remote URL");
    if (!call->settings.rewound && !call->settings.keep_local && !hinted)
        explain_keeping_all(&call->settings.policy, ckpt_plan_policy(plan));
}

static ckpt_status open_with_policy_file(const struct call *call, ckpt_run **run, ckpt_error *err)
{
    const char *file = call->settings.policy_file;
    ckpt_policy *policy = NULL;
    if (file)
        TRY(ckpt_policy_load(file, &policy, err));
    ckpt_status status = CKPT_OK;
    /* The library would fall back on the stored rules, and delete what the file seems to keep. */
    if (policy && !policy_selects(policy) && !policy->keep_training && !policy->max_bytes)
        status = fail(err, CKPT_INVALID, "%s has no keep_ rule; nothing was deleted", file);
    else
        status = open_run(call, policy, run, err);
    ckpt_policy_free(policy);
    return status;
}

/* The flags are overrides for the prune alone, but the export ranks as the run was opened to. */
static ckpt_status open_to_prune(const struct call *call, ckpt_run **run, ckpt_error *err)
{
    const ckpt_policy *flags = &call->settings.policy;
    if (!call->settings.export_best || !(flags->metric || flags->mode))
        return open_with_policy_file(call, run, err);
    if (call->settings.policy_file)
        return fail(err, CKPT_INVALID,
                    "with --policy, --export-best ranks by the file's metric; put the metric and "
                    "mode there");
    struct call ranked = *call;
    ranked.settings.policy =
        (ckpt_policy){.size = sizeof *flags, .metric = flags->metric, .mode = flags->mode};
    return open_ranked_run(&ranked, run, err);
}

static ckpt_status prune(struct call *call, ckpt_error *err)
{
    ckpt_run *run = NULL;
    ckpt_plan *plan = NULL;
    TRY(open_to_prune(call, &run, err));
    uint32_t flags = (call->settings.dry_run ? CKPT_PRUNE_DRY_RUN : 0) |
                     (call->settings.rewound ? CKPT_PRUNE_REWOUND : 0);
    const ckpt_policy *rules = &call->settings.policy;
    ckpt_status status = ckpt_run_prune(run, rules, flags, &plan, err);
    progress_erase();
    if (status == CKPT_INVALID && rules->keep_best > 0 && !rules->mode)
        status = fail(err, status, "%s (--metric NAME --mode min|max)", err->message);
    if (status == CKPT_OK)
        show_plan(call, run, plan);
    ckpt_plan_free(plan);
    ckpt_run_free(run);
    return status;
}

const struct command prune_command = {
    .name = "prune",
    .operands = {"RUN"},
    .summary = "delete the checkpoints that no rule keeps",
    .description =
        "Deletes the checkpoints that no rule keeps, once it has verified those that\n"
        "displace them. That includes any that saves have kept for a former rule. The\n"
        "newest and the pinned always stay. The rules are the run's stored policy; each\n"
        "flag replaces only its own rule, for this call, and 0 turns that rule off.\n"
        "With no rule at all, every checkpoint is kept. A store is pruned only if it is\n"
        "named, as RUN or by --remote.\n",
    .examples = "  ckpt prune out --keep-last 2 --dry-run\n"
                "  ckpt prune out --keep-best 3 --metric val_loss --mode min\n",
    .options = {OPTION_KEEP_LAST, OPTION_KEEP_BEST, OPTION_KEEP_EVERY, OPTION_KEEP_HOURS,
                OPTION_KEEP_TRAINING, OPTION_MAX_BYTES, OPTION_REWOUND, OPTION_METRIC, OPTION_MODE,
                OPTION_UNSCORED, OPTION_POLICY, OPTION_PREFIX, OPTION_REMOTE, OPTION_KEEP_LOCAL,
                OPTION_EXPORT_BEST, OPTION_DRY_RUN, OPTION_SINGLE_WRITER, OPTION_THREADS,
                OPTION_IO},
    .activity = "verifying",
    .run = prune,
};
