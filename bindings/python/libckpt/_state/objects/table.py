"""The table that says where a stored tree has objects, and a tree that carries its rows."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..._native.errors import failure
from ..parts import Path

KEY = "libckpt.classes"  # In the metadata; in a file of the Lightning plug-in, in the tree.
ODD_KEYS = "libckpt.keys"  # In a dict, the real key for each text that stands for one.


class Row(NamedTuple):
    """An object that is the parts of another has a later row with the same path."""

    path: Path
    label: str
    detail: Any


def encode(rows: Iterable[Row]) -> dict[str, str]:
    return {KEY: json.dumps(list(rows), separators=(",", ":"), skipkeys=True, default=str)}


def decode(metadata: Mapping[str, str]) -> list[Row] | None:
    if KEY not in metadata:
        return None
    try:
        return rows_of(json.loads(metadata[KEY]))
    except json.JSONDecodeError as error:
        raise failure("damaged", f"the metadata {KEY} is not JSON: {error}") from None


def rows_of(listed: Any) -> list[Row]:
    def is_row(row: Any) -> bool:
        match row:
            case [[*path], str(), _]:
                return all(isinstance(key, str | int) for key in path)
        return False

    if not isinstance(listed, list) or not all(map(is_row, listed)):
        raise failure("damaged", f"{KEY} must list a path, a label and a detail for each object")
    return [Row(tuple(path), label, detail) for path, label, detail in listed]


class Marked:
    """A stored value with its rows, which go with it when an optimizer's state is rearranged."""

    rows: list[Row]


class _Dict(Marked, dict):  # type: ignore[type-arg]
    pass


class _List(Marked, list):  # type: ignore[type-arg]
    pass


class _Tuple(Marked, tuple):  # type: ignore[type-arg]
    pass


class _Leaf(Marked):
    def __init__(self, value: Any) -> None:
        self.value = value


_MARKED: dict[type, Any] = {dict: _Dict, list: _List, tuple: _Tuple}


def marked(tree: Any, rows: Iterable[Row] | None) -> Any:
    """`tree`, whose containers it may change, with each row on the value at its path."""
    index: dict[Any, Any] = {}
    for row in rows or ():
        branch = index
        for key in row.path:
            branch = branch.setdefault(key, {})
        branch.setdefault(None, []).append(row)
    return _mark(tree, index)


def _mark(value: Any, index: dict[Any, Any]) -> Any:
    rows = index.pop(None, None)
    if index and type(value) in _MARKED:
        children = value if isinstance(value, dict) else dict(enumerate(value))
        for key in index.keys() & children.keys():
            children[key] = _mark(children[key], index[key])
        value = children if isinstance(value, dict) else type(value)(children.values())
    if rows:
        value = _MARKED.get(type(value), _Leaf)(value)
        value.rows = rows
    return value


def is_object(value: Any) -> bool:
    return isinstance(value, Marked)


def split(value: Any) -> tuple[list[Row], Any]:
    """The rows of a value of a marked tree, and the value without them."""
    if not isinstance(value, Marked):
        return [], value
    return value.rows, value.value if isinstance(value, _Leaf) else type(value).__bases__[1](value)


def unmarked(value: Any) -> Any:
    value = split(value)[1]
    if isinstance(value, dict):
        return {key: unmarked(each) for key, each in value.items()}
    return type(value)(map(unmarked, value)) if type(value) in (list, tuple) else value
