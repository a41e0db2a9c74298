"""Dicts of tensors, which cross into and out of C in batches."""

import ctypes
import itertools
from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import constants, structs
from .calls import call, check
from .errors import failure, unsupported
from .handles import Handle, Pointer, owning
from .library import lib
from .structs import Options
from .tensors import Bytes, Entry, Transfer, View, entry_of, tensor_struct
from .text import Path, decode, decode_all, encode, encode_all, encode_optional, encode_path

DictPointer = owning(lib.ckpt_dict_free)
_ColumnsPointer = owning(lib.ckpt_columns_free)

_ADDRESS = "L"  # The type code of an array of pointers.
_unfilled_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


class Columns(NamedTuple):
    """Many entries, as one sequence for each field."""

    names: Sequence[str]
    dtypes: Sequence[int]
    shapes: Sequence[Sequence[int]]
    addresses: Sequence[int]
    sizes: Sequence[int] = ()


class _Memory:
    """What NumPy makes an array over, and keeps as its base."""

    def __init__(self, address: int, size: int, owner: Pointer) -> None:
        self.owner = owner
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1"}


def _numbers(code: str, address: int | None, count: int) -> array:  # type: ignore[type-arg]
    numbers = array(code)
    numbers.frombytes(ctypes.string_at(address or 0, count * numbers.itemsize))
    return numbers


def _names(columns: structs.Columns) -> list[str]:
    return decode_all(ctypes.string_at(columns.names or 0, columns.names_length))


def encode_metadata(metadata: Mapping[str, str] | None) -> Iterator[tuple[bytes, bytes]]:
    if not isinstance(metadata, Mapping | None):
        raise unsupported(f"metadata must be a dict, not {type(metadata).__name__}")
    for key, value in (metadata or {}).items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise unsupported(f"metadata must map str to str, not {key!r} to {value!r}")
        yield encode(key), encode(value)


class Dict(Handle):
    """Tensors by name, and metadata. Only the one thread that builds a dict changes it."""

    def __init__(self, pointer: Pointer | None = None) -> None:
        super().__init__(DictPointer(lib.ckpt_dict_new()) if pointer is None else pointer)
        if not self.pointer:
            raise failure("no_memory", "out of memory")

    def add_columns(self, columns: Columns, owner: object, flags: int = 0) -> None:
        """Adds row-major tensors, whose memory `owner` keeps valid."""
        self.pointer.dependencies.append(owner)
        arrays: dict[str, Any] = {
            "names": array("B", encode_all(columns.names)),
            "dtypes": array("i", columns.dtypes),
            "ranks": array("I", map(len, columns.shapes)),
            "shapes": array("Q", itertools.chain.from_iterable(columns.shapes)),
            "data": array(_ADDRESS, columns.addresses),
        }
        batch = structs.Columns(
            flags=flags,
            count=len(columns.names),
            names_length=len(arrays["names"]),
            shapes_length=len(arrays["shapes"]),
            **{field: values.buffer_info()[0] for field, values in arrays.items()},
        )
        check(lib.ckpt_dict_add_columns, self.pointer, batch)

    def add(self, name: str, view: View, volatile: bool = False, flags: int = 0) -> None:
        self.pointer.dependencies.append(view)
        tensor = tensor_struct(name, view, volatile)
        tensor.flags |= flags
        check(lib.ckpt_dict_add_tensor, self.pointer, tensor)

    def count(self) -> int:
        return int(lib.ckpt_dict_count(self.pointer))

    def find(self, name: str) -> Entry | None:
        pointer = self.pointer
        tensor = lib.ckpt_dict_find(pointer, encode(name))
        return entry_of(tensor.contents) if tensor else None

    def transfers(self) -> list[Transfer]:
        """What moves the bytes of those of its tensors that C cannot address."""
        groups = (each if type(each) is list else [each] for each in self.pointer.dependencies)
        views = (each for each in itertools.chain.from_iterable(groups) if type(each) is View)
        return [view.data for view in views if not isinstance(view.data, int)]

    def name_of(self, transfer: Transfer) -> str:
        pointer = self.pointer
        tensors = (lib.ckpt_dict_at(pointer, index).contents for index in range(self.count()))
        return next(decode(each.name) for each in tensors if each.context == id(transfer))

    def _list(self) -> structs.Columns:
        pointer = _ColumnsPointer()
        check(lib.ckpt_dict_columns, self.pointer, pointer)
        columns = structs.Columns.from_address(pointer.value or 0)
        columns.owner = pointer
        return columns

    def names(self) -> list[str]:
        return _names(self._list())

    def columns(self) -> Columns:
        listed = self._list()
        dimensions = tuple(_numbers("Q", listed.shapes, listed.shapes_length))
        bounds = itertools.accumulate(_numbers("I", listed.ranks, listed.count), initial=0)
        return Columns(
            _names(listed),
            _numbers("i", listed.dtypes, listed.count),
            [dimensions[start:end] for start, end in itertools.pairwise(bounds)],
            _numbers(_ADDRESS, listed.data, listed.count),
            _numbers("Q", listed.bytes, listed.count),
        )

    def memory(self, address: int, size: int) -> Bytes:
        """The bytes of one of its tensors, as an array that keeps the dict alive."""
        return np.asarray(_Memory(address, size, self.pointer)) if size else np.empty(0, np.uint8)

    def metadata(self) -> dict[str, str]:
        pointer = self.pointer
        keys = (lib.ckpt_dict_metadata_key(pointer, index) for index in itertools.count())
        return {
            decode(key): decode(lib.ckpt_dict_metadata(pointer, key))
            for key in itertools.takewhile(lambda key: key is not None, keys)
        }

    def set_metadata(self, metadata: Mapping[str, str] | None) -> None:
        for key, value in encode_metadata(metadata):
            check(lib.ckpt_dict_set_metadata, self.pointer, key, value)

    def set_origin(self, origin: str | None) -> None:
        check(lib.ckpt_dict_set_origin, self.pointer, encode_optional(origin))

    def structure(self) -> tuple[bool, str]:
        """Whether it holds a tree, and the origin of a flat dict or ""."""
        nested, origin = ctypes.c_int32(), ctypes.create_string_buffer(constants.ORIGIN_SIZE)
        check(lib.ckpt_dict_structure, self.pointer, nested, origin)
        return bool(nested), decode(origin.value)

    def save(self, path: Path, options: Options) -> None:
        call("saving", lib.ckpt_dict_save, self.pointer, encode_path(path), options)

    def serialize(self, options: Options) -> bytes:
        length = ctypes.c_uint64()
        call("saving", lib.ckpt_dict_serialize, self.pointer, options, None, 0, length)
        data: bytes = _unfilled_bytes(None, length.value)
        call("saving", lib.ckpt_dict_serialize, self.pointer, options, data, len(data), length)
        return data
