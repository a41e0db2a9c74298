/**
 * @file libckpt_torch.hpp
 * @brief LibTorch modules, optimizers and generators, stored as the Python binding stores them.
 */
#ifndef LIBCKPT_TORCH_HPP
#define LIBCKPT_TORCH_HPP

#include <libckpt.hpp>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/MemoryOverlap.h>
#include <torch/nn/module.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <sstream>
#include <tuple>

namespace ckpt {

/** @cond */
namespace detail::libtorch {

// Copies between the flat `host` and as many row-major elements of `tensor`, from `start` on.
inline void copy_range(const at::Tensor &tensor, int64_t start, const at::Tensor &host, bool fill)
{
    int64_t row = tensor.numel() / tensor.size(0);
    for (int64_t done = 0, count; done < host.numel(); done += count) {
        int64_t position = (start + done) / row, within = (start + done) % row;
        int64_t left = host.numel() - done, rows = within ? 0 : left / row;
        count = rows ? rows * row : std::min(row - within, left);
        at::Tensor part = host.narrow(0, done, count);
        if (!rows)
            copy_range(tensor.select(0, position), within, part, fill);
        else if (at::Tensor block = tensor.narrow(0, position, rows); fill)
            block.copy_(part.view(block.sizes()));
        else
            part.view(block.sizes()).copy_(block);
    }
}

// The source or sink of a tensor that C cannot address, such as one on a device.
template <bool Fill>
ckpt_status transfer_staged(void *context, uint64_t offset, void *buffer, uint64_t length,
                            ckpt_error *)
{
    return guard([&] {
        at::Tensor tensor = *static_cast<at::Tensor *>(context);
        c10::InferenceMode as_it_was_made(tensor.is_inference());
        if (Fill)
            at::assert_no_internal_overlap(tensor);
        if (tensor.itemsize() == 1 && tensor.is_floating_point()) // Not every device copies these.
            tensor = tensor.view(at::kByte);
        auto elements = [&](uint64_t bytes) { return int64_t(bytes / tensor.itemsize()); };
        at::Tensor host = at::from_blob(buffer, {elements(length)}, tensor.dtype());
        copy_range(tensor.unsqueeze(0), elements(offset), host, Fill);
    });
}

// Describes tensors to C, and holds their memory. Tensors that are tied share an entry.
class Views {
public:
    ckpt_tensor describe(const std::string &name, const at::Tensor &tensor)
    {
        if (tensor.layout() != at::kStrided || tensor.is_nested() || !tensor.has_storage() ||
            (tensor.numel() && !tensor.storage().data()))
            throw Error(CKPT_INVALID, "tensor \"" + name + "\" has no dense values to store");
        Sized<ckpt_tensor> described;
        described.dtype = dtype(name, tensor);
        View &view = views_[{tensor.device().str(), tensor.const_data_ptr(), described.dtype,
                             tensor.sizes().vec(), tensor.strides().vec(), tensor.is_conj(),
                             tensor.is_neg()}];
        if (!view.tensor.defined())
            view = make_view(tensor, described.dtype);
        described.rank = static_cast<uint32_t>(view.shape.size());
        described.shape = view.shape.data();
        if (tensor.is_cpu() && !tensor.is_conj() && !tensor.is_neg() &&
            (tensor.is_contiguous() || described.dtype != CKPT_F4)) {
            described.data = const_cast<void *>(tensor.const_data_ptr());
            described.strides = tensor.is_contiguous() ? nullptr : view.strides.data();
        } else {
            described.flags = CKPT_TENSOR_TIED;
            described.source = transfer_staged<false>;
            described.sink = transfer_staged<true>;
            described.context = &view.tensor;
        }
        return described;
    }

private:
    using Sizes = std::vector<int64_t>;
    struct View {
        at::Tensor tensor;
        Shape shape;
        Sizes strides;
    };

    static ckpt_dtype dtype(const std::string &name, const at::Tensor &tensor)
    {
        std::string type_name(c10::getDtypeNames(tensor.scalar_type()).first);
        ckpt_dtype parsed = CKPT_F4;
        if ((type_name == "float4_e2m1fn_x2" && tensor.dim()) ||
            ckpt_dtype_parse(type_name.c_str(), &parsed, nullptr) == CKPT_OK)
            return parsed;
        throw Error(CKPT_INVALID,
                    "tensor \"" + name + "\" is " + type_name + ", which safetensors cannot store");
    }
    static View make_view(const at::Tensor &tensor, ckpt_dtype dtype)
    {
        // Detached, it keeps the memory that Module::to() would take from a parameter.
        View view{tensor.detach(), Shape(tensor.sizes().begin(), tensor.sizes().end()), {}};
        for (int64_t stride : tensor.strides())
            view.strides.push_back(stride * tensor.element_size());
        if (dtype == CKPT_F4) // torch counts pairs.
            view.shape.back() *= 2;
        return view;
    }

