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

static void start(ckpt_run *run, ckpt_state *state, ckpt_dict *model, ckpt_checkpoint **found)
{
    check(ckpt_run_resume(run, CKPT_LATEST, state, found, &err));
    if (!*found) {
        const char *rename[] = {"transformer.wte.weight", "embedding", NULL};
        const char *wanted[] = {"embedding", NULL};
        ckpt_restore_rules rules = {sizeof rules, .rename = rename, .only = wanted,
                                    .resize = wanted};
        ckpt_reader *source;
        ckpt_report *report;
        check(ckpt_reader_open_item("pretrained", NULL, NULL, &source, &err));
        check(ckpt_reader_restore(source, model, &rules, &report, &err));
        puts(ckpt_report_table(report));
        ckpt_report_free(report);
        ckpt_reader_free(source);
    }
}

int main(void)
{
    ckpt_dict *model = ckpt_dict_new();
    ckpt_state *state = ckpt_state_new();
    check(ckpt_dict_add(model, "embedding", CKPT_F32, 2, (uint64_t[]){TOKENS, WIDTH}, embedding,
                        &err));
    check(ckpt_state_add(state, "model", model, 0, &err));

    ckpt_run *run;
    ckpt_checkpoint *found;
    check(ckpt_run_open("embeddings", NULL, &run, &err));
    start(run, state, model, &found);
    int64_t done = found ? ckpt_checkpoint_describe(found)->step : 0;
    check(ckpt_run_save(run, done + 1, state, 0, &err));

    ckpt_checkpoint_free(found);
    ckpt_run_free(run);
    ckpt_state_free(state);
    ckpt_dict_free(model);
    return 0;
}
