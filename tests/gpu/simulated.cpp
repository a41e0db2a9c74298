// An accelerator for torch whose work ends as late, and in as bad an order, as streams allow.
//
// Its memory is the host's, and its kernels are the CPU's. Nothing runs until the host waits. Then
// a stream runs only if the wait depends on it, but once it does, it runs ahead as far as it can.
#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

// The interpreter provides these, also where its headers are not installed.
extern "C" int PyGILState_Check();
extern "C" void *PyEval_SaveThread();
extern "C" void PyEval_RestoreThread(void *state);

namespace
{

constexpr auto TYPE = c10::DeviceType::PrivateUse1;
constexpr int DEVICES = 2;

struct Queue;

// The point that a queue reaches when it has done this much.
struct Mark {
    Queue *queue = nullptr;
    uint64_t count = 0;
};

struct Work {
    std::function<void()> run;
    Mark after;
};

struct Queue {
    std::deque<Work> pending;
    uint64_t done = 0;
    Mark end()
    {
        return {this, done + pending.size()};
    }
};

struct Block {
    size_t size;
    Queue *queue; // null for pinned memory
};

// Copying a tensor may take Python's lock, so no thread waits for this one while it holds that.
struct Mutex : std::recursive_mutex {
    void lock()
    {
        if (try_lock())
            return;
        void *python = PyGILState_Check() ? PyEval_SaveThread() : nullptr;
        std::recursive_mutex::lock();
        if (python)
            PyEval_RestoreThread(python);
    }
};

struct Machine {
    Mutex mutex;
    std::condition_variable_any released;
    std::map<std::pair<int, int64_t>, Queue> queues;
    std::map<char *, Block> blocks;
    std::multimap<std::pair<Queue *, size_t>, char *> cache;
    std::thread::id holder;
    std::map<std::string, int64_t> counters;
};

Machine &machine = *new Machine; // Tensors are freed after the static destructors have run.
using Lock = std::unique_lock<Mutex>;
thread_local c10::DeviceIndex current_device = 0;
thread_local int64_t current_streams[DEVICES];

Queue &queue_of(c10::Stream stream)
{
    return machine.queues[{stream.device_index(), stream.id()}];
}

Queue &current_queue(int device)
{
    return machine.queues[{device, current_streams[device]}];
}

bool is_reached(Mark mark)
{
    return !mark.queue || mark.queue->done >= mark.count;
}

void reach(Mark mark)
{
    if (is_reached(mark))
        return;
    auto &pending = mark.queue->pending;
    while (!pending.empty() && (!is_reached(mark) || is_reached(pending.front().after))) {
        if (!is_reached(pending.front().after)) {
            reach(pending.front().after);
            continue;
        }
        Work work = std::move(pending.front());
        pending.pop_front();
        c10::impl::ForceDispatchKeyGuard plain(c10::default_included_set,
                                               c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                                   c10::default_excluded_set);
        if (work.run)
            work.run();
        mark.queue->done++;
    }
}

void host_wait(Lock &lock, Mark mark)
{
    auto is_free = [] {
        return machine.holder == std::thread::id() || machine.holder == std::this_thread::get_id();
    };
    if (machine.holder == std::this_thread::get_id())
        machine.counters["waits"]++;
    if (!machine.released.wait_for(lock, std::chrono::seconds(30), is_free))
        machine.counters["waits"]++; // The holder must be waiting for this thread.
    reach(mark);
}

// As torch's own allocator, it lets the stream that a block was made on reuse it at once.
void free_on_device(void *memory)
{
    Lock lock(machine.mutex);
    auto [size, queue] = machine.blocks.at(static_cast<char *>(memory));
    if (machine.counters["scribbles"])
        queue->pending.push_back({[memory, size = size] { memset(memory, 0xA5, size); }, {}});
    machine.cache.insert({{queue, size}, static_cast<char *>(memory)});
    machine.counters["bytes"] -= size;
}

void free_pinned(void *memory)
{
    Lock lock(machine.mutex);
    machine.blocks.erase(static_cast<char *>(memory));
    free(memory);
}

char *new_block(size_t size, Queue *queue)
{
    char *memory = static_cast<char *>(aligned_alloc(64, (size / 64 + 1) * 64));
    machine.blocks[memory] = {size, queue};
    return memory;
}

bool is_pinned(const void *address)
{
    Lock lock(machine.mutex);
    auto after = machine.blocks.upper_bound(static_cast<char *>(const_cast<void *>(address)));
    if (after == machine.blocks.begin())
        return false;
    auto &[memory, block] = *--after;
    return !block.queue && address < memory + block.size;
}

struct DeviceAllocator : c10::Allocator {
    c10::DataPtr allocate(size_t size) override
    {
        c10::Device device(TYPE, current_device);
        if (!size)
            return {nullptr, device};
        Lock lock(machine.mutex);
        Queue *queue = &current_queue(current_device);
        auto cached = machine.cache.extract({queue, size});
        char *memory = cached ? cached.mapped() : new_block(size, queue);
        auto &counters = machine.counters;
        counters["peak_bytes"] = std::max(counters["peak_bytes"], counters["bytes"] += size);
        return {memory, memory, free_on_device, device};
    }
    void copy_data(void *to, const void *from, size_t size) const override
    {
        default_copy_data(to, from, size);
    }
} device_allocator;

struct PinnedAllocator : DeviceAllocator {
    c10::DataPtr allocate(size_t size) override
    {
        Lock lock(machine.mutex);
        TORCH_CHECK(!machine.counters["refuses_pinning"], "out of pinned memory");
        machine.counters["pinnings"]++;
        char *memory = new_block(size, nullptr);
        return {memory, memory, free_pinned, c10::Device(c10::kCPU)};
    }
} pinned_allocator;

struct Hooks : at::PrivateUse1HooksInterface {
    bool isBuilt() const override
    {
        return true;
    }
    bool isAvailable() const override
    {
        return true;
    }
    bool hasPrimaryContext(c10::DeviceIndex) const override
    {
        return true;
    }
    bool isPinnedPtr(const void *address) const override
    {
        return is_pinned(address);
    }
    c10::Allocator *getPinnedMemoryAllocator() const override
    {
        return &pinned_allocator;
    }
};

struct Guard : c10::impl::DeviceGuardImplInterface {
    static c10::Stream stream(c10::Device device, int64_t id)
    {
        return c10::Stream(c10::Stream::UNSAFE, device, id);
    }
    c10::DeviceType type() const override
    {
        return TYPE;
    }
    c10::DeviceIndex deviceCount() const noexcept override
    {
        return DEVICES;
    }
    c10::Device getDevice() const override
    {
        return {TYPE, current_device};
    }
    void setDevice(c10::Device device) const override
    {
        uncheckedSetDevice(device);
    }
    void uncheckedSetDevice(c10::Device device) const noexcept override
    {
        current_device = device.has_index() ? device.index() : current_device;
    }
    c10::Device exchangeDevice(c10::Device device) const override
    {
        c10::Device former = getDevice();
        setDevice(device);
        return former;
    }
    c10::Stream getStream(c10::Device device) const override
    {
        device = device.has_index() ? device : getDevice();
        return stream(device, current_streams[device.index()]);
    }
    c10::Stream getDefaultStream(c10::Device device) const override
    {
        return stream(device, 0);
    }
    c10::Stream getNewStream(c10::Device device, int) const override
    {
        Lock lock(machine.mutex);
        return stream(device.has_index() ? device : getDevice(), ++machine.counters["streams"]);
    }
    c10::Stream exchangeStream(c10::Stream next) const override
    {
        return stream(next.device(),
                      std::exchange(current_streams[next.device_index()], next.id()));
    }
    void record(void **event, const c10::Stream &on, c10::DeviceIndex,
                c10::EventFlag) const override
    {
        Lock lock(machine.mutex);
        delete static_cast<Mark *>(std::exchange(*event, new Mark(queue_of(on).end())));
    }
    void destroyEvent(void *event, c10::DeviceIndex) const noexcept override
    {
        delete static_cast<Mark *>(event);
    }
    void block(void *event, const c10::Stream &on) const override
    {
        Lock lock(machine.mutex);
        queue_of(on).pending.push_back({nullptr, *static_cast<Mark *>(event)});
    }
    void synchronizeStream(const c10::Stream &on) const override
    {
        Lock lock(machine.mutex);
        host_wait(lock, queue_of(on).end());
        TORCH_CHECK(!machine.counters["fails"], "the device has fallen off the bus");
    }
    void synchronizeDevice(c10::DeviceIndex) const override
    {
        Lock lock(machine.mutex);
        for (auto &[key, queue] : machine.queues)
            host_wait(lock, queue.end());
    }
};

// The same memory as a CPU tensor. As a kernel's argument, it does not keep that memory.
at::Tensor alias(const at::Tensor &tensor)
{
    c10::Storage storage(c10::Storage::use_byte_size_t(), tensor.storage().nbytes(),
                         c10::DataPtr(tensor.storage().mutable_data(), c10::Device(c10::kCPU)));
    auto result = at::detail::make_tensor<c10::TensorImpl>(
        std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
    result.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                        tensor.storage_offset());
    result._set_conj(tensor.is_conj());
    result._set_neg(tensor.is_neg());
    return result;
}

at::Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride,
                         std::optional<c10::ScalarType> dtype, std::optional<c10::Layout>,
                         std::optional<c10::Device> device, std::optional<bool>)
{
    c10::Device former = Guard().exchangeDevice(*device);
    at::Tensor result = at::detail::empty_strided_generic(
        size, stride, &device_allocator, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
        c10::dtype_or_default(dtype));
    Guard().setDevice(former);
    return result;
}