    std::map<std::tuple<std::string, const void *, ckpt_dtype, Sizes, Sizes, bool, bool>, View>
        views_;
};

// A boolean option of Python's optimizers whose value is fixed in LibTorch's.
struct Fixed {
    bool value;
};

// Builds a nested state. A key is ignored outside a dict, and is an integer if it reads as one.
class Writer {
public:
    template <class Fill> void nest(ckpt_node_kind kind, const std::string &key, Fill fill)
    {
        Node *outer = std::exchange(parent_, &add(kind, key));
        fill();
        parent_ = outer;
    }
    void put(const std::string &key, double value) { add(CKPT_NODE_FLOAT, key).raw.number = value; }
    void put(const std::string &key, bool value) { add(CKPT_NODE_BOOL, key).raw.truth = value; }
    void put(const std::string &key, Fixed fixed) { put(key, fixed.value); }
    void put(const std::string &key, int64_t value)
    {
        Node &node = add(CKPT_NODE_INTEGER, key);
        node.digits = std::to_string(value);
        node.raw.text = node.digits.c_str();
    }
    void put(const std::string &key, const std::tuple<double, double> &pair)
    {
        nest(CKPT_NODE_TUPLE, key, [&] {
            put("", std::get<0>(pair));
            put("", std::get<1>(pair));
        });
    }
    void put(const std::string &key, const at::Tensor &tensor,
             ckpt_node_kind kind = CKPT_NODE_TENSOR)
    {
        if (!tensor.defined())
            return;
        Node &node = add(kind, key);
        node.tensor = views_->describe(key, tensor);
        node.raw.tensor = &node.tensor;
        node.raw.text = kind == CKPT_NODE_TENSOR ? "torch" : nullptr;
    }
    Dict flatten() const
    {
        Owned<ckpt_tree> tree(ckpt_tree_new(), ckpt_tree_free);
        for (const Node &node : nodes_)
            call(ckpt_tree_add, tree.get(), &node.raw);
        Dict flat(make(ckpt_dict_free, ckpt_tree_flatten, tree.get()).release());
        flat.keep(views_);
        return flat;
    }

private:
    struct Node {
        Sized<ckpt_node> raw;
        std::string key, digits;
        ckpt_tensor tensor;
    };

    Node &add(ckpt_node_kind kind, const std::string &key)
    {
        Node &node = nodes_.emplace_back();
        node.raw.kind = kind;
        if (parent_)
            parent_->raw.count++;
        if (parent_ && parent_->raw.kind == CKPT_NODE_DICT) {
            node.key = key;
            node.raw.key = node.key.c_str();
            node.raw.key_kind = std::isdigit(key[0]) ? CKPT_NODE_INTEGER : CKPT_NODE_TEXT;
        }
        return node;
    }

    std::deque<Node> nodes_; // A deque never moves them.
    Node *parent_ = nullptr;
    std::shared_ptr<Views> views_ = std::make_shared<Views>();
};

// Part of a stored nested state. Reading it as another type throws.
struct Value {
    const ckpt_node &node;
    std::string where;
    std::vector<Value> children;

