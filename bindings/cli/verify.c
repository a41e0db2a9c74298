/* ckpt verify: reads everything, and says for each part whether its checksums hold. */
#include "figures.h"
#include "progress.h"
#include "runs.h"
#include "text.h"

/* From best to worst. */
enum result { RESULT_OK, RESULT_UNVERIFIED, RESULT_UNREADABLE, RESULT_DAMAGED, RESULT_COUNT };

static const char *const result_names[RESULT_COUNT] = {"ok", "unverified", "unreadable", "damaged"};

struct summary {
    struct json *json;
    uint64_t counts[RESULT_COUNT];
    uint64_t total;
    enum result worst;
};

static enum result result_of(const ckpt_finding *finding)
{
    if (finding->status == CKPT_OK)
        return finding->checksummed ? RESULT_OK : RESULT_UNVERIFIED;
    return finding->status == CKPT_DAMAGED ? RESULT_DAMAGED : RESULT_UNREADABLE;
}

static void report_finding(struct json *json, const ckpt_finding *finding, enum result result)
{
    json_open_object(json, NULL);
    json_put_text(json, "path", finding->path);
    json_put_text(json, "result", result_names[result]);
    json_put_count(json, "bytes", finding->bytes);
    json_put_problem(json, "problem", finding->status, finding->message);
    json_close(json);
}

static void print_finding(const ckpt_finding *finding, enum result result)
{
    if (finding->status != CKPT_OK) {
        say("%-10s  %s", result_names[result], finding->path);
        complain("%s", finding->message);
        return;
    }
    say("%-10s  %s (%s%s)", result_names[result], finding->path, figure_bytes(finding->bytes).text,
        result == RESULT_UNVERIFIED ? ", well formed, but without checksums for its data" : "");
}

static void on_finding(void *context, const ckpt_finding *finding)
{
    struct summary *summary = context;
    if (finding->status == CKPT_CANCELLED)
        return;
    enum result result = result_of(finding);
    summary->counts[result]++;
    summary->total++;
    if (result > summary->worst)
        summary->worst = result;

    progress_erase();
    if (summary->json)
        report_finding(summary->json, finding, result);
    else
        print_finding(finding, result);
}

static void print_summary(const struct summary *summary)
{
    const char *separator = "\n";
    for (enum result result = RESULT_OK; result < RESULT_COUNT; result++) {
        if (summary->counts[result]) {
            printf("%s%s %s", separator, figure_count(summary->counts[result]).text,
                   result_names[result]);
            separator = ", ";
        }
    }
    putchar('\n');
}

static ckpt_status verify_as_run(const struct call *call, struct summary *summary, ckpt_error *err)
{
    ckpt_run *run = NULL;
    TRY(open_run(call, NULL, &run, err));
    ckpt_status status = ckpt_run_verify(run, on_finding, summary, err);
    ckpt_run_free(run);
    return status;
}

static ckpt_status verify(struct call *call, ckpt_error *err)
{
    struct summary summary = {.json = call->json};
    if (call->json)
        json_open_array(call->json, "findings");
    ckpt_status status =
        call->settings.prefix || call->settings.remote
            ? verify_as_run(call, &summary, err)
            : ckpt_verify(call->operands[0], &call->settings.io, on_finding, &summary, err);
    progress_erase();

    bool found_fault = summary.worst > RESULT_UNVERIFIED;
    if (call->json) {
        json_close(call->json);
        bool has_result = found_fault || (status == CKPT_OK && summary.total > 0);
        json_put_text(call->json, "result", has_result ? result_names[summary.worst] : NULL);
    } else if (status != CKPT_CANCELLED) {
        call->explained = found_fault;
        if (summary.total > 1)
            print_summary(&summary);
    }
    return status;
}

const struct command verify_command = {
    .name = "verify",
    .operands = {"PATH"},
    .summary = "check every byte of a file, model, checkpoint or run",
    .description = "Reads all of a file, a model folder, a checkpoint or a run, and says of each:\n"
                   "  ok          every checksum holds\n"
                   "  unverified  well formed, but it has no checksums (exit status 0)\n"
                   "  damaged     bytes are wrong or missing (exit status 1)\n"
                   "  unreadable  it could not be checked (exit status 1)\n",
    .examples = "  ckpt verify out\n"
                "  ckpt verify model.safetensors --io direct\n",
    .options = {OPTION_PREFIX, OPTION_REMOTE, OPTION_THREADS, OPTION_IO},
    .activity = "verifying",
    .run = verify,
};
