"""Splits an index into the ranges of a tensor to read, and the index to apply to the result."""

import operator
from collections.abc import Sequence
from typing import Any

from .._native.errors import Error, failure


def split_index(index: Any, shape: Sequence[int]) -> tuple[list[range], tuple[Any, ...]]:
    """A range for each dimension, and the index that makes `tensor[index]` of what they span."""
    parts = index if isinstance(index, tuple) else (index,)
    if sum(part is Ellipsis for part in parts) > 1:
        raise bad_index("an index can have only one ellipsis")
    if not all(map(_is_basic, parts)):
        # Lists, masks and arrays can pick from anywhere.
        return [range(size) for size in shape], parts
    unindexed = len(shape) - sum(part is not None and part is not Ellipsis for part in parts)
    if unindexed < 0:
        raise bad_index(f"too many indices for the shape {list(shape)}")

    box: list[range] = []
    rest: list[Any] = []
    for part in parts:
        if part is None:
            rest.append(None)
        elif part is Ellipsis:
            box += map(range, shape[len(box) : len(box) + unindexed])
            rest.append(Ellipsis)
        else:
            box.append(_span(part, shape[len(box)]))
            rest.append(slice(None) if isinstance(part, slice) else 0)
    return [*box, *map(range, shape[len(box) :])], tuple(rest)


def bad_index(message: str) -> Error:
    """An IndexError, which is also what ends a loop over a slice."""
    return failure("invalid", message, builtin=IndexError)


def _is_basic(part: Any) -> bool:
    if part is None or part is Ellipsis or isinstance(part, slice):
        return True
    is_bool = isinstance(part, bool) or "bool" in str(getattr(part, "dtype", ""))
    if is_bool or getattr(part, "ndim", None):
        return False
    try:
        operator.index(part)
    except TypeError:
        return False
    return True


def _span(part: Any, size: int) -> range:
    if not isinstance(part, slice):
        position = operator.index(part)
        if not -size <= position < size:
            raise bad_index(f"index {position} is out of bounds for a dimension of size {size}")
        return range(size)[position:][:1]
    if part.step is not None and part.step <= 0:
        raise failure("invalid", f"the step of a slice must be positive, not {part.step}")
    span = range(size)[part]
    # Where they do not matter, the start and step may be beyond what C takes.
    return span if len(span) > 1 else range(span.start, span.start + 1) if span else range(0)
