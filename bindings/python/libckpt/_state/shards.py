"""Resuming an object whose state is DTensors, each rank allocating and reading only its blocks."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from .._arrays import is_dtensor
from . import nested
from .groups import default_group
from .modules import is_a, loaded_class

_PARAMETER_STATE = re.compile(r"state\.(?P<index>\d+)\.(?!step$)")


def may_be_sharded() -> bool:
    return bool(loaded_class("torch.distributed.tensor", "DTensor")) and default_group() is not None


class Shards:
    """Gives each stored tensor the layout of the DTensor at the same path in `live`.

    A fresh torch optimizer has no state yet, so the layouts of its parameters are used.
    """

    def __init__(self, stateful: Any, live: Any, where: str) -> None:
        found: list[Any] = []
        skeleton = _only_dtensors(live, found)
        with nested.flatten(skeleton if found else {}, where) as flat:
            self._live = dict(zip(flat.names(), found, strict=True))
        groups = stateful.param_groups if is_a(stateful, "torch.optim", "Optimizer") else ()
        parameters = enumerate(each for group in groups for each in group["params"])
        self._parameters = {index: each for index, each in parameters if is_dtensor(each)}
        self._layouts: dict[str, Any] = {}
        self._numbers: dict[str, dict[str, int]] = {}

    def __bool__(self) -> bool:
        return bool(self._live or self._parameters)

    def renumber(self, numbers: Mapping[str, Mapping[Any, int]]) -> None:
        """For each prefix of stored names, maps the number that follows it to the live one."""
        self._numbers = _with_text_keys(numbers)

    def is_numbered_by(self, numbers: Mapping[str, Mapping[Any, int]]) -> bool:
        return self._numbers == _with_text_keys(numbers)

    def choose(self, name: str, shape: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
        """The start and shape of what this rank loads of a stored tensor."""
        from .._arrays.dtensor import Layout

        twin = self._live_name(name)
        template = self._live.get(twin)
        if template is None and shape and (match := _PARAMETER_STATE.match(twin)):
            template = self._parameters.get(int(match["index"]))
        layout = self._layouts[name] = None if template is None else Layout.like(template, shape)
        return ([0] * len(shape), shape) if layout is None else layout.local_block()[:2]

    def wrap(self, name: str, array: Any) -> Any:
        """What was loaded for `name`, as a DTensor if it is part of one."""
        layout = self._layouts.get(name)
        return layout.wrap(array) if layout and is_a(array, "torch", "Tensor") else array

    def _live_name(self, name: str) -> str:
        for prefix, numbers in self._numbers.items():
            number, _, rest = name.removeprefix(prefix).partition(".")
            if name.startswith(prefix) and number in numbers:
                return f"{prefix}{numbers[number]}.{rest}"
        return name


def _with_text_keys(numbers: Mapping[str, Mapping[Any, int]]) -> dict[str, dict[str, int]]:
    return {
        prefix: {str(old): new for old, new in each.items()} for prefix, each in numbers.items()
    }


def _only_dtensors(value: Any, found: list[Any]) -> Any:
    """`value` with None for every other leaf, so that C gives the DTensors their stored names."""
    if isinstance(value, Mapping):
        return {key: _only_dtensors(child, found) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_only_dtensors(child, found) for child in value]
    if not is_dtensor(value):
        return None
    found.append(value)
    return value
