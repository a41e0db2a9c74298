"""Tells that a tensor has not changed, in far less time than its checksum takes.

torch counts changes, but not those made through `.data` or NumPy, so the values are looked at too.
"""

from __future__ import annotations

import math
import sys
import weakref
import zlib
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import is_dtensor
from ..._native import View, dtype_bits
from ..modules import is_a, loaded_class
from ..parameters import version_of
from .checksums import host_bytes, inner_tensors, view_of

_BLOCK_BYTES = 4096
# A sample that took more than one in so many elements would cost as much as reading all.
_MIN_STEP = 64


class Mark(NamedTuple):
    identity: object  # The memory, the layout and the count of changes.
    sample: int
    sums: int | None  # Of all the bytes. None if only the sample was read.

    def confirms(self, earlier: Mark) -> bool:
        return self[:2] == earlier[:2] and self.sums in (None, earlier.sums)


def marks_of(tensor: Any, thorough: bool) -> list[Mark] | None:
    """None if there is no quick way. Unless `thorough`, a matrix on the host is only sampled."""
    marks = []
    if inner := inner_tensors(tensor):
        for each in inner:
            if (theirs := marks_of(each, thorough)) is None:
                return None
            marks += theirs
        return marks
    local = tensor._local_tensor if is_dtensor(tensor) else tensor
    view, is_torch = view_of(local), is_a(local, "torch", "Tensor")
    if is_torch and not local.is_contiguous():
        view = view_of(local.permute(sorted(range(local.dim()), key=local.stride, reverse=True)))
    if (memory := _memory(view)) is None:
        return None
    identity = (
        # An address alone may be that of other memory by now.
        (weakref.ref(local.untyped_storage()), local.stride()) if is_torch else None,
        (local.data_ptr(), view.dtype, tuple(local.shape), tuple(tensor.shape)),
        [version_of(each, loaded_class("torch", "Tensor")) for each in (tensor, local)],
    )
    step = _step(view)
    is_sampled = not thorough and step >= _MIN_STEP and isinstance(memory, np.ndarray)
    if step < _MIN_STEP:
        step = math.prod(view.shape) // _BLOCK_BYTES | 1
    sample = memory.reshape(-1, max(dtype_bits(view.dtype) // 8, 1))[::step]
    return [Mark(identity, _crc(sample), None if is_sampled else _sums(memory))]


def _memory(view: View) -> Any:
    """The bytes as a NumPy array, or else as a torch tensor on their device, or else None."""
    tensor: Any = view.owner
    if not math.prod(view.shape):
        return np.empty(0, np.uint8)
    if isinstance(view.data, int):
        return host_bytes(view)
    if not is_a(tensor, "torch", "Tensor") or tensor.device.type in ("lazy", "xla"):
        return None
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        return None
    return tensor.detach().view(-1).view(sys.modules["torch"].uint8)


def _step(view: View) -> int:
    """The elements that lie this far apart include one of every row and one of every column."""
    columns = view.shape[-1] if view.shape else 0
    step = min(math.prod(view.shape[:-1]), columns)
    while step > 1 and math.gcd(step, columns) > 1:
        step -= 1
    return step


def _sums(memory: Any) -> int:
    """Adds up each block where it lies, so that a device sends only the sums to the host."""
    on_host = isinstance(memory, np.ndarray)
    begin = 0 if on_host else -memory.storage_offset() % 8
    end = begin + max(len(memory) - begin, 0) // _BLOCK_BYTES * _BLOCK_BYTES
    crc = _crc(memory[end:], _crc(memory[:begin]))
    if end == begin:
        return crc
    words = memory[begin:end].view(sys.modules["numpy" if on_host else "torch"].int64)
    return _crc(words.reshape(-1, _BLOCK_BYTES // 8).sum(1), crc)


def _crc(array: Any, crc: int = 0) -> int:
    return zlib.crc32(
        (array if isinstance(array, np.ndarray) else array.cpu().numpy()).tobytes(), crc
    )