    // Takes the node at `next`, and its descendants.
    Value(const ckpt_tree *tree, uint64_t &next, std::string path)
        : node(*ckpt_tree_at(tree, next++)), where(std::move(path))
    {
        for (uint64_t i = 0; i < node.count; i++) {
            const char *key = ckpt_tree_at(tree, next)->key;
            children.emplace_back(tree, next, where + '.' + (key ? key : std::to_string(i)));
        }
    }
    void require(bool fits, const std::string &expected) const
    {
        if (!fits)
            throw Error(CKPT_MISMATCH,
                        where + " in the checkpoint does not fit; it must hold " + expected);
    }
    const Value *find(std::string_view key) const
    {
        for (const Value &child : children) {
            if (child.node.key && child.node.key == key)
                return &child;
        }
        return nullptr;
    }
    const Value &at(const std::string &key) const
    {
        const Value *child = find(key);
        require(child, '"' + key + '"');
        return *child;
    }
    size_t length() const
    {
        require(node.kind == CKPT_NODE_LIST, "a list");
        return node.tensor ? node.tensor->shape[0] : node.count; // A long one is packed.
    }
    void get(bool &value) const
    {
        require(node.kind == CKPT_NODE_BOOL, "true or false");
        value = node.truth;
    }
    void get(double &value) const
    {
        require(node.kind == CKPT_NODE_FLOAT || node.kind == CKPT_NODE_INTEGER, "a number");
        value = node.kind == CKPT_NODE_FLOAT ? node.number : std::strtod(node.text, nullptr);
    }
    void get(std::tuple<double, double> &pair) const
    {
        require(children.size() == 2, "two numbers");
        children[0].get(std::get<0>(pair));
        children[1].get(std::get<1>(pair));
    }
    // Python counts steps in a float tensor, which has no data while only a header is read.
    void get(int64_t &steps) const
    {
        double count = 0;
        const ckpt_tensor *tensor = node.tensor;
        if (!tensor || tensor->rank || (tensor->dtype != CKPT_F32 && tensor->dtype != CKPT_F64))
            get(count);
        else if (tensor->data && tensor->dtype == CKPT_F32)
            count = *static_cast<const float *>(tensor->data);
        else if (tensor->data)
            count = *static_cast<const double *>(tensor->data);
        require(count >= 0 && count < 0x1p53, "a number of steps");
        steps = static_cast<int64_t>(count);
    }
};

// A stored item: either its header alone, or all of it in memory that its tensors go on sharing.
class Stored {
public:
    Stored(const std::string &name, const DictView &dict)
        : memory_(dict.owner()), tree_(make(ckpt_tree_free, ckpt_dict_unflatten, dict.get())),
          root_(tree_.get(), count_, name), metadata_(dict.metadata())
    {}
    const Value &root() const { return root_; }
    // Empty if there is none.
    std::string metadata(const std::string &key) const
    {
        auto found = metadata_.find(key);
        return found == metadata_.end() ? "" : found->second;
    }
    // The tensor in `value`, which must have the dtype and shape of `like`, and gets its layout.
    at::Tensor tensor(const Value &value, const at::Tensor &like) const
    {
        Views views;
        ckpt_tensor wanted = views.describe(value.where, like);
        const ckpt_tensor *found = value.node.tensor;
        value.require(found && found->dtype == wanted.dtype &&
                          std::equal(found->shape, found->shape + found->rank, wanted.shape,
                                     wanted.shape + wanted.rank),
                      c10::str("a tensor of ", ckpt_dtype_name(wanted.dtype), " ", like.sizes()));
        if (!found->data)
            return like.numel() ? at::Tensor() : at::empty_like(like);
        auto hold = [memory = memory_](void *) {};
        at::Tensor host = at::from_blob(found->data, like.sizes(), hold, like.dtype());
        return like.is_cpu() && like.is_contiguous() ? host : at::empty_like(like).copy_(host);
    }

private:
    std::shared_ptr<const void> memory_;
    Owned<ckpt_tree> tree_;
    uint64_t count_ = 0;
    Value root_;
    std::map<std::string, std::string> metadata_;
};

// Changes the live object, and returns a warning or "".
using Commit = std::function<std::string()>;

// What the modules of a state call their parameters. It is recorded as Python records it: a line
// for each name, of the parameter's number, the item and the name, with tabs between them.
class Names {
public:
    static constexpr const char *key = "libckpt.parameters";

