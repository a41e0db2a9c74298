"""The codecs for the classes of Python's library and of NumPy."""

from __future__ import annotations

import argparse
import collections
import datetime
import pathlib
import types
from typing import Any

import numpy as np

from ..._arrays.numpy import NAMES, dtype_of
from .codec import Action, Codec, Stored, value_codec

_FACTORIES = {each.__name__: each for each in (bool, dict, float, int, list, set, str)}
_DTYPE_CODES = {name: code for code, name in NAMES.items()}


def dtype_named(name: str) -> np.dtype[Any]:
    """NumPy knows bfloat16 by name only once ml_dtypes is imported."""
    return dtype_of(_DTYPE_CODES[name]) if name in _DTYPE_CODES else np.dtype(name)


def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name if dtype.isbuiltin else dtype.str


def _is_dtype(value: Any) -> bool:
    return isinstance(value, np.dtype) and value.names is None and value.subdtype is None


def _is_scalar_type(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, np.generic)


def _has_fixed_offset(value: Any) -> bool:
    """The text of a time keeps the offset of its zone, but not the rules."""
    zones = datetime.timezone, type(None)
    return type(value) is datetime.datetime and isinstance(value.tzinfo, zones)


def _sorted(members: Any) -> list[Any]:
    """The order of a set differs from process to process."""
    return sorted(members, key=repr)


def _refill_set(stored: Stored) -> Action:
    return lambda: set.__init__(stored.twin, stored.parts)


def _refill_deque(stored: Stored) -> Action:
    return lambda: collections.deque.__init__(stored.twin, stored.parts, stored.detail)


def _ordered_dict(stored: Stored) -> Any:
    built: Any = collections.OrderedDict(stored.parts)
    if stored.detail is not None:  # Without these versions, torch takes a state for an old layout.
        built._metadata = stored.detail
    return built


def _has_known_factory(value: Any) -> bool:
    return type(value) is collections.defaultdict and value.default_factory in _FACTORIES.values()


def _namespace(label: str, cls: type) -> Codec:
    return Codec(
        label,
        lambda value: isinstance(value, cls),
        lambda value: dict(vars(value)),
        lambda stored: cls(**stored.parts),
        lambda stored: lambda: vars(stored.twin).update(stored.parts),
    )


def _path(label: str, cls: type) -> Codec:
    return Codec(
        label,
        lambda value: isinstance(value, cls),
        str,
        lambda stored: (stored.cls or cls)(stored.parts),
    )


# 1.0 stored these as dicts, so their parts must stay the same.
DICTS = (
    value_codec("Counter", collections.Counter, dict, collections.Counter, optional=True),
    Codec(
        "OrderedDict",
        lambda value: isinstance(value, collections.OrderedDict),
        dict,
        _ordered_dict,
        detail=lambda value: getattr(value, "_metadata", None),
        optional=True,
    ),
    Codec(
        "defaultdict",
        _has_known_factory,
        dict,
        lambda stored: collections.defaultdict(_FACTORIES[stored.detail], stored.parts),
        detail=lambda value: value.default_factory.__name__,
        optional=True,
    ),
)

CODECS = (
    Codec(
        "set",
        lambda value: isinstance(value, set),
        _sorted,
        lambda stored: set(stored.parts),
        _refill_set,
        copies=True,
        hashes=True,
    ),
    value_codec("frozenset", frozenset, _sorted, frozenset, hashes=True),
    # A window or a replay buffer has any length, and so its arrays are not filled in place.
    Codec(
        "deque",
        lambda value: isinstance(value, collections.deque),
        list,
        lambda stored: collections.deque(stored.parts, stored.detail),
        _refill_deque,
        detail=lambda value: value.maxlen,
        fills=False,
        copies=True,
    ),
    _namespace("Namespace", argparse.Namespace),
    _namespace("SimpleNamespace", types.SimpleNamespace),
    _path("Path", pathlib.Path),
    _path("PurePosixPath", pathlib.PurePosixPath),
    _path("PureWindowsPath", pathlib.PureWindowsPath),
    value_codec(
        "timedelta",
        datetime.timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    value_codec(
        "datetime", _has_fixed_offset, datetime.datetime.isoformat, datetime.datetime.fromisoformat
    ),
    value_codec(
        "date", lambda value: type(value) is datetime.date, str, datetime.date.fromisoformat
    ),
    value_codec(
        "range", range, lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts)
    ),
    value_codec(
        "complex",
        lambda value: type(value) is complex,
        lambda number: [number.real, number.imag],
        lambda parts: complex(*parts),
    ),
    value_codec("numpy.dtype", _is_dtype, _dtype_name, dtype_named),
    value_codec(
        "numpy.type",
        _is_scalar_type,
        lambda cls: _dtype_name(np.dtype(cls)),
        lambda name: dtype_named(name).type,
    ),
)
