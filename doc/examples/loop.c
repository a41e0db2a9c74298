/* The smallest training loop that can be killed and run again: it resumes, and exports its best. */
#include <libckpt.h>
#include <stdio.h>
#include <stdlib.h>

static ckpt_error err = {.size = sizeof err};
static float weights[4];

static void check(ckpt_status status)
{
    if (status != CKPT_OK) {
        fprintf(stderr, "%s\n", err.message);
        exit(1);
    }
}

/* One step of gradient descent towards the weights 0, 1, 2, 3. Returns the loss. */
static double train_step(void)
{
    double loss = 0;
    for (int i = 0; i < 4; i++) {
        weights[i] -= 0.01F * (weights[i] - (float)i);
        loss += (weights[i] - (float)i) * (weights[i] - (float)i);
    }
    return loss;
}

int main(void)
{
    ckpt_dict *model = ckpt_dict_new();
    ckpt_state *state = ckpt_state_new();
    check(ckpt_dict_add(model, "weights", CKPT_F32, 1, (uint64_t[]){4}, weights, &err));
    check(ckpt_state_add(state, "model", model, 0, &err));

    ckpt_run *run;
    ckpt_policy keep = {sizeof keep, .keep_best = 3, .metric = "loss", .mode = CKPT_MIN};
    ckpt_options io = {sizeof io, .log = ckpt_log_stderr};
    ckpt_run_options options = {sizeof options, .policy = &keep, .io = &io,
                                .save_every_steps = 100};
    check(ckpt_run_open("out", &options, &run, &err));
    check(ckpt_run_resume(run, CKPT_LATEST, state, NULL, &err));

    for (int64_t step = ckpt_run_first_step(run, 1); step <= 500; step++) {
        check(ckpt_state_set_metric_at(state, step, "loss", train_step(), &err));
        if (ckpt_run_should_save(run, step) || step == 500)
            check(ckpt_run_save(run, step, state, 0, &err));
    }
    check(ckpt_run_export(run, CKPT_BEST, "release", NULL, &err));

    ckpt_run_free(run);
    ckpt_state_free(state);
    ckpt_dict_free(model);
    return 0;
}
