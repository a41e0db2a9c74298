"""Nested state as C holds it: nodes in pre-order."""

import ctypes
import itertools
from decimal import Decimal
from typing import Any, NamedTuple

from . import constants, structs
from .calls import check, prebind
from .dicts import Dict, DictPointer
from .errors import failure
from .handles import Handle, owning
from .library import lib
from .tensors import Entry, View, entry_of, tensor_struct
from .text import decode, encode

_TreePointer = owning(lib.ckpt_tree_free)

Key = str | int | None

_USUAL_RANK = 8
_NOT_TEXT = (type(None), bool, float)


class Node(NamedTuple):
    kind: int
    key: Key
    children: int
    value: bool | int | float | str | None  # For a tensor, its origin.
    entry: Entry | None


# Decimal converts integers of any length; "%d" and int() stop at a few thousand digits.
def _encode_key(key: Key) -> tuple[int, bytes | None]:
    """The kind of a key or a value, and its text."""
    if isinstance(key, str):
        return constants.NODE_TEXT, encode(key)
    if key is None:
        return 0, None
    digits = b"%d" % key if int.bit_length(key) <= 64 else str(Decimal(key)).encode()
    return constants.NODE_INTEGER, digits


def _decode_key(kind: int, text: bytes | None) -> str | int | None:
    if text is None:
        return None
    return int(Decimal(text.decode())) if kind == constants.NODE_INTEGER else decode(text)


class Tree(Handle):
    """Builds a tree. Training stalls meanwhile, so the same structs are reused for every node."""

    def __init__(self) -> None:
        super().__init__(_TreePointer(lib.ckpt_tree_new()))
        if not self.pointer:
            raise failure("no_memory", "out of memory")
        self._shape: Any = (ctypes.c_uint64 * _USUAL_RANK)()
        self._tensor = structs.Tensor()
        self._tensor.shape = self._shape
        self._plain, self._array = structs.Node(), structs.Node()
        self._array.tensor = ctypes.pointer(self._tensor)
        self._add_plain = prebind(lib.ckpt_tree_add, self.pointer, self._plain)
        self._add_array = prebind(lib.ckpt_tree_add, self.pointer, self._array)

    def add(
        self, kind: int, key: Key, value: bool | int | float | str | None = None, children: int = 0
    ) -> None:
        _held, node = self.pointer, self._plain  # Held, so that no close() frees it meanwhile.
        node.kind, node.count = kind, children
        node.key_kind, node.key = _encode_key(key)
        node.truth = value is True
        node.number = value if isinstance(value, float) else 0.0
        node.text = None if isinstance(value, _NOT_TEXT) else _encode_key(value)[1]
        self._add_plain()

    def add_array(
        self,
        kind: int,
        key: Key,
        view: View,
        origin: str | None = None,
        volatile: bool = False,
        flags: int = 0,
    ) -> None:
        pointer = self.pointer
        pointer.dependencies.append(view)
        dtype, shape, strides, data, _, block = view
        rank = len(shape)
        usual = strides is None and isinstance(data, int) and rank <= _USUAL_RANK and not block
        node = self._array if usual else structs.Node()
        node.kind, node.text = kind, None if origin is None else origin.encode()
        node.key_kind, node.key = _encode_key(key)
        if usual:
            tensor = self._tensor
            tensor.dtype, tensor.rank, tensor.data = dtype, rank, data
            tensor.flags = flags | constants.TENSOR_VOLATILE if volatile else flags
            self._shape[:rank] = shape
            self._add_array()
        else:
            tensor = tensor_struct("", view, volatile)
            tensor.flags |= flags
            node.tensor = ctypes.pointer(tensor)
            check(lib.ckpt_tree_add, pointer, node)

    def flatten(self) -> Dict:
        flat = DictPointer(None, self.pointer.dependencies)
        check(lib.ckpt_tree_flatten, self.pointer, flat)
        return Dict(flat)


def _node_of(node: structs.Node) -> Node:
    values = {constants.NODE_BOOL: bool(node.truth), constants.NODE_FLOAT: node.number}
    value = values.get(node.kind, _decode_key(node.kind, node.text))
    entry = entry_of(node.tensor.contents) if node.tensor else None
    return Node(node.kind, _decode_key(node.key_kind, node.key), node.count, value, entry)


def unflatten(flat: Dict) -> list[Node]:
    tree = _TreePointer(None, flat.pointer)
    check(lib.ckpt_dict_unflatten, flat.pointer, tree)
    nodes = (lib.ckpt_tree_at(tree, index) for index in itertools.count())
    return [_node_of(node.contents) for node in itertools.takewhile(bool, nodes)]