at::Tensor empty(c10::IntArrayRef size, std::optional<c10::ScalarType> dtype,
                 std::optional<c10::Layout>, std::optional<c10::Device> device, std::optional<bool>,
                 std::optional<c10::MemoryFormat> format)
{
    at::Tensor model = at::detail::empty_meta(size, dtype, {}, {}, {}, format);
    return empty_strided(size, model.strides(), dtype, {}, device, {});
}

// As in CUDA, only a copy that the host's pageable memory has no part in can end late.
at::Tensor copy_from(const at::Tensor &from, const at::Tensor &to, bool non_blocking)
{
    Lock lock(machine.mutex);
    Queue &queue = current_queue((to.is_cpu() ? from : to).device().index());
    queue.pending.push_back({[to = alias(to), from = alias(from)] { to.copy_(from); }, {}});
    const at::Tensor &host = to.is_cpu() ? to : from;
    if (!host.is_cpu())
        return to;
    if (non_blocking && is_pinned(host.const_data_ptr()))
        machine.counters["queued_bytes"] += host.nbytes();
    else
        host_wait(lock, queue.end());
    return to;
}

c10::IValue on_cpu(const c10::IValue &value, int &device)
{
    if (value.isTensorList()) {
        c10::List<at::Tensor> list;
        for (const at::Tensor &each : value.toTensorVector())
            list.push_back(on_cpu(each, device).toTensor());
        return list;
    }
    if (!value.isTensor() || !value.toTensor().defined())
        return value;
    if (value.toTensor().is_cpu())
        return value.toTensor().clone();
    device = value.toTensor().device().index();
    return alias(value.toTensor());
}

