"""Puts objects together from a stored tree, with the live value at each place as their twin."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

from ..._arrays import Adapter, adapter_of, errors_at, prefix_error, subscript
from ..._native import Reader, logger, options
from ..._native.errors import Error, failure
from .. import nested
from ..devices import like_twin
from . import jax, registry, sharing, table
from .apart import Found, targets_in
from .codec import ABSENT, SCALARS, Action, Codec, Needs, Stored, mismatch, name_of
from .table import ODD_KEYS, Row

_BUILD_ERRORS = (AttributeError, LookupError, TypeError, ValueError)


class _Place(NamedTuple):
    where: str
    live: Any
    in_place: bool  # Whether a live container takes the values, or only shows their classes.
    lenient: bool  # Whether an object that cannot be made may stay in parts.
    is_parts: bool = False  # The live container was only made to list the parts of an object.

    @property
    def changes(self) -> bool:
        return self.in_place and not self.is_parts

    def child(self, key: Any, live: Any) -> _Place:
        return _Place(subscript(self.where, key), live, self.in_place, self.lenient)


def loaded(tree: Any, rows: Iterable[Row] | None, where: str, *, lenient: bool = True) -> Any:
    """`tree` with the objects that need no live state. If `lenient`, the others stay in parts."""
    if rows is None:
        return tree
    return Rebuilder().copy(table.marked(tree, rows), ABSENT, where, lenient=lenient)


def read(reader: Reader, adapter: Adapter | None = None, device: Any = None) -> Any:
    """nested.read(), with the objects that need no live state."""
    rows = table.decode(reader.contents.metadata())
    return loaded(nested.read(reader, adapter, device), rows, "state")


class Rebuilder:
    """For one load. It changes no live object until the actions that it collects are run."""

    def __init__(self) -> None:
        self.classes: dict[str, set[type]] = {}  # Those of the live state, by name.
        self._actions: list[tuple[str, Action]] = []
        self._left_in_parts = 0
        self.owners = sharing.Owners()
        self._shared: dict[str, Any] = {}  # Those that have been put together, by their marks.
        self._updated: dict[int, tuple[Any, str]] = {}  # By identity, with the place.
        # By its identity, each live object with the saved value that it takes.
        self._claims: dict[int, tuple[Any, Any]] = {}

    def learn(self, found: Iterable[Found]) -> None:
        for each in found:
            if each.codec.needs is Needs.CLASS:
                cls = type(each.value)
                self.classes.setdefault(registry.class_name(cls), set()).add(cls)

    def learn_from(self, live: Any, where: str) -> None:
        self.learn(targets_in(live, where, by_field=False, lenient=True).found)

    def claim(self, live: Any, saved: Any) -> bool:
        """False if `live` is in another place too, where it takes another value."""
        first = self._claims.setdefault(id(live), (live, saved))[1]
        return first is saved or _encoded(first) == _encoded(saved)

    def copy(self, saved: Any, live: Any, where: str, *, lenient: bool = False) -> Any:
        """`saved` in the classes and on the devices of `live`, which keeps its own values."""
        value = self._value(saved, _Place(where, live, False, lenient))
        self.take_actions()()
        return value

    def merge(self, saved: Any, live: Any, where: str, *, lenient: bool = False) -> Any:
        """What is to be at the place of `live`: that same object, where it can change."""
        return self._value(saved, _Place(where, live, True, lenient))

    def take_actions(self) -> Callable[[], None]:
        actions, self._actions = self._actions, []

        def run() -> None:
            for where, action in actions:
                with errors_at(where):
                    action()

        return run

    def _value(self, saved: Any, place: _Place) -> Any:
        rows, plain = table.split(saved)
        return self._object(rows, plain, saved, place)

    def _object(self, rows: list[Row], plain: Any, saved: Any, place: _Place) -> Any:
        if not rows:
            codec = _taker(place.live, plain)
            if codec is None:
                return self._nested(plain, saved, place)
            rows = [Row((), registry.label_of(codec, place.live), None)]
        row, *inner = rows
        if row.label == sharing.LABEL:
            return self._once(str(row.detail), inner, plain, saved, place)
        with _at(place.where):
            codec = registry.codec_labelled(row.label)
        name = row.label.partition(":")[2]
        twin = place.live if codec and _is_twin(place.live, codec, name) else ABSENT
        cls = self._class(codec, name) if twin is ABSENT else type(twin)
        stored = Stored(None, row.detail, cls, twin)
        if codec and codec.optional:
            return _as_subclass(self._object(inner, plain, saved, place), codec, stored, place.live)
        if codec is None or (cls is None and codec.needs is not Needs.NOTHING):
            if not place.lenient:
                raise mismatch(f"{place.where}: {self._why_not(codec, name, place.live)}")
            self._left_in_parts += 1
            return self._object(inner, plain, saved, place)

        updates = twin is not ABSENT and self._may_update(twin, codec, saved, place)
        in_place = place.in_place and not codec.copies and (updates or not codec.update)
        within = _Place(
            place.where, self._parts_of(twin, codec, place), in_place, place.lenient, True
        )
        left_before = self._left_in_parts
        stored = stored._replace(parts=self._object(inner, plain, plain, within))
        if self._left_in_parts > left_before and (codec.hashes or codec.needs is Needs.CLASS):
            return stored.parts  # Its class expects objects there.
        with _at(place.where):
            if updates and codec.update:
                self._actions.append((place.where, codec.update(stored)))
                return twin
            return _built(codec, stored, place.lenient)

    def _once(self, mark: str, rows: list[Row], plain: Any, saved: Any, place: _Place) -> Any:
        if mark not in self._shared:
            if place.in_place and (owner := self.owners.of(mark)) is not ABSENT:
                place = place._replace(live=owner)
            self._shared[mark] = self._object(rows, plain, saved, place)
        return self._shared[mark]

    def _may_update(self, twin: Any, codec: Codec, saved: Any, place: _Place) -> bool:
        if not codec.update or (codec.build and not place.in_place):
            return False
        if sharing.has_identity(codec) and codec.build:
            first = self._updated.setdefault(id(twin), (twin, place.where))[1]
            if first != place.where:
                logger.warning(
                    "%s is the same object as %s, but they were saved apart, so it is replaced by "
                    "a new one; read both from the state after the resume",
                    place.where,
                    first,
                )
            return first == place.where
        if not (is_free := self.claim(twin, saved)) and not codec.build:
            raise mismatch(
                f"{place.where} is the same object as one in another place, but they were saved "
                "with different values; give it an object of its own"
            )
        return is_free

    def _parts_of(self, twin: Any, codec: Codec, place: _Place) -> Any:
        if twin is ABSENT:
            return ABSENT
        with _at(place.where):
            parts = (codec.pattern or codec.apart)(twin)
        if codec.targets:
            self.learn_from(parts, place.where)
        return parts

    def _class(self, codec: Codec | None, name: str) -> type | None:
        if codec is None or codec.needs is not Needs.CLASS:
            return None
        for found in (registry.registered_classes(name), self.classes.get(name, set())):
            if len(fitting := list(filter(codec.is_for, found))) == 1:
                return fitting[0]
        return None

    def _why_not(self, codec: Codec | None, name: str, live: Any) -> str:
        has = "nothing" if live is ABSENT or live is None else f"a {name_of(type(live))}"
        problem = f"it was saved as a {name}, and the state has {has} there"
        if jax.is_of_optax(live):
            return f"{problem}; build the optimizer as before"
        if codec and codec.needs is Needs.TWIN:
            return f"{problem}; build one as before, and put it there for the resume"
        several = (
            "several classes have that name, so " if len(self.classes.get(name, ())) > 1 else ""
        )
        return f'{problem}; {several}call libckpt.register(cls, name="{name}") with its class'

    def _nested(self, plain: Any, saved: Any, place: _Place) -> Any:
        live = place.live
        if isinstance(plain, dict):
            return self._dict(plain, saved, place)
        if not isinstance(plain, list | tuple):
            return plain if live is ABSENT else nested.with_class_of(like_twin(plain, live), live)
        if not isinstance(live, list | tuple):
            live = ()
        if len(live) != len(plain) and type(live) is tuple and any(map(jax.is_of_optax, live)):
            raise mismatch(
                f"{place.where} is a chain of {len(live)} states, and was saved with {len(plain)}; "
                "build the optimizer as before"
            )
        in_place = place.changes and isinstance(plain, list) and isinstance(live, list)
        if in_place and not self.claim(live, saved):
            place, in_place = place._replace(in_place=False), False
        twins = [*live[: len(plain)], *[ABSENT] * (len(plain) - len(live))]
        values = [
            each if _is_final(each, twin) else self._value(each, place.child(at, twin))
            for at, (each, twin) in enumerate(zip(plain, twins, strict=True))
        ]
        if in_place:
            self._actions.append((place.where, lambda: live.__setitem__(slice(None), values)))
            return live
        return nested.with_class_of(values if isinstance(plain, list) else tuple(values), live)

    def _dict(self, plain: dict[Any, Any], saved: Any, place: _Place) -> Any:
        live: Any = place.live if isinstance(place.live, Mapping) else {}
        in_place = place.changes and live is place.live and isinstance(live, MutableMapping)
        if in_place and not self.claim(live, saved):
            place, in_place = place._replace(in_place=False), False
        keys = self._odd_keys(plain, place)
        values = {}
        for label, each in plain.items():
            if label != ODD_KEYS:
                key = keys.get(label, label)
                twin = live.get(key, ABSENT)
                is_final = _is_final(each, twin)
                values[key] = each if is_final else self._value(each, place.child(label, twin))
        if in_place:
            in_order = isinstance(live, collections.OrderedDict) and table.is_object(saved)
            self._actions.append((place.where, lambda: _set_items(live, values, in_order)))
            return live
        if place.in_place and not isinstance(live, MutableMapping):
            with _at(place.where):
                return type(live)({**live, **values})
        return nested.with_class_of(values, live)

    def _odd_keys(self, plain: dict[Any, Any], place: _Place) -> dict[str, Any]:
        if ODD_KEYS not in plain:
            return {}
        at = place.child(ODD_KEYS, ABSENT)._replace(in_place=False)
        keys = self._value(plain[ODD_KEYS], at)
        # A key that has stayed in parts cannot be one, so its text stays.
        return {label: key for label, key in keys.items() if _is_hashable(key)}


def _built(codec: Codec, stored: Stored, lenient: bool) -> Any:
    assert codec.build
    try:
        return codec.build(stored)
    except ImportError:  # Such as a config, on a machine without its library.
        if lenient:
            return stored.parts
        raise


def _as_subclass(value: Any, codec: Codec, stored: Stored, live: Any) -> Any:
    """`value` has the class of a live one if there is any, and else the base class."""
    is_unknown = stored.cls is None and codec.needs is Needs.CLASS
    if is_unknown or (value is live and isinstance(value, MutableMapping)):
        return value
    with contextlib.suppress(*_BUILD_ERRORS):  # The class has changed, and 1.0 took the base.
        return _built(codec, stored._replace(parts=value), lenient=True)
    return value


def _is_hashable(key: Any) -> bool:
    try:
        hash(key)
    except TypeError:
        return False
    return True


def _is_final(saved: Any, live: Any) -> bool:
    return type(saved) in SCALARS and (live is ABSENT or type(live) in SCALARS)


def _set_items(live: Any, values: Mapping[Any, Any], in_order: bool) -> None:
    for key, value in values.items():  # A Counter's update() would add.
        live[key] = value
        if in_order:
            live.move_to_end(key)


def _is_twin(live: Any, codec: Codec, name: str) -> bool:
    if live is ABSENT or not codec.matches(live):
        return False
    return codec.needs is not Needs.CLASS or registry.class_name(type(live)) == name


def _taker(live: Any, plain: Any) -> Codec | None:
    """The codec of a live object that can take parts which another program or version stored."""
    if live is ABSENT or type(live) in (dict, list, tuple) or type(live) in SCALARS:
        return None
    if not isinstance(plain, dict) and (not adapter_of(plain) or adapter_of(live)):
        return None
    codec = registry.codec_of(live, by_field=False)
    if codec is None or codec.optional:
        return None
    if codec.label in ("variable", "nnx.Variable"):
        return None if isinstance(plain, dict) else codec
    if not isinstance(plain, dict):
        return None
    if codec.label in ("dataclass", "frozen", "Namespace"):
        return codec if plain and plain.keys() <= codec.apart(live).keys() else None
    return codec if codec.needs is Needs.TWIN or codec.label == "DictConfig" else None


@contextlib.contextmanager
def _at(where: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        prefix_error(error, where)
        raise
    except _BUILD_ERRORS as error:
        problem = f"{where}: cannot be made from what was saved: {type(error).__name__}: {error}"
        raise failure("mismatch", problem) from error


def _encoded(value: Any) -> bytes:
    """Equal for equal trees, whatever arrays and NaNs they hold."""
    with nested.flatten(table.unmarked(value)) as flat:
        return flat.serialize(options())
