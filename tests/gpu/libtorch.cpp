// Trains on a CUDA stream of its own, in the run argv[1] up to the step argv[2], from seed argv[3].
#include <libckpt_torch.hpp>

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/nn/modules/linear.h>

int main(int, char **argv)
{
    const at::Device gpu(at::kCUDA, 0);
    at::manual_seed(std::stoul(argv[3]));
    at::Tensor busy = torch::zeros({4096, 4096}, gpu);
    c10::StreamGuard own(c10::impl::VirtualGuardImpl(at::kCUDA).getNewStream(gpu));

    torch::nn::Linear net(2048, 2048);
    net->to(gpu);
    torch::optim::AdamW optimizer(net->parameters());
    ckpt::TorchState live;
    live.add("model", *net);
    live.add("optimizer", optimizer);
    live.add("rng", at::globalContext().defaultGenerator(gpu));

    ckpt::Run run(argv[1]);
    auto found = live.resume(run);
    for (int64_t step = found ? found->step() + 1 : 1; step <= std::stol(argv[2]); step++) {
        for (int round = 0; round < 50; round++) // The step is still to come when the save begins.
            busy.mm(busy);
        optimizer.zero_grad();
        net(torch::randn({16, 2048}, gpu)).square().mean().backward();
        optimizer.step();
        ckpt::State state = live.borrow();
        run.save(step, state);
    }
}
