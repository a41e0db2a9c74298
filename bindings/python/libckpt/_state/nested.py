"""Python values, flat or nested, to and from the dicts of C."""

import collections
import contextlib
import enum
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from .. import _arrays, _native
from .._arrays import Adapter, Volatile, adapter_named, adapter_of, prefix_error, subscript
from .._native import Columns, Dict, Key, Node, Reader
from .._native import constants as c
from .._native.errors import Error, invalid, unsupported

# From this length, a list of numbers is stored as one tensor rather than as text.
_PACKED_LENGTH = 64

_Fetch = Callable[[Columns, Adapter, Any], list[Any]]


def flatten(
    value: Any,
    where: str = "state",
    *,
    origin: bool = True,
    volatile: Volatile = None,
    frozen: Collection[int] = (),
    in_order: bool = False,
) -> Dict:
    """A dict to save `value` from, which borrows its arrays. Errors call the value `where`.

    Without `origin`, a flat dict does not record which framework it came from. `frozen` has the
    ids of the arrays to mark so. Only `in_order` does a flat dict keep the order of its keys.
    """
    if in_order:
        return _flatten_tree(value, where, None, volatile, frozen)
    return _flatten(value, where, origin, None, volatile, frozen)


@contextlib.contextmanager
def targets(value: Any, where: str = "state") -> Iterator[Dict]:
    """A dict that fills the arrays in `value`. Load into it inside the `with` block."""
    arrays: list[Any] = []
    with _flatten(value, where, False, arrays) as flat:
        try:
            yield flat
        finally:
            _arrays.mark_filled(arrays)


def _flatten(
    value: Any,
    where: str,
    origin: bool,
    filled: list[Any] | None,
    volatile: Volatile = None,
    frozen: Collection[int] = (),
) -> Dict:
    adapter = _common_adapter(value)
    if adapter is None:
        return _flatten_tree(value, where, filled, volatile, frozen)
    flat, arrays = Dict(), list(value.values())
    _arrays.add(flat, adapter, list(value), arrays, where, filled is not None, volatile, frozen)
    if filled is not None:
        filled += arrays
    if origin and arrays:
        flat.set_origin(adapter.ORIGIN)
    return flat


def _flatten_tree(
    value: Any, where: str, filled: list[Any] | None, volatile: Volatile, frozen: Collection[int]
) -> Dict:
    builder = _Builder(filled, volatile, frozen)
    builder.add(None, value, where)
    return builder.tree.flatten()


def _common_adapter(value: Any) -> Adapter | None:
    """The adapter, if `value` maps strings to the arrays of one framework."""
    if not isinstance(value, Mapping) or not {str}.issuperset(map(type, value)):
        return None
    samples = dict(zip(map(type, value.values()), value.values(), strict=True))
    adapters = set(map(adapter_of, samples.values())) or {adapter_named("numpy")}
    return adapters.pop() if len(adapters) == 1 else None


def _key(key: Any, where: str) -> Key:
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return int(key)
    raise unsupported(f"{where}: a key must be a str or an int, not {key!r}")


def _packed(values: Any) -> Any:
    """A long sequence of only ints or only floats as an array, else None."""
    if len(values) < _PACKED_LENGTH or isinstance(values, Mapping):
        return None
    kinds = set(map(type, values))
    if kinds == {int} and min(values) >= -(2**63) and max(values) < 2**63:
        return np.array(values, np.int64)
    return np.array(values, np.float64) if kinds == {float} else None


