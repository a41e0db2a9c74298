"""The checksum of a tensor, which is the same on any device and however ranks share its rows."""

from __future__ import annotations

import collections
import functools
import json
import math
import types
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import adapter_of, is_dtensor
from ..._arrays.staged import Index, Staged
from ..._native import Bytes, Group, View, dtype_bits, dtype_name
from ..._native.errors import unsupported

_PIECE_BYTES = 4 << 20
# CRC-32 as a polynomial, whose highest bit stands for x**0.
_POLYNOMIAL, _ONE = 0xEDB88320, 1 << 31


class Checksum(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    crc: int
    elements: int | None = None  # If it covers only so many, and the other ranks have the rest.


def view_of(tensor: Any) -> View:
    if not (adapter := adapter_of(tensor)):
        raise unsupported(f"a {type(tensor).__name__} is not a tensor")
    return adapter.view(tensor, False)


def form_of(view: View) -> tuple[str, tuple[int, ...]]:
    """The dtype and shape, as a file has them."""
    return dtype_name(view.dtype), tuple(view.block.whole_shape if view.block else view.shape)


def inner_tensors(tensor: Any) -> list[Any]:
    """Those in which a subclass, such as a quantised weight, keeps its values."""
    if not hasattr(tensor, "__tensor_flatten__") or is_dtensor(tensor):
        return []
    return [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]


def checksum_of(tensor: Any) -> Checksum:
    """Raises an Error if the values cannot be read. Give a DTensor's to joined()."""
    if inner := inner_tensors(tensor):
        crcs = np.array([checksum_of(each).crc for each in inner], "<u4")
        return Checksum(type(tensor).__name__, tuple(tensor.shape), zlib.crc32(crcs.data))
    view, crc = view_of(tensor), 0
    (dtype, whole), block, count = form_of(view), view.block, math.prod(view.shape)
    is_share = block is not None and tuple(view.shape) != whole
    if block and is_share and (block.replica or not count):
        return Checksum(dtype, whole, 0, 0)
    if is_share and tuple(view.shape[1:]) != whole[1:]:
        raise unsupported("it is split among ranks by another dimension than its first")
    for piece in _pieces(view):
        crc = zlib.crc32(piece.data, crc)
    if not (block and is_share):
        return Checksum(dtype, whole, crc)
    later = math.prod(whole) - block.start[0] * math.prod(whole[1:]) - count
    # The CRC of the whole is the XOR of those of its parts, each shifted by the bits after it.
    return Checksum(dtype, whole, _times(crc, _power(later * dtype_bits(view.dtype))), count)


def joined(checksums: Mapping[str, Checksum], group: Group) -> dict[str, Checksum]:
    """Collective. The checksums of the whole tensors, but for any that the ranks do not cover."""
    shares = {name: each[2:] for name, each in checksums.items() if each.elements is not None}
    crcs, counts = collections.Counter[str](), collections.Counter[str]()
    for theirs in group.gather(json.dumps(shares).encode()):
        for name, (crc, count) in json.loads(theirs).items():
            crcs[name] ^= crc
            counts[name] += count
    return {
        name: Checksum(each.dtype, each.shape, crcs[name]) if name in shares else each
        for name, each in checksums.items()
        if name not in shares or counts[name] == math.prod(each.shape)
    }


def host_bytes(view: View) -> Bytes | None:
    """The memory of `view`, if it is row-major and on the host."""
    if not isinstance(view.data, int) or view.strides is not None:
        return None
    memory: Bytes = _array(view, shape=(_size(view),), typestr="|u1")
    return memory


def _size(view: View) -> int:
    return math.prod(view.shape) * dtype_bits(view.dtype) // 8


def _array(view: View, **layout: Any) -> Any:
    interface = {"data": (view.data, True), **layout}
    return np.asarray(types.SimpleNamespace(owner=view.owner, __array_interface__=interface))


def _pieces(view: View) -> Iterator[Bytes]:
    """The row-major bytes, of which only a piece at a time is ever copied."""
    size = _size(view)
    if not size:
        return
    memory = host_bytes(view)
    for offset in range(0, size, _PIECE_BYTES):
        if memory is not None:
            yield memory[offset : offset + _PIECE_BYTES]
        else:
            piece = np.empty(min(size - offset, _PIECE_BYTES), np.uint8)
            (_strided(view) if isinstance(view.data, int) else view.data).source(offset, piece)
            yield piece


def _strided(view: View) -> Staged:
    width, strides = dtype_bits(view.dtype) // 8, tuple(view.strides or ())
    array = _array(view, shape=tuple(view.shape), strides=strides, typestr=f"<u{width}")

    def get(index: Index, buffer: Bytes) -> None:
        buffer.view(array.dtype)[:] = array[index].ravel()

    return Staged(view.shape, width, get)


def _times(left: int, right: int) -> int:
    product = 0
    for degree in range(32):
        if left & (_ONE >> degree):
            product ^= right
        right = (right >> 1) ^ (_POLYNOMIAL if right & 1 else 0)
    return product


@functools.cache
def _power(exponent: int) -> int:
    """x to this power, modulo the polynomial."""
    if exponent < 32:
        return _ONE >> exponent
    return _times(_power(exponent // 2), _power(exponent - exponent // 2))
