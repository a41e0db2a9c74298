"""The record of the frozen tensors that an item leaves out, and its check against a module."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import Any

from ..._native import dtype_name, options
from ..._native.errors import failure
from .. import nested
from ..modules import ModuleState

KEY = "libckpt.frozen"


def describe(tensor: Any) -> list[Any]:
    with nested.flatten({"tensor": tensor}) as flat:
        listed = flat.columns()
        checksum = zlib.crc32(flat.serialize(options()))
    return [dtype_name(listed.dtypes[0]), list(listed.shapes[0]), checksum]


def frozen_names(metadata: Mapping[str, str]) -> list[str] | None:
    """The tensors that the item with this `metadata` leaves out; None if it is a whole one."""
    return list(json.loads(metadata[KEY])) if KEY in metadata else None


def check_base(metadata: Mapping[str, str], module: Any, where: str) -> None:
    """Raises a mismatch unless `module` has the tensors that the item leaves out, if any."""
    entries = ModuleState(module).entries
    for name, saved in json.loads(metadata.get(KEY, "{}")).items():
        if name not in entries or describe(entries[name]) != saved:
            raise failure("mismatch", f'{where} was saved on another base: "{name}" differs')
