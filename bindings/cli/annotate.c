/* ckpt pin, unpin and score: changes to one checkpoint that retention takes into account. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "figures.h"
#include "runs.h"
#include "text.h"
#include "urls.h"

enum { FIRST_SCORE = 2 }; /* among the operands */

struct scores {
    const char **metrics;
    double *values;
    uint32_t count;
};

static ckpt_status find_target(const struct call *call, ckpt_checkpoint **checkpoint,
                               ckpt_error *err)
{
    int64_t step = 0;
    TRY(read_step(call->operands[1], &step, err));
    TRY(find_checkpoint(call, step, "", checkpoint, err));
    if (call->json) {
        const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(*checkpoint);
        json_put_count(call->json, "step", info->step);
        json_put_text(call->json, "path", info->path);
    }
    return CKPT_OK;
}

static void warn_if_only_local(const struct call *call, const ckpt_checkpoint *checkpoint)
{
    const ckpt_checkpoint_info *info = ckpt_checkpoint_describe(checkpoint);
    if (info->local && info->uploaded && !call->settings.remote && !is_url(call->operands[0]))
        complain("the run's store learns of that from its trainer or a push; to tell it now, add "
                 "--remote URL");
}

static ckpt_status set_pin(const struct call *call, bool pinned, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint = NULL;
    TRY(find_target(call, &checkpoint, err));
    ckpt_status status = ckpt_checkpoint_pin(checkpoint, pinned, err);
    if (status == CKPT_OK && call->json)
        json_put_bool(call->json, "pinned", pinned);
    else if (status == CKPT_OK)
        say("%s step %" PRId64, pinned ? "Pinned" : "Unpinned",
            ckpt_checkpoint_describe(checkpoint)->step);
    if (status == CKPT_OK)
        warn_if_only_local(call, checkpoint);
    ckpt_checkpoint_free(checkpoint);
    return status;
}

static ckpt_status pin(struct call *call, ckpt_error *err)
{
    return set_pin(call, true, err);
}

static ckpt_status unpin(struct call *call, ckpt_error *err)
{
    return set_pin(call, false, err);
}

/* Splits `word` in place, at its last "=": a name may hold one, and a number cannot. */
static ckpt_status split_score(char *word, const char **metric, double *value, ckpt_error *err)
{
    char *equals = strrchr(word, '=');
    if (!equals || equals == word)
        return fail(err, CKPT_INVALID, "expected NAME=VALUE, not \"%s\"", word);
    *equals = '\0';
    *metric = word;
    if (read_score(equals + 1, value, err) != CKPT_OK)
        return fail(err, CKPT_INVALID, "%s: %s", word, err->message);
    return CKPT_OK;
}

static ckpt_status write_scores(struct json *json, const ckpt_checkpoint *checkpoint,
                                const struct scores *scores, ckpt_error *err)
{
    TRY(ckpt_checkpoint_score_many(checkpoint, scores->metrics, scores->values, scores->count,
                                   err));
    if (json)
        json_open_object(json, "recorded");
    for (uint32_t i = 0; i < scores->count; i++) {
        if (json)
            json_put_real(json, scores->metrics[i], scores->values[i]);
        else
            say("Scored step %" PRId64 ": %s=%s", ckpt_checkpoint_describe(checkpoint)->step,
                scores->metrics[i], figure_exact(scores->values[i]).text);
    }
    return CKPT_OK;
}

static ckpt_status score(struct call *call, ckpt_error *err)
{
    struct scores scores = {.count = (uint32_t)(call->operand_count - FIRST_SCORE)};
    scores.metrics = (const char **)or_exit(calloc(scores.count, sizeof *scores.metrics));
    scores.values = or_exit(calloc(scores.count, sizeof *scores.values));
    ckpt_checkpoint *checkpoint = NULL;
    ckpt_status status = CKPT_OK;
    for (uint32_t i = 0; status == CKPT_OK && i < scores.count; i++)
        status = split_score(call->operands[FIRST_SCORE + i], &scores.metrics[i], &scores.values[i],
                             err);
    if (status == CKPT_OK)
        status = find_target(call, &checkpoint, err);
    if (status == CKPT_OK)
        status = write_scores(call->json, checkpoint, &scores, err);
    if (status == CKPT_OK)
        warn_if_only_local(call, checkpoint);
    ckpt_checkpoint_free(checkpoint);
    free((void *)scores.metrics);
    free(scores.values);
    return status;
}

#define STEP_HELP "STEP is a number, best or latest.\n"

const struct command pin_command = {
    .name = "pin",
    .operands = {"RUN", "STEP"},
    .summary = "protect a checkpoint from every prune",
    .description =
        "Pins a checkpoint, so that no prune deletes it or its training state.\n" STEP_HELP,
    .examples = "  ckpt pin out 1200\n"
                "  ckpt pin out best\n",
    .options = {OPTION_METRIC, OPTION_MODE, OPTION_PREFIX, OPTION_REMOTE},
    .run = pin,
};

const struct command unpin_command = {
    .name = "unpin",
    .operands = {"RUN", "STEP"},
    .summary = "remove that protection",
    .description =
        "Unpins a checkpoint. The next prune deletes it unless a rule keeps it.\n" STEP_HELP,
    .examples = "  ckpt unpin out 1200\n",
    .options = {OPTION_METRIC, OPTION_MODE, OPTION_PREFIX, OPTION_REMOTE},
    .run = unpin,
};

const struct command score_command = {
    .name = "score",
    .operands = {"RUN", "STEP", "NAME=VALUE..."},
    .summary = "record scores for a checkpoint",
    .description =
        "Records scores for a checkpoint, in place of any that have the same names. The\n"
        "next prune ranks by them. VALUE is a number, nan, inf or -inf. All are recorded,\n"
        "or none.\n" STEP_HELP,
    .examples = "  ckpt score out 1200 val_loss=0.31 accuracy=0.92\n",
    .options = {OPTION_METRIC, OPTION_MODE, OPTION_PREFIX, OPTION_REMOTE, OPTION_EXPORT_BEST},
    .activity = "exporting",
    .run = score,
};
