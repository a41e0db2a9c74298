"""Moves an array that C cannot address through a host buffer, a few slices at a time."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._native import Bytes

Index = tuple[int | slice, ...]

# This bounds the temporary that a framework makes of a slice.
_MAX_SLICE_BYTES = 16 << 20


class Span(NamedTuple):
    """The addresses on a device that an array lies between."""

    device: str
    begin: int
    end: int

    @classmethod
    def of(
        cls, device: object, address: int, itemsize: int, layout: Iterable[tuple[int, int]]
    ) -> "Span":
        """`layout` has each dimension's size and stride, in elements."""
        last = sum((size - 1) * stride for size, stride in layout)
        return cls(str(device), address, address + (last + 1) * itemsize)


def slices(
    shape: Sequence[int], itemsize: int, start: int, stop: int
) -> Iterator[tuple[Index, int]]:
    """Covers the row-major elements from `start` to `stop` with indexes, each with its size."""
    most = _MAX_SLICE_BYTES // itemsize
    for first in range(start, stop, most):
        yield from _slices(shape, first, min(first + most, stop))


def _slices(shape: Sequence[int], start: int, stop: int) -> Iterator[tuple[Index, int]]:
    if not shape:
        yield (), 1
        return
    row = math.prod(shape[1:])
    while start < stop:
        position, within = divmod(start, row)
        rows = 0 if within else (stop - start) // row
        count = rows * row or min(row - within, stop - start)
        if rows:
            yield (slice(position, position + rows),), count
        else:
            for index, size in _slices(shape[1:], within, within + count):
                yield (position, *index), size
        start += count


@dataclass(eq=False)
class Staged:
    """A Transfer for any array that can be sliced. `get` fills a buffer, and `put` reads one."""

    shape: Sequence[int]
    itemsize: int
    get: Callable[[Index, Bytes], None]
    put: Callable[[Index, Bytes], None] | None = None  # None if it is never a target.
    span: Span | None = None
    written: list[tuple[int, int, int]] | None = None  # If watched: offsets, lengths and CRCs.

    def source(self, offset: int, buffer: Bytes) -> None:
        aligned = buffer if self._is_aligned(buffer) else np.empty_like(buffer)
        self._move(self.get, offset, aligned)
        if aligned is not buffer:
            buffer[:] = aligned

    def sink(self, offset: int, buffer: Bytes) -> None:
        assert self.put
        if self.written is not None:
            if offset == 0:  # A resume has gone on to an older checkpoint.
                self.written.clear()
            self.written.append((offset, len(buffer), zlib.crc32(buffer.data)))
        self._move(self.put, offset, buffer if self._is_aligned(buffer) else buffer.copy())

    def _is_aligned(self, buffer: Bytes) -> bool:
        return bool(buffer.__array_interface__["data"][0] % self.itemsize == 0)

    def _move(self, move: Callable[[Index, Bytes], None], offset: int, buffer: Bytes) -> None:
        start, stop = offset // self.itemsize, (offset + len(buffer)) // self.itemsize
        for index, count in slices(self.shape, self.itemsize, start, stop):
            move(index, buffer[: count * self.itemsize])
            buffer = buffer[count * self.itemsize :]
