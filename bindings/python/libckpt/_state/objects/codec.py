"""How one sort of object is taken apart and put together again."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._native.errors import Error, failure
from ..modules import is_a

ABSENT: Any = object()  # In place of a live value, where there is none.
SCALARS = frozenset((type(None), bool, int, float, str, bytes))  # They hold no other value.

Action = Callable[[], object]
Test = Callable[[Any], bool]


class Needs(enum.Enum):
    """What a load must have besides the file."""

    NOTHING = enum.auto()
    CLASS = enum.auto()  # The object's class: a registered one, or one that the live state has.
    TWIN = enum.auto()  # A live object at the same place.


class Stored(NamedTuple):
    parts: Any  # What `apart` gave, with the objects in it put together.
    detail: Any
    cls: Any  # None unless the codec needs it, or there is a twin.
    twin: Any  # Or ABSENT.


@dataclass(frozen=True)
class Codec:
    label: str
    matches: Test
    apart: Callable[[Any], Any]  # One level deep: the parts may be objects too.
    build: Callable[[Stored], Any] | None = None  # Makes a new object.
    # Checks that the twin can take the parts, and returns the action that gives them to it.
    update: Callable[[Stored], Action] | None = None
    needs: Needs = Needs.NOTHING
    is_for: Callable[[type], bool] = lambda _: True  # Whether it may build that class.
    detail: Callable[[Any], Any] = lambda _: None  # JSON, for the table.
    # In place of `apart` for a twin: the parts that show which classes and devices the stored ones
    # get, and those of them that are known before the file is.
    pattern: Callable[[Any], Any] | None = None
    targets: Callable[[Any], Any] | None = None
    fills: bool = True  # The arrays among those are filled in place, so their shapes must fit.
    optional: bool = False  # The parts are the same value in a base class, which will do.
    copies: bool = False  # The containers among a twin's parts must not be changed.
    hashes: bool = False  # The parts are found by their values, as keys are.


def nothing(_value: Any) -> Any:
    return ABSENT


def same(value: Any) -> Any:
    return value


def instance_of(package: str, name: str) -> Test:
    return lambda value: is_a(value, package, name)


def value_codec(
    label: str,
    kind: type | Test,
    apart: Callable[[Any], Any],
    build: Callable[[Any], Any],
    **more: Any,
) -> Codec:
    """For an immutable value that `build` makes from its parts alone."""
    matches = (lambda value: isinstance(value, kind)) if isinstance(kind, type) else kind
    return Codec(label, matches, apart, lambda stored: build(stored.parts), copies=True, **more)


def name_of(cls: type) -> str:
    """Without its module, since a class that has moved is still the same class."""
    return cls.__qualname__.rpartition("<locals>.")[2]


def mismatch(problem: str) -> Error:
    return failure("mismatch", problem)
