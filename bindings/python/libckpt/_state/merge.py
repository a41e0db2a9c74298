"""The arrays of a live tree as the targets of a load, which may bring more than it has."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .._arrays import adapter_named, adapter_of, prefix_error, subscript
from .._native import constants as c
from .._native.errors import Error, invalid
from . import nested
from .objects.jax import is_abstract, placement_of
from .objects.tensorflow import VariableValues


class Merge(contextlib.ExitStack):
    """Have C load `flat` with `flags`, and then ask for `saved()`.

    An array that cannot be filled gets a blank, so that C still checks its shape. With `copies`,
    the blank starts with the array's values.
    """

    def __init__(self, live: Any, where: str, *, copies: bool = False) -> None:
        super().__init__()
        self._where, self._copies = where, copies
        self._arrays: list[tuple[Any, Any]] = []  # Each live array, and what is filled for it.
        self._tied: dict[int, Any] = {}
        skeleton = self._skeleton(live, where, 0)
        self.tree = {} if skeleton is None else skeleton
        self.flat = self.enter_context(nested.targets(self.tree, where))
        self.flags = c.ITEM_GROW if self._arrays else c.ITEM_ALLOCATE
        self._names = self.flat.names()

    @property
    def has_blanks(self) -> bool:
        return any(array is not target for array, target in self._arrays)

    def arrays(self, loaded: Collection[str] | None = None) -> dict[str, Any]:
        """By name and in the order of the tree, what is to be at the place of each live array."""
        pairs = dict(zip(self._names, self._arrays, strict=True))
        filled = {id(pair[1]) for name, pair in pairs.items() if loaded is None or name in loaded}
        return {
            name: _filled(array, target) if id(target) in filled else array
            for name, (array, target) in pairs.items()
        }

    def saved(self) -> Any:
        """The saved tree, with the live arrays in it."""
        return nested.unflatten_grown(self.flat, self.arrays())

    def _skeleton(self, value: Any, where: str, depth: int) -> Any:
        """`value` with None for each part without arrays, which may be saved with any size."""
        if not isinstance(value, Mapping | list | tuple):
            return self._target(value, where) if is_array(value) else None
        if depth > c.TREE_MAX_DEPTH:
            raise invalid(f"{self._where} is nested too deeply, or contains itself")
        before = len(self._arrays)
        pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
        parts = {key: self._skeleton(part, subscript(where, key), depth + 1) for key, part in pairs}
        if len(self._arrays) == before:
            return None
        return parts if isinstance(value, Mapping) else list(parts.values())

    def _target(self, array: Any, where: str) -> Any:
        try:
            target = self._blank(array) if is_immutable(array) else array
            if isinstance(array, VariableValues):  # Unlike an immutable array, it may be tied.
                target = self._tied.setdefault(id(array), target)
        except Error as error:
            prefix_error(error, where)
            raise
        self._arrays.append((array, target))
        return target

    def _blank(self, array: Any) -> Any:
        if adapter := adapter_of(array):
            view = adapter.view(array, False)
            return (
                np.array(array)
                if self._copies
                else adapter.allocate(view.dtype, view.shape, None)[0]
            )
        if self._copies:
            raise invalid("it has only a shape, and a resize or a remap keeps some first values")
        placement_of(array)  # It fails before anything is loaded.
        return np.empty(array.shape, array.dtype)


def is_array(value: Any) -> bool:
    return adapter_of(value) is not None or is_abstract(value)


def is_immutable(array: Any) -> bool:
    adapter = adapter_of(array)
    origin = adapter.ORIGIN if adapter else "jax"
    return origin == "jax" or (origin == "numpy" and not array.flags.writeable)


def _filled(array: Any, target: Any) -> Any:
    if adapter_of(array) is adapter_of(target):
        return target
    return adapter_named("jax").finish(target, 0, placement_of(array))
