// The smallest training loop that can be killed and run again: it resumes, and exports its best.
#include <iostream>
#include <libckpt.hpp>

// One step of gradient descent towards the weights 0, 1, 2, 3. Returns the loss.
static double train_step(std::vector<float> &weights)
{
    double loss = 0;
    float target = 0;
    for (float &weight : weights) {
        weight -= 0.01F * (weight - target);
        loss += (weight - target) * (weight - target);
        target++;
    }
    return loss;
}

static void train()
{
    std::vector<float> weights(4);
    ckpt::Dict model;
    model.add("weights", weights);
    ckpt::State state;
    state.add("model", model);

    ckpt::RunOptions options;
    options.save_every_steps = 100;
    options.policy.keep_best = 3;
    options.policy.metric = "loss";
    options.policy.mode = CKPT_MIN;
    ckpt::Run run("out", options);

    auto found = run.resume(state);
    for (int64_t step = found ? found->step() + 1 : 1; step <= 500; step++) {
        state.set_metric_at(step, "loss", train_step(weights));
        if (run.should_save(step) || step == 500)
            run.save(step, state);
    }
    run.export_to("release", CKPT_BEST);
}

int main()
{
    try {
        train();
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
