"""Dtypes, and where the bytes of one tensor are."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from . import constants, structs
from .calls import callback, check
from .library import lib
from .text import decode, encode

Bytes = NDArray[np.uint8]


def dtype_name(dtype: int) -> str:
    """As files spell it, such as "BF16"."""
    return decode(lib.ckpt_dtype_name(dtype))


def dtype_bits(dtype: int) -> int:
    return int(lib.ckpt_dtype_bits(dtype))


def parse_dtype(text: str) -> int:
    dtype = ctypes.c_int32()
    check(lib.ckpt_dtype_parse, encode(text), dtype)
    return dtype.value


class Transfer(Protocol):
    """Moves the row-major bytes at an offset of a tensor that C cannot address.

    Tensors with the same transfer are tied.
    """

    def source(self, offset: int, buffer: Bytes) -> None: ...

    def sink(self, offset: int, buffer: Bytes) -> None: ...


class Block(NamedTuple):
    """Where an array lies in a tensor that the ranks hold between them."""

    whole_shape: Sequence[int]
    start: Sequence[int]
    replica: bool = False


class View(NamedTuple):
    """An array as C sees it."""

    dtype: int
    shape: Sequence[int]
    strides: Sequence[int] | None  # In bytes; None for row-major.
    data: int | Transfer  # The address of the first element, or what moves the bytes.
    owner: object  # Keeps `data` valid.
    block: Block | None = None


class Entry(NamedTuple):
    """A tensor of a dict. The address is 0 unless its bytes are row-major in memory."""

    name: str
    dtype: int
    shape: tuple[int, ...]
    address: int
    size: int


# A transfer gets a buffer of Python's own, since a traceback or a device's queue may outlive C's.
@callback(structs.TransferFn)
def _source(transfer: Transfer, offset: int, address: int, length: int, _error: int) -> None:
    buffer = np.empty(length, np.uint8)
    transfer.source(offset, buffer)
    ctypes.memmove(address, buffer.ctypes.data, length)


@callback(structs.TransferFn)
def _sink(transfer: Transfer, offset: int, address: int, length: int, _error: int) -> None:
    buffer = np.empty(length, np.uint8)
    ctypes.memmove(buffer.ctypes.data, address, length)
    transfer.sink(offset, buffer)


def dimensions(values: Sequence[int], ctype: Any = ctypes.c_uint64) -> Any:
    return (ctype * len(values))(*values)


def tensor_struct(name: str, view: View, volatile: bool = False) -> structs.Tensor:
    """A ckpt_tensor, which is valid for as long as `view` is."""
    tensor = structs.Tensor()
    tensor.name, tensor.dtype = encode(name), view.dtype
    tensor.rank, tensor.shape = len(view.shape), dimensions(view.shape)
    tensor.flags = constants.TENSOR_VOLATILE if volatile else 0
    if view.strides is not None:
        tensor.strides = dimensions(view.strides, ctypes.c_int64)
    if block := view.block:
        tensor.whole_shape, tensor.start = dimensions(block.whole_shape), dimensions(block.start)
        tensor.flags |= constants.TENSOR_REPLICA if block.replica else 0
    if isinstance(view.data, int):
        tensor.data = view.data
    else:
        tensor.flags |= constants.TENSOR_TIED
        tensor.source, tensor.sink, tensor.context = _source, _sink, id(view.data)
    return tensor


def entry_of(tensor: structs.Tensor) -> Entry:
    address = 0 if tensor.strides else tensor.data or 0
    shape = tuple(tensor.shape[: tensor.rank])
    return Entry(decode(tensor.name), tensor.dtype, shape, address, tensor.bytes)
