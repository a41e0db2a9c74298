"""The adapter for NumPy arrays."""

import functools
import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._native import Bytes, View, dtype_name
from .._native import constants as c
from .._native.errors import invalid, unsupported
from .staged import Index, Staged

ORIGIN = "numpy"

# The frameworks agree on these names. NumPy has the second set through ml_dtypes.
_BUILT_IN = {
    c.BOOL: "bool",
    c.U8: "uint8",
    c.I8: "int8",
    c.I16: "int16",
    c.U16: "uint16",
    c.F16: "float16",
    c.I32: "int32",
    c.U32: "uint32",
    c.F32: "float32",
    c.C64: "complex64",
    c.F64: "float64",
    c.I64: "int64",
    c.U64: "uint64",
}
_EXTENDED = {
    c.BF16: "bfloat16",
    c.F8_E5M2: "float8_e5m2",
    c.F8_E4M3: "float8_e4m3fn",
    c.F8_E8M0: "float8_e8m0fnu",
    c.F8_E4M3FNUZ: "float8_e4m3fnuz",
    c.F8_E5M2FNUZ: "float8_e5m2fnuz",
}
NAMES = _BUILT_IN | _EXTENDED
_CODES = {name: code for code, name in NAMES.items()}


@functools.lru_cache
def code_of(dtype: np.dtype[Any]) -> int:
    if dtype.name not in _CODES:
        raise unsupported(f"safetensors cannot store the dtype {dtype}")
    return _CODES[dtype.name]


@functools.cache
def dtype_of(code: int) -> np.dtype[Any]:
    if code in _BUILT_IN:
        return np.dtype(_BUILT_IN[code])
    if code not in _EXTENDED:
        raise unsupported(f"NumPy has no dtype for {dtype_name(code)}")
    try:
        dtype: np.dtype[Any] = np.dtype(getattr(importlib.import_module("ml_dtypes"), NAMES[code]))
    except (AttributeError, ImportError):
        raise unsupported(f"NumPy needs a recent ml_dtypes package for {NAMES[code]}") from None
    return dtype


def _byte_swapped(array: NDArray[Any]) -> Staged:
    # As unsigned integers, so that no NaN loses its payload. A complex number swaps each half.
    unit = np.dtype(f"u{4 if array.dtype.kind == 'c' else array.itemsize}")
    swapped = np.asarray(array)[..., None].view(unit.newbyteorder())

    def get(index: Index, buffer: Bytes) -> None:
        buffer.view(unit).reshape(swapped[index].shape)[...] = swapped[index]

    def put(index: Index, buffer: Bytes) -> None:
        swapped[index] = buffer.view(unit).reshape(swapped[index].shape)

    return Staged(array.shape, array.itemsize, get, put)


def view(array: NDArray[Any], target: bool) -> View:
    if type(array) is not np.ndarray and _is_masked(array):
        raise unsupported("a masked array would lose its mask; save its data and its mask")
    dtype, flags = code_of(array.dtype), array.flags
    if target and not flags.writeable:
        raise invalid("a read-only array cannot be filled")
    if not array.dtype.isnative:
        return View(dtype, array.shape, None, _byte_swapped(array), array)
    strides = None if flags.c_contiguous else array.strides
    return View(dtype, array.shape, strides, array.ctypes.data, array)


def _is_masked(array: NDArray[Any]) -> bool:
    return "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray)


def mark_filled(arrays: Sequence[Any]) -> None:
    """NumPy keeps no record of writes."""


def allocate(dtype: int, shape: Sequence[int], device: Any) -> tuple[Any, int | None]:
    array = np.empty(shape, dtype_of(dtype))
    return array, array.ctypes.data


def wrap(memory: Bytes, dtype: int, shape: Sequence[int]) -> Any:
    return memory.view(dtype_of(dtype)).reshape(shape)


def finish(blank: Any, dtype: int, device: Any) -> Any:
    return blank
