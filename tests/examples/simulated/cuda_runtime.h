// Stands for the CUDA runtime on a CPU. Work runs as late as its stream and events allow, except
// that with EAGER_KERNELS=1 a kernel runs as early as they allow. A missing order shows in one.
#pragma once

#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>
#include <utility>

#define __global__

enum cudaError_t { cudaSuccess, cudaErrorMemoryAllocation };
enum {
    cudaMemcpyDeviceToHost,
    cudaMemcpyHostToDevice,
    cudaHostAllocPortable,
    cudaEventDisableTiming,
    cudaStreamNonBlocking
};

struct SimulatedIndex {
    unsigned x;
};
inline SimulatedIndex blockIdx, blockDim, threadIdx;

struct SimulatedStream {
    std::deque<std::function<void()>> queue;
    size_t enqueued = 0, started = 0;

    void run_until(size_t position)
    {
        while (started < position) {
            auto work = std::move(queue.front());
            queue.pop_front();
            started++;
            work();
        }
    }
};
using cudaStream_t = SimulatedStream *;
using cudaEvent_t = std::pair<cudaStream_t, size_t> *;

inline std::mutex simulated_mutex;
inline std::deque<SimulatedStream> simulated_streams;

inline cudaError_t simulated_enqueue(cudaStream_t stream, std::function<void()> work)
{
    std::lock_guard<std::mutex> lock(simulated_mutex);
    stream->queue.push_back(std::move(work));
    stream->enqueued++;
    return cudaSuccess;
}

inline cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    std::lock_guard<std::mutex> lock(simulated_mutex);
    stream->run_until(stream->enqueued);
    return cudaSuccess;
}

// What `kernel<<<blocks, threads, 0, stream>>>` is rewritten to.
template <class Kernel>
auto simulated_launch(Kernel kernel, unsigned blocks, unsigned threads, int, cudaStream_t stream)
{
    return [=](auto... arguments) {
        simulated_enqueue(stream, [=] {
            blockDim.x = threads;
            for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
                for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
                    kernel(arguments...);
        });
        if (const char *eager = getenv("EAGER_KERNELS"); eager && *eager == '1')
            cudaStreamSynchronize(stream);
    };
}

inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, int)
{
    *stream = &simulated_streams.emplace_back();
    return cudaSuccess;
}

inline cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, int,
                                   cudaStream_t stream)
{
    return simulated_enqueue(stream, [=] { memcpy(to, from, size); });
}

inline cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream)
{
    return simulated_enqueue(stream, [=] { memset(to, value, size); });
}

inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, int)
{
    *event = new std::pair<cudaStream_t, size_t>;
    return cudaSuccess;
}

inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    std::lock_guard<std::mutex> lock(simulated_mutex);
    *event = {stream, stream->enqueued};
    return cudaSuccess;
}

inline cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, int)
{
    return simulated_enqueue(stream, [mark = *event] { mark.first->run_until(mark.second); });
}

inline cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    delete event;
    return cudaSuccess;
}

inline cudaError_t cudaMalloc(void **memory, size_t size)
{
    *memory = malloc(size);
    return *memory ? cudaSuccess : cudaErrorMemoryAllocation;
}

inline cudaError_t cudaHostAlloc(void **memory, size_t size, int)
{
    return cudaMalloc(memory, size);
}

inline cudaError_t cudaFree(void *memory)
{
    free(memory);
    return cudaSuccess;
}

inline cudaError_t cudaFreeHost(void *memory)
{
    return cudaFree(memory);
}

inline cudaError_t cudaGetLastError()
{
    return cudaSuccess;
}

inline const char *cudaGetErrorString(cudaError_t)
{
    return "out of memory";
}
