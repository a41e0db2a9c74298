"""The classes in a Lightning checkpoint that nested state lacks, as plain values and back.

A file only picks a class from the table here, so it can have nothing imported or called.
"""

import argparse
import collections
import contextlib
import datetime
import importlib
import pathlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch

from .._files.weights import CLASSES_ENTRY
from .._native.errors import failure

_Keys = tuple[Any, ...]


def installed_modules(packages: Iterable[str], name: str) -> list[Any]:
    """That module of each installed Lightning, whose two packages share no class."""
    modules = []
    for package in packages:
        with contextlib.suppress(ImportError):
            modules.append(importlib.import_module(f"{package}.{name}"))
    return modules


def fabric_modules(name: str) -> list[Any]:
    modules = installed_modules(("lightning.fabric", "lightning_fabric"), name)
    if not modules:
        raise ImportError("libckpt.lightning needs Lightning; run `pip install lightning`")
    return modules


class _Class(NamedTuple):
    kind: type | tuple[type, ...]
    to_plain: Callable[[Any], Any]
    from_plain: Callable[[Any], Any]


_ATTRIBUTE_DICTS = tuple(module.AttributeDict for module in fabric_modules("utilities.data"))
_DTYPES = {str(each): each for each in vars(torch).values() if isinstance(each, torch.dtype)}
_CLASSES = {
    "AttributeDict": _Class(_ATTRIBUTE_DICTS, dict, _ATTRIBUTE_DICTS[0]),
    "Counter": _Class(collections.Counter, dict, collections.Counter),
    "Namespace": _Class(argparse.Namespace, vars, lambda plain: argparse.Namespace(**plain)),
    "OrderedDict": _Class(collections.OrderedDict, dict, collections.OrderedDict),
    "Path": _Class(pathlib.PurePath, str, pathlib.Path),
    "Size": _Class(torch.Size, list, torch.Size),
    "device": _Class(torch.device, str, torch.device),
    "dtype": _Class(torch.dtype, str, _DTYPES.__getitem__),
    "frozenset": _Class(frozenset, list, frozenset),
    "set": _Class(set, list, set),
    "timedelta": _Class(
        datetime.timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda plain: datetime.timedelta(*plain),
    ),
}


def to_plain(checkpoint: Mapping[Any, Any]) -> dict[Any, Any]:
    """`checkpoint` with plain values, and an entry with the keys, class and versions of each."""
    table = []

    def encode(value: Any, keys: _Keys) -> Any:
        for name, known in _CLASSES.items():
            if isinstance(value, known.kind):
                # Without the versions, torch's layers take a state_dict for an old layout.
                table.append((keys, name, getattr(value, "_metadata", None)))
                return _map_children(known.to_plain(value), keys, encode)
        return _map_children(value, keys, encode)

    return {**encode(checkpoint, ()), CLASSES_ENTRY: table}


def from_plain(saved: dict[Any, Any], to_device: Callable[[torch.Tensor], Any]) -> Any:
    """Undoes to_plain(), and passes each tensor through `to_device`."""
    table = {keys: (name, versions) for keys, name, versions in saved.pop(CLASSES_ENTRY, ())}

    def decode(value: Any, keys: _Keys) -> Any:
        value = _map_children(value, keys, decode)
        if keys not in table:
            return to_device(value) if isinstance(value, torch.Tensor) else value
        name, versions = table[keys]
        if name not in _CLASSES:
            raise failure("too_new", f"the checkpoint holds a {name}; upgrade libckpt to read it")
        value = _CLASSES[name].from_plain(value)
        if versions is not None:
            value._metadata = versions
        return value

    return decode(saved, ())


def _map_children(value: Any, keys: _Keys, fn: Callable[[Any, _Keys], Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: fn(child, (*keys, key)) for key, child in value.items()}
    if isinstance(value, list | tuple):
        children = [fn(child, (*keys, index)) for index, child in enumerate(value)]
        return children if isinstance(value, list) else tuple(children)
    return value
