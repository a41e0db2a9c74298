"""Reads stored names as `from_pretrained` of transformers or diffusers would, or as in memory."""

import importlib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from .._native import Rules
from .._native.errors import failure
from .._state.duplicates import duplicates
from .._state.pretrained.layout import layout_of
from .._state.pretrained.models import is_diffusers, is_pretrained
from .supplies import Conversion, Held, Reading, Supplies, origins_of, stand_ins


class Renamed(NamedTuple):
    name: str
    converter: Any = None  # What changes the values too, and the pattern of it that matched.
    pattern: str = ""


def read(model: Any, entries: Mapping[str, Any], held: Held, base_prefix: str | None) -> Reading:
    """`entries` are the model's tensors, under the names that they have without adapters."""
    supplies: Supplies = [*held]
    if is_pretrained(model):
        supplies = _Names(model, entries, base_prefix or model.base_model_prefix).read(held)
    elif is_diffusers(model):
        supplies = _with_current_names(model, held)
    else:
        return Reading(supplies)
    return Reading(supplies, harmless=_harmless(model, entries, {name for name, _ in supplies}))


def renamer(model: Any) -> Callable[[str], Renamed]:
    """What from_pretrained() makes of a name. Give it the names in order, since it has a memory."""
    try:
        mapping = importlib.import_module("transformers.conversion_mapping")
    except ModuleNotFoundError:  # Before version 5, which began to convert values.
        return lambda name: _renamed_by_version_4(model, name)
    # The mere renamings come first.
    steps = sorted(mapping.get_model_conversion_mapping(model), key=_has_operations)

    def rename(name: str) -> Renamed:
        for step in steps:
            name, pattern = step.rename_source_key(name)
            if pattern and _has_operations(step):
                return Renamed(name, step, pattern)
        return Renamed(name)

    return rename


def _has_operations(step: Any) -> bool:
    return hasattr(step, "operations")


def _renamed_by_version_4(model: Any, name: str) -> Renamed:
    fixed = getattr(model, "_fix_state_dict_key_on_load", str)(name)  # Early releases lack it.
    name = fixed if isinstance(fixed, str) else fixed[0]
    for old, new in getattr(model, "_checkpoint_conversion_mapping", {}).items():
        if re.search(old, name):
            return Renamed(re.sub(old, new, name))
    return Renamed(name)


