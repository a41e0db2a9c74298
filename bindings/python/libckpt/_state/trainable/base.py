"""The record of the frozen tensors that an item leaves out, and its check against a module."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ..._arrays import is_dtensor
from ..._native import Group
from ..._native.errors import Error, failure
from ..groups import group_of
from ..module_state import ModuleState
from .checksums import Checksum, checksum_of
from .history import history_of

KEY = "libckpt.frozen"
_VERSION = 1


def encode(checksums: Mapping[str, Checksum]) -> dict[str, str]:
    """The metadata of an item that leaves these tensors out."""
    tensors = {
        name: (each.dtype, each.shape, f"{each.crc:08x}") for name, each in checksums.items()
    }
    record = {"version": _VERSION, "tensors": tensors}
    return {KEY: json.dumps(record, separators=(",", ":"), sort_keys=True)}


def decode(metadata: Mapping[str, str]) -> dict[str, Checksum] | None:
    """None for an item that is whole."""
    if KEY not in metadata:
        return None
    try:
        record = json.loads(metadata[KEY])
        if record["version"] <= _VERSION:
            return {
                name: Checksum(dtype, tuple(shape), int(crc, 16))
                for name, (dtype, shape, crc) in record["tensors"].items()
            }
    except (AttributeError, LookupError, TypeError, ValueError):
        message = f'the metadata "{KEY}" is not a record of frozen tensors; another tool changed it'
        raise failure("wrong_format", message) from None
    raise failure("too_new", f'the metadata "{KEY}" is of a later version; upgrade libckpt')


def frozen_names(metadata: Mapping[str, str]) -> list[str] | None:
    """The tensors that the item with this `metadata` leaves out; None if it is a whole one."""
    record = decode(metadata)
    return None if record is None else list(record)


def check_base(metadata: Mapping[str, str], module: Any, where: str) -> None:
    """Raises a mismatch unless `module` has the tensors that the item leaves out, if any.

    Later saves through trainable() then store the others, which the caller is about to load.
    If it has DTensors, every rank of torch's default group must call this.
    """
    if record := decode(metadata):
        entries = ModuleState(module).entries
        group = group_of(None if any(map(is_dtensor, entries.values())) else False)
        with group.collective("restore()"):
            require(record, module, entries, group, where)
        history_of(module).stored |= entries.keys() - record.keys()


def require(
    record: Mapping[str, Checksum],
    module: Any,
    entries: Mapping[str, Any],
    group: Group,
    where: str,
) -> None:
    """Collective. Raises a mismatch unless the module's `entries` are those of the `record`."""
    present = {name: each for name, each in entries.items() if name in record}
    found = history_of(module).measure(present, group, thorough=True)
    differing = [name for name in (*present, *record) if found.get(name) != record[name]]
    if not differing:
        return
    name = differing[0]
    problem, remedy = _difference(record[name], found.get(name), entries.get(name))
    raise failure(
        "mismatch",
        f'{where} was saved by trainable() on another base: "{name}" {problem} '
        f"({len(set(differing))} of the {len(record)} frozen tensors differ); {remedy}",
    )


def _difference(saved: Checksum, found: Checksum | None, tensor: Any) -> tuple[str, str]:
    rebuild = "build the model as before"
    if tensor is None:
        return "is only in the checkpoint's", rebuild
    if found is None:
        return f"cannot be compared, since {_obstacle(tensor)}", rebuild
    if found.dtype != saved.dtype:
        return f"is {found.dtype} here and was {saved.dtype}", "load the base in the same dtype"
    if found.shape != saved.shape:
        return f"is {list(found.shape)} here and was {list(saved.shape)}", rebuild
    return "has other values", (
        "load the same base first. A frozen tensor that is initialised at random needs the same "
        "seed; saves store it if it is frozen only after trainable() is called"
    )


def _obstacle(tensor: Any) -> str:
    try:
        checksum_of(tensor)
    except Error as error:
        return str(error)
    return "the ranks do not hold it exactly once between them"
