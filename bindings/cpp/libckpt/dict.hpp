/**
 * @file dict.hpp
 * @brief Tensors and dicts for C++.
 */
#ifndef LIBCKPT_DICT_HPP
#define LIBCKPT_DICT_HPP

#include <libckpt/handle.hpp>

#include <array>
#include <complex>
#include <map>
#include <optional>
#include <type_traits>

namespace ckpt {

using Shape = std::vector<uint64_t>; /**< The dimensions of a tensor; none for a scalar. */

/** The part of a tensor that one rank of a Group holds. */
struct Block {
    Shape whole; /**< The dimensions of the whole tensor. */
    Shape start; /**< The index in it of the block's first element. */
    Shape shape; /**< The dimensions of the block. */
};

/** A ::ckpt_transfer_fn, which runs on the calling thread. Throwing fails the call. */
using Transfer = std::function<void(uint64_t offset, void *buffer, uint64_t length)>;

/**
 * The dtype of the element type @p T. Plain `char` is U8 on every platform. Specialize it for a
 * half-precision type of your own.
 */
template <class T>
inline constexpr ckpt_dtype dtype_of = [] {
    if constexpr (std::is_same_v<T, bool>)
        return CKPT_BOOL;
    else if constexpr (std::is_integral_v<T> && sizeof(T) == 1)
        return std::is_signed_v<T> && !std::is_same_v<T, char> ? CKPT_I8 : CKPT_U8;
    else if constexpr (std::is_integral_v<T> && sizeof(T) == 2)
        return std::is_signed_v<T> ? CKPT_I16 : CKPT_U16;
    else if constexpr (std::is_integral_v<T> && sizeof(T) == 4)
        return std::is_signed_v<T> ? CKPT_I32 : CKPT_U32;
    else if constexpr (std::is_integral_v<T> && sizeof(T) == 8)
        return std::is_signed_v<T> ? CKPT_I64 : CKPT_U64;
    else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>)
        return sizeof(T) == 4 ? CKPT_F32 : CKPT_F64;
    else if constexpr (std::is_same_v<T, std::complex<float>>)
        return CKPT_C64;
    else
        static_assert(sizeof(T) == 0, "this type has no dtype: specialize ckpt::dtype_of");
}();

/** @cond */
namespace detail {

using Transfers = std::array<Transfer, 2>; // A source and a sink.
template <class Values> using Writable = std::enable_if_t<!std::is_const_v<Values>>;

template <size_t Direction>
ckpt_status transfer(void *both, uint64_t offset, void *buffer, uint64_t length, ckpt_error *)
{
    return guard([&] { static_cast<Transfers *>(both)->at(Direction)(offset, buffer, length); });
}

// The first element of a container, once it is known to fill the shape.
template <class Values> auto *elements(std::string_view name, const Shape &shape, Values &values)
{
    uint64_t count = 1;
    for (uint64_t dimension : shape)
        count *= dimension;
    if (count != std::size(values))
        throw Error(CKPT_INVALID, "tensor \"" + std::string(name) + "\" has " +
                                      std::to_string(std::size(values)) +
                                      " elements, and its shape needs " + std::to_string(count));
    return std::data(values);
}

// Any memory can be seen as bytes, and integers hold the floats that C++ has no type for.
template <class T> bool can_hold(ckpt_dtype dtype)
{
    if constexpr (std::is_arithmetic_v<T>) {
        bool is_float = dtype == CKPT_F32 || dtype == CKPT_F64 || dtype == CKPT_C64;
        uint32_t bits = ckpt_dtype_bits(dtype == CKPT_C64 ? CKPT_F32 : dtype);
        if (sizeof(T) == 1 || dtype == CKPT_U8 || (bits < 8 && std::is_integral_v<T>))
            return true;
        return bits == 8 * sizeof(T) && is_float == (std::is_floating_point_v<T> && bits > 16);
    }
    return true;
}

} // namespace detail
/** @endcond */

/** A copy of what a ::ckpt_tensor says, without its data. */
struct TensorInfo {
    std::string name; /**< Its name. */
    ckpt_dtype dtype; /**< The type of its elements. */
    Shape shape;      /**< Its dimensions. */
    uint64_t bytes;   /**< Its row-major size. */

    /** Describes @p t. */
    explicit TensorInfo(const ckpt_tensor &t)
        : name(detail::text(t.name)), dtype(t.dtype), shape(t.shape, t.shape + t.rank),
          bytes(t.bytes)
    {}
};

/** A ::ckpt_dict to which nothing can be added. */
class DictView : public Handle<const ckpt_dict> {
public:
    using Handle::Handle;

