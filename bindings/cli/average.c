/* ckpt average: the mean of some models, or of the last or best checkpoints of a run. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "figures.h"
#include "progress.h"
#include "report.h"
#include "runs.h"
#include "text.h"

struct sources {
    ckpt_plan *plan; /* NULL unless they come from a run */
    ckpt_reader **readers;
    double *weights; /* NULL: equal */
    size_t count;
};

static ckpt_status check_usage(const struct call *call, ckpt_error *err)
{
    const struct settings *settings = &call->settings;
    bool selects = settings->last || settings->best;
    if (!settings->output)
        return fail(err, CKPT_INVALID, "average needs -o DEST");
    if (settings->last && settings->best)
        return fail(err, CKPT_INVALID, "give either --last or --best, not both");
    if (selects && call->operand_count > 1)
        return fail(err, CKPT_INVALID, "--last and --best choose from one RUN");
    if (selects && settings->weights)
        return fail(err, CKPT_INVALID, "with --weights, name each checkpoint instead of a RUN");
    if (!settings->best && (settings->policy.metric || settings->policy.mode))
        return fail(err, CKPT_INVALID, "--metric and --mode are for --best");
    return CKPT_OK;
}

static ckpt_status read_weights(const char *list, struct sources *sources, ckpt_error *err)
{
    char *copy = or_exit(strdup(list)), *rest = copy;
    size_t given = 0;
    ckpt_status status = CKPT_OK;
    sources->weights = or_exit(calloc(sources->count, sizeof(double)));
    for (; status == CKPT_OK && rest; given++) {
        char *comma = strchr(rest, ',');
        if (comma)
            *comma = '\0';
        status = read_score(rest, &sources->weights[given % sources->count], err);
        rest = comma ? comma + 1 : NULL;
    }
    free(copy);
    if (status != CKPT_OK)
        return fail(err, status, "--weights takes numbers with commas between them, not \"%s\"",
                    list);
    if (given != sources->count)
        return fail(err, CKPT_INVALID, "--weights gives %s for %s",
                    figure_count_of(given, "weight").text,
                    figure_count_of(sources->count, "source").text);
    return CKPT_OK;
}

/* Gives a better reason than `status` if `path` is a run. */
static ckpt_status point_to_selection(const char *path, ckpt_status status, ckpt_error *err)
{
    if (status == CKPT_OK || status == CKPT_IO || !count_checkpoints(path))
        return status;
    return fail(err, CKPT_INVALID, "%s is a run; choose from it with --last N or --best K", path);
}

static const char *item_of(const struct call *call)
{
    return call->settings.export.item ? call->settings.export.item : "/";
}

static ckpt_status open_named(const struct call *call, struct sources *sources, ckpt_error *err)
{
    const struct settings *settings = &call->settings;
    sources->readers = or_exit(calloc(call->operand_count, sizeof(ckpt_reader *)));
    sources->count = call->operand_count;
    if (settings->weights)
        TRY(read_weights(settings->weights, sources, err));
    for (size_t i = 0; i < sources->count; i++) {
        const char *path = call->operands[i];
        ckpt_status status =
            ckpt_reader_open_item(path, item_of(call), &settings->io, &sources->readers[i], err);
        TRY(point_to_selection(path, status, err));
    }
    return CKPT_OK;
}

static ckpt_status select_checkpoints(const struct call *call, ckpt_plan **plan, ckpt_error *err)
{
    const struct settings *settings = &call->settings;
    uint32_t wanted = settings->best ? settings->best : settings->last;
    ckpt_run *run = NULL;
    TRY(open_ranked_run(call, &run, err));
    ckpt_status status = ckpt_run_select(run, settings->best ? CKPT_SELECT_BEST : CKPT_SELECT_LAST,
                                         wanted, NULL, plan, err);
    ckpt_run_free(run);
    if (status == CKPT_INVALID && !settings->policy.metric)
        return fail(err, status, "%s (--metric NAME --mode min|max, or --last N)", err->message);
    TRY(status);

    uint64_t found = ckpt_plan_count(*plan);
    const char *kind = settings->best ? "scored checkpoint" : "usable checkpoint";
    if (found == 0)
        return fail(err, CKPT_NOT_FOUND, "%s has no %s", call->operands[0], kind);
    if (found < wanted)
        complain("warning: %s has only %s, not the %" PRIu32 " asked for", call->operands[0],
                 figure_count_of(found, kind).text, wanted);
    return CKPT_OK;
}