class _Names:
    """The two forms that a file for a transformers model can have."""

    def __init__(self, model: Any, entries: Mapping[str, Any], base_prefix: str) -> None:
        self._model, self._entries, self._base_prefix = model, entries, base_prefix

    def read(self, held: Held) -> Supplies:
        """A conversion may keep a name and its shape, so the form is judged by the whole file."""
        as_in_memory, as_saved = self._rebased([*held]), self._rebased(self._converted(held))
        memory_fit, saved_fit = self._fit(as_in_memory), self._fit(as_saved)
        if memory_fit != saved_fit:
            return as_in_memory if memory_fit > saved_fit else as_saved
        literal = dict(as_in_memory)
        disputed = [
            name for name, each in as_saved if name in self._entries and literal.get(name) != each
        ]
        if not disputed:
            return as_saved
        # A run records the framework of what it stores as it is in memory.
        if held[0][1].reader.contents.structure()[1] or self._has_unsaved_name(literal):
            return as_in_memory
        raise failure(
            "mismatch",
            f'transformers converts "{disputed[0]}" as it loads a {type(self._model).__name__}, '
            "and nothing in the file tells whether it needs that; use from_pretrained(), or "
            "restore into the model's state_dict() to take the file as it is",
        )

    def _fit(self, supplies: Supplies) -> tuple[int, int]:
        shapes = {name: each.shape for name, each in supplies if name in self._entries}
        live = (getattr(self._entries[name], "shape", None) for name in shapes)
        return len(shapes), sum(a == b for a, b in zip(shapes.values(), live, strict=True))

    def _has_unsaved_name(self, names: Iterable[str]) -> bool:
        """Whether any of the model's `names` is one that save_pretrained() would have changed."""
        layout = layout_of(self._model, self._entries)
        files = layout.weights.values() if layout and not layout.warnings else ()
        saved = {name for file in files for name in file.tensors}
        tied = {name for tie in duplicates(self._entries).items() for name in tie}
        unsaved = self._entries.keys() - saved - tied
        return bool(saved & self._entries.keys()) and not unsaved.isdisjoint(names)

    def _converted(self, held: Held) -> Supplies:
        rename = renamer(self._model)
        supplies: Supplies = []
        conversions: dict[str, tuple[Conversion, Held]] = {}
        for name, stored in sorted(held, key=lambda pair: _in_numeric_order(pair[0])):
            new, converter, pattern = rename(name)
            if not self._own(new) and self._own(name):
                supplies.append((name, stored))
            elif converter is None or self._is_left_as_it_is(converter, new, stored.shape):
                supplies.append((new, stored))
            else:
                first = self._own(new) or new
                if first not in conversions:
                    conversions[first] = Conversion(converter, self._model, first), []
                conversions[first][0].add(pattern, stored)
                conversions[first][1].append((name, stored))
        for conversion, inputs in conversions.values():
            supplies += self._results(conversion, inputs)
        return supplies

    def _is_left_as_it_is(self, converter: Any, name: str, shape: tuple[int, ...]) -> bool:
        """An operation that checks dimensions acts only on a shape that does not fit."""
        own = self._own(name)
        checks = all(getattr(each, "check_dims", False) for each in converter.operations)
        return bool(checks and own and self._entries[own].shape == shape)

    def _results(self, conversion: Conversion, inputs: Held) -> Supplies:
        if (gap := _absent_number(name for name, _ in inputs)) is not None:
            return [(f"{name} (with no number {gap})", stored) for name, stored in inputs]
        try:
            return [(each.name, each) for each in conversion.results()]
        except Exception:  # The library's own code, on too few tensors or ones of other shapes.
            # So the restore finds them unexpected, unless they are all as in memory.
            return [(f"{name} (not convertible)", stored) for name, stored in inputs]

    def _own(self, name: str) -> str | None:
        """The model's name for `name`, which may lack the base model's prefix, or have it."""
        prefix = f"{self._base_prefix}."
        forms = name, name.removeprefix(prefix), prefix + name
        return next((each for each in forms if each in self._entries), None)

    def _rebased(self, supplies: Supplies) -> Supplies:
        """Names that the model lacks follow the others, for the patterns to find them."""
        names = list(dict.fromkeys(name for name, _ in supplies))
        matches = Rules(base_prefix=self._base_prefix or None).match(names, self._entries)
        paired = set(matches.origins.values())
        strays = (name for name in names if name not in paired)
        moved = dict(zip(strays, matches.unexpected, strict=False))
        return [(self._own(name) or moved.get(name, name), each) for name, each in supplies]


def _in_numeric_order(name: str) -> list[Any]:
    """Expert 10 comes after expert 9."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _absent_number(names: Iterable[str]) -> int | None:
    """Experts are stacked in order, so those after a gap would take the wrong places."""
    series: dict[tuple[str, str], set[int]] = {}
    for name in names:
        if found := re.fullmatch(r"(.*experts)\.([0-9]+)\.(.*)", name):
            series.setdefault((found[1], found[3]), set()).add(int(found[2]))
    gaps = (set(range(len(numbers))) - numbers for numbers in series.values())
    return min(set().union(*gaps), default=None)


def _with_current_names(model: Any, held: Held) -> Supplies:
    """diffusers renames the tensors of its oldest attention blocks."""
    given = stand_ins({name: stored.shape for name, stored in held})
    renamed = dict(given)
    if hasattr(model, "_fix_state_dict_keys_on_load"):
        model._fix_state_dict_keys_on_load(renamed)
    new_names = {old: new for new, old in origins_of(renamed, given).items()}
    return [(new_names.get(name, name), stored) for name, stored in held]


def _harmless(model: Any, entries: Mapping[str, Any], stored: set[str]) -> frozenset[str]:
    tied = {name for tie in duplicates(entries).items() for name in tie}
    # The expressions are loose ("attn.bias" finds "c_attn.bias"), so they see only unpaired names.
    missing, unexpected = entries.keys() - stored - tied, stored - entries.keys()
    return frozenset(
        (
            *_matching(getattr(model, "_keys_to_ignore_on_load_missing", ()), missing),
            *_matching(model._keys_to_ignore_on_load_unexpected, unexpected),
            *_matching(_computed_buffers(model, entries), unexpected),
        )
    )


def _matching(expressions: Iterable[str] | None, names: Iterable[str]) -> list[str]:
    return [name for name in names if any(re.search(each, name) for each in expressions or ())]


def _computed_buffers(model: Any, entries: Mapping[str, Any]) -> set[str]:
    """Finds the buffers that are not persistent. Old files hold some once in every layer."""
    names = (name for name, _ in model.named_buffers(remove_duplicate=False) if name not in entries)
    return {rf"(^|\.){re.escape('.'.join(name.split('.')[-2:]))}$" for name in names}
