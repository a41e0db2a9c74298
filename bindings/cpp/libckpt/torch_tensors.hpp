/**
 * @file torch_tensors.hpp
 * @brief For libckpt_torch.hpp: LibTorch's tensors, as C reads and fills them.
 */
#ifndef LIBCKPT_TORCH_TENSORS_HPP
#define LIBCKPT_TORCH_TENSORS_HPP

#include <libckpt/dict.hpp>

#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>

#include <algorithm>
#include <tuple>

/** @cond */
namespace ckpt::detail::libtorch {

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

} // namespace ckpt::detail::libtorch
/** @endcond */

#endif
