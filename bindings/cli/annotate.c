/* ckpt pin, unpin and score: changes to one checkpoint that retention takes into account. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "figures.h"
#include "runs.h"
#include "text.h"

enum { FIRST_SCORE = 2 }; /* among the operands */

struct score {
    const char *metric;
    double value;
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
static ckpt_status split_score(char *word, struct score *score, ckpt_error *err)
{
    char *equals = strrchr(word, '=');
    if (!equals || equals == word)
        return fail(err, CKPT_INVALID, "expected NAME=VALUE, not \"%s\"", word);
    *equals = '\0';
    score->metric = word;
    if (read_score(equals + 1, &score->value, err) != CKPT_OK)
        return fail(err, CKPT_INVALID, "%s: %s", word, err->message);
    return CKPT_OK;
}

/* Which names are allowed is the library's rule, and a scratch state asks it without writing. */
static ckpt_status check_score(const struct score *score, ckpt_error *err)
{
    ckpt_state *state = ckpt_state_new();
    ckpt_status status = ckpt_state_set_metric(state, score->metric, score->value, err);
    ckpt_state_free(state);
    return status;
}

static ckpt_status read_scores(char **words, size_t count, struct score *scores, ckpt_error *err)
{
    for (size_t i = 0; i < count; i++) {
        TRY(split_score(words[i], &scores[i], err));
        TRY(check_score(&scores[i], err));
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(scores[earlier].metric, scores[i].metric) == 0)
                return fail(err, CKPT_INVALID, "%s is given twice", scores[i].metric);
    }
    return CKPT_OK;
}

/* Each is shown once it is written, so that a failure midway tells which were. */
static ckpt_status write_scores(struct json *json, const ckpt_checkpoint *checkpoint,
                                const struct score *scores, size_t count, ckpt_error *err)
{
    if (json)
        json_open_object(json, "recorded");
    for (size_t i = 0; i < count; i++) {
        TRY(ckpt_checkpoint_score(checkpoint, scores[i].metric, scores[i].value, err));
        if (json)
            json_put_real(json, scores[i].metric, scores[i].value);
        else
            say("Scored step %" PRId64 ": %s=%s", ckpt_checkpoint_describe(checkpoint)->step,
                scores[i].metric, figure_exact(scores[i].value).text);
    }
    return CKPT_OK;
}

static ckpt_status score(struct call *call, ckpt_error *err)
{
    size_t count = call->operand_count - FIRST_SCORE;
    struct score *scores = calloc(count, sizeof *scores);
    if (!scores)
        return fail_no_memory(err);
    ckpt_checkpoint *checkpoint = NULL;
    ckpt_status status = read_scores(call->operands + FIRST_SCORE, count, scores, err);
    if (status == CKPT_OK)
        status = find_target(call, &checkpoint, err);
    if (status == CKPT_OK)
        status = write_scores(call->json, checkpoint, scores, count, err);
    ckpt_checkpoint_free(checkpoint);
    free(scores);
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
    .options = {OPTION_METRIC, OPTION_MODE, OPTION_PREFIX},
    .run = pin,
};

const struct command unpin_command = {
    .name = "unpin",
    .operands = {"RUN", "STEP"},
    .summary = "remove that protection",
    .description =
        "Unpins a checkpoint. The next prune deletes it unless a rule keeps it.\n" STEP_HELP,
    .examples = "  ckpt unpin out 1200\n",
    .options = {OPTION_METRIC, OPTION_MODE, OPTION_PREFIX},
    .run = unpin,
};

const struct command score_command = {
    .name = "score",
    .operands = {"RUN", "STEP", "NAME=VALUE..."},
    .summary = "record scores for a checkpoint",
    .description =
        "Records scores for a checkpoint, in place of any that have the same names. The\n"
        "next prune ranks by them. VALUE is a number, nan, inf or -inf.\n" STEP_HELP,
    .examples = "  ckpt score out 1200 val_loss=0.31 accuracy=0.92\n",
    .options = {OPTION_METRIC, OPTION_MODE, OPTION_PREFIX},
    .run = score,
};
