"""The names that a state gives to parameters, and the pairing of saved ones with live ones."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._native.errors import Error, failure
from .modules import is_a, is_module, plain_parameters
from .parts import Path, candidates, is_torch_optimizer, members

_ONE_FIELD = str.maketrans("\t\n", "  ")
_REBUILD = "build it as before"


class Name(NamedTuple):
    holder: str  # The item, or the attribute of an item, that has the parameter.
    name: str

    def __str__(self) -> str:
        return f'"{self.name}" of "{self.holder}"'


class Parameter(NamedTuple):
    """One parameter of an optimizer, as far as it can be told from the others."""

    key: Any  # What the optimizer's state_dict() calls it.
    names: Sequence[Name] = ()  # Several if it is tied.
    own_name: str | None = None  # What the optimizer itself was told.

    def __str__(self) -> str:
        if self.names:
            return f"parameter {self.names[0]}"
        return f'parameter "{self.own_name}"' if self.own_name else f"parameter {self.key}"


class Names:
    """Ask only after the modules' state_dict(), which has FSDP2 put its sharded parameters back."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._state = state

    @functools.cached_property
    def modules(self) -> dict[str, dict[str, Any]]:
        """The parameters of each module by name, in the order of parameters()."""
        return {
            _joined((item, *path)): {_joined(name): each for name, each in plain_parameters(module)}
            for item, value in self._state.items()
            for path, module in members(value)
            if is_module(module)
        }

    def of(self, parameter: Any) -> list[Name]:
        return self._in_modules.get(id(parameter)) or self._in_dicts.get(memory_of(parameter), [])

    def stepped(self) -> Iterator[Any]:
        """The parameters that a torch optimizer has state for."""
        for item in self._state.values():
            for optimizer in filter(is_torch_optimizer, candidates(item)):
                yield from (
                    each for each, state in getattr(optimizer, "state", {}).items() if state
                )

    def __contains__(self, name: Name) -> bool:
        return name.name in self.modules.get(name.holder, ())

    @functools.cached_property
    def _in_modules(self) -> dict[int, list[Name]]:
        found: dict[int, list[Name]] = {}
        for holder, parameters in self.modules.items():
            for name, each in parameters.items():
                found.setdefault(id(each), []).append(Name(holder, name))
        return found

    @functools.cached_property
    def _in_dicts(self) -> dict[object, list[Name]]:
        """By memory, since a state_dict() holds other tensor objects than its module."""
        found: dict[object, list[Name]] = {}
        for item, value in self._state.items():
            for path, leaf in walk(value):
                if is_a(leaf, "torch", "Tensor") or is_a(leaf, "paddle", "Tensor"):
                    found.setdefault(memory_of(leaf), []).append(
                        Name(_joined([item]), _joined(path))
                    )
        return found


def walk(tree: Any, skipped: Collection[Path] = ()) -> Iterator[tuple[Path, Any]]:
    """Every value in `tree` with its path, but for those in lists of plain numbers or text."""
    pending: list[tuple[Path, Any]] = [((), tree)]
    seen = set()
    while pending:
        path, value = pending.pop()
        if path in skipped:
            continue
        yield path, value
        if id(value) in seen or is_a(value, "omegaconf", "Container"):  # Reading one may raise.
            continue
        if isinstance(value, Mapping):
            pairs: Iterable[tuple[Any, Any]] = value.items()
        elif (
            isinstance(value, list | tuple)
            and value
            and not isinstance(value[0], int | float | str)
        ):
            pairs = enumerate(value)
        else:
            continue
        seen.add(id(value))
        pending += reversed([((*path, key), child) for key, child in pairs])


def _joined(path: Iterable[Any]) -> str:
    return ".".join(map(str, path)).translate(_ONE_FIELD)


def memory_of(tensor: Any) -> object:
    try:
        address = tensor.data_ptr()
    except (RuntimeError, ValueError):  # It is sparse or lazy, or only wraps other tensors.
        address = 0
    return (address, tuple(tensor.shape)) if address else id(tensor)


def version_of(array: Any, tensor_class: Any) -> int | None:
    """How often it has been changed in place. NumPy and torch's inference mode keep no count."""
    if isinstance(array, tensor_class):
        return None if array.is_inference() else int(array._version)
    return int(array.inplace_version) if is_a(array, "paddle", "Tensor") else None


def encode(parameters: Iterable[Parameter]) -> str:
    """A line for each name: the key, the holder and the name. libckpt_torch.hpp reads these too."""
    return "".join(
        f"{each.key}\t{holder}\t{name}\n"
        for each in parameters
        for holder, name in each.names or [Name("", "")]
    )


def decode(text: str) -> dict[str, list[Name]]:
    """The names by key, in the order of the parameters."""
    names: dict[str, list[Name]] = {}
    for fields in (line.split("\t") for line in text.split("\n")):
        if len(fields) == 3:
            names.setdefault(fields[0], []).extend([Name(*fields[1:])] if fields[1] else [])
    return names


def pair(
    live: Sequence[Parameter],
    saved: Sequence[Parameter],
    names: Names,
    where: str,
    rebuild: str = _REBUILD,
) -> list[Parameter]:
    """The saved parameter for each live one. Those without a name in common go by position."""
    pairs: dict[int, Parameter] = {}
    left = {each.key: each for each in saved}
    for labels in (lambda each: each.names, lambda each: [each.own_name] if each.own_name else []):
        waiting = {index: each for index, each in enumerate(live) if index not in pairs}
        theirs = _by_label(left, labels)
        for label, index in _by_label(waiting, labels).items():
            if index not in pairs and theirs.get(label) in left:
                pairs[index] = left.pop(theirs[label])
    unpaired = [index for index in range(len(live)) if index not in pairs]
    if len(unpaired) != len(left):
        more_saved = len(left) > len(unpaired)
        extra = list(left.values())[-1] if more_saved else live[unpaired[-1]]
        raise mismatch(
            f"{where} has {len(live)} parameters in its parameter groups, and was saved with "
            f"{len(saved)}: {extra} is {'missing' if more_saved else 'new'}",
            rebuild,
        )
    for index, other in zip(unpaired, left.values(), strict=True):
        if any(name in names for name in other.names) or (other.own_name and live[index].own_name):
            raise mismatch(f"{where} has {live[index]}, but was saved with {other}")
        pairs[index] = other
    return [pairs[index] for index in range(len(live))]


def _by_label(parameters: Mapping[Any, Parameter], labels: Any) -> dict[Any, Any]:
    """Leaves out a label that several have, as when one optimizer is told two models' names."""
    holders: dict[Any, list[Any]] = {}
    for key, each in parameters.items():
        for label in labels(each):
            holders.setdefault(label, []).append(key)
    return {label: keys[0] for label, keys in holders.items() if len(keys) == 1}


def mismatch(problem: str, remedy: str = _REBUILD) -> Error:
    """The way out is one that can stay in the program: leaving the item out would not be."""
    return failure(
        "mismatch",
        f"{problem}; {remedy}, or start it afresh by giving the item a new name and "
        "listing that in optional=",
    )