    /** ckpt_dict_count(). */
    uint64_t size() const noexcept { return ckpt_dict_count(get()); }
    /** Every tensor, in order. */
    std::vector<TensorInfo> tensors() const
    {
        std::vector<TensorInfo> all;
        while (const ckpt_tensor *tensor = ckpt_dict_at(get(), all.size()))
            all.emplace_back(*tensor);
        return all;
    }
    /** ckpt_dict_find(). */
    std::optional<TensorInfo> find(std::string_view name) const
    {
        const ckpt_tensor *tensor = ckpt_dict_find(get(), detail::Text(name));
        return tensor ? std::optional(TensorInfo(*tensor)) : std::nullopt;
    }
    /** All the metadata. */
    std::map<std::string, std::string> metadata() const
    {
        std::map<std::string, std::string> all;
        for (uint64_t i = 0; const char *key = ckpt_dict_metadata_key(get(), i); i++)
            all.emplace(detail::text(key), detail::text(ckpt_dict_metadata(get(), key)));
        return all;
    }
};

/** Named tensors and metadata: a ::ckpt_dict. */
class Dict : public DictView {
public:
    /** An empty dict. */
    Dict() : Dict(ckpt_dict_new()) {}
    /** Takes over a dict that the C API made. */
    explicit Dict(ckpt_dict *made) : DictView(detail::Owned<ckpt_dict>(made, ckpt_dict_free)) {}

    using DictView::get;
    /** The C handle, for calls that change it. */
    ckpt_dict *get() &noexcept { return const_cast<ckpt_dict *>(DictView::get()); }

    /** Borrows a number as a scalar, or a contiguous container as a tensor of rank 1. */
    template <class Values, class = detail::Writable<Values>>
    void add(std::string_view name, Values &values)
    {
        if constexpr (std::is_arithmetic_v<Values>)
            add(name, dtype_of<Values>, {}, &values);
        else
            add(name, Shape{std::size(values)}, values);
    }
    /**
     * Borrows a contiguous container, which must have the elements of @p shape and not move. Here
     * and below, @p flags are any of ::ckpt_tensor_flag, such as ::CKPT_TENSOR_FROZEN.
     */
    template <class Values, class = detail::Writable<Values>>
    void add(std::string_view name, const Shape &shape, Values &values, uint32_t flags = 0)
    {
        auto *first = detail::elements(name, shape, values);
        add(name, dtype_of<std::remove_pointer_t<decltype(first)>>, shape, first, nullptr, flags);
    }
    /** Borrows memory, as ckpt_dict_add_tensor() does. Any @p strides are one per dimension. */
    void add(std::string_view name, ckpt_dtype dtype, const Shape &shape, void *data,
             const int64_t *strides = nullptr, uint32_t flags = 0)
    {
        Sized<ckpt_tensor> tensor;
        tensor.flags = flags;
        tensor.data = data;
        tensor.strides = strides;
        insert(name, dtype, shape, tensor);
    }
    /** The same, but a pointer to numbers of another size or kind than @p dtype is refused. */
    template <class T, class = detail::Writable<T>, class = std::enable_if_t<std::is_object_v<T>>>
    void add(std::string_view name, ckpt_dtype dtype, const Shape &shape, T *data,
             const int64_t *strides = nullptr, uint32_t flags = 0)
    {
        if (ckpt_dtype_name(dtype) && !detail::can_hold<T>(dtype))
            throw Error(CKPT_INVALID,
                        "tensor \"" + std::string(name) + "\": its pointer's type does not hold " +
                            ckpt_dtype_name(dtype) + "; give its own dtype, or cast it to void *");
        add(name, dtype, shape, static_cast<void *>(data), strides, flags);
    }
    /** Borrows a contiguous container as this rank's @p block, with any ::ckpt_tensor_flag. */
    template <class Values, class = detail::Writable<Values>>
    void add_block(std::string_view name, const Block &block, Values &values, uint32_t flags = 0)
    {
        if (block.start.size() != block.whole.size() || block.shape.size() != block.whole.size())
            throw Error(CKPT_INVALID, "tensor \"" + std::string(name) +
                                          "\": a block's whole, start and shape differ in length");
        auto *first = detail::elements(name, block.shape, values);
        Sized<ckpt_tensor> tensor;
        tensor.flags = flags;
        tensor.data = first;
        tensor.whole_shape = block.whole.data();
        tensor.start = block.start.data();
        insert(name, dtype_of<std::remove_pointer_t<decltype(first)>>, block.shape, tensor);
    }
    /** Adds a tensor that saves take from @p source and loads give to @p sink, if not empty. */
    void add(std::string_view name, ckpt_dtype dtype, const Shape &shape, Transfer source,
             Transfer sink, uint32_t flags = 0)
    {
        Sized<ckpt_tensor> tensor;
        tensor.flags = flags;
        tensor.source = source ? detail::transfer<0> : nullptr;
        tensor.sink = sink ? detail::transfer<1> : nullptr;
        auto both = std::make_shared<detail::Transfers>(
            detail::Transfers{std::move(source), std::move(sink)});
        keep(both);
        tensor.context = both.get();
        insert(name, dtype, shape, tensor);
    }
    /** Adds a copy of a contiguous container, which may be constant or temporary. */
    template <class Values>
    void add_copy(std::string_view name, const Shape &shape, const Values &values)
    {
        using Element = std::decay_t<decltype(*std::data(values))>;
        Sized<ckpt_tensor> tensor;
        tensor.flags = CKPT_TENSOR_OWNED;
        tensor.data = const_cast<Element *>(detail::elements(name, shape, values));
        insert(name, dtype_of<Element>, shape, tensor);
    }

