/* Tensors, checkpoints, plans and policies, as every command reports them. */
#include "report.h"

#include <inttypes.h>
#include <stdlib.h>

#include "figures.h"
#include "text.h"
#include "values.h"

const char *action_name(int32_t action)
{
    static const char *const names[] = {
        [CKPT_ACTION_KEEP] = "keep", [CKPT_ACTION_STRIP] = "strip", [CKPT_ACTION_DROP] = "drop"};
    return names[action];
}

const char *role_name(uint32_t role)
{
    return role == CKPT_ITEM_WEIGHTS ? "weights" : "training";
}

const char *layout_name(int64_t layout)
{
    static const char *const names[] = {[CKPT_LAYOUT_LIBCKPT] = "libckpt",
                                        [CKPT_LAYOUT_TRAINER] = "trainer",
                                        [CKPT_LAYOUT_PLAIN] = "plain"};
    return names[layout];
}

void report_step(struct json *json, int64_t step)
{
    if (step >= 0)
        json_put_count(json, "step", step);
    else
        json_put_null(json, "step");
}

void report_identity(struct json *json, const ckpt_checkpoint_info *info)
{
    report_step(json, info->step);
    json_put_text(json, "path", info->path);
    json_open_object(json, "metrics");
    for (uint32_t i = 0; i < info->metric_count; i++)
        json_put_real(json, info->metric_names[i], info->metric_values[i]);
    json_close(json);
}

static void report_parts(struct json *json, const char *key, const char *const *names,
                         const uint32_t *roles, uint32_t count)
{
    json_open_array(json, key);
    for (uint32_t i = 0; i < count; i++) {
        json_open_object(json, NULL);
        json_put_text(json, "name", names[i]);
        json_put_text(json, "role", role_name(roles[i]));
        json_close(json);
    }
    json_close(json);
}

/* The library has 0 for a time that is unknown and for a rule that is off. */
static void report_real_or_null(struct json *json, const char *key, double number)
{
    if (number > 0)
        json_put_real(json, key, number);
    else
        json_put_null(json, key);
}

static void report_metadata(struct json *json, const ckpt_checkpoint_info *info)
{
    if (!info->metadata_count)
        return;
    json_open_object(json, "metadata");
    for (uint64_t i = 0; i < info->metadata_count; i++)
        json_put_text(json, info->metadata_keys[i], info->metadata_values[i]);
    json_close(json);
}

void report_checkpoint(struct json *json, const ckpt_checkpoint_info *info)
{
    report_identity(json, info);
    json_put_text(json, "layout", layout_name(info->layout));
    json_put_text(json, "id", *info->id ? info->id : NULL);
    report_real_or_null(json, "time", info->time);
    json_put_count(json, "bytes", info->bytes);
    json_put_count(json, "ranks", info->ranks);
    json_put_bool(json, "pinned", info->pinned);
    json_put_bool(json, "uploaded", info->uploaded);
    json_put_bool(json, "local", info->local);
    json_put_problem(json, "problem", info->condition, info->problem);
    report_metadata(json, info);
    report_parts(json, "files", info->file_names, info->file_roles, info->file_count);
}

static void report_rule(struct json *json, const char *key, int64_t count)
{
    if (count > 0)
        json_put_count(json, key, count);
    else
        json_put_null(json, key);
}

static void report_ranking(struct json *json, const char *metric, int32_t mode, int64_t keep_best)
{
    json_put_text(json, "metric", metric);
    json_put_text(json, "mode", mode_name(mode));
    report_rule(json, "keep_best", keep_best);
}

static void report_policy(struct json *json, const ckpt_policy *policy)
{
    json_open_object(json, "policy");
    report_ranking(json, policy->metric, policy->mode, policy->keep_best);
    report_rule(json, "keep_last", policy->keep_last);
    report_rule(json, "keep_every", policy->keep_every);
    report_real_or_null(json, "keep_hours", policy->keep_hours);
    report_rule(json, "keep_training", policy->keep_training);
    report_rule(json, "max_bytes", policy->max_bytes);
    json_put_text(json, "unscored", unscored_name(policy->unscored));
    json_open_array(json, "also");
    for (const ckpt_ranking *ranking = policy->also; ranking; ranking = ranking->next) {
        json_open_object(json, NULL);
        report_ranking(json, ranking->metric, ranking->mode, ranking->keep_best);
        json_close(json);
    }
    json_close(json);
    json_close(json);
}

