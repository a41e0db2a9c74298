// The LibTorch side of test_libtorch.py: each command is one function here.
#include <libckpt_torch.hpp>

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/linear.h>

#include <iostream>

namespace
{

struct Net : torch::nn::Module {
    torch::nn::Linear first, last;
    torch::nn::BatchNorm1d norm;

    Net() : first(4, 8), last(8, 1), norm(8)
    {
        register_module("first", first);
        register_module("norm", norm);
        register_module("last", last);
        // These never gain an optimizer's state, and are enough for Python to pack their numbers.
        auto unused = register_module("unused", std::make_shared<torch::nn::Module>());
        for (int i = 0; i < 64; i++)
            unused->register_parameter(std::to_string(i), torch::zeros({1}));
    }
    at::Tensor forward(const at::Tensor &x)
    {
        return last(at::dropout(norm(first(x)), 0.5, is_training()));
    }
};

template <class Optimizer> void train(Net &net, Optimizer &optimizer, ckpt::Run &run, int64_t steps)
{
    ckpt::TorchState live;
    live.add("model", net);
    live.add("optimizer", optimizer);
    live.add("rng", at::detail::getDefaultCPUGenerator());

    auto found = live.resume(run);
    for (int64_t step = found ? found->step() + 1 : 1; step <= steps; step++) {
        optimizer.zero_grad();
        at::Tensor loss = net.forward(torch::randn({16, 4})).square().mean();
        loss.backward();
        optimizer.step();
        for (auto &group : optimizer.param_groups())
            group.options().set_lr(0.9 * group.options().get_lr());

        ckpt::State state = live.borrow();
        state.set_metric_at(step, "loss", loss.item<double>());
        run.save(step, state);
    }
}

// Every value of the process that a resume could change.
std::vector<at::Tensor> snapshot(Net &net, torch::optim::Optimizer &optimizer)
{
    std::vector<at::Tensor> all{at::detail::getDefaultCPUGenerator().get_state(),
                                torch::tensor(int64_t(optimizer.state().size()))};
    for (auto &group : optimizer.param_groups())
        all.push_back(torch::tensor(group.options().get_lr()));
    for (const auto &tensors : {net.parameters(), net.buffers()}) {
        for (const at::Tensor &tensor : tensors)
            all.push_back(tensor.clone());
    }
    return all;
}

// Trains with two groups, and says whether a failure touched anything.
template <class Optimizer, class Options>
void train_with(Options options, const std::string &folder, int64_t steps)
{
    Net net;
    std::vector<at::Tensor> all = net.parameters();
    Optimizer optimizer({torch::optim::OptimizerParamGroup({all.begin(), all.begin() + 2}),
                         torch::optim::OptimizerParamGroup({all.begin() + 2, all.end()})},
                        options);
    optimizer.param_groups()[1].options().set_lr(0.03);
    ckpt::RunOptions settings;
    settings.io.log = [](int32_t level, std::string_view message) {
        if (level == CKPT_LOG_WARNING && message.find("built with") != message.npos)
            std::cout << message;
    };
    ckpt::Run run(folder, settings);
    std::vector<at::Tensor> before = snapshot(net, optimizer);
    try {
        train(net, optimizer, run, steps);
    } catch (const ckpt::Error &) {
        std::vector<at::Tensor> after = snapshot(net, optimizer);
        bool same = std::equal(before.begin(), before.end(), after.begin(), at::equal);
        std::cout << (same ? "untouched " : "touched ");
        throw;
    }
}

void train_by_name(const std::string &kind, const std::string &folder, int64_t steps)
{
    using namespace torch::optim;
    if (kind == "sgd")
        train_with<SGD>(SGDOptions(0.01).momentum(0.9).dampening(0.1), folder, steps);
    else if (kind == "slower")
        train_with<Adam>(AdamOptions(1e-5), folder, steps);
    else if (kind == "adamw")
        train_with<AdamW>(AdamWOptions(0.01).weight_decay(0.1), folder, steps);
    else
        train_with<Adam>(AdamOptions(0.01).amsgrad(kind == "amsgrad"), folder, steps);
}

// Saves an output of the weights in `source`, and those weights.
void evaluate(const std::string &source, const ckpt::Path &folder)
{
    Net net;
    ckpt::Reader(source).restore(ckpt::state_dict(net));
    ckpt::state_dict(net).save(folder / "weights.safetensors");
    net.eval();
    torch::nn::Module result;
    result.register_buffer("output", net.forward(torch::eye(4)));
    ckpt::state_dict(result).save(folder / "output.safetensors");
}

// Loads `source` into tensors of each dtype and layout, and saves row-major copies beside them.
void copy(const std::string &source, const std::string &destination)
{
    torch::nn::Module zoo;
    for (at::ScalarType dtype : {at::kBool,
                                 at::kByte,
                                 at::kChar,
                                 at::kShort,
                                 at::kUInt16,
                                 at::kInt,
                                 at::kUInt32,
                                 at::kLong,
                                 at::kUInt64,
                                 at::kHalf,
                                 at::kBFloat16,
                                 at::kFloat,
                                 at::kDouble,
                                 at::kComplexFloat,
                                 at::kFloat8_e5m2,
                                 at::kFloat8_e4m3fn,
                                 at::kFloat8_e5m2fnuz,
                                 at::kFloat8_e4m3fnuz,
                                 at::kFloat8_e8m0fnu,
                                 at::kFloat4_e2m1fn_x2}) {
        std::string name(c10::getDtypeNames(dtype).first);
        zoo.register_buffer(name, torch::empty({3, 2}, dtype).t());
    }
    zoo.register_buffer("empty", torch::empty({0, 3}));
    zoo.register_buffer("tied", zoo.named_buffers()["float32"]);
    // A conjugate view goes the way of a device tensor, and this one takes several buffers.
    at::Tensor staged = torch::empty({701, 3, 599}, at::kComplexFloat).permute({1, 2, 0}).conj();
    zoo.register_buffer("staged", staged);
    zoo.register_buffer("staged_tied", staged.detach());
    zoo.register_buffer("staged_scalar", torch::empty({}, at::kComplexFloat).conj());

    ckpt::Reader(source).restore(ckpt::state_dict(zoo));
    for (const std::string name : {"float32", "staged"})
        zoo.register_buffer(name + "_copy", zoo.named_buffers()[name].resolve_conj().contiguous());
    ckpt::state_dict(zoo).save(destination);
}

// Adds one to a number that is stored beside a module.
void count(const std::string &folder)
{
    Net net;
    int64_t times = 0;
    ckpt::TorchState live;
    live.add("model", net);
    ckpt::Dict progress;
    progress.add("times", times);
    auto with_progress = [&](ckpt::State state) {
        state.add("progress", progress);
        return state;
    };
    ckpt::Run run(folder);
    live.resume(run, CKPT_LATEST, with_progress({}));
    ckpt::State state = with_progress(live.borrow());
    run.save(++times, state);
}

// Saves a module with a frozen layer, of which one bit changes before the third save.
void freeze(const std::string &folder)
{
    Net net;
    for (at::Tensor &parameter : net.first->parameters())
        parameter.set_requires_grad(false);
    ckpt::TorchState live;
    live.add("model", net);
    ckpt::RunOptions options;
    options.flags = CKPT_RUN_INCREMENTAL;
    ckpt::Run run(folder, options);
    for (int64_t step = 1; step <= 3; step++) {
        net.forward(torch::randn({16, 4}));
        if (step == 3)
            net.first->weight.view(at::kInt)[-1][-1].bitwise_xor_(1);
        ckpt::State state = live.borrow();
        run.save(step, state);
    }
}

void borrow(const std::string &kind)
{
    torch::nn::Module module;
    module.register_buffer("odd", kind == "sparse" ? torch::eye(2).to_sparse()
                                  : kind == "meta" ? torch::empty({2}, at::kMeta)
                                                   : torch::empty({2}, at::kComplexDouble));
    ckpt::state_dict(module);
}

} // namespace

int main(int argc, char **argv)
try {
    std::vector<std::string> arguments(argv + 1, argv + argc);
    at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(std::stoul(arguments[0]));
    if (arguments[1] == "train")
        train_by_name(arguments[2], arguments[3], std::stol(arguments[4]));
    else if (arguments[1] == "evaluate")
        evaluate(arguments[2], arguments[3]);
    else if (arguments[1] == "copy")
        copy(arguments[2], arguments[3]);
    else if (arguments[1] == "count")
        count(arguments[2]);
    else if (arguments[1] == "freeze")
        freeze(arguments[2]);
    else
        borrow(arguments[2]);
} catch (const ckpt::Error &error) {
    std::cout << ckpt_status_name(error.status()) << ": " << error.what();
}
