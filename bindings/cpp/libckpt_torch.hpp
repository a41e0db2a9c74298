/**
 * @file libckpt_torch.hpp
 * @brief LibTorch modules, optimizers and generators, stored as the Python binding stores them.
 */
#ifndef LIBCKPT_TORCH_HPP
#define LIBCKPT_TORCH_HPP

#include <libckpt.hpp>
#include <libckpt/torch_optimizer.hpp>

#include <ATen/CPUGeneratorImpl.h>

#include <mutex>

namespace ckpt {

/** @cond */
namespace detail::libtorch {

// A generator's state as bytes, as Python stores a torch.Generator.
struct Generator {
    at::Generator live;

    at::Tensor state() const
    {
        std::lock_guard lock(at::Generator(live).mutex());
        return live.get_state();
    }
    Dict borrow(const Names &) const
    {
        Writer out;
        out.put("", state(), CKPT_NODE_BYTES);
        return out.flatten();
    }
    Commit prepare(const Stored &stored, const Names &) const
    {
        return [generator = live, saved = stored.tensor(stored.root(), state())]() mutable {
            std::lock_guard lock(generator.mutex());
            generator.set_state(saved);
            return std::string();
        };
    }
};

} // namespace detail::libtorch
/** @endcond */

/**
 * Borrows the parameters and buffers of @p module, under the names of Python's `state_dict()`.
 * Saves read them and loads fill them in place, until `Module::to()` gives the module new memory.
 * The parameters without `requires_grad` have ::CKPT_TENSOR_FROZEN.
 */
inline Dict state_dict(const torch::nn::Module &module)
{
    Dict dict;
    auto views = std::make_shared<detail::libtorch::Views>();
    dict.keep(views);
    auto add = [&](const auto &entry, bool frozen) {
        detail::Text name(entry.key());
        ckpt_tensor tensor = views->describe(entry.key(), entry.value());
        tensor.name = name;
        if (frozen)
            tensor.flags |= CKPT_TENSOR_FROZEN;
        call(ckpt_dict_add_tensor, dict.get(), &tensor);
    };
    for (const auto &parameter : module.named_parameters())
        add(parameter, !parameter.value().requires_grad());
    for (const auto &buffer : module.named_buffers())
        add(buffer, false);
    call(ckpt_dict_set_origin, dict.get(), "torch");
    return dict;
}

/** The LibTorch objects that a checkpoint holds. They must outlive it. */
class TorchState {
public:
    /** Adds a module as the item @p name. A resume fills it in place, whatever its strides. */
    void add(std::string_view name, torch::nn::Module &module)
    {
        items_.push_back({std::string(name),
                          [&module](const Names &) { return state_dict(module); }, nullptr,
                          &module});
    }
    /**
     * Adds an optimizer, which may be new. A resume replaces its groups' options, and its state,
     * matched by name. It warns if the constructor's learning rate has changed.
     */
    void add(std::string_view name, torch::optim::Adam &optimizer)
    {
        add_optimizer<torch::optim::AdamOptions, torch::optim::AdamParamState>(name, optimizer);
    }
    /** As for Adam. */
    void add(std::string_view name, torch::optim::AdamW &optimizer)
    {
        add_optimizer<torch::optim::AdamWOptions, torch::optim::AdamWParamState>(name, optimizer);
    }
    /** As for Adam. */
    void add(std::string_view name, torch::optim::SGD &optimizer)
    {
        add_optimizer<torch::optim::SGDOptions, torch::optim::SGDParamState>(name, optimizer);
    }
    /** Adds a generator, such as `at::detail::getDefaultCPUGenerator()`. */
    void add(std::string_view name, const at::Generator &generator)
    {
        add_replaced(name, detail::libtorch::Generator{generator});
    }

    /** A state for one save, to which metrics, files and other items may be added. */
    [[nodiscard]] State borrow() const
    {
        State state;
        Names names = parameter_names();
        for (const Item &item : items_)
            state.add(item.name, item.borrow(names));
        return state;
    }

    /**
     * Run::resume() for these objects, and for any @p others. Names, dtypes and shapes are checked
     * before anything is changed. But if a bad checksum sends it to an older checkpoint, the
     * modules are filled before that one's optimizer is checked.
     */
    std::optional<Checkpoint> resume(Run &run, int64_t step = CKPT_LATEST, State others = {})
    {
        Names names = parameter_names();
        check_headers(run, step, names);
        std::vector<Dict> loaded;
        for (const Item &item : items_) {
            loaded.push_back(item.prepare ? Dict() : item.borrow(names));
            others.add(item.name, loaded.back(), item.prepare ? CKPT_ITEM_ALLOCATE : 0);
        }
        std::optional<Checkpoint> found = run.resume(others, step);
        std::vector<detail::libtorch::Commit> commits;
        for (size_t i = 0; found && i < items_.size(); i++) {
            if (items_[i].prepare)
                commits.push_back(items_[i].prepare({items_[i].name, loaded[i]}, names));
        }
        for (const auto &commit : commits)
            warn(run, commit());
        return found;
    }

private:
    using Names = detail::libtorch::Names;
    struct Item {
        std::string name;
        std::function<Dict(const Names &)> borrow;
        // Checks what is stored and touches nothing. Empty for an item that is filled in place.
        std::function<detail::libtorch::Commit(const detail::libtorch::Stored &, const Names &)>
            prepare;
        const torch::nn::Module *module = nullptr;
    };

    Names parameter_names() const
    {
        Names names;
        for (const Item &item : items_) {
            if (item.module)
                names.add(item.name, *item.module);
        }
        return names;
    }
    static void warn(const Run &run, const std::string &message)
    {
        const ckpt_options *io = ckpt_run_describe(run.get())->io;
        if (message.empty() || !io->log)
            return;
        detail::check([&](ckpt_error *) { // It rethrows what the logger throws.
            io->log(io->context, CKPT_LOG_WARNING, message.c_str());
            return CKPT_OK;
        });
    }

    template <class Object> void add_replaced(std::string_view name, Object object)
    {
        items_.push_back({std::string(name),
                          [object](const Names &names) { return object.borrow(names); },
                          [object](const auto &stored, const Names &names) {
                              return object.prepare(stored, names);
                          }});
    }
    template <class Options, class Moments>
    void add_optimizer(std::string_view name, torch::optim::Optimizer &optimizer)
    {
        add_replaced(name, detail::libtorch::Optimizer<Options, Moments>{optimizer});
    }
    // The library cannot check the items that it allocates, and would fill the modules regardless.
    void check_headers(const Run &run, int64_t step, const Names &names) const
    {
        try {
            std::optional<Checkpoint> found = run.find(step);
            for (const Item &item : items_) {
                if (found && item.prepare)
                    item.prepare({item.name, found->item(item.name).contents()}, names);
            }
        } catch (const Error &error) { // The resume itself passes over these, or explains them.
            if (error.status() != CKPT_DAMAGED && error.status() != CKPT_NOT_FOUND)
                throw;
        }
    }

    std::vector<Item> items_;
};

} // namespace ckpt

#endif
