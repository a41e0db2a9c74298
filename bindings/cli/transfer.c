/* ckpt push and pull: copying the checkpoints that a store, or a folder, lacks. */
#include <sys/stat.h>

#include "figures.h"
#include "progress.h"
#include "runs.h"
#include "text.h"
#include "urls.h"

struct direction {
    ckpt_status (*copy)(ckpt_run *run, uint64_t *copied, ckpt_error *err);
    int url_at; /* among the operands; the other one is the folder */
    const char *if_swapped;
    const char *done;
};

static const struct direction up = {
    ckpt_run_push, 1, "push takes the folder first: ckpt push RUN URL. To download, use ckpt pull",
    "Uploaded"};
static const struct direction down = {
    ckpt_run_pull, 0, "pull takes the URL first: ckpt pull URL RUN. To upload, use ckpt push",
    "Downloaded"};

/* No message repeats a URL here, since the library has not yet looked in it for a password. */
static ckpt_status check_usage(const char *folder, const char *url,
                               const struct direction *direction, ckpt_error *err)
{
    if (is_url(folder) && is_url(url))
        return fail(err, CKPT_INVALID,
                    "RUN must be a local folder; to copy between two URLs, pull and then push");
    if (is_url(folder))
        return fail(err, CKPT_INVALID, "%s", direction->if_swapped);
    if (!is_url(url))
        return fail(err, CKPT_INVALID,
                    "%s is not a URL such as s3://bucket/run or file:///data/run", url);
    return CKPT_OK;
}

/* A copy of nothing would look like a backup that has worked. */
static ckpt_status check_source(const struct call *call, ckpt_error *err)
{
    const char *source = call->operands[0];
    ckpt_plan *plan = NULL;
    TRY(check_run(source, err));
    TRY(peek_at_run(source, NULL, &plan, err));
    uint64_t count = ckpt_plan_count(plan);
    ckpt_plan_free(plan);
    if (count)
        return CKPT_OK;
    hint_at_contents(source);
    return fail(err, CKPT_NOT_FOUND, "%s has no checkpoints", source);
}

static void show_transfer(const struct call *call, const char *done, uint64_t copied)
{
    const char *source = call->operands[0], *destination = call->operands[1];
    if (call->json) {
        json_put_text(call->json, "source", source);
        json_put_text(call->json, "destination", destination);
        json_put_count(call->json, "copied", copied);
    } else if (copied) {
        say("%s %s to %s", done, figure_count_of(copied, "checkpoint").text, destination);
    } else {
        say("Nothing to copy to %s", destination);
    }
}

static ckpt_status transfer(const struct call *call, const struct direction *direction,
                            ckpt_error *err)
{
    const char *url = call->operands[direction->url_at];
    const char *folder = call->operands[1 - direction->url_at];
    TRY(check_usage(folder, url, direction, err));
    TRY(check_source(call, err));
    struct stat facts;
    if (direction == &down && stat(folder, &facts) == 0)
        TRY(check_run(folder, err));

    ckpt_run_options how = {.size = sizeof how, .io = &call->settings.io, .remote = url};
    ckpt_run *run = NULL;
    uint64_t copied = 0;
    TRY(ckpt_run_open(folder, &how, &run, err));
    ckpt_status status = direction->copy(run, &copied, err);
    ckpt_run_free(run);
    progress_erase();
    if (status == CKPT_OK || copied)
        show_transfer(call, direction->done, copied);
    return status;
}

static ckpt_status push(struct call *call, ckpt_error *err)
{
    return transfer(call, &up, err);
}

static ckpt_status pull(struct call *call, ckpt_error *err)
{
    return transfer(call, &down, err);
}

const struct command push_command = {
    .name = "push",
    .operands = {"RUN", "URL"},
    .summary = "upload the checkpoints that a store lacks",
    .description =
        "Uploads the checkpoints of the folder RUN that URL lacks, with their scores and\n"
        "pins, and verifies them on the way. It deletes nothing. After an interruption,\n"
        "it goes on with those that are still missing.\n",
    .examples = "  ckpt push out s3://bucket/exp1\n",
    .options = {OPTION_SINGLE_WRITER, OPTION_THREADS, OPTION_IO},
    .activity = "uploading",
    .run = push,
};

const struct command pull_command = {
    .name = "pull",
    .operands = {"URL", "RUN"},
    .summary = "download the checkpoints that a folder lacks",
    .description = "Downloads the checkpoints at URL that the folder RUN lacks, and verifies them\n"
                   "on the way. It makes RUN if need be, and deletes nothing.\n",
    .examples = "  ckpt pull s3://bucket/exp1 out\n",
    .options = {OPTION_SINGLE_WRITER, OPTION_THREADS, OPTION_IO},
    .activity = "downloading",
    .run = pull,
};