void report_verdicts(struct json *json, const ckpt_plan *plan)
{
    json_open_array(json, "checkpoints");
    for (uint64_t i = 0; i < ckpt_plan_count(plan); i++) {
        const ckpt_verdict *verdict = ckpt_plan_at(plan, i);
        const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(verdict->checkpoint);
        json_open_object(json, NULL);
        report_checkpoint(json, info);
        report_parts(json, "items", info->item_names, info->item_roles, info->item_count);
        json_put_bool(json, "best", verdict == ckpt_plan_best(plan));
        json_put_text(json, "action", action_name(verdict->action));
        json_put_text(json, "reason", verdict->reason);
        json_put_count(json, "bytes_freed", verdict->bytes_freed);
        json_put_count(json, "bytes_shared", verdict->bytes_shared);
        json_close(json);
    }
    json_close(json);
}

void report_plan(struct json *json, const ckpt_plan *plan)
{
    report_verdicts(json, plan);
    report_policy(json, ckpt_plan_policy(plan));
}

void warn_of_problems(const ckpt_plan *plan)
{
    for (uint64_t i = 0; i < ckpt_plan_count(plan); i++) {
        const ckpt_checkpoint_info *info =
            ckpt_checkpoint_describe(ckpt_plan_at(plan, i)->checkpoint);
        if (info->problem)
            complain("warning: %s", info->problem);
        else if (info->training_problem)
            complain("warning: %s; its weights can be used, but training cannot resume from it",
                     info->training_problem);
    }
}

bool policy_selects(const ckpt_policy *policy)
{
    return policy->keep_last || policy->keep_best || policy->keep_every || policy->keep_hours > 0 ||
           policy->also;
}

/* Starts the next phrase of a list. */
static void separate(const char **separator)
{
    fputs(*separator, stdout);
    *separator = ", ";
}

static void print_ranking(const char **separator, const char *metric, int32_t mode, int64_t count)
{
    if (!count)
        return;
    separate(separator);
    printf("the best %" PRId64 " by ", count);
    text_write(stdout, metric);
    printf(" (%s)", mode_name(mode));
}

void print_policy(const ckpt_policy *policy)
{
    const char *separator = " ";
    fputs(policy_selects(policy) ? "Policy: keep" : "Policy: keep all", stdout);
    if (policy->keep_last) {
        separate(&separator);
        printf("the last %" PRId64, policy->keep_last);
    }
    print_ranking(&separator, policy->metric, policy->mode, policy->keep_best);
    for (const ckpt_ranking *ranking = policy->also; ranking; ranking = ranking->next)
        print_ranking(&separator, ranking->metric, ranking->mode, ranking->keep_best);
    if (policy->keep_every) {
        separate(&separator);
        printf("multiples of %" PRId64, policy->keep_every);
    }
    if (policy->keep_hours > 0) {
        separate(&separator);
        printf("one per %s h", figure_exact(policy->keep_hours).text);
    }
    if (policy->keep_training)
        printf("; training state in the last %" PRId64, policy->keep_training);
    if (policy->max_bytes)
        printf("; at most %s", figure_bytes((uint64_t)policy->max_bytes).text);
    putchar('\n');
}

void print_deletions(uint64_t dropped, uint64_t stripped, uint64_t bytes_freed, bool dry_run)
{
    if (!dropped && !stripped) {
        say("Nothing to delete.");
        return;
    }
    fputs(dry_run ? "Dry run: would delete " : "Deleted ", stdout);
    if (dropped)
        printf("%s%s", figure_count_of(dropped, "checkpoint").text, stripped ? " and " : "");
    if (stripped)
        printf("the training state of %s", figure_count_of(stripped, "checkpoint").text);
    printf(", freeing %s.\n", figure_bytes(bytes_freed).text);
}

void print_metrics(const char *label, const ckpt_checkpoint_info *info)
{
    for (uint32_t i = 0; i < info->metric_count; i++) {
        separate(&label);
        text_write(stdout, info->metric_names[i]);
        printf("=%s", figure_score(info->metric_values[i]).text);
    }
    if (info->metric_count)
        putchar('\n');
}

void report_dtype_and_shape(struct json *json, const ckpt_tensor *tensor, const char *dtype_key,
                            const char *shape_key)
{
    json_put_text(json, dtype_key, ckpt_dtype_name(tensor->dtype));
    json_open_array(json, shape_key);
    for (uint32_t i = 0; i < tensor->rank; i++)
        json_put_count(json, NULL, tensor->shape[i]);
    json_close(json);
}

char *format_shape(const ckpt_tensor *tensor)
{
    enum { MAX_DIMENSION_TEXT = sizeof ", 18446744073709551615" };
    char *shape = or_exit(calloc((size_t)tensor->rank + 1, MAX_DIMENSION_TEXT));
    char *end = shape;
    *end++ = '[';
    for (uint32_t i = 0; i < tensor->rank; i++)
        end += snprintf(end, MAX_DIMENSION_TEXT, "%s%" PRIu64, i ? ", " : "", tensor->shape[i]);
    *end = ']';
    return shape;
}