static ckpt_status open_selected(const struct call *call, struct sources *sources, ckpt_error *err)
{
    TRY(select_checkpoints(call, &sources->plan, err));
    sources->count = ckpt_plan_count(sources->plan);
    sources->readers = or_exit(calloc(sources->count, sizeof(ckpt_reader *)));
    for (size_t i = 0; i < sources->count; i++)
        TRY(ckpt_checkpoint_open_item(ckpt_plan_at(sources->plan, i)->checkpoint, item_of(call),
                                      &sources->readers[i], err));
    return CKPT_OK;
}

static const ckpt_checkpoint_info *checkpoint_at(const struct sources *sources, size_t index)
{
    return ckpt_checkpoint_describe(ckpt_plan_at(sources->plan, index)->checkpoint);
}

static void report_average(const struct call *call, const struct sources *sources)
{
    json_open_array(call->json, "sources");
    for (size_t i = 0; i < sources->count; i++) {
        json_open_object(call->json, NULL);
        if (sources->plan)
            report_identity(call->json, checkpoint_at(sources, i));
        else
            json_put_text(call->json, "path", call->operands[i]);
        json_put_real(call->json, "weight", sources->weights ? sources->weights[i] : 1);
        json_close(call->json);
    }
    json_close(call->json);
    json_put_text(call->json, "destination", call->settings.output);
}

static void print_average(const struct call *call, const struct sources *sources)
{
    say("Averaged %s into %s",
        figure_count_of(sources->count, sources->plan ? "checkpoint" : "source").text,
        call->settings.output);
    for (size_t i = 0; sources->plan && i < sources->count; i++)
        printf("%s%" PRId64 "%s", i ? ", " : "Steps: ", checkpoint_at(sources, i)->step,
               i + 1 == sources->count ? "\n" : "");
}

static ckpt_status write_average(struct call *call, struct sources *sources, ckpt_error *err)
{
    const struct settings *settings = &call->settings;
    ckpt_export_options how = settings->export;
    how.item = NULL;
    TRY(check_usage(call, err));
    TRY(settings->last || settings->best ? open_selected(call, sources, err)
                                         : open_named(call, sources, err));
    TRY(ckpt_average((const ckpt_reader *const *)sources->readers, sources->weights, sources->count,
                     settings->output, &how, err));
    progress_erase();
    (call->json ? report_average : print_average)(call, sources);
    return CKPT_OK;
}

static ckpt_status average(struct call *call, ckpt_error *err)
{
    struct sources sources = {0};
    ckpt_status status = write_average(call, &sources, err);
    for (size_t i = 0; i < sources.count; i++)
        ckpt_reader_free(sources.readers[i]);
    free((void *)sources.readers);
    free(sources.weights);
    ckpt_plan_free(sources.plan);
    return status;
}

const struct command average_command = {
    .name = "average",
    .operands = {"SRC..."},
    .summary = "write the mean of several models or checkpoints",
    .description =
        "Averages files, model folders or checkpoints into -o DEST, and verifies them on\n"
        "the way. With --last or --best, SRC is one run. Integers, metadata and other\n"
        "files come from the newest. A DEST that ends in .safetensors or .ckptz is one\n"
        "file, and any other is a model folder.\n",
    .examples = "  ckpt average out --last 5 -o release\n"
                "  ckpt average out --best 3 -o small --dtype bf16\n"
                "  ckpt average release out/checkpoint-1200 --weights 3,1 -o soup.safetensors\n",
    .options = {OPTION_OUTPUT, OPTION_WEIGHTS, OPTION_LAST, OPTION_BEST, OPTION_METRIC, OPTION_MODE,
                OPTION_ITEM, OPTION_DTYPE, OPTION_MAX_SHARD_SIZE, OPTION_EXCLUDE, OPTION_THREADS,
                OPTION_IO},
    .activity = "averaging",
    .run = average,
};