    /** ckpt_dict_rebind(), to a contiguous container of the tensor's size and element type. */
    template <class Values, class = detail::Writable<Values>,
              class = decltype(std::data(std::declval<Values &>()))>
    void rebind(std::string_view name, Values &values)
    {
        using Element = std::remove_pointer_t<decltype(std::data(values))>;
        const ckpt_tensor &tensor = at(name);
        if (tensor.strides || tensor.source || tensor.sink)
            throw Error(CKPT_INVALID, "tensor \"" + std::string(name) +
                                          "\" is not row-major in host memory, as a container is");
        uint64_t bytes = std::size(values) * sizeof(Element);
        if (bytes != tensor.bytes || !detail::can_hold<Element>(tensor.dtype))
            throw Error(CKPT_MISMATCH, "tensor \"" + std::string(name) + "\" is " +
                                           std::to_string(tensor.bytes) + " bytes of " +
                                           ckpt_dtype_name(tensor.dtype) +
                                           ", and the container has another size or type");
        rebind(name, static_cast<void *>(std::data(values)));
    }
    /** ckpt_dict_rebind(). A tensor that was added with a Transfer has no address to change. */
    void rebind(std::string_view name, void *address)
    {
        const ckpt_tensor &tensor = at(name);
        if (tensor.source == detail::transfer<0> || tensor.sink == detail::transfer<1>)
            throw Error(CKPT_INVALID, "tensor \"" + std::string(name) +
                                          "\" has no address: only its transfers reach it");
        call(ckpt_dict_rebind, get(), detail::Text(name), address);
    }

    /** The ckpt_tensor::data of @p name, whose dtype must be that of @p T unless that is `void`. */
    template <class T = void> T *data(std::string_view name) const &
    {
        const ckpt_tensor *tensor = &at(name);
        if constexpr (!std::is_void_v<T>) {
            if (ckpt_dtype wanted = dtype_of<std::remove_const_t<T>>; tensor->dtype != wanted)
                throw Error(CKPT_MISMATCH, "tensor \"" + std::string(name) + "\" is " +
                                               ckpt_dtype_name(tensor->dtype) + ", not " +
                                               ckpt_dtype_name(wanted));
        }
        return static_cast<T *>(tensor->data);
    }
    template <class T = void> T *data(std::string_view) const && = delete; /**< It would dangle. */

    /** ckpt_dict_set_metadata(). */
    void set_metadata(std::string_view key, std::string_view value)
    {
        call(ckpt_dict_set_metadata, get(), detail::Text(key), detail::Text(value));
    }
    /** ckpt_dict_save(). */
    void save(const Path &path, const Options &options = {}) const
    {
        call(ckpt_dict_save, get(), path.c_str(), detail::bind(options).get());
    }

private:
    const ckpt_tensor &at(std::string_view name) const
    {
        const ckpt_tensor *tensor = ckpt_dict_find(get(), detail::Text(name));
        if (!tensor)
            throw Error(CKPT_NOT_FOUND, "there is no tensor \"" + std::string(name) + '"');
        return *tensor;
    }
    void insert(std::string_view name, ckpt_dtype dtype, const Shape &shape, ckpt_tensor tensor)
    {
        detail::Text encoded(name);
        tensor.name = encoded;
        tensor.dtype = dtype;
        tensor.rank = static_cast<uint32_t>(shape.size());
        tensor.shape = shape.data();
        call(ckpt_dict_add_tensor, get(), &tensor);
    }
};

} // namespace ckpt

#endif
