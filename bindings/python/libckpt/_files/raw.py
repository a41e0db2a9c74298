"""Files of tensors that are only bytes: the safetensors package's functions for no framework."""

import math
import operator
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from .._arrays import prefix_error, subscript
from .._arrays.numpy import NAMES
from .._native import Columns, Dict, Path, Reader
from .._native import constants as c
from .._native.errors import Error, invalid, unsupported
from .files import Data, Metadata

_CODES = {name: code for code, name in NAMES.items()} | {"float4_e2m1fn_x2": c.F4}
_CODES_IN_FILES = {_native.dtype_name(code): code for code in _CODES.values()}
_LARGEST = 2 * sys.maxsize + 1  # Of a size_t.


@dataclass(init=False, frozen=True, eq=False)
class TensorSpec:
    """A row-major, little-endian tensor in the `data_len` bytes at the address `data_ptr`.

    The caller keeps that memory valid until it is saved. `dtype` is given as in "bfloat16", and
    reads back as files spell it, "BF16". The last dimension of "float4_e2m1fn_x2" is given in
    pairs, and reads back in elements.
    """

    dtype: str
    shape: list[int]
    data_ptr: int
    data_len: int

    def __init__(self, *, dtype: str, shape: Sequence[int], data_ptr: int, data_len: int) -> None:
        if not isinstance(dtype, str):
            raise unsupported(f'dtype must be a name such as "float32", not {dtype!r}')
        if dtype not in _CODES:
            raise invalid(f"unknown dtype {dtype!r}; use one of {', '.join(_CODES)}")
        if not isinstance(shape, Sequence | np.ndarray):
            raise unsupported(f"shape must be a list of integers, not {shape!r}")
        sizes = [_unsigned(size, "a dimension") for size in shape]
        if sizes and _CODES[dtype] == c.F4:
            sizes[-1] = _unsigned(2 * sizes[-1], "a dimension")
        vars(self).update(
            dtype=_native.dtype_name(_CODES[dtype]),
            shape=sizes,
            data_ptr=_unsigned(data_ptr, "data_ptr"),
            data_len=_unsigned(data_len, "data_len"),
        )


def _unsigned(value: Any, what: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise unsupported(f"{what} must be an integer, not {value!r}") from None
    if not 0 <= number <= _LARGEST:
        raise invalid(f"{what} must be from 0 to {_LARGEST}, not {number}")
    return number


def serialize(tensor_dict: Mapping[str, TensorSpec], metadata: Metadata = None) -> bytes:
    """The bytes that serialize_file() would write."""
    with _collect(tensor_dict, metadata) as flat:
        return flat.serialize(_native.options())


def serialize_file(
    tensor_dict: Mapping[str, TensorSpec],
    filename: Path,
    metadata: Metadata = None,
    *,
    durable: bool = True,
) -> None:
    """Writes a safetensors file as save_file() does, from the memory that the specs point to."""
    with _collect(tensor_dict, metadata) as flat:
        flat.save(filename, _native.options(durable=durable))


def _collect(tensor_dict: Mapping[str, TensorSpec], metadata: Metadata) -> Dict:
    if not isinstance(tensor_dict, Mapping):
        raise unsupported(f"expected a dict of TensorSpec, not {type(tensor_dict).__name__}")
    rows = []
    for name, spec in tensor_dict.items():
        if not isinstance(name, str):
            raise unsupported(f"the name of a tensor must be a str, not {name!r}")
        try:
            rows.append((name, *_checked(spec)))
        except Error as error:
            prefix_error(error, subscript("tensor_dict", name))
            raise
    flat = Dict()
    if rows:
        flat.add_columns(Columns(*zip(*rows, strict=True)), None)
    flat.set_metadata(metadata)
    return flat


def _checked(spec: TensorSpec) -> tuple[int, Sequence[int], int]:
    """The dtype, shape and address. C goes by the shape, so would read past a shorter buffer."""
    if not isinstance(spec, TensorSpec):
        kind = type(spec).__name__
        raise unsupported(f"expected a TensorSpec, not {kind}; arrays go to save() or save_file()")
    dtype, shape = _CODES_IN_FILES[spec.dtype], tuple(spec.shape)
    size, spare_bits = divmod(math.prod(shape) * _native.dtype_bits(dtype), 8)
    if spare_bits:
        raise invalid(f"{spec.dtype} {spec.shape} does not fill a whole number of bytes")
    if size != spec.data_len:
        raise invalid(
            f"{spec.dtype} {spec.shape} takes {size} bytes, but data_len is {spec.data_len}"
        )
    if size and not spec.data_ptr:
        raise invalid(f"data_ptr is 0, but must be the address of {size} bytes")
    return dtype, shape, spec.data_ptr


def deserialize(bytes: Data, *, verify: bool = True) -> list[tuple[str, dict[str, Any]]]:
    """The name of each tensor in the bytes of a file, with its "shape", "dtype" and "data".

    The dtype is as files spell it, such as "BF16", and the data is a new bytearray.
    """
    with Reader.open_memory(bytes, _native.options(verify=verify)) as reader, Dict() as targets:
        listing = reader.contents.columns()
        buffers = list(map(bytearray, listing.sizes))
        addresses = [np.frombuffer(buffer, np.uint8).ctypes.data for buffer in buffers]
        targets.add_columns(listing._replace(addresses=addresses), buffers)
        reader.read(targets)
    return [
        (name, {"shape": list(shape), "dtype": _native.dtype_name(dtype), "data": buffer})
        for name, dtype, shape, buffer in zip(
            listing.names, listing.dtypes, listing.shapes, buffers, strict=True
        )
    ]
