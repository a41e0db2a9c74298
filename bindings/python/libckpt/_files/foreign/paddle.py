"""Reading what paddle.save() wrote: a pickle of NumPy arrays, which takes no Paddle to read.

NumPy's own unpickling trusts its input, so arrays are rebuilt here from a dtype's name and bytes.
"""

import collections
import pickle
import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..._arrays import adapter_named
from ..._native import constants as c
from . import entries
from .failures import unsafe_file_error

_PARAMETER_NAMES = "StructuredToParameterName@@"
_SPLIT_ARRAYS = "UnpackBigParamInfor@@"
_SUFFIXES = (".pdparams", ".pdopt")


class _ObjectError(Exception):
    """The pickle holds more than arrays and plain containers."""


class _Dtype:
    def __init__(self, code: str, *flags: object) -> None:
        if not re.fullmatch(r"[biufcSU]\d+", code):
            raise _ObjectError(f"an array of the dtype {code}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    def __init__(self, *placeholders: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _version, shape, kind, fortran, data = state
        flat = np.frombuffer(_bytes(data), kind.dtype)
        self.values = flat.reshape(shape, order="F" if fortran else "C")


def _bytes(data: str | bytes = b"", encoding: str = "") -> bytes:
    """Protocol 2 and Python 2 spell bytes as Latin-1 text."""
    return data.encode("latin1") if isinstance(data, str) else data


def _scalar(kind: _Dtype, data: str | bytes) -> Any:
    return np.frombuffer(_bytes(data), kind.dtype).item()


_ALLOWED_GLOBALS = {
    "__builtin__.bytes": _bytes,
    "__builtin__.tuple": tuple,
    "_codecs.encode": _bytes,
    "builtins.tuple": tuple,
    "collections.OrderedDict": collections.OrderedDict,
    "numpy._core.multiarray._reconstruct": _Array,
    "numpy._core.multiarray.scalar": _scalar,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="latin1")

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ALLOWED_GLOBALS:
            raise _ObjectError(f"{module}.{name}")
        return _ALLOWED_GLOBALS[f"{module}.{name}"]


def read(path: Path, item: str | None) -> entries.Views:
    try:
        with path.open("rb") as file:
            saved = _Unpickler(file).load()
    except _ObjectError as error:
        raise unsafe_file_error(path, str(error), "Paddle or pickle") from None
    return entries.views(
        entries.select_item(_strip_bookkeeping(saved, path.suffix in _SUFFIXES), item, path), path
    )


def _strip_bookkeeping(value: Any, from_paddle: bool) -> Any:
    """`value` without Paddle's bookkeeping. Only in what Paddle wrote does uint16 mean BF16."""
    match value:
        case _Array() if from_paddle and value.values.dtype == np.uint16:
            return adapter_named("numpy").view(value.values, False)._replace(dtype=c.BF16)
        case _Array():
            return value.values
        case tuple((str(), _Array() as array)):  # A tensor outside a state dict has its name.
            return _strip_bookkeeping(array, True)
        case list() | tuple():
            return [_strip_bookkeeping(child, from_paddle) for child in value]
        case dict():
            from_paddle |= value.pop(_PARAMETER_NAMES, None) is not None
            for name, split in value.pop(_SPLIT_ARRAYS, {}).items():
                value[name] = _join([value.pop(key) for key in split["slices"]], split)
            return {key: _strip_bookkeeping(child, from_paddle) for key, child in value.items()}
    return value


def _join(slices: list[_Array], split: dict[str, Any]) -> _Array:
    whole = _Array()
    whole.values = np.concatenate([each.values for each in slices]).reshape(split["OriginShape"])
    return whole