class _Builder:
    """Adds values to a tree. If the tree is to be a target, it lists their arrays in `filled`."""

    def __init__(
        self, filled: list[Any] | None, volatile: Volatile, frozen: Collection[int]
    ) -> None:
        self.tree = _native.Tree()
        self._filled, self._volatile, self._frozen = filled, volatile, frozen
        self._ancestors: set[int] = set()
        self._adapters: dict[type, Adapter] = {}  # Of the classes of array met so far.

    def add(self, key: Key, value: Any, where: str) -> None:
        if type(value) is dict or isinstance(value, Mapping):  # The second test is slow.
            self._container(c.NODE_DICT, key, value, where)
        elif isinstance(value, list | tuple):
            kind = c.NODE_LIST if isinstance(value, list) else c.NODE_TUPLE
            self._container(kind, key, value, where)
        else:
            try:
                self._leaf(key, value)
            except Error as error:
                prefix_error(error, where)
                raise

    def _container(self, kind: int, key: Key, value: Any, where: str) -> None:
        if id(value) in self._ancestors:
            raise invalid(f"{where}: the state contains itself here")
        if (packed := _packed(value)) is not None:
            self._numbers(kind, key, packed)
            return
        items = list(value.items() if kind == c.NODE_DICT else enumerate(value))
        self.tree.add(kind, key, children=len(items))  # C bounds the depth.
        self._ancestors.add(id(value))
        for label, child in items:
            if type(label) not in (str, int):
                label = _key(label, where)
            child_key = label if kind == c.NODE_DICT else None
            if adapter := self._adapters.get(type(child)):
                try:
                    self._array(child_key, child, adapter)
                except Error as error:
                    prefix_error(error, subscript(where, label))
                    raise
            else:
                self.add(child_key, child, subscript(where, label))
        self._ancestors.remove(id(value))

    def _array(self, key: Key, value: Any, adapter: Adapter) -> None:
        view = adapter.view(value, self._filled is not None)
        flagged = self._volatile is not None and self._volatile(view)
        flags = c.TENSOR_FROZEN if self._frozen and id(value) in self._frozen else 0
        self.tree.add_array(c.NODE_TENSOR, key, view, adapter.ORIGIN, flagged, flags)
        if self._filled is not None:
            self._filled.append(value)

    def _leaf(self, key: Key, value: Any) -> None:
        if adapter := adapter_of(value):
            if value.__class__ is type(value):  # The next proxy may stand for something else.
                self._adapters[type(value)] = adapter
            self._array(key, value, adapter)
        elif value is None:
            self.tree.add(c.NODE_NONE, key)
        elif isinstance(value, str):
            self.tree.add(c.NODE_TEXT, key, str.__str__(value))
        elif isinstance(value, bytes):
            self._numbers(c.NODE_BYTES, key, np.frombuffer(value, np.uint8))
        elif isinstance(value, np.generic):  # Before float, from which float64 derives.
            self._numbers(c.NODE_SCALAR, key, np.array(value))
        elif isinstance(value, int):
            self.tree.add(c.NODE_BOOL if isinstance(value, bool) else c.NODE_INTEGER, key, value)
        elif isinstance(value, float):
            self.tree.add(c.NODE_FLOAT, key, value)
        else:
            raise unsupported(
                f"a value of type {type(value).__name__} cannot be stored; "
                "use arrays, numbers, strings, bytes, None, lists, tuples and dicts"
            )

    def _numbers(self, kind: int, key: Key, array: Any) -> None:
        if self._filled is not None:
            array = array.copy()  # A load must never write into a bytes object.
        self.tree.add_array(kind, key, adapter_named("numpy").view(array, False))


def read(reader: Reader, adapter: Adapter | None = None, device: Any = None) -> Any:
    """The stored value, with fresh arrays. Without `adapter`, each is of the kind it was."""
    return _rebuild(reader.contents, functools.partial(_arrays.read, reader), adapter, device)


def unflatten(held: Dict, adapter: Adapter | None = None, device: Any = None) -> Any:
    """Like read(), for a dict that holds its bytes: the arrays share them and keep it alive."""
    return _rebuild(held, functools.partial(_arrays.wrap, held), adapter, device)


def unflatten_through(
    held: Dict,
    convert: Callable[[str, Any], Any],
    arrays: Callable[[Dict, Columns, Adapter], list[Any]] = _arrays.wrap,
) -> Any:
    """Like unflatten(), with `convert(name, array)` in place of each of the `arrays`."""

    def fetch(listing: Columns, adapter: Adapter, device: Any) -> list[Any]:
        return list(map(convert, listing.names, arrays(held, listing, adapter)))

    return _rebuild(held, fetch, None, None)