// An operator that writes to its arguments is enqueued. Any other waits for the device.
void run_kernel(const c10::OperatorHandle &op, c10::Stack *stack)
{
    const c10::FunctionSchema &schema = op.schema();
    c10::Stack given = torch::jit::pop(*stack, schema.arguments().size()), aliases, written;
    int device = 0;
    for (size_t i = 0; i < given.size(); i++) {
        aliases.push_back(on_cpu(given[i], device));
        const c10::AliasInfo *info = schema.arguments()[i].alias_info();
        if (info && info->isWrite())
            written.push_back(given[i]);
    }
    Lock lock(machine.mutex);
    Queue &queue = current_queue(device);
    if (!written.empty()) {
        queue.pending.push_back({[op, aliases]() mutable { op.callBoxed(aliases); }, {}});
        stack->insert(stack->end(), written.begin(), written.begin() + schema.returns().size());
        return;
    }
    host_wait(lock, queue.end());
    lock.unlock();
    op.callBoxed(aliases);
    for (const c10::IValue &result : aliases)
        stack->push_back(result.isTensor() ? result.toTensor().to(c10::Device(TYPE, device))
                                           : result);
}

// The CPU's kernel for a view looks at no memory.
void make_view(const c10::OperatorHandle &op, c10::Stack *stack)
{
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library)
{
    library.impl("empty.memory_format", empty);
    library.impl("empty_strided", empty_strided);
    library.impl("_copy_from", copy_from);
    for (auto name : {"as_strided", "view", "_reshape_alias", "view_as_real", "view_as_complex",
                      "set_.source_Storage", "set_.source_Storage_storage_offset"})
        library.impl(name, torch::CppFunction::makeFromBoxedFunction<make_view>());
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library)
{
    library.fallback(torch::CppFunction::makeFromBoxedFunction<run_kernel>());
}

// copy_from() sees to these, and resolving them first would call it without end.
TORCH_LIBRARY_IMPL(aten, Conjugate, library)
{
    library.impl("_copy_from", torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, Negative, library)
{
    library.impl("_copy_from", torch::CppFunction::makeFallthrough());
}

} // namespace

extern "C" void simulated_register()
{
    c10::impl::registerDeviceGuard(TYPE, new Guard);
    at::RegisterPrivateUse1HooksInterface(new Hooks);
    c10::SetAllocator(TYPE, &device_allocator);
}

// While a thread holds the device, the waits of all others do not end, and its own are counted.
extern "C" void simulated_hold(int held)
{
    Lock lock(machine.mutex);
    machine.holder = held ? std::this_thread::get_id() : std::thread::id();
    machine.released.notify_all();
}

extern "C" int64_t *simulated_counter(const char *name)
{
    Lock lock(machine.mutex);
    return &machine.counters[name];
}
