/* The result of a sweep, for programs and for people. */
#include "leaderboard.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "figures.h"
#include "report.h"
#include "table.h"
#include "text.h"

static void report_trial(struct json *json, const ckpt_trial *trial)
{
    static const char *const standings[] = {[CKPT_TRIAL_RANKED] = "ranked",
                                            [CKPT_TRIAL_DIVERGED] = "diverged",
                                            [CKPT_TRIAL_LIVE] = "live",
                                            [CKPT_TRIAL_UNSCORED] = "unscored",
                                            [CKPT_TRIAL_FAILED] = "failed"};
    json_open_object(json, NULL);
    json_put_text(json, "name", trial->name);
    json_put_text(json, "standing", standings[trial->standing]);
    json_put_text(json, "reason", trial->reason);
    json_put_real(json, "score", trial->score);
    report_step(json, trial->step);
    json_put_encoded(json, "parameters", trial->parameters);
    report_verdicts(json, trial->plan);
    json_close(json);
}

void leaderboard_report(const struct call *call, const ckpt_leaderboard *board)
{
    static const char *const outcomes[] = {[CKPT_EXPORT_WRITTEN] = "written",
                                           [CKPT_EXPORT_UNCHANGED] = "unchanged",
                                           [CKPT_EXPORT_BETTER] = "better"};
    struct json *json = call->json;
    json_put_text(json, "metric", board->metric);
    json_put_text(json, "mode", mode_name(board->mode));
    json_open_array(json, "trials");
    for (uint64_t i = 0; i < board->count; i++)
        report_trial(json, board->trials[i]);
    json_close(json);
    if (board->winner) {
        json_open_object(json, "winner");
        report_identity(json, ckpt_checkpoint_describe(board->winner->checkpoint));
        json_close(json);
    } else {
        json_put_null(json, "winner");
    }
    json_put_text(json, "exported", outcomes[board->export_outcome]);
    json_put_bool(json, "dry_run", call->settings.dry_run);
    json_put_count(json, "bytes_freed", board->bytes_freed);
}

/* Copies the JSON string at `text` without its quotes, and returns what follows it. */
static const char *write_string(FILE *out, const char *text)
{
    for (text++; *text != '"'; text++) {
        if (*text == '\\')
            fputc(*text++, out);
        fputc(*text, out);
    }
    return text + 1;
}

/* Likewise for a number. An integer, which may be a seed, keeps all its digits. */
static const char *write_number(FILE *out, const char *text)
{
    char *end = NULL;
    double number = strtod(text, &end);
    if (text + strspn(text, "-0123456789") == end)
        fwrite(text, 1, (size_t)(end - text), out);
    else
        fputs(figure_score(number).text, out);
    return end;
}

/* Adds {"rate": 0.0000312345678, "decay": "cosine"} as rate=3.12346e-05, decay=cosine. */
static void add_parameters(struct table *table, const char *object)
{
    char *formatted = NULL;
    size_t length = 0;
    FILE *out = or_exit(open_memstream(&formatted, &length));
    for (const char *at = object + 1, *end = strrchr(object, '}'); at < end;) {
        if (*at == '"') {
            at = write_string(out, at);
        } else if (isdigit((unsigned char)*at)) {
            at = write_number(out, at);
        } else {
            fputc(*at == ':' ? '=' : *at, out);
            fputs(*at == ',' ? " " : "", out);
            at += 1 + strspn(at + 1, " ");
        }
    }
    fclose(out);
    table_add_abridged(table, or_exit(formatted));
    free(formatted);
}

/* The trials that rank come first. */
static uint64_t count_ranked(const ckpt_leaderboard *board)
{
    uint64_t count = 0;
    while (count < board->count && board->trials[count]->standing <= CKPT_TRIAL_DIVERGED)
        count++;
    return count;
}

static void print_ranking(const ckpt_leaderboard *board, uint64_t ranked)
{
    struct table table = {.layout = "><>><",
                          .headings = {"RANK", "RUN", board->metric, "STEP", "PARAMETERS"},
                          .abridged = true};
    for (uint64_t i = 0; i < ranked; i++) {
        const ckpt_trial *trial = board->trials[i];
        table_add(&table, "%" PRIu64, i + 1);
        table_add(&table, "%s", trial->name);
        table_add(&table, "%s", figure_score(trial->score).text);
        if (trial->step >= 0)
            table_add(&table, "%" PRId64, trial->step);
        else
            table_add(&table, "-");
        add_parameters(&table, trial->parameters);
    }
    table_finish(&table);
}

