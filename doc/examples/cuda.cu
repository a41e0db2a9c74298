// A CUDA training loop whose saves overlap the next backward pass and the disk. It resumes when it
// is run again.
//
//     nvcc cuda.cu -o train $(pkg-config --cflags --libs libckpt) && ./train out 500
#include <cuda_runtime.h>
#include <libckpt.h>

#include <cstdio>
#include <cstdlib>
#include <initializer_list>

constexpr unsigned THREADS = 256, BLOCKS = 8192;
constexpr uint64_t COUNT = uint64_t{THREADS} * BLOCKS;

static cudaStream_t compute, copies;
static ckpt_error err;

static ckpt_status status_of(cudaError_t result, ckpt_error *error)
{
    if (result == cudaSuccess)
        return CKPT_OK;
    snprintf(error->message, sizeof error->message, "%s", cudaGetErrorString(result));
    return result == cudaErrorMemoryAllocation ? CKPT_NO_MEMORY : CKPT_IO;
}

static void check(ckpt_status status)
{
    if (status != CKPT_OK) {
        fprintf(stderr, "%s\n", err.message);
        exit(1);
    }
}

static void check_cuda(cudaError_t result)
{
    check(status_of(result, &err));
}

// A tensor's context is its address on the GPU.
static ckpt_status to_host(void *tensor, uint64_t offset, void *buffer, uint64_t length,
                           ckpt_error *error)
{
    const char *from = static_cast<char *>(tensor) + offset;
    return status_of(cudaMemcpyAsync(buffer, from, length, cudaMemcpyDeviceToHost, copies), error);
}

static ckpt_status to_gpu(void *tensor, uint64_t offset, void *buffer, uint64_t length,
                          ckpt_error *error)
{
    char *to = static_cast<char *>(tensor) + offset;
    return status_of(cudaMemcpyAsync(to, buffer, length, cudaMemcpyHostToDevice, copies), error);
}

// These three run on any thread. With several GPUs, each would first call cudaSetDevice.
static ckpt_status wait_for_copies(void *, ckpt_error *error)
{
    return status_of(cudaStreamSynchronize(copies), error);
}

static ckpt_status allocate_pinned(void *, uint64_t bytes, void **memory, ckpt_error *error)
{
    return status_of(cudaHostAlloc(memory, bytes, cudaHostAllocPortable), error);
}

static void release_pinned(void *, void *memory, uint64_t)
{
    cudaFreeHost(memory);
}

static const ckpt_device gpu = {
    sizeof gpu, 0, to_host, to_gpu, wait_for_copies, allocate_pinned, release_pinned, nullptr,
};

// What is enqueued on `later` from now on waits for what `first` has so far. The host does not.
static void order(cudaStream_t first, cudaStream_t later)
{
    cudaEvent_t event;
    check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    check_cuda(cudaEventRecord(event, first));
    check_cuda(cudaStreamWaitEvent(later, event, 0));
    check_cuda(cudaEventDestroy(event));
}

static float *new_zeros()
{
    void *values;
    check_cuda(cudaMalloc(&values, COUNT * sizeof(float)));
    check_cuda(cudaMemsetAsync(values, 0, COUNT * sizeof(float), compute));
    return static_cast<float *>(values);
}

static void add_item(ckpt_state *state, const char *item, const char *name, float *values)
{
    const uint64_t shape[] = {COUNT};
    ckpt_tensor tensor = {};
    tensor.size = sizeof tensor;
    tensor.name = name;
    tensor.dtype = CKPT_F32;
    tensor.rank = 1;
    tensor.shape = shape;
    tensor.context = values;
    tensor.device = &gpu;
    ckpt_dict *dict = ckpt_dict_new();
    check(ckpt_dict_add_tensor(dict, &tensor, &err));
    check(ckpt_state_add(state, item, dict, 0, &err));
    ckpt_dict_free(dict);
}

// The loss is the distance from the weights 0, 1, ..., 99, 0, 1, ...
__global__ void backward(const float *weights, float *gradients)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    gradients[i] = weights[i] - static_cast<float>(i % 100);
}

__global__ void update(float *weights, float *momentum, const float *gradients)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    momentum[i] = 0.9F * momentum[i] + gradients[i];
    weights[i] -= 0.001F * momentum[i];
}

static ckpt_run *open_run(const char *folder)
{
    ckpt_policy keep = {};
    keep.size = sizeof keep;
    keep.keep_last = 3;
    ckpt_options io = {};
    io.size = sizeof io;
    io.log = ckpt_log_stderr;
    ckpt_run_options options = {};
    options.size = sizeof options;
    options.policy = &keep;
    options.io = &io;
    options.save_every_steps = 5;
    ckpt_run *run;
    check(ckpt_run_open(folder, &options, &run, &err));
    return run;
}

int main(int argc, char **argv)
{
    char *end = nullptr;
    int64_t steps = argc == 3 ? strtoll(argv[2], &end, 10) : 0;
    if (steps < 1 || *end) {
        fprintf(stderr, "usage: %s FOLDER STEPS\n", argv[0]);
        return 2;
    }
    err.size = sizeof err;
    check_cuda(cudaStreamCreateWithFlags(&compute, cudaStreamNonBlocking));
    check_cuda(cudaStreamCreateWithFlags(&copies, cudaStreamNonBlocking));
    float *weights = new_zeros(), *momentum = new_zeros(), *gradients = new_zeros();

    ckpt_state *state = ckpt_state_new();
    add_item(state, "model", "weights", weights);
    add_item(state, "optimizer", "momentum", momentum);
    ckpt_run *run = open_run(argv[1]);
    order(compute, copies); // A resume follows the zeros, and has ended when it returns.
    check(ckpt_run_resume(run, CKPT_LATEST, state, nullptr, &err));

    for (int64_t step = ckpt_run_first_step(run, 1); step <= steps; step++) {
        backward<<<BLOCKS, THREADS, 0, compute>>>(weights, gradients);
        order(copies, compute); // Only the update waits for the copies of the last save.
        update<<<BLOCKS, THREADS, 0, compute>>>(weights, momentum, gradients);
        check_cuda(cudaGetLastError());
        if (ckpt_run_should_save(run, step) || step == steps) {
            order(compute, copies); // The copies see this step's values.
            check(ckpt_run_start_save(run, step, state, CKPT_SAVE_NO_COPY, nullptr, &err));
        }
    }
    check(ckpt_run_wait(run, &err));

    ckpt_run_free(run);
    ckpt_state_free(state);
    for (float *values : {weights, momentum, gradients})
        check_cuda(cudaFree(values));
    return 0;
}
