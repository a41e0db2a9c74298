"""The adapter for Paddle tensors. A load fills NumPy arrays, which the tensors then share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle

from .._native import Bytes, View, dtype_bits, dtype_name
from .._native import constants as c
from .._native.errors import unsupported
from .numpy import NAMES
from .staged import Index, Span, Staged

ORIGIN = "paddle"

_DTYPES = {code: getattr(paddle, name) for code, name in NAMES.items() if hasattr(paddle, name)}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
# The NumPy dtype that holds each dtype's bits. Paddle itself takes uint16 for bfloat16.
_NUMPY_DTYPES = NAMES | {c.BF16: "uint16", c.F8_E4M3: "int8", c.F8_E5M2: "int8"}
_NOT_IN_PADDLE = (c.U16, c.U32, c.U64)


def _staged(tensor: Any, dtype: int) -> Staged:
    tensor = tensor.detach()

    def get(index: Index, buffer: Bytes) -> None:
        buffer[:] = tensor[index].numpy().ravel().view(np.uint8)

    def put(index: Index, buffer: Bytes) -> None:
        values = finish(wrap(buffer, dtype, tensor[index].shape), dtype, tensor.place)
        tensor[index] = values

    layout = zip(tensor.shape, tensor.get_strides(), strict=True)
    span = Span.of(tensor.place, tensor.data_ptr(), tensor.element_size(), layout)
    return Staged(tensor.shape, tensor.element_size(), get, put, span)


def view(tensor: Any, target: bool) -> View:
    if not tensor.is_dense() or tensor.is_dist():
        raise unsupported("a sparse or distributed tensor cannot be stored; make it dense")
    dtype, shape = _CODES.get(tensor.dtype), tensor.shape
    if dtype is None:
        raise unsupported(f"safetensors cannot store the dtype {tensor.dtype}")
    if not math.prod(shape):
        return View(dtype, shape, None, 0, tensor)
    if not tensor._is_initialized():
        raise unsupported("the tensor has no values yet")
    if not tensor.place.is_cpu_place():
        return View(dtype, shape, None, _staged(tensor, dtype), tensor)
    strides = [stride * tensor.element_size() for stride in tensor.get_strides()]
    return View(
        dtype, shape, None if tensor.is_contiguous() else strides, tensor.data_ptr(), tensor
    )


def mark_filled(arrays: Sequence[Any]) -> None:
    for tensor in arrays:
        tensor._bump_inplace_version()


def allocate(dtype: int, shape: Sequence[int], device: Any) -> tuple[Any, int | None]:
    memory = np.empty(math.prod(shape) * dtype_bits(dtype) // 8, np.uint8)
    return wrap(memory, dtype, shape), memory.ctypes.data


def wrap(memory: Bytes, dtype: int, shape: Sequence[int]) -> Any:
    if dtype not in _DTYPES or dtype in _NOT_IN_PADDLE:
        raise unsupported(f"Paddle has no dtype for {dtype_name(dtype)}")
    return memory.view(_NUMPY_DTYPES[dtype]).reshape(shape)


def finish(blank: Any, dtype: int, device: Any) -> Any:
    tensor = paddle.Tensor(value=blank, place=paddle.CPUPlace(), zero_copy=True)
    if tensor.dtype != _DTYPES[dtype]:
        tensor = tensor.view(_DTYPES[dtype])
    if isinstance(device, int):
        device = f"gpu:{device}"
    return tensor if device in (None, "cpu") else tensor.to(device)
