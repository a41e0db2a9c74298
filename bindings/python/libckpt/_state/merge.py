"""Updating a live dict from a saved one: its arrays are filled, and other values are set."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, MutableMapping
from typing import Any

from .._arrays import adapter_named, adapter_of, prefix_error, subscript
from .._native import constants as c
from .._native import options
from .._native.errors import Error, failure, invalid
from . import nested

_CONTAINERS = (Mapping, list, tuple)

# By its identity, each live container of a resume with the saved value that it takes.
Visited = dict[int, tuple[Any, Any]]


class Merge(contextlib.ExitStack):
    """Have C load `flat` with `flags`, and then ask for `saved()` or `claim()` and `apply()`."""

    def __init__(self, live: Mapping[Any, Any], where: str) -> None:
        super().__init__()
        self._live, self._where = live, where
        self._arrays: list[tuple[Any, Any]] = []  # Each live array, and what is filled for it.
        skeleton = self._skeleton(live, where, 0) or {}
        self.flat = self.enter_context(nested.targets(skeleton, where))
        self.flags = c.ITEM_GROW if self._arrays else c.ITEM_ALLOCATE
        self._names = self.flat.names()

    def saved(self) -> Any:
        """The saved tree, with the live arrays in it."""
        filled = {
            name: _filled(*pair) for name, pair in zip(self._names, self._arrays, strict=True)
        }
        return nested.unflatten_grown(self.flat, filled)

    def claim(self, visited: Visited) -> None:
        """Call it for all items before apply(): unlike its parts, an item cannot be replaced."""
        saved = self.saved()
        if not isinstance(saved, dict):
            message = f"{self._where} is a dict, but was saved as a {type(saved).__name__}"
            raise failure("mismatch", message)
        first = visited.setdefault(id(self._live), (self._live, saved))[1]
        if first is not saved and _encoded(first) != _encoded(saved):
            raise failure(
                "mismatch",
                f"{self._where} is the same dict as another item, but they were saved with "
                "different values; give it a dict of its own, as by a copy",
            )

    def apply(self, visited: Visited) -> None:
        _updated(self._live, visited[id(self._live)][1], visited)

    def _skeleton(self, value: Any, where: str, depth: int) -> Any:
        """`value` with None for each part without arrays, which may be saved with any size."""
        if not isinstance(value, _CONTAINERS):
            return self._target(value, where) if adapter_of(value) else None
        if depth > c.TREE_MAX_DEPTH:
            raise invalid(f"{self._where} is nested too deeply, or contains itself")
        before = len(self._arrays)
        pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
        parts = {key: self._skeleton(part, subscript(where, key), depth + 1) for key, part in pairs}
        if len(self._arrays) == before:
            return None
        return parts if isinstance(value, Mapping) else list(parts.values())

    def _target(self, array: Any, where: str) -> Any:
        """An array that cannot be filled gets a placeholder, so that C still checks its shape."""
        target = array
        if (adapter := adapter_of(array)) and _is_immutable(array, adapter.ORIGIN):
            try:
                view = adapter.view(array, False)
            except Error as error:
                prefix_error(error, where)
                raise
            target, _ = adapter.allocate(view.dtype, view.shape, None)
        self._arrays.append((array, target))
        return target


def _is_immutable(array: Any, origin: str) -> bool:
    return origin == "jax" or (origin == "numpy" and not array.flags.writeable)


def _filled(array: Any, target: Any) -> Any:
    if adapter_of(array) is adapter_of(target):
        return target
    return adapter_named("jax").finish(target, 0, array.sharding if array.committed else None)


def _updated(live: Any, saved: Any, visited: Visited) -> Any:
    """`live` with the values of `saved`: the same object, where that can change.

    `visited` has what each container got, since one that is in two places can hold only one value.
    """
    if isinstance(live, MutableMapping | list):
        first = visited.setdefault(id(live), (live, saved))[1]
        if first is not saved:
            return (
                live if _encoded(first) == _encoded(saved) else nested.restore_classes(saved, live)
            )
    if isinstance(live, Mapping) and isinstance(saved, dict):
        values = {key: _updated(live.get(key), value, visited) for key, value in saved.items()}
        if not isinstance(live, MutableMapping):
            return type(live)({**live, **values})  # type: ignore[call-arg]
        for key, value in values.items():  # A Counter's update() would add.
            live[key] = value
        return live
    if isinstance(saved, list | tuple) and isinstance(live, type(saved)):
        parts = [*map(_updated, live, saved, itertools.repeat(visited)), *saved[len(live) :]]
        if isinstance(live, list):
            live[:] = parts
            return live
        fits = len(parts) == len(live)
        return getattr(live, "_make", tuple)(parts) if fits else tuple(parts)
    return nested.restore_classes(saved, live)


def _encoded(value: Any) -> bytes:
    """Equal for equal trees, whatever arrays and NaNs they hold."""
    with nested.flatten(value) as flat:
        return flat.serialize(options())
