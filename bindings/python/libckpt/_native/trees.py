"""Nested state as C holds it: nodes in pre-order."""

import ctypes
import itertools
from decimal import Decimal
from typing import NamedTuple

from .._errors import failure
from . import constants, structs
from .calls import check
from .dicts import Dict, DictPointer
from .handles import Handle, owning
from .library import lib
from .tensors import Entry, View, entry_of, tensor_struct
from .text import decode, encode

_TreePointer = owning(lib.ckpt_tree_free)

Key = str | int | None


class Node(NamedTuple):
    kind: int
    key: Key
    children: int
    value: bool | int | float | str | None  # For a tensor, its origin.
    entry: Entry | None


# Decimal converts integers of any length; str() and int() stop at a few thousand digits.
def _digits(number: int) -> bytes:
    return str(Decimal(number)).encode()


def _parse(kind: int, text: bytes | None) -> str | int | None:
    if text is None:
        return None
    return int(Decimal(text.decode())) if kind == constants.NODE_INTEGER else decode(text)


class Tree(Handle):
    def __init__(self) -> None:
        super().__init__(_TreePointer(lib.ckpt_tree_new()))
        if not self.pointer:
            raise failure("no_memory", "out of memory")

    def add(
        self,
        kind: int,
        key: Key,
        value: bool | int | float | str | None = None,
        *,
        children: int = 0,
        view: View | None = None,
        volatile: bool = False,
    ) -> None:
        node = structs.Node()
        node.kind, node.count = kind, children
        if isinstance(key, str):
            node.key_kind, node.key = constants.NODE_TEXT, encode(key)
        elif key is not None:
            node.key_kind, node.key = constants.NODE_INTEGER, _digits(key)
        if isinstance(value, bool):
            node.truth = value
        elif isinstance(value, float):
            node.number = value
        elif value is not None:
            node.text = encode(value) if isinstance(value, str) else _digits(value)
        if view:
            self.pointer.needs.append(view)
            node.tensor = ctypes.pointer(tensor_struct("", view, volatile))
        check(lib.ckpt_tree_add, self.pointer, node)

    def flatten(self) -> Dict:
        flat = DictPointer(None, self.pointer.needs)
        check(lib.ckpt_tree_flatten, self.pointer, flat)
        return Dict(flat)


def _node_of(node: structs.Node) -> Node:
    values = {constants.NODE_BOOL: bool(node.truth), constants.NODE_FLOAT: node.number}
    value = values.get(node.kind, _parse(node.kind, node.text))
    entry = entry_of(node.tensor.contents) if node.tensor else None
    return Node(node.kind, _parse(node.key_kind, node.key), node.count, value, entry)


def unflatten(flat: Dict) -> list[Node]:
    tree = _TreePointer(None, flat.pointer)
    check(lib.ckpt_dict_unflatten, flat.pointer, tree)
    nodes = (lib.ckpt_tree_at(tree, index) for index in itertools.count())
    return [_node_of(node.contents) for node in itertools.takewhile(bool, nodes)]
