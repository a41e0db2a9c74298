"""Where the values for each of a model's names come from: a stored tensor, or a conversion."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _arrays
from .._native import Columns, Reader

_KEEPING_ORDER = "MergeModulelist", "SplitModulelist", "Chunk", "Transpose"


class Stored(NamedTuple):
    reader: Reader
    name: str
    dtype: int
    shape: tuple[int, ...]


class Converted(NamedTuple):
    conversion: Conversion
    name: str  # Among the conversion's results.
    dtype: int
    shape: tuple[int, ...]


Supply = Stored | Converted
# Pairs and not a dict, since it is for C to refuse two tensors that get one name.
Held = list[tuple[str, Stored]]
Supplies = list[tuple[str, Supply]]


class Reading(NamedTuple):
    """What a file means to one model, in the model's names."""

    supplies: Supplies
    leaves: frozenset[str] = frozenset()  # The names that such a file is not meant to fill.
    harmless: frozenset[str] = frozenset()  # Those that the model does not mind on one side only.


def listed(reader: Reader) -> list[Stored]:
    names, dtypes, shapes, *_ = reader.contents.columns()
    return list(map(Stored, [reader] * len(names), names, dtypes, map(tuple, shapes)))


class Conversion:
    """One converter of transformers, and the stored tensors that it takes together."""

    def __init__(self, converter: Any, model: Any, first: str) -> None:
        self._converter, self._model, self._first = converter, model, first
        self._inputs: dict[str, list[Stored]] = {each: [] for each in converter.source_patterns}

    def add(self, pattern: str, stored: Stored) -> None:
        self._inputs[pattern].append(stored)

    @property
    def inputs(self) -> list[Stored]:
        return [stored for group in self._inputs.values() for stored in group]

    def results(self) -> list[Converted]:
        """Without reading any values."""
        torch: Any = _arrays.adapter_named("torch")
        blanks = (_blank(*torch.dtype_and_shape(each.dtype, each.shape)) for each in self.inputs)
        results = []
        for name, tensor in self._run(blanks).items():
            dtype = torch.view(_blank(tensor.dtype, [0], "cpu"), False).dtype
            results.append(Converted(self, name, dtype, tuple(tensor.shape)))
        return results

    def values(self) -> dict[str, Any]:
        readers, names, dtypes, shapes = zip(*self.inputs, strict=True)
        listing = Columns(names, dtypes, shapes, ())
        return self._run(_arrays.read(readers[0], listing, _arrays.adapter_named("torch")))

    def can_resize(self, made: Sequence[int], live: Sequence[int]) -> bool:
        """False if a result's leading rows would not be those of each part, as with gate and up."""
        *first, last = self._converter.operations
        if type(last).__name__ != "Concatenate":
            first.append(last)
        elif made[last.dim] != live[last.dim]:
            return False
        return all(type(each).__name__ in _KEEPING_ORDER for each in first)

    def places_in(self, live: Any) -> list[tuple[Stored, Any]] | None:
        """The view of `live` that each input becomes, if it only stacks them, as with experts."""
        operations = self._converter.operations
        kinds = [type(each).__name__ for each in operations]
        groups = [group for group in self._inputs.values() if group]
        stacks = kinds == ["MergeModulelist", "Concatenate"] or (
            kinds == ["MergeModulelist"] and len(groups) == 1
        )
        if not stacks or operations[0].dim != 0 or type(live).__name__ != "Tensor":
            return None
        dim = operations[-1].dim
        parts = live.split([(len(group), *group[0].shape)[dim] for group in groups], dim)
        views = (view for part in parts for view in part.unbind(0))
        return list(zip(self.inputs, views, strict=True))

    def _run(self, tensors: Iterable[Any]) -> dict[str, Any]:
        converter = copy.deepcopy(self._converter)  # It collects its inputs.
        patterns = (pattern for pattern, group in self._inputs.items() for _ in group)
        for pattern, stored, tensor in zip(patterns, self.inputs, tensors, strict=True):
            converter.add_tensor(self._first, stored.name, pattern, tensor)
        made: Mapping[str, Any] = converter.convert(
            self._first, model=self._model, config=self._model.config
        )
        return {name: each[0] if isinstance(each, list) else each for name, each in made.items()}


def _blank(dtype: Any, shape: Iterable[int], device: str = "meta") -> Any:
    return importlib.import_module("torch").empty(tuple(shape), dtype=dtype, device=device)


def stand_ins(shapes: Mapping[str, Iterable[int]]) -> dict[str, Any]:
    """Tensors without values, whose identity shows how a library's function renames them."""
    return {name: _blank(None, shape) for name, shape in shapes.items()}


def origins_of(renamed: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, str]:
    """The name in `given` of each tensor in `renamed` that is still the same object."""
    names = {id(tensor): name for name, tensor in given.items()}
    return {new: names[id(tensor)] for new, tensor in renamed.items() if id(tensor) in names}
