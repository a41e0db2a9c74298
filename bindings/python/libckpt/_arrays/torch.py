"""The adapter for torch tensors."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from .._native import Block, Bytes, View, dtype_name
from .._native import constants as c
from .._native.errors import invalid, unsupported
from .adapter import TensorBlock
from .lookup import is_dtensor
from .numpy import NAMES
from .staged import Span, Staged
from .streams import Streamed, side_stream
from .torch_copies import copy_in, copy_out

ORIGIN = "torch"

_DTYPES: dict[int, torch.dtype] = {
    code: getattr(torch, name)
    for code, name in {**NAMES, c.F4: "float4_e2m1fn_x2"}.items()
    if hasattr(torch, name)
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_CPU = torch.device("cpu")

# Tied tensors share a transfer, which is how C knows that they are the same memory.
# A WeakValueDictionary would add a millisecond to the stall of a save.
_transfers: dict[object, weakref.ref[Staged]] = {}


def _check_dense(tensor: torch.Tensor) -> None:
    if type(tensor) not in _PLAIN:
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            kind = type(tensor).__name__
            raise unsupported(f"a {kind} only wraps its values; convert it to a plain tensor")
        if torch.nn.parameter.is_lazy(tensor):
            raise unsupported("a lazy parameter has no values yet; run a forward pass first")
    if tensor.is_nested:
        raise unsupported("a nested tensor cannot be stored; unbind() it")
    if tensor.layout is not torch.strided:
        raise unsupported(f"a {tensor.layout} tensor cannot be stored; use to_dense()")
    if tensor.is_meta:
        raise unsupported("a meta tensor has no values")


def _address(tensor: torch.Tensor) -> int:
    try:
        address: int = tensor.data_ptr()
    except RuntimeError as error:
        raise unsupported(f"the tensor has no storage ({error})") from None
    if address == tensor.storage_offset() * tensor.itemsize and tensor.numel():
        raise unsupported("the tensor has no storage")
    return address


def _staged(tensor: torch.Tensor, device: torch.device) -> Staged:
    tensor = tensor.detach()
    if tensor.itemsize == 1 and tensor.is_floating_point():  # Not every device can copy these.
        tensor = tensor.view(torch.uint8)
    if stream := side_stream(device):
        return Streamed(tensor, stream)
    get, put = functools.partial(copy_out, tensor), functools.partial(copy_in, tensor)
    return Staged(tensor.shape, tensor.itemsize, get, put)


@functools.cache  # The type of a device is slow to get.
def _has_no_addresses(device: torch.device) -> bool:
    return device.type in ("lazy", "xla")


def _transfer(tensor: torch.Tensor, target: bool) -> Staged:
    """What moves the bytes of `tensor`. Tied tensors get the same one, even if they are empty."""
    device, shape, strides = tensor.device, tensor.shape, tensor.stride()
    layout = list(zip(shape, strides, strict=True)) if target else []
    if target and tensor.numel() and any(size > 1 and not stride for size, stride in layout):
        raise invalid("an expanded tensor cannot be filled")
    if _has_no_addresses(device):
        return _staged(tensor, device)
    # Every empty tensor has the address 0.
    place = _address(tensor) or (tensor.untyped_storage()._cdata, tensor.storage_offset())
    key = device, place, tensor.dtype, shape, strides, tensor.is_conj(), tensor.is_neg()
    known = _transfers.get(key)
    if (staged := known() if known else None) is None:
        staged = _staged(tensor, device)
        _transfers[key] = weakref.ref(staged, functools.partial(_transfers.pop, key))
    if target and isinstance(place, int):
        staged.span = Span.of(device, place, tensor.itemsize, layout)
    return staged


def _as_block(local: View, block: Block) -> View:
    whole, start = list(block.whole_shape), list(block.start)
    if local.dtype == c.F4:  # torch counts pairs, and C counts elements.
        whole[-1], start[-1] = 2 * whole[-1], 2 * start[-1]
    return local._replace(block=Block(whole, start, block.replica))


def _dtensor_view(tensor: torch.Tensor, target: bool) -> View:
    from . import dtensor  # It imports torch.distributed, which a build of torch may lack.

    local, block = dtensor.split(tensor)
    result = view(local, target)
    if not block.whole_shape:  # A scalar can only be replicated.
        return result
    if not local.numel():  # This rank must see the same ties as those that hold the values.
        result = result._replace(strides=None, data=_transfer(local, target))
    return _as_block(result, block)


def view(tensor: torch.Tensor | TensorBlock, target: bool) -> View:
    if isinstance(tensor, TensorBlock):
        return _as_block(view(tensor.tensor, target), Block(tensor.whole_shape, tensor.start))
    if type(tensor) not in _PLAIN and is_dtensor(tensor):
        return _dtensor_view(tensor, target)
    _check_dense(tensor)
    dtype = _CODES.get(tensor.dtype)
    if dtype is None:
        raise unsupported(f"safetensors cannot store the dtype {tensor.dtype}")
    if type(tensor) is torch.nn.Parameter:
        tensor = tensor.detach()  # Keeps the memory, which module.to() takes from a parameter.
    shape: Sequence[int] = tensor.shape
    if dtype == c.F4:
        if not shape:
            raise unsupported(f"a {tensor.dtype} tensor needs at least one dimension")
        shape = (*shape[:-1], 2 * shape[-1])
    if tensor.is_cpu and not tensor.is_conj() and not tensor.is_neg():
        if tensor.is_contiguous():
            return View(dtype, shape, None, _address(tensor), tensor)
        if dtype != c.F4:
            strides = [stride * tensor.itemsize for stride in tensor.stride()]
            return View(dtype, shape, strides, _address(tensor), tensor)
    return View(dtype, shape, None, _transfer(tensor, target), tensor)


def mark_filled(arrays: Sequence[Any]) -> None:
    """Has autograd refuse a backward pass that would use the old values."""
    for array in arrays:
        tensor = array.tensor if isinstance(array, TensorBlock) else array
        if not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)


def dtype_and_shape(dtype: int, shape: Sequence[int]) -> tuple[torch.dtype, Sequence[int]]:
    """The dtype and shape that a stored tensor has in torch."""
    if dtype not in _DTYPES:
        raise unsupported(f"torch {torch.__version__} has no dtype for {dtype_name(dtype)}")
    if dtype == c.F4:
        if shape[-1] % 2:
            raise unsupported("torch holds F4 in pairs, so the last dimension must be even")
        shape = (*shape[:-1], shape[-1] // 2)
    return _DTYPES[dtype], shape


def allocate(dtype: int, shape: Sequence[int], device: Any) -> tuple[Any, int | None]:
    native, size = dtype_and_shape(dtype, shape)
    if device in (None, "cpu") or torch.device(device).type == "meta":  # finish() makes it meta.
        tensor = torch.empty(size=size, dtype=native, device=_CPU)
        return tensor, tensor.data_ptr()
    return torch.empty(size=size, dtype=native, device=device), None


def wrap(memory: Bytes, dtype: int, shape: Sequence[int]) -> Any:
    if not memory.size:
        return allocate(dtype, shape, None)[0]
    native, size = dtype_and_shape(dtype, shape)
    return torch.frombuffer(memory, dtype=native).view(size).detach()


def finish(blank: Any, dtype: int, device: Any) -> Any:
    return blank if device in (None, "cpu") else blank.to(device)
