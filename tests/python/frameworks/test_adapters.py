"""The arrays of torch, JAX and Paddle reach C without copies, and come back the same."""

import gc
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import paddle
import pytest
import torch
from libckpt._arrays import adapter_named, adapter_of
from libckpt._arrays import paddle as paddle_adapter
from libckpt._arrays import torch as torch_adapter
from libckpt._native import Dict, Reader, ReportHandle, Rules, options
from libckpt._native.errors import Error
from libckpt._state import nested
from torch.testing._internal.two_tensor import TwoTensor


def stored(value):
    flat = value if isinstance(value, Dict) else nested.flatten(value)
    return Reader.open_memory(flat.serialize(options()), options())


def fill(targets, reader):
    with nested.targets(targets) as flat:
        reader.read(flat)


def both_ways(value):
    """`value` loaded into fresh arrays, and into arrays over memory that only they keep alive."""
    results = [nested.read(stored(value)), nested.unflatten(stored(value).load())]
    gc.collect(0)
    return results


@pytest.mark.parametrize("dtype", torch_adapter._CODES, ids=str)
def test_every_torch_dtype_round_trips_in_any_layout(dtype):
    raw = torch.randint(2, (4, 24), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    values = {"plain": raw.view(dtype), "transposed": raw.view(dtype).T}
    values["empty"] = torch.empty(0, 2, dtype=dtype)
    for loaded in both_ways(values):
        assert {tensor.dtype for tensor in loaded.values()} == {dtype}
        assert torch.equal(loaded["plain"].view(torch.uint8), raw)
        carrier = getattr(torch, f"int{8 * dtype.itemsize}")
        assert torch.equal(loaded["transposed"].view(carrier), raw.view(carrier).T)
        assert loaded["empty"].shape == (0, 2)


def test_a_float4_pair_is_stored_as_two_elements():
    pairs = torch.zeros(2, 3, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert stored({"x": pairs}).contents.find("x").shape == (2, 6)


def torch_views():
    base, complex_ = torch.arange(12.0).view(3, 4), torch.tensor([[1 + 2j, 3 - 4j]])
    return {
        "base": base,
        "row": base[1],
        "strided": base[::2, 1::2],
        "parameter": torch.nn.Parameter(base + 1),
        "conjugate": complex_.conj(),
        "negative": complex_.clone().conj().imag,
    }


def test_torch_views_save_and_fill_by_their_values():
    values, targets = torch_views(), torch_views()
    expanded = {"expanded": torch.arange(3).expand(2, 3)}
    torch.testing.assert_close(nested.read(stored(values | expanded)), values | expanded)
    for name, target in targets.items():
        target.detach().zero_()
        fill({name: target}, stored(values))
        assert torch.equal(target, values[name])
    with pytest.raises(Error):
        fill(expanded, stored(expanded))


def test_filling_a_tensor_invalidates_a_pending_backward():
    weight = torch.ones(3, requires_grad=True)
    loss = (weight * weight).sum()
    with torch.inference_mode():
        frozen = torch.ones(3)
    fill({"w": weight.detach(), "f": frozen}, stored({"w": torch.zeros(3), "f": torch.zeros(3)}))
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def freed():
    tensor = torch.ones(8)[2:]
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2, dtype=torch.complex128),
        lambda: torch.ones(2).to_sparse(),
        lambda: torch.ones(2, device="meta"),
        lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]),
        lambda: torch.quantize_per_tensor(torch.ones(2), 1, 0, torch.qint8),
        lambda: TwoTensor(torch.ones(2), torch.ones(2)),
        torch.nn.UninitializedParameter,
        freed,
        lambda: jax.random.key(0),
        lambda: paddle.ones([2], "complex128"),
        lambda: paddle.ones([2]).to_sparse_coo(1),
    ],
)
def test_an_array_without_plain_values_is_refused_by_name(make):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        array = make()
    with pytest.raises(TypeError, match=re.escape('state["x"]: ')):
        nested.flatten({"x": array})