static void print_left_alone(const ckpt_leaderboard *board, uint64_t ranked)
{
    struct table table = {.layout = "<<", .headings = {"LEFT ALONE", "WHY"}, .abridged = true};
    for (uint64_t i = ranked; i < board->count; i++) {
        table_add(&table, "%s", board->trials[i]->name);
        table_add(&table, "%s", board->trials[i]->reason);
    }
    table_finish(&table);
}

static int64_t step_at(const ckpt_plan *plan, uint64_t index)
{
    return ckpt_checkpoint_describe(ckpt_plan_at(plan, index)->checkpoint)->step;
}

static bool is_same_verdict(const ckpt_verdict *a, const ckpt_verdict *b)
{
    return b && a->action == b->action && strcmp(a->reason, b->reason) == 0;
}

/* Adds one row for the verdict at `first` and the like ones after it. Returns how many they are. */
static uint64_t add_verdict_row(struct table *table, const ckpt_trial *trial, uint64_t first)
{
    const ckpt_plan *plan = trial->plan;
    const ckpt_verdict *verdict = ckpt_plan_at(plan, first);
    uint64_t last = first, freed = verdict->bytes_freed;
    while (is_same_verdict(verdict, ckpt_plan_at(plan, last + 1)))
        freed += ckpt_plan_at(plan, ++last)->bytes_freed;

    table_add(table, "%s", trial->name);
    if (last > first)
        table_add(table, "%" PRId64 "-%" PRId64, step_at(plan, first), step_at(plan, last));
    else
        table_add(table, "%" PRId64, step_at(plan, first));
    table_add(table, "%s", action_name(verdict->action));
    table_add(table, "%s", freed ? figure_bytes(freed).text : "");
    table_add(table, "%s", verdict->reason);
    return last - first + 1;
}

/* Returns the number of checkpoints that go. */
static uint64_t print_verdicts(const ckpt_leaderboard *board, uint64_t ranked)
{
    struct table table = {.layout = "<><><",
                          .headings = {"RUN", "STEPS", "ACTION", "FREES", "WHY"},
                          .abridged = true};
    uint64_t dropped = 0;
    for (uint64_t i = 0; i < ranked; i++) {
        const ckpt_trial *trial = board->trials[i];
        for (uint64_t at = 0, alike; at < ckpt_plan_count(trial->plan); at += alike) {
            alike = add_verdict_row(&table, trial, at);
            dropped += ckpt_plan_at(trial->plan, at)->action == CKPT_ACTION_DROP ? alike : 0;
        }
    }
    table_finish(&table);
    return dropped;
}

static void print_extreme(const char *label, const ckpt_leaderboard *board, const ckpt_trial *trial)
{
    if (trial->standing == CKPT_TRIAL_DIVERGED)
        say("%-6s %s, which diverged", label, trial->name);
    else
        say("%-6s %s, with %s=%s at step %" PRId64, label, trial->name, board->metric,
            figure_score(trial->score).text, trial->step);
}

static void print_export(const struct settings *settings, const ckpt_leaderboard *board)
{
    const char *destination = settings->output;
    if (board->export_outcome == CKPT_EXPORT_WRITTEN)
        say("%s %s to %s.", settings->dry_run ? "Dry run: would export" : "Exported",
            ckpt_checkpoint_describe(board->winner->checkpoint)->path, destination);
    else if (board->export_outcome == CKPT_EXPORT_UNCHANGED)
        say("%s holds the winner already.", destination);
    else if (board->export_outcome == CKPT_EXPORT_BETTER)
        say("%s holds a model that is no worse than the winner, and stays.", destination);
    else if (destination)
        say("There is no winner to export yet.");
}

/* The totals come last, where they stay on the screen after a long list. */
void leaderboard_print(const struct call *call, const ckpt_leaderboard *board)
{
    uint64_t ranked = count_ranked(board);
    print_ranking(board, ranked);
    print_left_alone(board, ranked);
    uint64_t dropped = print_verdicts(board, ranked);

    say("%s: %s ranked, %s left alone", figure_count_of(board->count, "run").text,
        figure_count(ranked).text, figure_count(board->count - ranked).text);
    if (ranked > 0)
        print_extreme("Best:", board, board->trials[0]);
    if (ranked > 1)
        print_extreme("Worst:", board, board->trials[ranked - 1]);
    print_export(&call->settings, board);
    print_deletions(dropped, 0, board->bytes_freed, call->settings.dry_run);
}
