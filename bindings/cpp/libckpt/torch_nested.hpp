/**
 * @file torch_nested.hpp
 * @brief For libckpt_torch.hpp: writing and reading nested state, as Python stores it.
 */
#ifndef LIBCKPT_TORCH_NESTED_HPP
#define LIBCKPT_TORCH_NESTED_HPP

#include <libckpt/torch_tensors.hpp>

#include <cctype>
#include <cstdlib>
#include <deque>

/** @cond */
namespace ckpt::detail::libtorch {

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

} // namespace ckpt::detail::libtorch
/** @endcond */

#endif
