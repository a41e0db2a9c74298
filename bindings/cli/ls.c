/* ckpt ls: a run's checkpoints, their scores, and its policy's verdict on each. */
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "figures.h"
#include "plot.h"
#include "report.h"
#include "runs.h"
#include "table.h"
#include "text.h"

enum { MAX_METRICS = 4 };

/* The metrics that get a column. */
struct metrics {
    const char *names[MAX_METRICS];
    size_t count;
    bool more;
};

static const ckpt_checkpoint_info *info_at(const ckpt_plan *plan, uint64_t index)
{
    return ckpt_checkpoint_describe(ckpt_plan_at(plan, index)->checkpoint);
}

static void add_metric(struct metrics *metrics, const char *name)
{
    for (size_t i = 0; i < metrics->count; i++)
        if (strcmp(metrics->names[i], name) == 0)
            return;
    if (metrics->count < MAX_METRICS)
        metrics->names[metrics->count++] = name;
    else
        metrics->more = true;
}

/* Trainer logs these beside the scores. Its "best_metric" only repeats one of the scores. */
static bool is_bookkeeping(const char *name)
{
    static const char *const patterns[] = {
        "*_per_second", "*_runtime", "*_time",        "*num*_tokens*", "best_metric",
        "epoch",        "grad_norm", "learning_rate", "step",          "total_flos"};
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

/* Adds the metrics that match `pattern`, from the newest checkpoints first. */
static void add_matching(struct metrics *metrics, const ckpt_plan *plan, const char *pattern)
{
    for (uint64_t i = ckpt_plan_count(plan); i-- > 0;) {
        const ckpt_checkpoint_info *info = info_at(plan, i);
        for (uint32_t m = 0; m < info->metric_count; m++) {
            const char *name = info->metric_names[m];
            if (info->layout == CKPT_LAYOUT_TRAINER && is_bookkeeping(name))
                metrics->more = true;
            else if (fnmatch(pattern, name, 0) == 0)
                add_metric(metrics, name);
        }
    }
}

/* Those that rank come first, and then those of evaluations. */
static struct metrics choose_metrics(const ckpt_plan *plan)
{
    struct metrics metrics = {0};
    const ckpt_policy *policy = ckpt_plan_policy(plan);
    if (policy->metric)
        add_metric(&metrics, policy->metric);
    for (const ckpt_ranking *ranking = policy->also; ranking; ranking = ranking->next)
        add_metric(&metrics, ranking->metric);
    add_matching(&metrics, plan, "eval_loss");
    add_matching(&metrics, plan, "eval_*");
    add_matching(&metrics, plan, "*");
    return metrics;
}

static struct figure score_of(const ckpt_checkpoint_info *info, const char *metric)
{
    for (uint32_t i = 0; i < info->metric_count; i++)
        if (strcmp(info->metric_names[i], metric) == 0)
            return figure_score(info->metric_values[i]);
    return (struct figure){"-"};
}

/* A folder that remembers its store lists what is there, though it was opened without it. */
static bool has_store(const ckpt_run *run, const ckpt_plan *plan)
{
    for (uint64_t i = 0; i < ckpt_plan_count(plan); i++)
        if (info_at(plan, i)->uploaded)
            return true;
    return ckpt_run_describe(run)->remote != NULL;
}

static const char *place_of(const ckpt_checkpoint_info *info)
{
    if (!info->uploaded)
        return "local";
    return info->local ? "both" : "store";
}

static uint64_t bytes_shared(const ckpt_plan *plan)
{
    uint64_t bytes = 0;
    for (uint64_t i = 0; i < ckpt_plan_count(plan); i++)
        bytes += ckpt_plan_at(plan, i)->bytes_shared;
    return bytes;
}

/* The columns that only some runs have. */
struct columns {
    bool added;
    bool place;
};

static void add_row(struct table *table, const ckpt_verdict *verdict, bool best,
                    struct columns columns, const struct metrics *metrics)
{
    static const char *const action_prefixes[] = {[CKPT_ACTION_KEEP] = "",
                                                  [CKPT_ACTION_STRIP] = "would strip: ",
                                                  [CKPT_ACTION_DROP] = "would go: "};
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(verdict->checkpoint);
    table_add(table, "%s%" PRId64, best ? "* " : "", info->step);
    table_add(table, "%s", figure_age(info->time).text);
    table_add(table, "%s", figure_bytes(info->bytes).text);
    if (columns.added)
        table_add(table, "%s", figure_bytes(info->bytes - verdict->bytes_shared).text);
    if (columns.place)
        table_add(table, "%s", place_of(info));
    for (size_t i = 0; i < metrics->count; i++)
        table_add(table, "%s", score_of(info, metrics->names[i]).text);
    table_add(table, "%s%s", action_prefixes[verdict->action], verdict->reason);
}

static void print_checkpoints(const ckpt_plan *plan, struct columns columns,
                              const struct metrics *metrics)
{
    struct table table = {.layout = ">>>", .headings = {"STEP", "AGE", "SIZE"}};
    if (columns.added)
        table_add_column(&table, "ADDS", '>');
    if (columns.place)
        table_add_column(&table, "WHERE", '<');
    for (size_t i = 0; i < metrics->count; i++)
        table_add_column(&table, metrics->names[i], '>');
    table_add_column(&table, "WHY KEPT", '<');
    for (uint64_t i = 0; i < ckpt_plan_count(plan); i++) {
        const ckpt_verdict *verdict = ckpt_plan_at(plan, i);
        add_row(&table, verdict, verdict == ckpt_plan_best(plan), columns, metrics);
    }
    table_finish(&table);
}

static void print_summary(const ckpt_plan *plan)
{
    uint64_t bytes = 0, freed = 0;
    for (uint64_t i = 0; i < ckpt_plan_count(plan); i++) {
        bytes += info_at(plan, i)->bytes;
        freed += ckpt_plan_at(plan, i)->bytes_freed;
    }
    const ckpt_policy *policy = ckpt_plan_policy(plan);
    printf("%s, %s", figure_count_of(ckpt_plan_count(plan), "checkpoint").text,
           figure_bytes(bytes - bytes_shared(plan)).text);
    if (freed)
        printf("; a prune would free %s", figure_bytes(freed).text);
    putchar('\n');
    print_policy(policy);
    if (ckpt_plan_best(plan))
        say("* is the best by %s (%s)", policy->metric, mode_name(policy->mode));
    else if (policy->metric)
        say("None is the best: no checkpoint has a usable score for %s.", policy->metric);
}

/* What takes up space, and has no row in the table. */
static void print_usage(const ckpt_usage *usage, const ckpt_policy *policy)
{
    if (policy->max_bytes)
        say("The whole folder holds %s.", figure_bytes(usage->bytes).text);
    if (usage->rewound_count)
        say("In .ckpt/rewound-*: %s, %s; ckpt prune --rewound deletes those that are not pinned.",
            figure_count_of(usage->rewound_count, "checkpoint").text,
            figure_bytes(usage->rewound_bytes).text);
    if (usage->damaged_count)
        say("In .ckpt/damaged-*: %s, %s, for you to inspect or delete.",
            figure_count_of(usage->damaged_count, "checkpoint").text,
            figure_bytes(usage->damaged_bytes).text);
    if (usage->extra_bytes)
        say("In .ckpt/extra-*: %s of your files, out of deleted checkpoints.",
            figure_bytes(usage->extra_bytes).text);
}

static void report_usage(struct json *json, const ckpt_usage *usage)
{
    json_open_object(json, "usage");
    json_put_count(json, "bytes", usage->bytes);
    json_put_count(json, "rewound_count", usage->rewound_count);
    json_put_count(json, "rewound_bytes", usage->rewound_bytes);
    json_put_count(json, "damaged_count", usage->damaged_count);
    json_put_count(json, "damaged_bytes", usage->damaged_bytes);
    json_put_count(json, "extra_bytes", usage->extra_bytes);
    json_close(json);
}

/* If the folder cannot be measured, the listing is still printed. */
static void show_usage(const struct call *call, ckpt_run *run, const ckpt_plan *plan)
{
    ckpt_usage usage = {.size = sizeof usage};
    ckpt_error problem = {.size = sizeof problem};
    if (ckpt_run_measure(run, &usage, &problem) != CKPT_OK)
        complain("warning: %s", problem.message);
    else if (call->json)
        report_usage(call->json, &usage);
    else
        print_usage(&usage, ckpt_plan_policy(plan));
}

static void print_run(ckpt_run *run, const ckpt_plan *plan)
{
    struct metrics metrics = choose_metrics(plan);
    struct columns columns = {.added = bytes_shared(plan) > 0, .place = has_store(run, plan)};
    print_checkpoints(plan, columns, &metrics);
    /* If the plot fails, the listing is still printed. */
    ckpt_error problem = {.size = sizeof problem};
    if (metrics.count && plot_history(run, metrics.names[0], &problem) != CKPT_OK)
        complain("warning: %s", problem.message);
    print_summary(plan);
    if (metrics.more)
        say("There are more metrics: see --json.");
}

static ckpt_status ls(struct call *call, ckpt_error *err)
{
    ckpt_run *run = NULL;
    ckpt_plan *plan = NULL;
    TRY(open_ranked_run(call, &run, err));
    ckpt_status status = ckpt_run_list(run, &plan, err);
    if (status == CKPT_OK && call->json)
        report_plan(call->json, plan);
    else if (status == CKPT_OK && ckpt_plan_count(plan) == 0)
        say("No checkpoints in %s", call->operands[0]);
    else if (status == CKPT_OK)
        print_run(run, plan);
    if (status == CKPT_OK) {
        show_usage(call, run, plan);
        warn_of_problems(plan);
    }
    if (status == CKPT_OK && ckpt_plan_count(plan) == 0)
        hint_at_contents(call->operands[0]);
    ckpt_plan_free(plan);
    ckpt_run_free(run);
    return status;
}

const struct command ls_command = {
    .name = "ls",
    .operands = {"RUN"},
    .summary = "list a run's checkpoints, their scores and why each is kept",
    .description =
        "Lists the checkpoints of a run, oldest first, with their scores and the reason\n"
        "that the policy keeps each one, or would let it go. A * marks the best. The plot\n"
        "includes the scores of deleted checkpoints. In a run with a store, WHERE is\n"
        "local, store or both. If checkpoints share files, ADDS is the part of SIZE that\n"
        "no earlier one has.\n"
        "There is room for four metrics. Trainer's timings, epoch, learning_rate and the\n"
        "like are left out, unless --metric names one.\n",
    .examples = "  ckpt ls out\n"
                "  ckpt ls out --metric accuracy --mode max\n",
    .options = {OPTION_METRIC, OPTION_MODE, OPTION_PREFIX, OPTION_REMOTE},
    .run = ls,
};
