"""Takes the objects in a value apart, leaving nested state and a table."""

from __future__ import annotations

import collections
import functools
import inspect
import itertools
import operator
import sys
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import adapter_of, place_in, prefix_error
from ..._native import constants as c
from ..._native.errors import Error, invalid, unsupported
from ..modules import is_a
from ..parts import Path
from . import classes, registry, table
from .codec import ABSENT, SCALARS, Codec, Needs, name_of
from .jax import is_abstract
from .stateful import is_loader
from .table import ODD_KEYS, Row

_KEYS = frozenset((str, int))


class Found(NamedTuple):
    row: Row
    value: Any
    codec: Codec
    is_hidden: bool  # It is among parts that a resume cannot see before it has a checkpoint.


class Apart(NamedTuple):
    plain: Any  # It shares the containers that hold no objects with the value.
    found: list[Found]
    has_odd_keys: bool

    @property
    def rows(self) -> list[Row]:
        return [each.row for each in self.found]

    @property
    def is_ordered(self) -> bool:
        """Whether the order of the keys at the root matters."""
        root = _root_row(self.found)
        return bool(root and root.label.startswith(("OrderedDict", "keras", "pytree")))

    def metadata(self) -> dict[str, str]:
        return table.encode(self.rows) if self.found or self.has_odd_keys else {}


def take_apart(value: Any, where: str, *, by_field: bool = False, abstract: bool = False) -> Apart:
    """Raises for anything that cannot be stored. `abstract` allows arrays that have no values.

    With `by_field`, and within any dataclass or pytree, named tuples become dicts.
    """
    return _Walk(where, abstract=abstract).whole(value, by_field)


def take_apart_alone(value: Any, where: str) -> Apart:
    """The same for a file that is loaded without a live state."""
    apart = take_apart(value, where)
    found = []
    for each in apart.found:
        cls, needs = type(each.value), each.codec.needs
        if needs is Needs.NOTHING or (needs is Needs.CLASS and registry.is_registered(cls)):
            found.append(each)
        elif not each.codec.optional:
            remedy = f"call {registry.how_to_register(cls)} before saving and before loading"
            if needs is Needs.TWIN:
                remedy = "save its state, or save it with a Run"
            place = place_in(where, each.row.path)
            raise unsupported(f"{place}: a load could not make a {name_of(cls)}; {remedy}")
    return apart._replace(found=found)


def targets_in(live: Any, where: str, *, by_field: bool, lenient: bool) -> Apart:
    """What a resume knows of `live`. Only the arrays to fill are left in the tree.

    If `lenient`, a value that cannot be stored is passed over.
    """
    return _Walk(where, abstract=True, for_load=True, lenient=lenient).whole(live, by_field)


class _Mode(NamedTuple):
    by_field: bool
    is_hidden: bool = False
    is_hashed: bool = False
    fills: bool = True


