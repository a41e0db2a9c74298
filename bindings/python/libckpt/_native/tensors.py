"""Dtypes, and where the bytes of one tensor are."""

import ctypes
import functools
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from . import constants, structs
from .calls import callback, check, followed_devices
from .devices import Device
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

    Tensors with the same transfer are tied. The buffer may be C's, and must not be kept.
    """

    def source(self, offset: int, buffer: Bytes) -> None: ...

    def sink(self, offset: int, buffer: Bytes) -> None: ...


class QueuedTransfer:
    """What a Transfer also derives from if its `device` can move the bytes later.

    These return False, and do nothing, where they cannot use the memory at `address`.
    """

    device: Device

    def enqueue_source(self, offset: int, address: int, length: int) -> bool:
        raise NotImplementedError

    def enqueue_sink(self, offset: int, address: int, length: int) -> bool:
        raise NotImplementedError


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


_memory_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_WRITABLE = 0x200  # PyBUF_WRITE


def _lend(move: Callable[[int, Bytes], None], offset: int, address: int, length: int) -> None:
    """Gives `move` C's own buffer, which a traceback must not outlive with a way to read it."""
    callers = sys.exc_info()[1]  # It has no frame of ours.
    try:
        move(offset, np.frombuffer(_memory_at(address, length, _WRITABLE), np.uint8))
    except BaseException as error:
        _clear_frames(error, {id(callers)})
        raise


def _clear_frames(error: BaseException | None, seen: set[int]) -> None:
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)
        _clear_frames(error.__cause__, seen)
        _clear_frames(error.__context__, seen)


def _follow_caller(device: Device) -> None:
    """Once in each call is enough, since the caller gives the device no work meanwhile."""
    if device not in (followed := followed_devices()):
        device.follow_caller()
        followed.add(device)


@callback(structs.TransferFn)
def _source(transfer: Transfer, offset: int, address: int, length: int, _error: int) -> None:
    if isinstance(transfer, QueuedTransfer):
        _follow_caller(transfer.device)
        if transfer.enqueue_source(offset, address, length):
            return
    _lend(transfer.source, offset, address, length)


@callback(structs.TransferFn)
def _sink(transfer: Transfer, offset: int, address: int, length: int, _error: int) -> None:
    if isinstance(transfer, QueuedTransfer):
        _follow_caller(transfer.device)
        if transfer.enqueue_sink(offset, address, length):
            return
    _lend(transfer.sink, offset, address, length)


def dimensions(values: Sequence[int], ctype: Any = ctypes.c_uint64) -> Any:
    return (ctype * len(values))(*values)


@functools.lru_cache(maxsize=1024)
def _shape(*sizes: int) -> Any:
    """A model has few shapes, and C only reads them."""
    return ctypes.cast(dimensions(sizes), ctypes.POINTER(ctypes.c_uint64))


@functools.cache
def _behind_callbacks(device: Device | None) -> structs.Tensor:
    """What the structs of transfers start as. To set these fields takes long, in a stall."""
    if device:
        return structs.Tensor(flags=constants.TENSOR_TIED, device=device.describe(_source, _sink))
    return structs.Tensor(flags=constants.TENSOR_TIED, source=_source, sink=_sink)


def tensor_struct(name: str, view: View, volatile: bool = False) -> structs.Tensor:
    """A ckpt_tensor, which is valid for as long as `view` is."""
    dtype, shape, strides, data, _, block = view
    if isinstance(data, int):
        tensor = structs.Tensor()
        tensor.data = data
    else:
        device = data.device if isinstance(data, QueuedTransfer) else None
        tensor = structs.Tensor.from_buffer_copy(_behind_callbacks(device))
        tensor.context = id(data)
    tensor.name, tensor.dtype = encode(name), dtype
    tensor.rank, tensor.shape = len(shape), _shape(*shape)
    if volatile:
        tensor.flags |= constants.TENSOR_VOLATILE
    if strides is not None:
        tensor.strides = dimensions(strides, ctypes.c_int64)
    if block:
        tensor.whole_shape, tensor.start = dimensions(block.whole_shape), dimensions(block.start)
        tensor.flags |= constants.TENSOR_REPLICA if block.replica else 0
    return tensor


def entry_of(tensor: structs.Tensor) -> Entry:
    address = 0 if tensor.strides else tensor.data or 0
    shape = tuple(tensor.shape[: tensor.rank])
    return Entry(decode(tensor.name), tensor.dtype, shape, address, tensor.bytes)