def test_device_tensors_pass_through_the_host_in_pieces(device):
    values = {"large": torch.arange(1_500_500.0).view(500, 3001).T, "scalar": torch.tensor(3)}
    on_device = {"large": values["large"].T.to(device).T, "scalar": values["scalar"].to(device)}
    reader = stored(on_device)
    torch.testing.assert_close(nested.read(reader), values, rtol=0, atol=0)
    loaded = nested.read(reader, device=device)
    assert {tensor.device.type for tensor in loaded.values()} == {device}
    torch.testing.assert_close(loaded, values, rtol=0, atol=0, check_device=False)


def test_tied_tensors_stay_tied_behind_transfers():
    tensor = torch.tensor([1 + 2j])
    with nested.targets({"a": tensor.conj(), "b": tensor.conj()}) as tied:
        stored({"a": torch.tensor([3 + 4j])}).restore(tied, Rules(), ReportHandle())
    assert tensor == 3 - 4j


def test_a_real_optimizer_scheduler_and_scaler_round_trip():
    weight = torch.nn.Parameter(torch.ones(3))
    optimizer = torch.optim.AdamW([weight])
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 1, 5])
    weight.sum().backward()
    optimizer.step()
    scheduler.step()
    parts = [scheduler.state_dict(), torch.amp.GradScaler("cpu").state_dict(), weight.shape]
    state = {"optimizer": optimizer.state_dict(), "parts": parts}
    for loaded in both_ways(state):
        loaded = nested.restore_classes(loaded, state)
        torch.testing.assert_close(loaded["optimizer"], state["optimizer"], rtol=0, atol=0)
        assert repr(loaded["parts"]) == repr(parts)


def test_arrays_on_the_cpu_are_not_copied():
    tensor, immutable, padded = torch.ones(9), jnp.ones(9, jnp.bfloat16), paddle.ones([9])[2:]
    flat = nested.flatten({"t": tensor, "j": immutable, "p": padded})
    addresses = [tensor.data_ptr(), immutable.unsafe_buffer_pointer(), padded.data_ptr()]
    assert list(flat.columns().addresses) == addresses


def test_each_array_comes_back_in_its_own_framework():
    values = [np.ones(2), torch.ones(2), jnp.ones(2, jnp.bfloat16), paddle.ones([2])]
    for loaded in both_ways(values):
        assert list(map(adapter_of, loaded)) == list(map(adapter_of, values))
        assert [array.dtype for array in loaded] == [array.dtype for array in values]
        assert [array.tolist() for array in loaded] == [[1, 1]] * 4


def test_jax_arrays_are_never_filled_nor_silently_narrowed():
    with pytest.raises(TypeError, match="immutable"):
        fill({"x": jnp.ones(2)}, stored({"x": jnp.ones(2)}))
    assert nested.read(stored({"x": np.array(5)}), adapter_named("jax"))["x"] == 5
    with pytest.raises(ValueError, match='"x".*jax_enable_x64'):
        nested.read(stored({"x": np.array(2**40)}), adapter_named("jax"))


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float8_e4m3fn", "float64"])
def test_paddle_tensors_round_trip_and_fill(dtype):
    base = paddle.arange(6.0).reshape([2, 3]).astype(dtype)
    values = {"base": base, "scalar": paddle.ones([]).astype(dtype), "empty": paddle.ones([0, 2])}
    values["transposed"] = paddle.arange(6).reshape([2, 3]).T
    target = paddle.zeros([2, 3]).astype(dtype)
    fill({"base": target}, stored(values))
    for loaded in [*both_ways(values), {"base": target}]:
        for name, tensor in loaded.items():
            assert (tensor.dtype, tensor.shape) == (values[name].dtype, values[name].shape)
            assert np.array_equal(tensor.numpy(), values[name].numpy())


def test_paddle_transfers_move_any_range():
    source, target = paddle.arange(12.0).reshape([3, 4]).T, paddle.zeros([4, 3])
    code = paddle_adapter.view(source, False).dtype
    for offset, length in [(0, 8), (8, 36), (44, 4)]:
        buffer = np.empty(length, np.uint8)
        paddle_adapter._staged(source, code).source(offset, buffer)
        paddle_adapter._staged(target, code).sink(offset, buffer)
    assert target.tolist() == source.tolist()
