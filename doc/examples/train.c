/* Trains the network of mlp.h in a run folder. Killed and run again, it ends on the same bits. */
#include <inttypes.h>
#include <libckpt.h>
#include <stdio.h>
#include <stdlib.h>

#include "mlp.h"

enum { STEPS = 12000 };

static ckpt_error err = {.size = sizeof err};

static void check(ckpt_status status)
{
    if (status != CKPT_OK) {
        fprintf(stderr, "train: %s\n", err.message);
        exit(1);
    }
}

/* Says once where everything is. From then on, saves read this memory and a resume fills it. */
static ckpt_state *state_of(struct mlp *net)
{
    const uint64_t input[] = {HIDDEN, INPUTS + 1}, hidden[] = {HIDDEN, HIDDEN + 1},
                   output[] = {CLASSES, HIDDEN + 1}, all[] = {PARAMETERS};

    ckpt_dict *model = ckpt_dict_new();
    check(ckpt_dict_add(model, "input", CKPT_F32, 2, input, net->weights.input, &err));
    check(ckpt_dict_add(model, "hidden", CKPT_F32, 2, hidden, net->weights.hidden, &err));
    check(ckpt_dict_add(model, "output", CKPT_F32, 2, output, net->weights.output, &err));

    ckpt_dict *optimizer = ckpt_dict_new();
    check(ckpt_dict_add(optimizer, "mean", CKPT_F32, 1, all, net->mean, &err));
    check(ckpt_dict_add(optimizer, "variance", CKPT_F32, 1, all, net->variance, &err));
    check(ckpt_dict_add(optimizer, "step", CKPT_I64, 0, NULL, &net->step, &err));
    check(ckpt_dict_add(optimizer, "rng", CKPT_U64, 0, NULL, &net->rng, &err));

    ckpt_state *state = ckpt_state_new();
    check(ckpt_state_add(state, "model", model, CKPT_ITEM_WEIGHTS, &err));
    check(ckpt_state_add(state, "optimizer", optimizer, CKPT_ITEM_TRAINING, &err));
    ckpt_dict_free(model); /* The state holds on to them. */
    ckpt_dict_free(optimizer);
    return state;
}

static void train(struct mlp *net, const char *folder)
{
    ckpt_policy keep = {sizeof keep, .keep_last = 2, .keep_best = 3, .metric = "val_loss",
                        .mode = CKPT_MIN};
    ckpt_options io = {sizeof io, .log = ckpt_log_stderr};
    ckpt_run_options options = {sizeof options, .policy = &keep, .io = &io,
                                .save_every_steps = 1000};
    ckpt_state *state = state_of(net);
    ckpt_run *run;
    check(ckpt_run_open(folder, &options, &run, &err));
    check(ckpt_run_resume(run, CKPT_LATEST, state, NULL, &err));
    printf("starting from step %" PRId64 "\n", net->step);

    while (net->step < STEPS) {
        mlp_train_step(net);
        if (ckpt_run_should_save(run, net->step) || net->step == STEPS) {
            double loss = mlp_validation_loss(net);
            check(ckpt_state_set_metric_at(state, net->step, "val_loss", loss, &err));
            check(ckpt_run_save(run, net->step, state, 0, &err));
            printf("saved step %" PRId64 ", val_loss %.4f\n", net->step, loss);
        }
    }
    ckpt_run_free(run);
    ckpt_state_free(state);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: train FOLDER\n");
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0); /* Progress shows at once, even through a pipe. */
    struct mlp net;
    mlp_init(&net);
    train(&net, argv[1]);
    return 0;
}