class _Walk:
    def __init__(
        self, where: str, *, abstract: bool, for_load: bool = False, lenient: bool = False
    ) -> None:
        self._where, self._abstract = where, abstract
        self._for_load, self._lenient = for_load, lenient
        self._found: list[Found] = []
        self._ancestors: set[int] = set()
        self._variables: dict[int, Any] = {}
        self._has_odd_keys = False
        self._plain = SCALARS | {np.ndarray}
        if torch := sys.modules.get("torch"):
            self._plain |= {torch.Tensor, torch.nn.Parameter}

    def whole(self, value: Any, by_field: bool) -> Apart:
        plain, found = self._value(value, (), _Mode(by_field)), self._found
        # A module's state_dict() is stored as the module is, without its versions.
        if (root := _root_row(found)) and root.label == "OrderedDict" and root.detail:
            del found[0]
        return Apart(plain, found, self._has_odd_keys)

    def _value(self, value: Any, path: Path, mode: _Mode) -> Any:
        if type(value) in SCALARS:
            return value
        if id(value) in self._ancestors:
            raise invalid(f"{self._at(path)}: the state contains itself here")
        if len(path) > c.TREE_MAX_DEPTH or len(self._ancestors) > 2 * c.TREE_MAX_DEPTH:
            raise invalid(f"{self._where} is nested too deeply, or contains itself")
        self._ancestors.add(id(value))
        try:
            is_builtin = type(value) in (dict, list, tuple)
            codec = None if is_builtin else registry.codec_of(value, mode.by_field)
            if not is_builtin and _hides_attributes(value, mode):
                raise unsupported(
                    f"{self._at(path)}: a {name_of(type(value))} would lose its attributes; call "
                    f"{registry.how_to_register(type(value))}"
                )
            if codec is None:
                return self._nested(value, path, mode)
            return self._object(value, codec, path, mode)
        finally:
            self._ancestors.remove(id(value))

    def _object(self, value: Any, codec: Codec, path: Path, mode: _Mode) -> Any:
        if mode.is_hashed and _has_identity(value, codec):
            raise self._not_a_key(value, path)
        try:
            parts = self._parts(value, codec)
            detail = None if self._for_load or is_abstract(value) else codec.detail(value)
        except Error as error:
            prefix_error(error, self._at(path))
            raise
        row = Row(path, registry.label_of(codec, value), detail)
        self._found.append(Found(row, value, codec, mode.is_hidden))
        has_fields = codec.label == "pytree" or (classes.is_dataclass(value) and not codec.optional)
        mode = _Mode(
            mode.by_field or has_fields,
            mode.is_hidden or codec.targets is not None,
            mode.is_hashed or codec.hashes,
            mode.fills and codec.fills,
        )
        return self._nested(value, path, mode) if parts is value else self._value(parts, path, mode)

    def _parts(self, value: Any, codec: Codec) -> Any:
        if self._for_load and codec.targets:
            return codec.targets(value)
        if codec.label != "variable":
            return codec.apart(value)
        if id(value) not in self._variables:  # One copy keeps a tie.
            self._variables[id(value)] = codec.apart(value)
        return self._variables[id(value)]

    def _nested(self, value: Any, path: Path, mode: _Mode) -> Any:
        if isinstance(value, Mapping):
            return self._mapping(value, path, mode)
        if isinstance(value, list | tuple):
            if self._holds_nothing(value, mode):
                return value
            parts = [self._value(each, (*path, at), mode) for at, each in enumerate(value)]
            if all(map(operator.is_, parts, value)):
                return value
            return parts if isinstance(value, list) else tuple(parts)
        if adapter_of(value) or (self._abstract and is_abstract(value)):
            if mode.is_hashed:
                raise self._not_a_key(value, path)
            # An optimizer holds a parameter, wherever that lies.
            fills = mode.fills or is_a(value, "torch.nn", "Parameter")
            return value if fills or not self._for_load else None
        if registry.is_nested_state(value):
            return value
        if self._lenient or value is ABSENT:
            return None
        raise unsupported(f"{self._at(path)}: {_why_refused(value)}")

    def _mapping(self, value: Mapping[Any, Any], path: Path, mode: _Mode) -> Any:
        has_plain_keys = _are_plain_keys(value)
        if has_plain_keys and self._holds_nothing(value.values(), mode):
            return value
        labels = {key: key for key in value} if has_plain_keys else self._labels(value, path)
        parts = {
            labels[key]: self._value(each, (*path, labels[key]), mode)
            for key, each in value.items()
        }
        if has_plain_keys and all(map(operator.is_, parts.values(), value.values())):
            return value
        if odd := {label: key for key, label in labels.items() if _is_odd(key)}:
            self._has_odd_keys = True
            parts[ODD_KEYS] = self._value(odd, (*path, ODD_KEYS), mode._replace(is_hashed=True))
        return parts

    def _labels(self, value: Mapping[Any, Any], path: Path) -> dict[Any, str | int]:
        """A key that nested state lacks is stored under its text, so that names stay readable."""
        labels = {key: _base_key(key) for key in value if not _is_odd(key)}
        taken = {ODD_KEYS, *labels.values()}
        for key in filter(_is_odd, value):
            scratch = _Walk(f"a key of {self._at(path)}", abstract=False, lenient=self._lenient)
            label = str(scratch._value(key, (), _Mode(False, is_hashed=True)))
            while label in taken:
                label += "~"
            labels[key] = label
            taken.add(label)
        return labels

    def _holds_nothing(self, values: Any, mode: _Mode) -> bool:
        """Training waits for a save, so the usual containers are not walked."""
        has_usual_arrays = not mode.is_hashed and (mode.fills or not self._for_load)
        plain, types = self._plain if has_usual_arrays else SCALARS, set(map(type, values))
        if types != {dict}:
            return plain.issuperset(types)
        keys = list(itertools.chain.from_iterable(values))  # As in an optimizer's state.
        inner = itertools.chain.from_iterable(map(dict.values, values))
        return _are_plain_keys(keys) and plain.issuperset(map(type, inner))

    def _not_a_key(self, value: Any, path: Path) -> Error:
        return unsupported(
            f"{self._at(path)}: a {name_of(type(value))} is found by its identity, which no load "
            "can give back; use a name for it in a set or as a key"
        )

    def _at(self, path: Path) -> str:
        return place_in(self._where, path)


def _root_row(found: list[Found]) -> Row | None:
    return found[0].row if found and not found[0].row.path else None


def _hides_attributes(value: Any, mode: _Mode) -> bool:
    """Directly within a dict, 1.0 took such a list or tuple for a plain one."""
    containers = (set, collections.deque, *((list, tuple) if mode.by_field else ()))
    is_container = isinstance(value, containers) and not registry.has_own_codec(value)
    return is_container and bool(getattr(value, "__dict__", None))


def _has_identity(value: Any, codec: Codec) -> bool:
    hashing: object = type(value).__hash__
    return codec.needs is Needs.TWIN or (codec.needs is Needs.CLASS and hashing is object.__hash__)


def _are_plain_keys(keys: Collection[Any]) -> bool:
    return _KEYS.issuperset(map(type, keys)) and ODD_KEYS not in keys


def _is_odd(key: Any) -> bool:
    if isinstance(key, str):
        return key == ODD_KEYS
    return isinstance(key, bool) or not isinstance(key, int | np.integer)


def _base_key(key: Any) -> str | int:
    return str.__str__(key) if isinstance(key, str) else int(key)


def _why_refused(value: Any) -> str:
    cls = type(value)
    refusal = f"a value of type {cls.__name__} cannot be stored"
    if is_abstract(value):
        return f"{refusal}, since it has no values; initialise it, or resume into it"
    if is_loader(value):
        return f"{refusal}, since it keeps no state; use torchdata's StatefulDataLoader"
    if isinstance(value, type) or inspect.isroutine(value) or isinstance(value, functools.partial):
        return (
            f"{refusal}, since a file names no code; store a name for it, or give the class that "
            "holds it to libckpt.register(cls, to_state, from_state)"
        )
    return (
        f"{refusal}; give it state_dict() and load_state_dict(), or call "
        f"{registry.how_to_register(cls)}"
    )