    void add(const std::string &item, const torch::nn::Module &module)
    {
        for (const auto &entry : module.named_parameters()) {
            std::string name = item + '\t' + entry.key();
            parameters_.emplace(name, entry.value().unsafeGetTensorImpl());
            names_.emplace(entry.value().unsafeGetTensorImpl(), name);
        }
    }
    std::string record(const std::vector<at::Tensor> &parameters) const
    {
        std::string lines;
        for (size_t i = 0; i < parameters.size(); i++) {
            auto [name, end] = names_.equal_range(parameters[i].unsafeGetTensorImpl());
            for (; name != end; ++name)
                lines += std::to_string(i) + '\t' + name->second + '\n';
        }
        return lines;
    }
    // The position in `live` of each saved parameter. Those without a name keep their order.
    std::vector<size_t> match(const Stored &stored, const std::vector<at::Tensor> &live) const
    {
        const size_t count = live.size();
        std::map<const void *, size_t> position_of;
        for (size_t i = 0; i < count; i++)
            position_of[live[i].unsafeGetTensorImpl()] = i;
        std::vector<size_t> positions(count, count);
        std::vector<bool> taken(count);
        std::istringstream lines(stored.metadata(key));
        size_t number = 0;
        for (std::string name; lines >> number && std::getline(lines.ignore(), name);) {
            auto named = parameters_.find(name);
            if (named == parameters_.end() || number >= count)
                continue;
            auto found = position_of.find(named->second);
            if (found == position_of.end() ||
                (positions[number] != found->second &&
                 (positions[number] != count || taken[found->second])))
                throw Error(CKPT_MISMATCH, stored.root().where +
                                               " was saved with the parameter \"" +
                                               name.replace(name.find('\t'), 1, ".") +
                                               "\"; give it the same parameters as before");
            taken[positions[number] = found->second] = true;
        }
        size_t next = 0;
        for (size_t &position : positions) {
            for (; position == count; next++)
                position = taken[next] ? count : next;
        }
        return positions;
    }

private:
    std::map<std::string, const void *> parameters_;
    std::multimap<const void *, std::string> names_;
};

// An optimizer in the form of Python's state_dict(), which numbers the parameters of all groups.
template <class Options, class Moments> struct Optimizer {
    static constexpr bool is_sgd = std::is_same_v<Options, torch::optim::SGDOptions>;
    static constexpr const char *rate_key = "libckpt.default_lr";
    torch::optim::Optimizer &live;

    template <class Visit> static void each_option(Options &options, Visit visit)
    {
        visit("lr", options.lr());
        visit("weight_decay", options.weight_decay());
        visit("maximize", Fixed{false});
        if constexpr (is_sgd) {
            visit("momentum", options.momentum());
            visit("dampening", options.dampening());
            visit("nesterov", options.nesterov());
        } else {
            visit("betas", options.betas());
            visit("eps", options.eps());
            visit("amsgrad", options.amsgrad());
            visit("decoupled_weight_decay",
                  Fixed{std::is_same_v<Options, torch::optim::AdamWOptions>});
        }
    }
    template <class Visit> static void each_moment(Moments &moments, Visit visit)
    {
        if constexpr (is_sgd) {
            visit("momentum_buffer", moments.momentum_buffer());
        } else {
            visit("step", moments.step());
            visit("exp_avg", moments.exp_avg());
            visit("exp_avg_sq", moments.exp_avg_sq());
            visit("max_exp_avg_sq", moments.max_exp_avg_sq());
        }
    }
    std::vector<at::Tensor> parameters() const
    {
        std::vector<at::Tensor> all;
        for (const auto &group : live.param_groups())
            all.insert(all.end(), group.params().begin(), group.params().end());
        return all;
    }

    // The constructor's rate, which no schedule moves.
    std::string default_rate() const
    {
        std::ostringstream text;
        text.imbue(std::locale::classic());
        text << live.defaults().get_lr();
        return text.str();
    }

    Dict borrow(const Names &names) const
    {
        Writer out;
        out.nest(CKPT_NODE_DICT, "", [&] {
            out.nest(CKPT_NODE_DICT, "state", [&] { write_moments(out); });
            out.nest(CKPT_NODE_LIST, "param_groups", [&] { write_groups(out); });
        });
        Dict flat = out.flatten();
        flat.set_metadata(Names::key, names.record(parameters()));
        flat.set_metadata(rate_key, default_rate());
        return flat;
    }
    void write_moments(Writer &out) const
    {
        std::vector<at::Tensor> all = parameters();
        for (size_t i = 0; i < all.size(); i++) {
            auto found = live.state().find(all[i].unsafeGetTensorImpl());
            if (found == live.state().end())
                continue;
            out.nest(CKPT_NODE_DICT, std::to_string(i), [&] {
                each_moment(dynamic_cast<Moments &>(*found->second),
                            [&](const char *key, const auto &value) { out.put(key, value); });
            });
        }
    }
    void write_groups(Writer &out) const
    {
        int64_t next = 0;
        for (auto &group : live.param_groups()) {
            out.nest(CKPT_NODE_DICT, "", [&] {
                each_option(dynamic_cast<Options &>(group.options()),
                            [&](const char *key, const auto &value) { out.put(key, value); });
                out.nest(CKPT_NODE_LIST, "params", [&] {
                    for (size_t i = 0; i < group.params().size(); i++)
                        out.put("", next++);
                });
            });
        }
    }

    Commit prepare(const Stored &stored, const Names &names) const
    {
        const Value &saved_groups = stored.root().at("param_groups");
        std::vector<const Value *> group_of; // By a parameter's saved number.
        std::vector<at::Tensor> known = parameters(), numbered;
        for (const Value &group : saved_groups.children)
            group_of.insert(group_of.end(), group.at("params").length(), &group);
        saved_groups.require(group_of.size() == known.size() && saved_groups.length(),
                             std::to_string(known.size()) + " parameters");
        std::vector<const Value *> sources(known.size()); // The same, by its live position.
        for (size_t position : names.match(stored, known)) {
            sources[position] = group_of[numbered.size()];
            numbered.push_back(known[position]);
        }
        auto groups = read_groups(saved_groups, sources);
        auto moments = read_moments(stored, numbered);
        return [&optimizer = live, groups, moments, warning = rate_warning(stored, groups)] {
            for (size_t i = 0; i < groups.size(); i++)
                dynamic_cast<Options &>(optimizer.param_groups()[i].options()) = groups[i];
            optimizer.state().clear();
            for (const auto &[parameter, its] : moments)
                optimizer.state()[parameter] = std::make_unique<Moments>(its);
            return warning;
        };
    }
    std::string rate_warning(const Stored &stored, const std::vector<Options> &groups) const
    {
        std::string before = stored.metadata(rate_key);
        auto is_overridden = [&](const Options &each) {
            return each.lr() != live.defaults().get_lr();
        };
        if (before.empty() || before == default_rate() ||
            !std::all_of(groups.begin(), groups.end(), is_overridden))
            return "";
        return stored.root().where + " is now built with lr=" + default_rate() +
               " (before: " + before +
               "), but goes on with what was saved; to change an option, set it after resume()";
    }
    std::vector<Options> read_groups(const Value &saved,
                                     const std::vector<const Value *> &sources) const
    {
        std::vector<Options> all;
        auto next = sources.begin();
        for (auto &group : live.param_groups()) {
            size_t same_place = std::min(all.size(), saved.children.size() - 1);
            const Value &from = group.params().empty() ? saved.children[same_place] : **next;
            for (size_t i = 0; i < group.params().size(); i++)
                from.require(*next++ == &from,
                             "all the parameters of group " + std::to_string(all.size()));
            all.push_back(dynamic_cast<Options &>(group.options()));
            each_option(all.back(), [&](const char *key, auto &&option) {
                if constexpr (!std::is_same_v<decltype(option), Fixed &&>)
                    from.at(key).get(option);
                else if (const Value *given = from.find(key))
                    given->require(given->node.truth == option.value,
                                   option.value ? "true" : "false");
            });
        }
        return all;
    }
    std::map<void *, Moments> read_moments(const Stored &stored,
                                           const std::vector<at::Tensor> &known) const
    {
        std::map<void *, Moments> all;
        const Value &saved = stored.root().at("state");
        saved.require(saved.node.kind == CKPT_NODE_DICT, "a dict");
        for (const Value &from : saved.children) {
            bool numbered = from.node.key_kind == CKPT_NODE_INTEGER;
            size_t index = numbered ? std::strtoull(from.node.key, nullptr, 10) : known.size();
            from.require(index < known.size(), "a parameter's number");
            if (from.children.empty()) // Python's defaultdict makes these on a lookup.
                continue;
            each_moment(all[known[index].unsafeGetTensorImpl()], [&](const char *key, auto &field) {
                if constexpr (!std::is_same_v<decltype(field), at::Tensor &>)
                    from.at(key).get(field);
                else if (key != std::string_view("max_exp_avg_sq") || from.find(key))
                    field = stored.tensor(from.at(key), known[index]);
            });
        }
        return all;
    }
};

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
 */
inline Dict state_dict(const torch::nn::Module &module)
{
    Dict dict;
    auto views = std::make_shared<detail::libtorch::Views>();
    dict.keep(views);
    for (const auto &tensors : {module.named_parameters(), module.named_buffers()}) {
        for (const auto &entry : tensors) {
            detail::Text name(entry.key());
            ckpt_tensor tensor = views->describe(entry.key(), entry.value());
            tensor.name = name;
            call(ckpt_dict_add_tensor, dict.get(), &tensor);
        }
    }
    call(ckpt_dict_set_origin, dict.get(), "torch");
    return dict;
}

/** The LibTorch objects that a checkpoint holds. They must outlive it. */
class TorchState {
public:
    /** Adds a module as the item @p name. A resume fills it in place. */
    void add(std::string_view name, torch::nn::Module &module)
    {
        items_.push_back({std::string(name),
                          [&module](const Names &) { return state_dict(module); }, nullptr,
                          &module});
    }
    /** Adds an optimizer. A resume replaces its groups' options, and its state, matched by name. */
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

    /** Run::resume() for these objects, and for any @p others. */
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
