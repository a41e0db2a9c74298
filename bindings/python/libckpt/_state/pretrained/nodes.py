"""Describes the tensors of an export as views and joins of the tensors of an item."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias


class View(NamedTuple):
    """as_strided() over the elements of `source` in row-major order."""

    source: Node
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Join(NamedTuple):
    """torch.cat() of the `parts`."""

    parts: tuple[Node, ...]
    dim: int


Node: TypeAlias = str | View | Join


class WeightsFile(NamedTuple):
    tensors: dict[str, Node]
    aliases: dict[str, str]  # From a tied name to the one in `tensors`.


class Layout(NamedTuple):
    weights: dict[str, WeightsFile]  # By their paths in the export.
    warnings: list[str]


def names_in(node: Node) -> Iterator[str]:
    """The tensors of the item that `node` reads."""
    if isinstance(node, str):
        yield node
    else:
        for each in node.parts if isinstance(node, Join) else (node.source,):
            yield from names_in(each)


def names_read(layout: Layout) -> set[str]:
    nodes = (node for file in layout.weights.values() for node in file.tensors.values())
    return {name for node in nodes for name in names_in(node)}


def simplified(view: View, source_shape: Sequence[int]) -> Node:
    """The plainest equal of `view`, so that an export reads no more than it writes."""
    if view.offset == 0 and view.shape == tuple(source_shape) and _is_row_major(view):
        return view.source
    if isinstance(view.source, View) and (direct := _composed(view, view.source)):
        return direct
    return view


def _is_row_major(view: View) -> bool:
    return all(stride == 1 for _, stride in _merged_dims(view)) and len(_merged_dims(view)) <= 1


def _merged_dims(view: View) -> list[tuple[int, int]]:
    """The sizes and strides of the fewest dimensions that give the same order, innermost first."""
    dims: list[tuple[int, int]] = []
    for size, stride in zip(reversed(view.shape), reversed(view.strides), strict=True):
        if dims and stride == math.prod(dims[-1]):
            dims[-1] = (dims[-1][0] * size, dims[-1][1])
        elif size != 1:
            dims.append((size, stride))
    return dims


def _composed(outer: View, inner: View) -> View | None:
    """One view for the two, which exists if no step of `outer` carries between dims of `inner`."""
    if 0 in outer.shape:
        return None
    dims = _merged_dims(inner)
    reach = [0] * len(dims)

    def translated(step: int, count: int) -> int:
        distance = 0
        for index, (size, stride) in enumerate(dims):
            step, digit = divmod(step, size)
            reach[index] += count * digit
            distance += digit * stride
        return distance

    offset = inner.offset + translated(outer.offset, 1)
    steps = zip(outer.strides, outer.shape, strict=True)
    strides = tuple(translated(stride, size - 1) for stride, size in steps)
    if any(last >= size for last, (size, _) in zip(reach, dims, strict=True)):
        return None
    return View(inner.source, offset, outer.shape, strides)
