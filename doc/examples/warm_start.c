/* Resumes a run, or else starts from the folder "pretrained", whose vocabulary is smaller. */
#include <libckpt.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 36, WIDTH = 8 };

static ckpt_error err = {.size = sizeof err};
static float embedding[TOKENS][WIDTH];

static void check(ckpt_status status)
{
    if (status != CKPT_OK) {
        fprintf(stderr, "%s\n", err.message);
        exit(1);
    }
}

static void start(ckpt_run *run, ckpt_state *state)
{
    const char *rename[] = {"transformer.wte.weight", "embedding", NULL};
    const char *wanted[] = {"embedding", NULL};
    ckpt_restore_rules rules = {sizeof rules, .rename = rename, .only = wanted, .resize = wanted};
    ckpt_fallback fallback = {sizeof fallback, .path = "pretrained", .rules = &rules};
    ckpt_report *report;
    check(ckpt_run_resume_or_fall_back(run, state, &fallback, NULL, NULL, &report, &err));
    if (report)
        puts(ckpt_report_table(report));
    ckpt_report_free(report);
}

int main(void)
{
    ckpt_dict *model = ckpt_dict_new();
    ckpt_state *state = ckpt_state_new();
    check(ckpt_dict_add(model, "embedding", CKPT_F32, 2, (uint64_t[]){TOKENS, WIDTH}, embedding,
                        &err));
    check(ckpt_state_add(state, "model", model, 0, &err));

    ckpt_run *run;
    ckpt_options io = {sizeof io, .log = ckpt_log_stderr};
    ckpt_run_options options = {sizeof options, .io = &io};
    check(ckpt_run_open("embeddings", &options, &run, &err));
    start(run, state);
    embedding[TOKENS - 1][0] += 0.01F; /* stands for a step of training */
    check(ckpt_run_save(run, ckpt_run_first_step(run, 1), state, 0, &err));

    ckpt_run_free(run);
    ckpt_state_free(state);
    ckpt_dict_free(model);
    return 0;
}
