"""The codecs for a program's own classes: dataclasses, enums, named tuples and mappings."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from .codec import ABSENT, Action, Codec, Needs, Stored, mismatch, name_of

_DISALLOW_INSTANTIATION = 1 << 7  # Of a class without any __new__(), such as a lock.


def attributes(value: Any) -> dict[str, Any]:
    """All of them, since one that __post_init__() derives would otherwise go stale."""
    found = dict(getattr(value, "__dict__", {}))
    found.pop("__orig_class__", None)  # What `Box[int](...)` leaves.
    for cls in type(value).__mro__:
        for name, member in vars(cls).items() if "__slots__" in vars(cls) else ():
            if isinstance(member, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # The slot is empty.
                    found[name] = getattr(value, name)
    return found


def is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def is_frozen(value: Any) -> bool:
    return is_dataclass(value) and value.__dataclass_params__.frozen


def is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields") and hasattr(value, "_make")


def has_only_attributes(cls: type) -> bool:
    """Whether they are all of its state. A class in C keeps its own, and makes it in __new__()."""
    new: object = cls.__new__
    return new is object.__new__ and not cls.__flags__ & _DISALLOW_INSTANTIATION


def field_names(value: Any) -> list[str] | None:
    return [each.name for each in dataclasses.fields(value)] if is_dataclass(value) else None


def _check_fields(stored: Stored) -> None:
    """A field that was renamed would keep its first value."""
    known = getattr(stored.cls, "__dataclass_fields__", {})
    if gone := [name for name in stored.detail or () if name not in known]:
        raise mismatch(f'{name_of(stored.cls)} was saved with a field "{gone[0]}", and has none')


def _defaults(cls: type, given: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        if field.name in given:
            continue
        if field.default_factory is not dataclasses.MISSING:
            values[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            values[field.name] = field.default
        elif field.init:
            raise mismatch(f'{name_of(cls)} has a field "{field.name}", and was saved without it')
    return values


def _set_attributes(value: Any, values: Mapping[str, Any]) -> None:
    """Past any property and any __setattr__(), as attributes() read them."""
    for name, each in values.items():
        if isinstance(getattr(type(value), name, None), types.MemberDescriptorType):
            object.__setattr__(value, name, each)
        else:
            vars(value)[name] = each


def _is_cached(cls: type, name: str) -> bool:
    return isinstance(getattr(cls, name, None), functools.cached_property)


def with_attributes(stored: Stored) -> Any:
    """A new object, without a call of its __init__(). What was not saved is as in the twin."""
    _check_fields(stored)
    rest = _defaults(stored.cls, stored.parts) if stored.twin is ABSENT else attributes(stored.twin)
    built = object.__new__(stored.cls)
    rest = {name: each for name, each in rest.items() if not _is_cached(stored.cls, name)}
    _set_attributes(built, rest | stored.parts)
    return built


def _update_attributes(stored: Stored) -> Action:
    _check_fields(stored)

    def update() -> None:
        for name in [name for name in attributes(stored.twin) if _is_cached(stored.cls, name)]:
            del vars(stored.twin)[name]
        _set_attributes(stored.twin, stored.parts)

    return update


def by_attributes(label: str, matches: Any, *, mutable: bool) -> Codec:
    update = _update_attributes if mutable else None
    return Codec(
        label,
        matches,
        attributes,
        with_attributes,
        update,
        Needs.CLASS,
        has_only_attributes,
        field_names,
    )


def _is_plain_dataclass(value: Any) -> bool:
    return is_dataclass(value) and has_only_attributes(type(value))


def _named_tuple(stored: Stored) -> Any:
    values = {**stored.cls._field_defaults, **stored.parts}
    if odd := sorted(values.keys() ^ set(stored.cls._fields)):
        side = "checkpoint" if odd[0] in values else "class"
        raise mismatch(f'the field "{odd[0]}" of {name_of(stored.cls)} is only in the {side}')
    return stored.cls._make(values[name] for name in stored.cls._fields)


def _numbered_tuple(stored: Stored) -> Any:
    fields = list(stored.detail or ())
    if sorted(fields) != sorted(stored.cls._fields):
        return stored.cls._make(stored.parts)
    return stored.cls._make(stored.parts[fields.index(name)] for name in stored.cls._fields)


def _member(stored: Stored) -> Any:
    if isinstance(stored.parts, int):
        return stored.cls(stored.parts)
    if stored.parts not in stored.cls.__members__:
        raise mismatch(f'{name_of(stored.cls)} has no member "{stored.parts}"')
    return stored.cls[stored.parts]


def _is_mixed_enum(value: Any) -> bool:
    return isinstance(value, enum.Enum) and isinstance(value, int | float | str | bytes)


def _is_frozen_mapping(value: Any) -> bool:
    return isinstance(value, Mapping) and not isinstance(value, MutableMapping)


def derives(base: type) -> Callable[[type], bool]:
    return lambda cls: issubclass(cls, base)


def _from_base(label: str, base: type, matches: Any, apart: Any, build: Any) -> Codec:
    return Codec(label, matches, apart, build, None, Needs.CLASS, derives(base), optional=True)


# In a dict, which 1.0 accepted, a named tuple keeps the numbers that its tensors are named by.
BY_POSITION = dataclasses.replace(
    _from_base("tuple", tuple, is_named_tuple, tuple, _numbered_tuple), detail=lambda it: it._fields
)
BY_FIELD = Codec(
    "namedtuple",
    is_named_tuple,
    lambda value: dict(zip(value._fields, value, strict=True)),
    _named_tuple,
    needs=Needs.CLASS,
    is_for=derives(tuple),
)
BASES = (
    _from_base(
        "value", enum.Enum, _is_mixed_enum, lambda it: it.value, lambda it: it.cls(it.parts)
    ),
    _from_base("mapping", Mapping, _is_frozen_mapping, dict, lambda it: it.cls(dict(it.parts))),
)
CODECS = (
    # By name, since auto() numbers the members anew when one is added.
    Codec(
        "enum",
        lambda value: isinstance(value, enum.Enum),
        lambda member: member.value if isinstance(member, enum.Flag) else member.name,
        _member,
        needs=Needs.CLASS,
        is_for=derives(enum.Enum),
    ),
    by_attributes("frozen", lambda it: _is_plain_dataclass(it) and is_frozen(it), mutable=False),
    by_attributes("dataclass", _is_plain_dataclass, mutable=True),
)