def unflatten_grown(held: Dict, filled: Mapping[str, Any]) -> Any:
    """Like unflatten(), for a dict that borrows the `filled` arrays and holds only the others."""

    def fetch(listing: Columns, adapter: Adapter, device: Any) -> list[Any]:
        arrays = dict(filled)
        if rows := [row for row in zip(*listing, strict=True) if row[0] not in filled]:
            added = Columns(*zip(*rows, strict=True))
            arrays.update(zip(added.names, _arrays.wrap(held, added, adapter), strict=True))
        return [arrays[name] for name in listing.names]

    return _rebuild(held, fetch, None, None)


def _rebuild(flat: Dict, fetch: _Fetch, adapter: Adapter | None, device: Any) -> Any:
    nested, origin = flat.structure()
    if not nested:
        listing = flat.columns()
        arrays = fetch(listing, adapter or adapter_named(origin), device)
        return dict(zip(listing.names, arrays, strict=True))
    nodes = _native.unflatten(flat)
    groups = collections.defaultdict(list)
    for node in nodes:
        if node.kind == c.NODE_TENSOR:
            groups[adapter or adapter_named(str(node.value))].append(node.entry)
        elif node.entry:
            groups[adapter_named("numpy")].append(node.entry)
    by_name: dict[str, Any] = {}
    for their_adapter, entries in groups.items():
        listing = Columns(*zip(*entries, strict=True))
        by_name.update(zip(listing.names, fetch(listing, their_adapter, device), strict=True))
    return assemble(iter(nodes), by_name)[1]


def outline(flat: Dict) -> Any:
    """The stored tree from its header alone, with nothing in its arrays."""
    nodes = iter(_native.unflatten(flat))
    return assemble(nodes, collections.defaultdict(lambda: np.zeros(0)))[1]


def assemble(nodes: Iterator[Node], arrays: dict[str, Any]) -> tuple[Key, Any]:
    """Takes the next node and its descendants, and returns their key and value."""
    node = next(nodes)
    array: Any = arrays[node.entry.name] if node.entry else None
    children = [assemble(nodes, arrays) for _ in range(node.children)]
    match node.kind:
        case c.NODE_DICT:
            return node.key, dict(children)
        case c.NODE_LIST | c.NODE_TUPLE:
            values = array.tolist() if node.entry else [child for _, child in children]
            return node.key, values if node.kind == c.NODE_LIST else tuple(values)
        case c.NODE_TENSOR:
            return node.key, array
        case c.NODE_BYTES:
            return node.key, array.tobytes()
        case c.NODE_SCALAR:
            return node.key, array[()]
    return node.key, node.value


def restore_classes(value: Any, live: Any) -> Any:
    """with_class_of() at every place of a loaded `value`."""
    if isinstance(value, dict) and isinstance(live, dict):
        value = {key: restore_classes(item, live.get(key)) for key, item in value.items()}
    elif isinstance(value, list | tuple) and isinstance(live, type(value)):
        value = type(value)([*map(restore_classes, value, live), *value[len(live) :]])
    return with_class_of(value, live)


def with_class_of(value: Any, live: Any) -> Any:
    """A Counter, a namedtuple or an IntEnum is stored as its base, and 1.0 wrote no table."""
    if isinstance(value, dict):
        if type(live) is collections.defaultdict:
            return collections.defaultdict(live.default_factory, value)
        known = type(live) in (collections.Counter, collections.OrderedDict)
        return type(live)(value) if known else value
    if isinstance(value, tuple) and isinstance(live, tuple):
        if hasattr(live, "_make") and len(value) == len(live):
            return live._make(value)
        return type(live)(value) if type(live).__module__ == "torch" else value  # A torch.Size.
    if isinstance(live, enum.Enum) and isinstance(live, type(value)):
        with contextlib.suppress(ValueError):
            return type(live)(value)
    return value
